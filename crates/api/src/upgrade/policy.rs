//! NVIDIA's `DriverUpgradePolicySpec`, field for field.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::eviction::WaitForCompletion;
use crate::limit::NodeLimit;

/// NVIDIA's driver upgrade policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpgradePolicy {
    /// Whether nodes are upgraded. Switching it off gives back every node whose old driver is intact.
    pub auto_upgrade: bool,
    /// How many nodes may be upgrading at once, failed ones included. 0 means any number.
    pub max_parallel_upgrades: u32,
    /// How many of the driver's nodes may be cordoned or not ready, by anyone's doing: a number, or a percentage of
    /// the nodes at the start of the rollout, rounded up.
    #[schemars(extend("x-kubernetes-validations" = NodeLimit::validations()))]
    pub max_unavailable: IntOrString,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_completion: Option<WaitForCompletion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_deletion: Option<PodDeletion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
}

impl Default for UpgradePolicy {
    fn default() -> Self {
        Self {
            auto_upgrade: false,
            max_parallel_upgrades: 1,
            max_unavailable: IntOrString::String("25%".into()),
            wait_for_completion: None,
            pod_deletion: None,
            drain: None,
        }
    }
}

/// When present, the pods that use the driver are evicted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodDeletion {
    /// Also evict pods that no controller would replace.
    #[serde(default)]
    pub force: bool,
    /// How long they may take to go. 0 waits without end.
    #[serde(default = "number::<300>")]
    pub timeout_seconds: u32,
    /// Also evict pods with an emptyDir volume, whose content is lost.
    #[serde(default)]
    pub delete_empty_dir: bool,
}

/// Draining the node: the fallback when `podDeletion` is present, else the only way that pods are removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// Whether the node may be drained.
    #[serde(default)]
    pub enable: bool,
    /// Also evict pods that no controller would replace.
    #[serde(default)]
    pub force: bool,
    /// Drain only the pods that match this label selector, written as for kubectl. Empty means every pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<String>,
    /// How long they may take to go. 0 waits without end.
    #[serde(default = "number::<300>")]
    pub timeout_seconds: u32,
    /// Also evict pods with an emptyDir volume, whose content is lost.
    #[serde(default)]
    pub delete_empty_dir: bool,
}

pub(super) const fn number<const N: u32>() -> u32 {
    N
}
