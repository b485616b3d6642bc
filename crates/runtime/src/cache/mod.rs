//! A watched copy of one kind that reflects the operator's own writes at once and knows when it is stale.

mod follow;
mod index;
mod store;

use std::sync::Arc;

use kube::Client;
use kube::api::{ListParams, Patch, PatchParams, VersionMatch};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::follow::{Content, Follower};
use self::store::Store;
use crate::remote::as_operator;
use crate::view::{self, Key, Meta, Version, View};
use crate::wire::{Collection, Page, decode};
use crate::{Error, Remote, Result};

/// Cheap to clone. The watch ends with the last clone.
#[derive(Clone)]
pub struct Cache<V> {
    shared: Arc<Shared<V>>,
    _watch: Arc<AbortOnDropHandle<()>>,
}

struct Shared<V> {
    remote: Remote<V>,
    store: RwLock<Store<V>>,
    listeners: RwLock<Vec<Listener<V>>>,
    health: watch::Sender<Health>,
    /// Why the last list or watch failed, until one succeeds.
    failure: watch::Sender<Option<String>>,
}

type Listener<V> = Box<dyn Fn(&Change<V>) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Listed, and watched since.
    Fresh,
    /// Not listed yet, or the watch is broken.
    Stale,
    /// The API server does not serve the kind, so there are no such objects.
    NotServed,
}

/// An object that was replaced by another of its name is `Deleted`, and the other `Added`.
pub enum Change<V> {
    Added(Arc<V>),
    Modified { before: Arc<V>, after: Arc<V> },
    Deleted(Arc<V>),
}

impl<V> Change<V> {
    /// The object as it was last seen.
    pub fn object(&self) -> &Arc<V> {
        match self {
            Self::Added(object) | Self::Deleted(object) | Self::Modified { after: object, .. } => object,
        }
    }

    /// Whether the object came or went, or is no longer `same` as before.
    pub fn matters(&self, same: impl FnOnce(&V, &V) -> bool) -> bool {
        match self {
            Self::Modified { before, after } => !same(before, after),
            Self::Added(_) | Self::Deleted(_) => true,
        }
    }
}

impl<V: View> Change<V> {
    /// A list or a reply can show the successor of an object whose deletion the watch has not delivered.
    fn by_identity(self) -> impl Iterator<Item = Self> {
        let (ended, last) = match self {
            Self::Modified { before, after } if before.meta().uid != after.meta().uid => {
                (Some(Self::Deleted(before)), Self::Added(after))
            }
            change => (None, change),
        };
        ended.into_iter().chain([last])
    }
}

impl<V: View> Cache<V> {
    /// Starts a watch of its own, as on another cluster. For the operator's cluster use [`crate::Runtime::cache`].
    pub fn start(client: Client, namespace: Option<&str>) -> Self {
        let collection = Collection::of::<V>(&client, namespace);
        let shared = Arc::new(Shared {
            remote: Remote::new(client),
            store: RwLock::default(),
            listeners: RwLock::default(),
            health: watch::Sender::new(Health::Stale),
            failure: watch::Sender::new(None),
        });
        let follower = Follower {
            kind: view::kind::<V>(),
            collection,
            label_selector: V::LABEL_SELECTOR.map(Into::into),
            field_selector: V::FIELD_SELECTOR.map(Into::into),
            content: shared.clone(),
            health: shared.health.clone(),
            failure: shared.failure.clone(),
        };
        Self { shared, _watch: Arc::new(follower.start()) }
    }

    pub fn health(&self) -> Health {
        *self.shared.health.borrow()
    }

    /// Waits until the kind is served and listed.
    pub async fn synced(&self) {
        self.wait_for(|health| health == Health::Fresh).await;
    }

    /// Waits until the kind is listed, or known not to be served.
    pub async fn settled(&self) {
        self.wait_for(|health| health != Health::Stale).await;
    }

    /// As [`settled`](Self::settled), for a command, which has to tell of a refusal rather than wait it out.
    pub async fn loaded(&self) -> anyhow::Result<()> {
        let mut failure = self.shared.failure.subscribe();
        tokio::select! {
            biased;
            () = self.settled() => Ok(()),
            Ok(cause) = failure.wait_for(Option::is_some) => {
                anyhow::bail!("cannot read {} objects: {}", view::kind::<V>(), cause.as_deref().unwrap_or_default())
            }
        }
    }

    /// Fails unless the content can be trusted. Call it before deciding on a destructive step.
    pub fn ensure_fresh(&self) -> Result<()> {
        if self.health() == Health::Stale { Err(Error::Stale(view::kind::<V>())) } else { Ok(()) }
    }

    /// Calls `listener` for each object there is, and then for each change, deletions during a broken watch included.
    /// It runs on the watch's task, so it should do little more than add keys to a queue.
    pub fn on_change(&self, listener: impl Fn(&Change<V>) + Send + Sync + 'static) {
        let mut listeners = self.shared.listeners.write();
        self.all().into_iter().for_each(|object| listener(&Change::Added(object)));
        listeners.push(Box::new(listener));
    }

