//! What every Nodeyard controller needs.
//!
//! ```text
//! API server --watch--> Cache<View> --on_change--> Queue --> reconcile --Remote--> API server
//!                            ^                                               |
//!                            +------------- each write's reply --------------+
//! ```
//!
//! A system gets a [`Runtime`], asks it for the caches that it needs, and runs one [`Queue`] per kind of work.

pub mod cache;
pub mod client;
pub mod declared;
mod error;
pub mod events;
pub mod lease;
pub mod metrics;
mod outage;
pub mod probes;
pub mod queue;
pub mod remote;
pub mod view;
mod wire;

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;

pub use cache::{Cache, Change};
pub use client::Fence;
pub use declared::Declared;
pub use error::{Error, Result};
pub use events::Events;
pub use metrics::Metrics;
pub use outage::Outage;
pub use queue::{Next, Queue};
pub use remote::Remote;
pub use view::{Key, Meta, Scope, View};

/// The name under which the operator reports events and, unless a published API says otherwise, owns fields.
pub const OPERATOR: &str = "nodeyard";

/// What all systems share. Cheap to clone.
#[derive(Clone)]
pub struct Runtime {
    pub client: Client,
    /// The operator's own namespace.
    pub namespace: Arc<str>,
    /// Ask it before any write that does not go through `client`.
    pub fence: Fence,
    pub events: Events,
    pub metrics: Metrics,
    caches: Arc<Mutex<HashMap<TypeId, Box<dyn AnyCache>>>>,
}

impl Runtime {
    /// `client` should come from [`client::connect`], with the same `fence`.
    pub fn new(client: Client, namespace: &str, fence: Fence, metrics: Metrics) -> Self {
        let events = Events::start(client.clone());
        Self { client, namespace: namespace.into(), fence, events, metrics, caches: Arc::default() }
    }

    /// The one cache of `V`. The first call starts its watch.
    pub fn cache<V: View>(&self) -> Cache<V> {
        let mut caches = self.caches.lock();
        if let Some(cache) = caches.get(&TypeId::of::<V>()).and_then(|cache| (&**cache as &dyn Any).downcast_ref()) {
            return Cache::clone(cache);
        }
        let namespace = (V::SCOPE == Scope::OperatorNamespace).then_some(&*self.namespace);
        let cache = Cache::<V>::start(self.client.clone(), namespace);
        caches.insert(TypeId::of::<V>(), Box::new(cache.clone()));
        cache
    }

    /// The cache of `V`, if something has started it.
    pub fn started_cache<V: View>(&self) -> Option<Cache<V>> {
        self.caches.lock().get(&TypeId::of::<V>()).and_then(|cache| (&**cache as &dyn Any).downcast_ref()).cloned()
    }

    /// The kinds that are served but cannot be followed right now.
    pub fn unreadable_kinds(&self) -> Vec<String> {
        self.caches.lock().values().filter_map(|cache| cache.unreadable_kind()).collect()
    }
}

trait AnyCache: Any + Send {
    fn unreadable_kind(&self) -> Option<String>;
}

impl<V: View> AnyCache for Cache<V> {
    fn unreadable_kind(&self) -> Option<String> {
        (self.health() == cache::Health::Stale).then(view::kind::<V>)
    }
}
