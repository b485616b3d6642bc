//! Which pods must leave a node before its driver restarts, and by which step of the policy.

use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::eviction::EvictionRules;
use nodeyard_api::upgrade::UpgradeState;
use nodeyard_maintenance::drain::{self, Clearing, Fate, Obstacle};
use nodeyard_maintenance::wait;
use nodeyard_runtime::view::Pod;

use super::{Cluster, Site};

/// As NVIDIA's `drain.skip`, for every driver. The chart puts it on the operator's own pods.
const ANY_DRAIN_SKIP: &str = "nodeyard.dev/driver-upgrade-drain.skip";

impl<C: Cluster> Site<'_, C> {
    /// The node's pods, but for the driver's own.
    pub(super) fn workloads(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.cluster.pods_on(self.node.name());
        pods.retain(|pod| !self.rollout.targets.iter().any(|target| target.owns(pod)));
        pods
    }

    pub(super) fn is_job(&self, pod: &Pod) -> bool {
        wait::is_job(pod, self.rules().jobs.as_ref())
    }

    pub(super) fn is_consumer(&self, pod: &Pod) -> bool {
        let rules = &self.rules().consumers;
        let has_prefix = |resource: &str| rules.resource_prefixes.iter().any(|prefix| resource.starts_with(prefix));
        let is_allocated = |claim: &str| {
            let claim = self.cluster.device_claim(pod.meta.namespace().unwrap_or_default(), claim);
            claim.is_none_or(|claim| claim.uses_any(&rules.device_drivers))
        };
        let uses_driver = pod.extended_resources.iter().any(|resource| has_prefix(resource))
            || rules.runtime_class_names.iter().any(|class| pod.runtime_class.as_deref() == Some(class))
            || rules.pods.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
            || (!rules.device_drivers.is_empty() && pod.resource_claims.iter().any(|claim| is_allocated(claim)));
        uses_driver && !pod.is_finished() && !self.may_outlive_driver(pod)
    }

    /// The step of the policy that applies to `pods`, and what is left of it. `draining` says that the node has fallen back to a drain.
    /// `cordoned` is when it was claimed, if it has been.
    pub(super) fn clearing(
        &self,
        pods: &[Arc<Pod>],
        draining: bool,
        cordoned: Option<Timestamp>,
    ) -> (UpgradeState, Clearing) {
        let drain = self.rules().drain.as_ref();
        let consumers = pods.iter().filter(|pod| self.is_consumer(pod));
        let deletion = Clearing::of(consumers, |pod| self.consumer_fate(pod));
        let deletion_suffices = self.rules().pod_deletion.is_some() && deletion.obstacle.is_none() && !draining;
        match drain.filter(|_| !deletion_suffices) {
            Some(drain) => {
                (UpgradeState::DrainRequired, Clearing::of(pods, |pod| self.drain_fate(pod, drain, cordoned)))
            }
            None => (UpgradeState::PodDeletionRequired, deletion),
        }
    }

    /// Eviction cannot remove a DaemonSet's or a static pod. It is in the way unless NVIDIA's driver manager stops it
    /// during the reload, or its owner says that it can stay.
    fn may_outlive_driver(&self, pod: &Pod) -> bool {
        let is_operand = pod.node_selector.iter().any(|(key, _)| key.starts_with(&self.marks().operand_prefix));
        (pod.daemon_set().is_some() && is_operand) || (is_pinned(pod) && self.skips_drain(pod))
    }

    fn skips_drain(&self, pod: &Pod) -> bool {
        [&self.marks().drain_skip, ANY_DRAIN_SKIP].iter().any(|label| pod.meta.labels.get(label) == Some("true"))
    }

    /// A consumer never stays: it goes, or it is in the way.
    fn consumer_fate(&self, pod: &Pod) -> Result<Fate, Obstacle> {
        let fate = self.rules().pod_deletion.as_ref().map(|rules| drain::fate(pod, rules, self.cluster)).transpose()?;
        if fate == Some(Fate::Goes) || pod.meta.is_deleting() {
            return Ok(Fate::Goes);
        }
        let remedy = if is_pinned(pod) {
            let label = &self.marks().drain_skip;
            format!("is a DaemonSet's or a static pod; remove it, or label it {label}=true if it can stay")
        } else if self.rules().drain.is_some() {
            "the drain passes it over; add upgradePolicy.podDeletion".into()
        } else {
            "the policy removes no pods; add upgradePolicy.podDeletion or set upgradePolicy.drain.enable".into()
        };
        Err(Obstacle::not_evictable(pod, format!("it uses the driver, and {remedy}")))
    }

    fn drain_fate(&self, pod: &Pod, drain: &EvictionRules, cordoned: Option<Timestamp>) -> Result<Fate, Obstacle> {
        let fate = if self.skips_drain(pod) { Ok(Fate::Stays) } else { drain::fate(pod, drain, self.cluster) };
        if self.is_consumer(pod) {
            return match fate {
                Ok(Fate::Goes) => fate,
                Ok(Fate::Stays) => self.consumer_fate(pod),
                Err(obstacle) => self.consumer_fate(pod).map_err(|_| obstacle),
            };
        }
        if cordoned.is_some_and(|cordoned| drain::came_despite_cordon(pod, self.node, cordoned)) {
            Ok(Fate::Stays)
        } else {
            fate
        }
    }
}

fn is_pinned(pod: &Pod) -> bool {
    pod.is_mirror || pod.daemon_set().is_some()
}
