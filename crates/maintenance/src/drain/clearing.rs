//! The pods that still have to leave a node, and what to do about them now.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_runtime::view::{Node, Pod};

use super::{Allowances, Fate, Obstacle, Workloads};
use crate::Wait;

/// Covers the rounding of both times to seconds, and a little clock skew.
const ARRIVAL_SLACK: SignedDuration = SignedDuration::from_secs(3);

#[derive(Default)]
pub struct Clearing {
    /// Terminating ones included.
    pub leaving: Vec<Arc<Pod>>,
    /// A pod that has to go and may not be evicted. While there is one, nothing is.
    pub obstacle: Option<Obstacle>,
}

impl Clearing {
    pub fn of<'p>(pods: impl IntoIterator<Item = &'p Arc<Pod>>, fate: impl Fn(&Pod) -> Result<Fate, Obstacle>) -> Self {
        let mut clearing = Self::default();
        for pod in pods {
            match fate(pod) {
                Ok(Fate::Goes) => clearing.leaving.push(pod.clone()),
                Ok(Fate::Stays) => {}
                Err(obstacle) => clearing.obstacle = clearing.obstacle.or(Some(obstacle)),
            }
        }
        clearing
    }

    pub fn is_done(&self) -> bool {
        self.leaving.is_empty() && self.obstacle.is_none()
    }

    /// The pods to evict now. The budgets are known, so the API server is not asked for what it would refuse.
    pub fn evictable(&self, workloads: &impl Workloads) -> Vec<Arc<Pod>> {
        let may_go = |pod: &&Arc<Pod>| self.obstacle.is_none() && Allowances::default().check(pod, workloads).is_ok();
        self.running().filter(may_go).cloned().collect()
    }

    pub fn wait(&self, workloads: &impl Workloads) -> Wait {
        let held = || self.running().find_map(|pod| Allowances::default().check(pod, workloads).err());
        if let Some(obstacle) = self.obstacle.clone().or_else(held) {
            return obstacle.into();
        }
        if let Some((pod, answer)) = self.running().find_map(|pod| Some((pod, workloads.eviction_refusal(pod)?))) {
            return Wait::new("EvictionRefused", format!("evicting pod {} was refused: {answer}", pod.meta.key()))
                .on(pod);
        }
        match self.leaving.first() {
            Some(pod) => {
                let message = format!("pod {} has yet to go, of {} in all", pod.meta.key(), self.leaving.len());
                Wait::new("Evicting", message).on(pod)
            }
            None => Wait::new("Drained", "no pod has to go"),
        }
    }

    fn running(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.iter().filter(|pod| !pod.meta.is_deleting())
    }
}

/// Such a pod tolerates the cordon, and would come back as often as it is evicted. The node may have been open to all
/// pods for a while since it was `claimed`.
pub fn came_despite_cordon(pod: &Pod, node: &Node, claimed: Timestamp) -> bool {
    let times = pod.meta.created.zip(node.cordoned_at());
    times.is_some_and(|(created, cordoned)| created.duration_since(cordoned.max(claimed)) > ARRIVAL_SLACK)
}