    /// By [`Key`], which for a cluster-scoped kind is the name.
    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        self.shared.store.read().objects().get(key).cloned()
    }

    pub fn get_in(&self, namespace: &str, name: &str) -> Option<Arc<V>> {
        self.get(&Key::new(Some(namespace), name))
    }

    /// In order of namespace and name.
    pub fn all(&self) -> Vec<Arc<V>> {
        self.shared.store.read().objects().all().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.shared.store.read().objects().count()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<V>> {
        self.shared.store.read().objects().in_namespace(namespace).cloned().collect()
    }

    /// The objects whose [`View::group`] is `group`, in order of namespace and name.
    pub fn in_group(&self, group: &str) -> Vec<Arc<V>> {
        self.shared.store.read().objects().in_group(group).to_vec()
    }

    /// Direct access to the API server, which leaves the cache as it is.
    pub fn remote(&self) -> &Remote<V> {
        &self.shared.remote
    }

    /// Reads the object live.
    pub async fn refresh(&self, key: &Key) -> Result<Option<Arc<V>>> {
        Ok(self.remote().get(key).await?.map(|object| self.remember(object)))
    }

    /// Lists from the API server's own cache, no older than the last change seen here. A consistent list can cost a
    /// scan of etcd, and is made only if there has been none: the version of a list may be one that no cache reaches.
    pub async fn list_recent(&self, params: ListParams) -> Result<Vec<V>> {
        let params = match self.shared.store.read().last_change() {
            Some(version) => params.at(version.as_str()).matching(VersionMatch::NotOlderThan),
            None => params,
        };
        self.remote().list(None, params).await
    }

    /// Applies a merge patch only if the object is still exactly as `seen`; otherwise fails with a conflict.
    pub async fn update(&self, seen: &Meta, mut patch: Value) -> Result<Arc<V>> {
        patch["metadata"]["resourceVersion"] = seen.version.as_str().into();
        Ok(self.remember(self.remote().patch(&seen.key(), &as_operator(), &Patch::Merge(&patch)).await?))
    }

    /// Server-side apply, forced.
    pub async fn apply(&self, key: &Key, field_manager: &str, object: &Value) -> Result<Arc<V>> {
        let params = PatchParams::apply(field_manager).force();
        Ok(self.remember(self.remote().patch(key, &params, &Patch::Apply(object)).await?))
    }

    pub async fn replace_status(&self, object: &Meta, status: &impl Serialize) -> Result<Arc<V>> {
        Ok(self.remember(self.remote().replace_status(object, status).await?))
    }

    /// As [`Remote::delete`].
    pub async fn delete(&self, object: &Meta) -> Result<()> {
        if let Some(terminating) = self.remote().delete_returning(object).await? {
            self.remember(terminating);
        }
        Ok(())
    }

    /// Adds or removes a finalizer, with no write if there is nothing to change.
    pub async fn set_finalizer(&self, seen: &Meta, finalizer: &str, wanted: bool) -> Result<()> {
        if seen.has_finalizer(finalizer) != wanted {
            let others = seen.finalizers.iter().map(|other| &**other).filter(|&other| other != finalizer);
            let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
            self.update(seen, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        Ok(())
    }

    /// Takes in a reply of the API server, unless the watch has got there first.
    pub fn remember(&self, object: V) -> Arc<V> {
        let object = Arc::new(object);
        self.shared.edit(|store| store.put_reply(object.clone()));
        object
    }

    async fn wait_for(&self, wanted: impl Fn(Health) -> bool) {
        // `self` holds the sender, so the channel cannot close.
        let _ = self.shared.health.subscribe().wait_for(|&health| wanted(health)).await;
    }
}

/// A watch event that is about an object.
#[derive(Deserialize)]
struct Event<V> {
    #[serde(rename = "type")]
    verb: Verb,
    object: V,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Verb {
    Added,
    Modified,
    Deleted,
}

impl<V: View> Content for Shared<V> {
    fn begin_list(&self) {
        self.store.write().begin_list();
    }

    fn take_page(&self, page: &str) -> Result<String> {
        let Page { metadata, items } = decode(page)?;
        self.edit(|store| {
            store.advance_to(metadata.resource_version);
            items.into_iter().flatten().filter_map(|object| store.put_watched(object)).collect::<Vec<_>>()
        });
        Ok(metadata.next)
    }

    fn end_list(&self) {
        self.edit(Store::end_list);
    }

    fn take_change(&self, event: &str) -> serde_json::Result<()> {
        let Event::<V> { verb, object } = serde_json::from_str(event)?;
        self.edit(|store| {
            store.advance_to_change(&object.meta().version);
            match verb {
                Verb::Added | Verb::Modified => store.put_watched(object),
                Verb::Deleted => store.delete_watched(&object),
            }
        });
        Ok(())
    }

    fn position(&self) -> Version {
        self.store.read().position().clone()
    }

    fn advance_to(&self, position: Version) {
        self.store.write().advance_to(position);
    }
}

impl<V: View> Shared<V> {
    /// Listeners are called once the store is unlocked, so that they can read it.
    fn edit<C: IntoIterator<Item = Change<V>>>(&self, edit: impl FnOnce(&mut Store<V>) -> C) {
        let changes = edit(&mut self.store.write());
        for change in changes.into_iter().flat_map(Change::by_identity) {
            self.listeners.read().iter().for_each(|listener| listener(&change));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::Pod;

    #[test]
    fn a_namesake_is_no_modification() {
        let pod = |uid| serde_json::from_value::<Arc<Pod>>(json!({"metadata": {"name": "a", "uid": uid}})).unwrap();
        let changes = |uid| Vec::from_iter(Change::Modified { before: pod("1"), after: pod(uid) }.by_identity());
        assert!(matches!(changes("1")[..], [Change::Modified { .. }]));
        assert!(matches!(&changes("2")[..], [Change::Deleted(old), Change::Added(_)] if &*old.meta.uid == "1"));
    }
}
