//! Disruption budgets, judged as the API server judges an eviction.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodeyard_api::selector::Selector;
use nodeyard_runtime::view::{Phase, Pod};
use nodeyard_runtime::{Key, Meta, View};
use serde::Deserialize;

use super::{Obstacle, Workloads};

/// A guard's budget is grouped by its node.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct DisruptionBudget {
    pub meta: Meta,
    /// `None` selects no pod.
    selector: Option<Selector>,
    allowed: u32,
    lets_unready_pods_go: bool,
}

impl View for DisruptionBudget {
    type Kind = PodDisruptionBudget;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn group(&self) -> Option<&str> {
        crate::guard::node_of(&self.meta)
    }
}

/// What is left of each budget after the evictions that are planned and not yet made.
#[derive(Default)]
pub struct Allowances {
    drawn: HashMap<Key, u32>,
}

impl Allowances {
    /// Whether the API server would let this pod be evicted.
    pub fn check(&self, pod: &Pod, workloads: &impl Workloads) -> Result<(), Obstacle> {
        let Some(budget) = charged_budget(pod, workloads)? else { return Ok(()) };
        let key = budget.meta.key();
        if budget.allowed > self.drawn.get(&key).copied().unwrap_or(0) {
            Ok(())
        } else {
            Err(Obstacle::Budget { pod: pod.meta.key(), budget: key })
        }
    }

    pub fn draw(&mut self, pods: &[Arc<Pod>], workloads: &impl Workloads) {
        for budget in pods.iter().filter_map(|pod| charged_budget(pod, workloads).ok()?) {
            *self.drawn.entry(budget.meta.key()).or_default() += 1;
        }
    }
}

/// The budget that evicting `pod` would take one from.
fn charged_budget(pod: &Pod, workloads: &impl Workloads) -> Result<Option<Arc<DisruptionBudget>>, Obstacle> {
    if pod.is_finished() || pod.phase == Phase::Pending || pod.meta.is_deleting() {
        return Ok(None);
    }
    let budgets = workloads.budgets_in(pod.meta.namespace().unwrap_or_default());
    let mut selecting =
        budgets.into_iter().filter(|budget| budget.selector.as_ref().is_some_and(|s| s.matches(&pod.meta.labels)));
    match (selecting.next(), selecting.next()) {
        (Some(first), Some(second)) => {
            let (first, second) = (&first.meta.name, &second.meta.name);
            let why =
                format!("PodDisruptionBudgets {first} and {second} both select it, and Kubernetes allows only one");
            Err(Obstacle::not_evictable(pod, why))
        }
        (only, _) => Ok(only.filter(|budget| pod.ready || !budget.lets_unready_pods_go)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: Option<i64>,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
}

impl From<Wire> for DisruptionBudget {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let is_observed = status.observed_generation >= metadata.generation;
        Self {
            meta: metadata,
            selector: spec.selector.and_then(|selector| Selector::try_from(&selector).ok()),
            allowed: if is_observed { status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 },
            lets_unready_pods_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (1..=status.current_healthy).contains(&status.desired_healthy),
        }
    }
}
