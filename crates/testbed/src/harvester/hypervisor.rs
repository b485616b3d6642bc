//! Harvester's and KubeVirt's controllers for one namespace, and the guests that they boot.
//!
//! It follows their source. Assumed: the wording of conditions, and that a guest does all that its user data says.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use nodeyard_linstor_sim::{Device, Satellite, Simulator};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Harvester, admission, guest, items, text};
use crate::kubelet::RETRY;
use crate::{Cluster, Task};

pub(super) const CLAIM_TEMPLATES: &str = "harvesterhci.io/volumeClaimTemplates";
const REMOVED_CLAIMS: &str = "harvesterhci.io/removedPersistentVolumeClaims";
const FINALIZER: &str = "wrangler.cattle.io/VMController.CleanupPVCAndSnapshot";
const HOSTS: [&str; 3] = ["host-a", "host-b", "host-c"];
const POLL: Duration = Duration::from_millis(200);

/// Has the VM, once it is being deleted.
type Deletion = watch::Receiver<Option<Value>>;

/// What a test can change while it runs.
#[derive(Clone, Default)]
pub struct Conditions {
    /// While set, no VM starts, and this is the scheduler's message.
    pub unschedulable: Option<&'static str>,
    /// If set, a guest joins only with this token.
    pub token: Option<String>,
    /// The guests' data disks are offered to it, and it loses a guest whose VM is deleted.
    pub linstor: Option<Simulator>,
}

/// The names of VMs, in the order of events.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub made: Vec<String>,
    pub deleted: Vec<String>,
    /// Those that were deleted while LINSTOR still had their node.
    pub deleted_with_storage: Vec<String>,
    /// The most that there were at once.
    pub peak: usize,
}

/// It stops when it is dropped.
pub struct Hypervisor {
    host: Arc<Host>,
    tasks: Vec<Task>,
}

struct Host {
    harvester: Harvester,
    guests: Cluster,
    namespace: String,
    vms: Api<DynamicObject>,
    instances: Api<DynamicObject>,
    claims: Api<PersistentVolumeClaim>,
    conditions: Mutex<Conditions>,
    history: Mutex<History>,
    /// By VM: its host, and the labels of its launcher pod.
    placed: Mutex<HashMap<String, (&'static str, Value)>>,
    joined: Mutex<HashSet<String>>,
}

impl Hypervisor {
    /// Guests join `guests` as simulated kubelets.
    pub async fn start(harvester: &Harvester, guests: &Cluster, namespace: &str) -> Result<Self> {
        let mut hypervisor = Self::stopped(harvester, guests, namespace);
        hypervisor.tasks.push(admission::serve(harvester, namespace).await?);
        hypervisor.tasks.push(Task::spawn(follow(hypervisor.host.clone())));
        Ok(hypervisor)
    }

    /// One that admits every VM and boots none.
    pub fn stopped(harvester: &Harvester, guests: &Cluster, namespace: &str) -> Self {
        let host = Arc::new(Host {
            harvester: harvester.clone(),
            guests: guests.clone(),
            namespace: namespace.into(),
            vms: harvester.vms(namespace),
            instances: harvester.instances(namespace),
            claims: Api::namespaced(harvester.client(), namespace),
            conditions: Mutex::default(),
            history: Mutex::default(),
            placed: Mutex::default(),
            joined: Mutex::default(),
        });
        Self { host, tasks: Vec::new() }
    }

    pub fn set(&self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.host.conditions.lock());
    }

    pub fn history(&self) -> History {
        self.host.history.lock().clone()
    }

    /// The guest freezes, while its VM goes on Running.
    pub async fn crash(&self, name: &str) -> Result<()> {
        self.host.power_off(name).await
    }

    pub async fn migrate(&self, name: &str, host: &str) -> Result<()> {
        merge(&self.host.instances, name, json!({"status": {"nodeName": host}})).await
    }
}

async fn follow(host: Arc<Host>) {
    let mut events = watcher::watcher(host.vms.clone(), watcher::Config::default()).boxed();
    // By UID: the VM once it is being deleted, and the task that sees to it.
    let mut lives = HashMap::<Option<String>, (watch::Sender<Option<Value>>, Task)>::new();
    while let Some(event) = events.next().await {
        let (vm, is_deleted) = match event {
            Ok(Event::Apply(vm) | Event::InitApply(vm)) => (vm.clone(), vm.metadata.deletion_timestamp.is_some()),
            Ok(Event::Delete(vm)) => (vm, true),
            Ok(Event::Init | Event::InitDone) => continue,
            Err(_) => {
                sleep(RETRY).await;
                continue;
            }
        };
        let (deleted, _) = lives.entry(vm.uid()).or_insert_with(|| {
            host.record_made(vm.name_any());
            let (deleted, deletion) = watch::channel(None);
            (deleted, Task::spawn(live(host.clone(), json!(vm), deletion)))
        });
        if is_deleted && deleted.send_replace(Some(json!(vm))).is_none() {
            host.record_deleted(vm.name_any());
        }
    }
}

/// As in a real controller, a VM's removal begins only when the calls that start it have been answered.
async fn live(host: Arc<Host>, vm: Value, mut deletion: Deletion) {
    while deletion.borrow().is_none() && host.run(&vm, &deletion).await.is_err() {
        sleep(RETRY).await;
    }
    let last = deletion.wait_for(Option::is_some).await.ok().and_then(|vm| vm.clone());
    while let Some(vm) = &last
        && host.remove(vm).await.is_err()
    {
        sleep(RETRY).await;
    }
}

