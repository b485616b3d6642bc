//! Cluster API's deletion hooks, which keep a Machine running until its replicas have left.
//!
//! Machines are read one by one and updated whole, since `get` and `update` are all that Piraeus
//! asks to be granted in a management cluster.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use nodeyard_runtime::{Key, Meta, Runtime};
use tokio::sync::OnceCell;

use crate::report::Trouble;

/// On a satellite: the `namespace/name` of the Machine that carries its hooks.
pub const HELD_MACHINE: &str = "nodeyard.dev/machine";
const NODE_MACHINE: &str = "cluster.x-k8s.io/machine";
const NODE_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
const BEFORE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/linstor-prepare-for-drain";
const BEFORE_TERMINATION: &str =
    "pre-terminate.delete.hook.machine.cluster.x-k8s.io/linstor-wait-for-complete-evacuation";

pub struct Machines {
    runtime: Runtime,
    /// Without one they are in the operator's own cluster.
    kubeconfig: Option<String>,
    client: OnceCell<Client>,
}

pub struct Machine {
    api: Api<DynamicObject>,
    object: DynamicObject,
}

/// The hooks that are still needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hooks {
    Both,
    BeforeTermination,
    None,
}

impl Machines {
    pub fn new(runtime: &Runtime, kubeconfig: Option<String>) -> Self {
        Self {
            runtime: runtime.clone(),
            kubeconfig: kubeconfig.filter(|path| !path.is_empty()),
            client: OnceCell::new(),
        }
    }

    async fn client(&self) -> Result<Client, Trouble> {
        let Some(path) = &self.kubeconfig else { return Ok(self.runtime.client.clone()) };
        let connect = async || {
            let config =
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?;
            anyhow::Ok(nodeyard_runtime::client::connect(config, &self.runtime.fence, &self.runtime.metrics)?)
        };
        // The error itself may quote the file, with its credentials.
        let unusable = |_| {
            Trouble::stalled(
                "InvalidKubeconfig",
                format!("--cluster-api-kubeconfig {path} is missing or is no usable kubeconfig"),
            )
        };
        self.client.get_or_try_init(connect).await.cloned().map_err(unusable)
    }

    pub async fn of(&self, satellite: &Meta, node: Option<&Meta>) -> Result<Option<Machine>, Trouble> {
        let named = node.and_then(|node| node.annotations.get(NODE_NAMESPACE).zip(node.annotations.get(NODE_MACHINE)));
        let named = named.or_else(|| satellite.annotations.get(HELD_MACHINE)?.split_once('/'));
        let is_name = nodeyard_api::labels::is_dns_subdomain;
        let named = named.filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let Some((namespace, name)) = named.filter(|_| self.kubeconfig.as_deref() != Some("<none>")) else {
            return Ok(None);
        };
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta1", "Machine"));
        let api = Api::namespaced_with(self.client().await?, namespace, &kind);
        match api.get(name).await.map_err(nodeyard_runtime::Error::from) {
            Ok(object) => Ok(Some(Machine { api, object })),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(Trouble::from(error).about(format_args!("Machine {namespace}/{name}"))),
        }
    }
}

impl Machine {
    pub fn key(&self) -> String {
        Key::new(self.object.metadata.namespace.as_deref(), &self.object.name_any()).to_string()
    }

    pub fn is_deleting(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    /// Hooks are only ever added both at once.
    pub async fn keep(&mut self, hooks: Hooks) -> Result<(), Trouble> {
        let mut changed = self.object.clone();
        let annotations = changed.annotations_mut();
        match hooks {
            Hooks::Both => {
                annotations.extend([BEFORE_DRAIN, BEFORE_TERMINATION].map(|hook| (hook.into(), String::new())))
            }
            Hooks::BeforeTermination => annotations.retain(|key, _| key != BEFORE_DRAIN),
            Hooks::None => annotations.retain(|key, _| key != BEFORE_DRAIN && key != BEFORE_TERMINATION),
        }
        if changed.annotations() != self.object.annotations() {
            let updated = self.api.replace(&changed.name_any(), &PostParams::default(), &changed).await;
            let failed = |error| {
                Trouble::from(nodeyard_runtime::Error::from(error)).about(format_args!("Machine {}", self.key()))
            };
            self.object = updated.map_err(failed)?;
        }
        Ok(())
    }
}
