//! `DriverUpgrade`: rolls driver DaemonSets node by node, under NVIDIA's upgrade policy.

mod policy;
mod rules;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use policy::{Drain, PodDeletion, UpgradePolicy};
pub use rules::{ConsumerRules, Rules};
pub use status::{Counts, DriverUpgradeStatus, NodeReport, RolloutStart, UpgradeState};

/// Rolls DaemonSets that have `updateStrategy: OnDelete` across their nodes, clearing each node first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "nodeyard.dev",
    version = "v1alpha1",
    kind = "DriverUpgrade",
    doc = "Rolls a driver's DaemonSets across their nodes, clearing each node first.",
    category = "nodeyard",
    status = "DriverUpgradeStatus",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.counts.total"}"#,
    printcolumn = r#"{"name": "Current", "type": "integer", "jsonPath": ".status.counts.current"}"#,
    printcolumn = r#"{"name": "Upgrading", "type": "integer", "jsonPath": ".status.counts.inProgress"}"#,
    printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.counts.failed"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    validation = Rule::new("has(self.spec.driver) || self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,11}[a-z0-9])?$')")
        .message("spec.driver is needed when the name has a dot or more than 13 characters"),
    validation = Rule::new(
        "(has(self.spec.driver) ? self.spec.driver : self.metadata.name) == \
         (has(oldSelf.spec.driver) ? oldSelf.spec.driver : self.metadata.name)"
    )
    .message("spec.driver cannot change: the progress on the nodes is stored under it")
)]
#[serde(rename_all = "camelCase")]
pub struct DriverUpgradeSpec {
    /// The `<d>` in `nvidia.com/<d>-driver-upgrade-state` and the other node marks. Defaults to the object's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 13), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub driver: Option<String>,
    pub daemon_sets: DaemonSets,
    /// Only these nodes are upgraded. Widen it to go from canaries to the fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumers: Option<Consumers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation: Option<Validation>,
    /// How long the new driver pod may take to become ready before its node counts as failed. 0 waits without end.
    #[serde(default = "policy::number::<1800>")]
    pub restart_timeout_seconds: u32,
    #[serde(default)]
    pub upgrade_policy: UpgradePolicy,
}

/// The DaemonSets that run the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSets {
    #[schemars(length(min = 1))]
    pub namespace: String,
    /// Matches the labels of the DaemonSets themselves.
    pub selector: LabelSelector,
}

/// The pods that use the driver: those that match any one field. For the driver `gpu`, NVIDIA's are the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consumers {
    /// Pods in which any container asks for an extended resource whose name starts with one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_prefixes: Vec<String>,
    /// Pods with a ResourceClaim that one of these DRA drivers allocated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_drivers: Vec<String>,
    /// Pods with one of these runtime classes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runtime_class_names: Vec<String>,
    /// Pods that match this label selector, written as for kubectl.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<String>,
}

/// Pods on the node that must be ready before it is uncordoned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    /// A label selector, written as for kubectl.
    #[schemars(length(min = 1))]
    pub pod_selector: String,
    /// How long they may take before the node counts as failed. 0 waits without end.
    #[serde(default = "policy::number::<600>")]
    pub timeout_seconds: u32,
}

impl DriverUpgrade {
    pub fn driver(&self) -> &str {
        self.spec.driver.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }
}
