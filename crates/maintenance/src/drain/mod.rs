//! Which pods may be evicted, by kubectl's filters and the API server's disruption budgets, and evicting them.

mod budget;
mod caches;
mod clearing;
mod evictor;

use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::eviction::EvictionRules;
use nodeyard_runtime::Key;
use nodeyard_runtime::view::{Node, Pod};

pub use budget::{Allowances, DisruptionBudget};
pub use caches::Caches;
pub use clearing::{Clearing, came_despite_cordon};
pub use evictor::Evictor;

/// What decisions about pods read: the caches in the operator, plain lists in a simulation.
pub trait Workloads {
    fn pods_on(&self, node: &str) -> Vec<Arc<Pod>>;
    fn budgets_in(&self, namespace: &str) -> Vec<Arc<DisruptionBudget>>;
    fn has_daemon_set(&self, namespace: &str, name: &str) -> bool;
    /// What the API server said when it last refused to evict the pod.
    fn eviction_refusal(&self, pod: &Pod) -> Option<String>;
}

/// Why a pod that has to go cannot go now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("pod {pod} is held by PodDisruptionBudget {budget}, which allows no further disruption now")]
    Budget { pod: Key, budget: Key },
    #[error("pod {pod} cannot be evicted: {why}")]
    NotEvictable { pod: Key, why: String },
}

impl Obstacle {
    pub fn not_evictable(pod: &Pod, why: impl Into<String>) -> Self {
        Self::NotEvictable { pod: pod.meta.key(), why: why.into() }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Budget { .. } => "DisruptionBudget",
            Self::NotEvictable { .. } => "PodNotEvictable",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A drain passes it over.
    Stays,
    Goes,
}

/// As [`fate`], for the pods that a drain of `node`, cordoned at that time, can hope to be rid of.
pub fn fate_on(
    node: &Node,
    cordoned: Option<Timestamp>,
    pod: &Pod,
    rules: &EvictionRules,
    workloads: &impl Workloads,
) -> Result<Fate, Obstacle> {
    match cordoned {
        Some(cordoned) if came_despite_cordon(pod, node, cordoned) => Ok(Fate::Stays),
        // No kubelet is there to confirm that it has ended.
        _ if !node.ready && pod.meta.is_deleting() => Ok(Fate::Stays),
        _ => fate(pod, rules, workloads),
    }
}

/// What `kubectl drain --ignore-daemonsets` does with the pod.
pub fn fate(pod: &Pod, rules: &EvictionRules, workloads: &impl Workloads) -> Result<Fate, Obstacle> {
    if pod.is_mirror || crate::guard::is_guard(pod) || !rules.pods.matches(&pod.meta.labels) {
        return Ok(Fate::Stays);
    }
    let daemon_set = pod.daemon_set().filter(|_| !pod.is_finished());
    if daemon_set.is_some_and(|name| workloads.has_daemon_set(pod.meta.namespace().unwrap_or_default(), name)) {
        return Ok(Fate::Stays);
    }
    let needs =
        |why, field| Err(Obstacle::not_evictable(pod, format!("{why}; to allow it, set {}.{field}", rules.field)));
    if pod.is_finished() || pod.meta.is_deleting() {
        Ok(Fate::Goes)
    } else if pod.has_empty_dir && !rules.delete_empty_dir {
        needs("the content of its emptyDir volume would be lost", "deleteEmptyDir")
    } else if (pod.meta.controller.is_none() || daemon_set.is_some()) && !rules.force {
        needs("no controller would replace it", "force")
    } else {
        Ok(Fate::Goes)
    }
}
