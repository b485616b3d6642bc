//! One namespace on Harvester: its VMs, watched, and the calls that make and remove them.

use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::Resource;
use kube::api::ListParams;
use nodeyard_api::pool::POOL_LABEL;
use nodeyard_runtime::cache::Health;
use nodeyard_runtime::{Cache, Change, Key, Meta, OPERATOR, Queue, Remote, Result, View};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::view::{DataVolume, Instance, Part, Vm};
use super::{Harvester, TIMEOUT};
use crate::fault::Fault;
use crate::identity::{self, MACHINE_LABEL};
use crate::template::REMOVED_CLAIMS;

/// Pools that use one credential in one namespace share its watches, which end with the last of them.
pub struct Tenancies {
    pools: Queue,
    open: Mutex<Vec<Weak<Tenancy>>>,
}

pub struct Tenancy {
    pub harvester: Harvester,
    namespace: String,
    vms: Cache<Vm>,
    instances: Cache<Instance>,
}

/// What a sweep found of a machine whose VM was thought to be gone.
#[derive(PartialEq, Eq)]
pub enum Remains {
    None,
    /// It is still stopping, so nothing was removed.
    Running,
    /// The VM has been taken out of the pool, and nothing of it is ours any more.
    Disowned,
}

impl Tenancies {
    pub fn new(pools: &Queue) -> Self {
        Self { pools: pools.clone(), open: Mutex::default() }
    }

    pub fn open(&self, harvester: Harvester, namespace: &str) -> Arc<Tenancy> {
        let mut open = self.open.lock();
        open.retain(|tenancy| tenancy.strong_count() > 0);
        let is_same = |known: &Arc<Tenancy>| {
            (&known.harvester.secret, &known.harvester.edition, &*known.namespace)
                == (&harvester.secret, &harvester.edition, namespace)
        };
        if let Some(known) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            return known;
        }
        let (vms, instances) = (self.watch(&harvester, namespace), self.watch(&harvester, namespace));
        let tenancy = Arc::new(Tenancy { harvester, namespace: namespace.into(), vms, instances });
        open.push(Arc::downgrade(&tenancy));
        tenancy
    }

    fn watch<V: View>(&self, harvester: &Harvester, namespace: &str) -> Cache<V> {
        let (cache, pools) = (Cache::<V>::start(harvester.client.clone(), Some(namespace)), self.pools.clone());
        cache.on_change(move |change| {
            let meta = change.object().meta();
            match meta.labels.get(POOL_LABEL) {
                Some(pool) if matches!(change, Change::Deleted(_)) => pools.add(pool),
                Some(pool) => pools.add_soon(pool),
                None => {}
            }
        });
        cache
    }
}

impl Tenancy {
    /// Fails unless the watches are running, since a VM that is not seen is otherwise taken to be gone.
    pub async fn ensure_followed(&self) -> Result<(), Fault> {
        let loaded = timeout(TIMEOUT, async { tokio::try_join!(self.vms.loaded(), self.instances.loaded()) }).await;
        let cause = match loaded {
            Ok(Ok(_)) if self.vms.health() == Health::Fresh => return Ok(()),
            Ok(Ok(_)) => "it does not serve them".into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {TIMEOUT:?}"),
        };
        let (server, namespace) = (&self.harvester.server, &self.namespace);
        Err(Fault::passing("HarvesterUnreachable", format!("the VMs in {namespace} at {server} are unknown: {cause}")))
    }

    /// The pool's VMs, each with the host that it runs on.
    pub fn vms_of(&self, pool: &Meta) -> impl Iterator<Item = (Arc<Vm>, Option<Box<str>>)> {
        self.vms.in_group(&pool.uid).into_iter().map(|vm| {
            let host = self.instances.get(&vm.meta.key()).and_then(|instance| instance.status.host.clone());
            (vm, host)
        })
    }

    pub async fn create_vm(&self, vm: &Value) -> Result<Arc<Vm>> {
        Ok(self.vms.remember(self.create(vm).await?))
    }

    pub async fn create_secret(&self, secret: &Value) -> Result<()> {
        self.create::<Part<Secret>>(secret).await.map(drop)
    }

    pub async fn has_secret(&self, machine: &str) -> Result<bool> {
        Ok(self.parts::<Secret>().get(&self.key(&identity::secret_name(machine))).await?.is_some())
    }

    /// The dashboard can add a workload's hot-plugged volume to the claims that go with the VM, so those are read
    /// live, and cut down to the ones that were made for it.
    pub async fn delete_vm(&self, pool: &Meta, machine: &str) -> Result<()> {
        let vm = self.vms.refresh(&self.key(machine)).await?;
        let Some(vm) = vm.filter(|vm| vm.belongs_to(pool) && !vm.meta.is_deleting()) else { return Ok(()) };
        let listed = vm.meta.annotations.get(REMOVED_CLAIMS).unwrap_or_default();
        let own = Vec::from_iter(listed.split(',').filter(|claim| identity::is_own_claim(machine, claim))).join(",");
        if own != listed {
            self.vms.update(&vm.meta, json!({"metadata": {"annotations": {REMOVED_CLAIMS: own}}})).await?;
        }
        self.vms.delete(&vm.meta).await
    }

    /// Deletes what Harvester has left of a machine.
    pub async fn sweep(&self, pool: &Meta, machine: &str) -> Result<Remains> {
        let key = self.key(machine);
        match self.vms.remote().get(&key).await? {
            Some(vm) if !vm.belongs_to(pool) => return Ok(Remains::Disowned),
            None if self.instances.remote().get(&key).await?.is_none() => {}
            _ => return Ok(Remains::Running),
        }
        // The root disk of a `cdi` image is a DataVolume, and neither it nor its claim gets our labels.
        let root = identity::claim_name(machine, 0);
        self.remove::<DataVolume>(&root).await?;
        self.remove::<PersistentVolumeClaim>(&root).await?;
        let (claims, labelled) = (self.parts::<PersistentVolumeClaim>(), format!("{MACHINE_LABEL}={machine}"));
        for claim in claims.list(Some(&self.namespace), ListParams::default().labels(&labelled)).await? {
            // A clone or a restored backup has the labels of its source.
            if identity::is_own_claim(machine, &claim.meta.name) && !claim.meta.is_deleting() {
                claims.delete(&claim.meta).await?;
            }
        }
        self.remove::<Secret>(&identity::secret_name(machine)).await?;
        Ok(Remains::None)
    }

    async fn remove<K: Resource<DynamicType = ()> + 'static>(&self, name: &str) -> Result<()> {
        let parts = self.parts::<K>();
        match parts.get(&self.key(name)).await? {
            Some(part) if !part.meta.is_deleting() => parts.delete(&part.meta).await,
            _ => Ok(()),
        }
    }

    /// A field that this Harvester does not know is an error, rather than dropped.
    async fn create<V: View>(&self, object: &Value) -> Result<V> {
        let path = V::Kind::url_path(&(), Some(&self.namespace));
        let request = http::Request::post(format!("{path}?fieldManager={OPERATOR}&fieldValidation=Strict"))
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(object)?);
        Ok(self.harvester.client.request(request.map_err(kube::Error::HttpError)?).await?)
    }

    fn parts<K: Resource<DynamicType = ()> + 'static>(&self) -> Remote<Part<K>> {
        Remote::new(self.harvester.client.clone())
    }

    fn key(&self, name: &str) -> Key {
        Key::new(Some(&self.namespace), name)
    }
}
