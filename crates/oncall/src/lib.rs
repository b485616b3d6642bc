//! On-call: adopts each `TerdutServer`'s key and checks the server. See `docs/terdut-server.md`.

mod status;
mod terdut;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeyard_api::condition::READY;
use nodeyard_api::terdut::TerdutServer;
use nodeyard_runtime::view::Secret;
use nodeyard_runtime::{Cache, Declared, Meta, Next, Queue, Runtime};

use crate::status::{Credential, Observed};
use crate::terdut::Terdut;

/// A server cannot be watched, so it is asked again: soon if it is down, and seldom otherwise.
const WHILE_DOWN: Duration = Duration::from_secs(3);
const WHILE_UP: Duration = Duration::from_secs(15);

pub async fn run(runtime: Runtime) -> Infallible {
    let servers = runtime.cache::<Declared<TerdutServer>>();
    servers.synced().await;
    let secrets = runtime.cache::<Secret>();
    secrets.synced().await;

    // Wide, so that servers which never answer do not hold up the rest.
    let queue = Queue::new("terdut-server", 32);
    let (wake, all) = (queue.clone(), servers.clone());
    secrets.on_change(move |change| {
        for server in all.all() {
            let reference = server.object().and_then(|server| server.spec.credentials_secret_ref.as_ref());
            if reference.is_some_and(|reference| *reference.name == *change.object().meta.name) {
                wake.add(server.meta.key());
            }
        }
    });

    let controller = Controller { namespace: &runtime.namespace, servers, secrets, terdut: Terdut::default() };
    runtime.serve(&queue, |meta, server| controller.reconcile(meta, server)).await
}

struct Controller<'a> {
    namespace: &'a str,
    servers: Cache<Declared<TerdutServer>>,
    secrets: Cache<Secret>,
    terdut: Terdut,
}

impl Controller<'_> {
    async fn reconcile(&self, meta: Meta, server: Arc<TerdutServer>) -> anyhow::Result<Next> {
        let observed = self.observe(&server).await?;
        let status = observed.status(&server, Timestamp::now());
        self.servers.report(&meta, &status).await?;
        Ok(match observed.health {
            None => Next::Idle,
            Some(_) if status.conditions.is_true(READY) => Next::After(WHILE_UP),
            Some(_) => Next::After(WHILE_DOWN),
        })
    }

    async fn observe(&self, server: &TerdutServer) -> anyhow::Result<Observed> {
        // A grant that has been withdrawn must not go unseen.
        self.secrets.ensure_fresh()?;
        let credential = Credential::adopt(server, self.namespace, |name| self.secrets.get_in(self.namespace, name));
        let mut observed = Observed { credential, health: None, login: None };
        if let (Ok(credential), Ok(endpoint)) = (&observed.credential, server.spec.endpoint()) {
            let health = observed.health.insert(self.terdut.health(&endpoint).await?);
            if let (Ok(200), Ok(key)) = (health, &credential.key) {
                observed.login = Some(self.terdut.login(&endpoint, key).await?);
            }
        }
        Ok(observed)
    }
}
