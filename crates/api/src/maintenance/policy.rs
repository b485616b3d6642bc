//! `MaintenancePolicy`.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Schedule, Window};
use crate::condition::Conditions;
use crate::labels;
use crate::limit::NodeLimit;
use crate::selector::Selector;
use crate::validate::{Problem, Validate};

/// How long work may wait for one reason before a person is asked for.
pub const DEFAULT_STALLED_AFTER: SignedDuration = SignedDuration::from_mins(30);

/// Limits on all maintenance of the selected nodes together. Where several policies select a node, the strictest wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "nodeyard.dev",
    version = "v1alpha1",
    kind = "MaintenancePolicy",
    doc = "Limits when, where and how many nodes are taken out of service, whoever takes them.",
    category = "nodeyard",
    status = "MaintenancePolicyStatus",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Unavailable", "type": "integer", "jsonPath": ".status.unavailable"}"#,
    printcolumn = r#"{"name": "Limit", "type": "integer", "jsonPath": ".status.maxUnavailable"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MaintenancePolicySpec {
    /// The nodes that it is about. Empty means all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// How many may be held, cordoned or not ready at once: a number, or a percentage, rounded up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = NodeLimit::validations()))]
    pub max_unavailable: Option<IntOrString>,
    /// A node label, such as topology.kubernetes.io/zone. Nodes of only one of its values are held at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<String>,
    /// When maintenance may begin. Empty means at any time. Work that has begun finishes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// Lets nothing begin. Work that has begun finishes.
    #[serde(default)]
    pub paused: bool,
    /// How long work may wait for one reason before it counts as Stalled, such as 30m, the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_after: Option<String>,
    /// Drain a node whose volumes are in use before its satellite restarts, since that pauses their I/O.
    #[serde(default)]
    pub drain_before_satellite_restart: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenancePolicyStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// How many nodes it selects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// How many of them are held, cordoned or not ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<u32>,
    /// `spec.maxUnavailable`, as a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<u32>,
    /// While all windows are closed, when the next one opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
}

/// A policy once it is known to be valid.
#[derive(Clone, Debug)]
pub struct PolicyRules {
    pub max_unavailable: Option<NodeLimit>,
    pub topology_key: Option<String>,
    pub schedule: Schedule,
    pub paused: bool,
    pub stalled_after: SignedDuration,
    pub drain_before_satellite_restart: bool,
}

impl MaintenancePolicy {
    pub fn nodes(&self) -> Result<Selector, Problem> {
        let selector = self.spec.node_selector.as_ref().map(Selector::try_from).transpose();
        Ok(Problem::at("spec.nodeSelector", selector)?.unwrap_or_default())
    }

    pub fn rules(&self) -> Result<PolicyRules, Problem> {
        let spec = &self.spec;
        self.nodes()?;
        if let Some(key) = spec.topology_key.as_ref().filter(|key| !labels::is_valid_key(key)) {
            return Err(Problem::new("spec.topologyKey", format!("{key:?} is not a valid label key")));
        }
        let stalled_after = spec.stalled_after.as_ref().map_or(Some(DEFAULT_STALLED_AFTER), |text| text.parse().ok());
        let max_unavailable = spec.max_unavailable.as_ref().map(NodeLimit::try_from).transpose();
        Ok(PolicyRules {
            max_unavailable: Problem::at("spec.maxUnavailable", max_unavailable)?,
            topology_key: spec.topology_key.clone(),
            schedule: Schedule::new(&spec.windows)?,
            paused: spec.paused,
            stalled_after: stalled_after
                .filter(|duration| !duration.is_negative())
                .ok_or_else(|| Problem::new("spec.stalledAfter", "must be like 30m or 1h30m"))?,
            drain_before_satellite_restart: spec.drain_before_satellite_restart,
        })
    }
}

impl Validate for MaintenancePolicy {
    fn problems(&self) -> Vec<Problem> {
        self.rules().err().into_iter().collect()
    }
}
