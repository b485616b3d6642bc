//! [`Workloads`] as the operator's caches have them.

use std::sync::Arc;

use kube::api::ListParams;
use nodeyard_runtime::view::{DaemonSet, Pod};
use nodeyard_runtime::{Cache, Result, Runtime};

use super::{DisruptionBudget, Evictor, Workloads};

#[derive(Clone)]
pub struct Caches {
    pub pods: Cache<Pod>,
    pub budgets: Cache<DisruptionBudget>,
    pub daemon_sets: Cache<DaemonSet>,
    pub evictor: Evictor,
    /// Stands in for the cache of pods in a decision about one node.
    live_pods: Option<Vec<Arc<Pod>>>,
}

impl Caches {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let (pods, budgets, daemon_sets) = (runtime.cache(), runtime.cache(), runtime.cache());
        Self { pods, budgets, daemon_sets, evictor: Evictor::new(runtime), live_pods: None }
    }

    pub(crate) async fn synced(&self) {
        tokio::join!(self.pods.synced(), self.budgets.synced(), self.daemon_sets.synced());
    }

    pub fn ensure_fresh(&self) -> Result<()> {
        self.pods.ensure_fresh()?;
        self.budgets.ensure_fresh()?;
        self.daemon_sets.ensure_fresh()
    }

    /// The same, for a decision about this node alone, with its pods read live.
    pub async fn live(&self, node: &str) -> Result<Self> {
        Ok(self.with_pods(self.pods.remote().list(None, on_node(node)).await?))
    }

    /// As [`live`](Self::live), once the cache has seen pods leave the cordoned node. That puts it past the cordon, so
    /// any reading that is no older shows every pod that came before.
    pub async fn live_after_evictions(&self, node: &str) -> Result<Self> {
        Ok(self.with_pods(self.pods.list_recent(on_node(node)).await?))
    }

    fn with_pods(&self, pods: Vec<Pod>) -> Self {
        Self { live_pods: Some(pods.into_iter().map(|pod| self.pods.remember(pod)).collect()), ..self.clone() }
    }
}

fn on_node(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
}

impl Workloads for Caches {
    fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.live_pods.clone().unwrap_or_else(|| self.pods.in_group(node))
    }

    fn budgets_in(&self, namespace: &str) -> Vec<Arc<DisruptionBudget>> {
        self.budgets.in_namespace(namespace)
    }

    fn has_daemon_set(&self, namespace: &str, name: &str) -> bool {
        self.daemon_sets.get_in(namespace, name).is_some()
    }

    fn eviction_refusal(&self, pod: &Pod) -> Option<String> {
        self.evictor.refusal(pod)
    }
}