impl Host {
    fn record_made(&self, name: String) {
        let mut history = self.history.lock();
        history.made.push(name);
        history.peak = history.peak.max(history.made.len() - history.deleted.len());
    }

    fn record_deleted(&self, name: String) {
        let has_storage = self.conditions.lock().linstor.as_ref().is_some_and(|it| it.cluster().has_node(&name));
        let mut history = self.history.lock();
        history.deleted_with_storage.extend(has_storage.then(|| name.clone()));
        history.deleted.push(name);
    }

    async fn run(&self, vm: &Value, deletion: &Deletion) -> Result<()> {
        let (name, spec) = (text(&vm["metadata"]["name"]), &vm["spec"]["template"]["spec"]);
        merge(&self.vms, name, json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
        let claims: Vec<Value> = serde_json::from_str(text(&vm["metadata"]["annotations"][CLAIM_TEMPLATES]))?;
        for claim in &claims {
            self.harvester.add_claim(&self.namespace, claim.clone()).await?;
        }
        let user_data = self.user_data(spec, deletion).await?;
        while let Some(message) = self.unschedulable() {
            let unscheduled =
                json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
            self.report(name, json!({"printableStatus": "ErrorUnschedulable", "conditions": [unscheduled]})).await?;
            pause(deletion).await?;
        }
        let instance = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"name": name, "labels": vm["spec"]["template"]["metadata"]["labels"]},
            "spec": spec,
            "status": {"phase": "Running", "nodeName": self.place(name, &vm["spec"]["template"])},
        });
        self.instances.patch(name, &PatchParams::apply("kubevirt").force(), &Patch::Apply(instance)).await?;
        let ready = json!({"type": "Ready", "status": "True"});
        self.report(name, json!({"printableStatus": "Running", "ready": true, "conditions": [ready]})).await?;

        let Conditions { token, linstor, .. } = self.conditions.lock().clone();
        let Some(node) = guest::boot(spec, &user_data, token.as_deref()) else { return Ok(()) };
        if let Some(linstor) = linstor {
            let blank =
                |host: Satellite, disk| host.with_device(&format!("/dev/disk/by-id/virtio-{disk}"), Device::Blank);
            let serials = items(&spec["domain"]["devices"]["disks"]).skip(1).filter_map(|disk| disk["serial"].as_str());
            let mut model = linstor.cluster();
            model.start_satellite(serials.fold(Satellite::new(node.name(), Ipv4Addr::LOCALHOST.into()), blank));
            model.stop_satellite(node.name());
        }
        self.joined.lock().insert(name.into());
        self.guests.add_node(node).await.map(drop)
    }

    fn unschedulable(&self) -> Option<&'static str> {
        self.conditions.lock().unschedulable
    }

    /// The launcher pod does not start before the Secret is there.
    async fn user_data(&self, spec: &Value, deletion: &Deletion) -> Result<String> {
        let name = items(&spec["volumes"]).find_map(|it| it["cloudInitNoCloud"]["secretRef"]["name"].as_str());
        let (name, secrets) =
            (name.context("no cloud-init")?, Api::<Secret>::namespaced(self.harvester.client(), &self.namespace));
        loop {
            if let Some(content) = secrets.get_opt(name).await?.and_then(|secret| secret.data?.remove("userdata")) {
                return Ok(String::from_utf8(content.0)?);
            }
            pause(deletion).await?;
        }
    }

    /// The first host among those with the fewest pods that the VM would rather keep away from.
    fn place(&self, name: &str, template: &Value) -> &'static str {
        let terms = &template["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        let avoids = |labels: &Value| {
            let selectors =
                items(terms).filter_map(|it| it["podAffinityTerm"]["labelSelector"]["matchLabels"].as_object());
            selectors.into_iter().any(|selector| selector.iter().all(|(key, value)| labels[key] == *value))
        };
        let mut placed = self.placed.lock();
        let crowd = |host: &&str| placed.values().filter(|(on, labels)| on == host && avoids(labels)).count();
        let host = HOSTS.into_iter().min_by_key(crowd).unwrap_or_default();
        placed.entry(name.into()).or_insert((host, template["metadata"]["labels"].clone())).0
    }

    async fn report(&self, name: &str, status: Value) -> Result<()> {
        self.vms.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        Ok(())
    }

    /// Exactly the listed claims go, whoever made them. No garbage collector runs, so the Secret stays.
    async fn remove(&self, vm: &Value) -> Result<()> {
        let name = text(&vm["metadata"]["name"]);
        self.placed.lock().remove(name);
        if self.joined.lock().remove(name) {
            // Its Node may be gone.
            let _ = self.power_off(name).await;
        }
        unless_missing(self.instances.delete(name, &DeleteParams::default()).await)?;
        for claim in text(&vm["metadata"]["annotations"][REMOVED_CLAIMS]).split_terminator(',') {
            unless_missing(self.claims.delete(claim, &DeleteParams::default()).await)?;
        }
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        unless_missing(self.vms.patch(name, &PatchParams::default(), &release).await)
    }

    async fn power_off(&self, name: &str) -> Result<()> {
        if let Some(linstor) = self.conditions.lock().linstor.as_ref() {
            let mut model = linstor.cluster();
            if model.satellite(name).is_some() {
                model.power_off(name);
            }
        }
        self.guests.kubelet(name)?.die().await
    }
}

async fn pause(deletion: &Deletion) -> Result<()> {
    sleep(POLL).await;
    ensure!(deletion.borrow().is_none(), "the VM is being deleted");
    Ok(())
}

async fn merge(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<()> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

fn unless_missing<T>(result: kube::Result<T>) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
