//! A simulated node: what it registers, and the handle that a test steers it by.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Behavior, Exec, ExecOutput};

/// A loopback address that nothing else in this process has had.
pub(super) fn fresh_address() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(127, 1, 0, 1).to_bits());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed)).into()
}

#[derive(Clone, Debug)]
pub struct NodeSpec {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    taints: Vec<Value>,
    resources: BTreeMap<String, String>,
    os_image: String,
    system_uuid: Option<String>,
    address: IpAddr,
}

impl NodeSpec {
    /// An Ubuntu machine with 32 cores.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            labels: BTreeMap::from([("kubernetes.io/hostname".into(), name.clone())]),
            name,
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            resources: BTreeMap::new(),
            os_image: "Ubuntu 24.04.1 LTS".into(),
            system_uuid: None,
            address: fresh_address(),
        }
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
        .resource("cpu", 32)
        .resource("memory", "128Gi")
        .resource("ephemeral-storage", "500Gi")
        .resource("pods", 110)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    /// Sets the capacity of a resource, such as `nvidia.com/gpu`. All of it is allocatable.
    pub fn resource(mut self, name: &str, quantity: impl ToString) -> Self {
        self.resources.insert(name.into(), quantity.to_string());
        self
    }

    pub fn os_image(mut self, os_image: &str) -> Self {
        self.os_image = os_image.into();
        self
    }

    pub fn system_uuid(mut self, uuid: &str) -> Self {
        self.system_uuid = Some(uuid.into());
        self
    }

    pub fn address(mut self, address: IpAddr) -> Self {
        self.address = address;
        self
    }

    fn manifest(&self, kubelet_port: u16) -> Value {
        json!({
            "metadata": {"name": self.name, "labels": self.labels, "annotations": self.annotations},
            "spec": {"taints": self.taints},
            "status": {
                "capacity": self.resources,
                "allocatable": self.resources,
                "conditions": conditions(true),
                "addresses": [
                    {"type": "InternalIP", "address": self.address},
                    {"type": "Hostname", "address": self.name},
                    {"type": "InternalDNS", "address": "localhost"},
                ],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
                "nodeInfo": {
                    "architecture": "amd64",
                    "operatingSystem": "linux",
                    "osImage": self.os_image,
                    "kernelVersion": "6.8.0-51-generic",
                    "containerRuntimeVersion": "containerd://2.1.4",
                    "kubeletVersion": "v1.34.3",
                    "systemUUID": self.system_uuid.as_deref().unwrap_or_default(),
                },
            },
        })
    }
}

fn conditions(alive: bool) -> Vec<Value> {
    let now = Time(Timestamp::now());
    let healthy = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    let condition = |(type_, status, reason)| {
        let (status, reason) = if alive { (status, reason) } else { ("Unknown", "NodeStatusUnknown") };
        json!({"type": type_, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
    };
    healthy.map(condition).into()
}

type Rule = Arc<dyn Fn(&Pod) -> Behavior + Send + Sync>;
type ExecHandler = Arc<dyn Fn(&Exec) -> ExecOutput + Send + Sync>;

#[derive(Clone)]
pub(super) struct State {
    /// `None` until the node registers.
    pub address: Option<IpAddr>,
    pub alive: bool,
    pub rule: Rule,
    pub exec: ExecHandler,
}

/// One node's kubelet. It keeps running when this handle is dropped.
#[derive(Clone)]
pub struct Kubelet {
    name: String,
    pub(super) client: Client,
    pub(super) state: watch::Sender<State>,
}

impl Kubelet {
    pub(super) fn unregistered(client: Client, name: &str) -> Self {
        let state = State {
            address: None,
            alive: false,
            rule: Arc::new(|_| Behavior::default()),
            exec: Arc::new(|_| ExecOutput::failure(127, "command not found\n")),
        };
        Self { name: name.into(), client, state: watch::Sender::new(state) }
    }

    pub(super) async fn register(&self, spec: NodeSpec, port: u16) -> Result<()> {
        let node: Node = serde_json::from_value(spec.manifest(port))?;
        let created = Api::all(self.client.clone()).create(&PostParams::default(), &node).await;
        created.with_context(|| format!("registering node {}", self.name))?;
        self.state.send_modify(|state| (state.address, state.alive) = (Some(spec.address), true));
        self.renew_lease().await
    }

    pub(super) async fn renew_lease(&self) -> Result<()> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name},
            "spec": {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
        });
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases.patch(&self.name, &PatchParams::apply("kubelet"), &Patch::Apply(lease)).await?;
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_alive(&self) -> bool {
        self.state.borrow().alive
    }

    /// Decides how this node's pods behave, those that already run included. A pod's own annotations and image win.
    pub fn set_behavior(&self, rule: impl Fn(&Pod) -> Behavior + Send + Sync + 'static) {
        self.state.send_modify(|state| state.rule = Arc::new(rule));
    }

    /// Answers `exec` into this node's pods. Until then every command exits with 127.
    pub fn on_exec(&self, handler: impl Fn(&Exec) -> ExecOutput + Send + Sync + 'static) {
        self.state.send_modify(|state| state.exec = Arc::new(handler));
    }

    /// Stops starting and finishing pods. The node and its pods turn unready at once, as the node lifecycle
    /// controller would make them after its grace period.
    pub async fn die(&self) -> Result<()> {
        self.set_alive(false).await
    }

    pub async fn revive(&self) -> Result<()> {
        self.set_alive(true).await
    }

    async fn set_alive(&self, alive: bool) -> Result<()> {
        self.state.send_modify(|state| state.alive = alive);
        let patch = Patch::Strategic(json!({"status": {"conditions": conditions(alive)}}));
        Api::<Node>::all(self.client.clone()).patch_status(&self.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}
