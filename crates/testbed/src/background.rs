//! A runtime that outlives any one test. Each `#[tokio::test]` has a runtime of its own, which takes its tasks and
//! connections with it when the test ends.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_name("testbed").enable_all().build().expect("the system has threads to spare")
});

/// A simulator's task on the background runtime. Dropping it stops the task.
pub struct Task {
    _handle: AbortOnDropHandle<()>,
}

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { _handle: AbortOnDropHandle::new(RUNTIME.spawn(work)) }
    }
}

/// A fixture for all the tests of one binary: made by its first user, and torn down after its last.
pub struct Shared<T>(Mutex<Weak<T>>);

/// How long an unused fixture is kept, so that tests that run one after another share it too.
const LINGER: Duration = Duration::from_secs(10);

impl<T: Send + Sync + 'static> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::const_new(Weak::new()))
    }

    /// The fixture. `make` runs on the background runtime, so whatever it spawns outlives the calling test.
    pub async fn get(&self, make: impl Future<Output = Result<T>> + Send + 'static) -> Result<Arc<T>> {
        let mut slot = self.0.lock().await;
        if let Some(fixture) = slot.upgrade() {
            return Ok(fixture);
        }
        let fixture = Arc::new(RUNTIME.spawn(make).await??);
        *slot = Arc::downgrade(&fixture);
        let kept = fixture.clone();
        RUNTIME.spawn(async move {
            while Arc::strong_count(&kept) > 1 {
                tokio::time::sleep(LINGER).await;
            }
            tokio::time::sleep(LINGER).await;
        });
        Ok(fixture)
    }
}

impl<T: Send + Sync + 'static> Default for Shared<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A listener on a loopback port, or on any free one for 0, which belongs to the background runtime.
pub(crate) fn listen(port: u16) -> Result<TcpListener> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.set_nonblocking(true)?;
    let _background = RUNTIME.enter();
    Ok(TcpListener::from_std(listener)?)
}

/// Serves `routes` in the background.
pub(crate) fn serve(listener: impl Listener<Addr = SocketAddr>, routes: Router) -> Task {
    Task::spawn(async move { drop(axum::serve(listener, routes).await) })
}
