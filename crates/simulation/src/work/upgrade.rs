//! A `DriverUpgrade` whose driver takes the node's replicas away while it reloads.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::ControlFlow;
use std::sync::Arc;

use nodeyard_api::condition::READY;
use nodeyard_api::upgrade::{DriverUpgrade, DriverUpgradeStatus};
use nodeyard_maintenance::drain::{DisruptionBudget, Workloads};
use nodeyard_maintenance::{Holder, Purpose, Refusal, Situation, claim};
use nodeyard_runtime::view::{Node, Pod};
use nodeyard_upgrade::device_claim::DeviceClaim;
use nodeyard_upgrade::marks::Marks;
use nodeyard_upgrade::plan::{Action, Cluster, Rollout, Site, holder, survey};
use nodeyard_upgrade::target::Target;
use serde_json::json;

use super::{Work, some_nodes};
use crate::decode;
use crate::kubernetes::Kubernetes;
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::{Seconds, World};

const NAME: &str = "gpu";

pub struct Upgrade {
    rollout: Rollout,
    status: DriverUpgradeStatus,
    /// Otherwise it is a network driver, which is ready before the links are back.
    reboots: bool,
    /// When each new driver pod becomes ready.
    starting: BTreeMap<NodeName, Seconds>,
}

struct Seen<'a>(&'a Kubernetes, &'a Situation);

impl Upgrade {
    pub fn new(world: &mut World) -> Self {
        let policy = json!({
            "autoUpgrade": true, "maxParallelUpgrades": world.rng.u8(..3), "maxUnavailable": "100%", "podDeletion": {},
        });
        let spec = json!({"daemonSets": {"namespace": "default", "selector": {}}, "upgradePolicy": policy});
        let rules = DriverUpgrade::new(NAME, decode(spec)).rules().expect("it is valid");
        let mut target = Target::default();
        (target.uid, target.revision) = ("DaemonSet".into(), "new".into());
        let outdated = some_nodes(world, 4);
        for node in world.nodes {
            let revision = if outdated.contains(node) { "old" } else { "new" };
            world.kubernetes.add_pod(node, node, "DaemonSet", revision).ready = true;
        }
        let (name, namespace, targets) = (NAME.into(), "default".into(), vec![Arc::new(target)]);
        let rollout = Rollout { name, namespace, rules, marks: Marks::new(NAME), targets, is_deleting: false };
        Self { rollout, status: DriverUpgradeStatus::default(), reboots: world.rng.bool(), starting: BTreeMap::new() }
    }

    fn start_nodes(&mut self, world: &mut World) {
        let Some(situation) = &world.situation() else { return };
        let survey = survey(&self.rollout, &Seen(&world.kubernetes, situation), situation, &self.status, None);
        self.status = survey.status;
        world.record(survey.tally);
        for start in &survey.starts {
            world.write(&start.edit);
        }
        let held = world.kubernetes.nodes.iter().filter(|node| claim::claim_of(node, &holder(NAME)).is_some()).count();
        if self.rollout.rules.max_parallel.is_some_and(|most| held > most as usize) {
            world.referee.breach(format!("the upgrade holds {held} nodes"));
        }
    }

    fn advance_node(&mut self, world: &mut World, name: NodeName) {
        let node = &world.kubernetes.node(name).clone();
        let Some(situation) = &claim::is_claimed(node).then(|| world.situation()).flatten() else { return };
        let (seen, pods) = (Seen(&world.kubernetes, situation), world.kubernetes.pods_on(name));
        let Some(step) = Site::new(&self.rollout, &seen, node, &pods, situation.now).advance() else { return };
        let Some(hold) = world.write(&step.edit).then_some(step.hold).flatten() else { return };
        match hold.action {
            Action::Evict(pods) => world.evict(&pods),
            Action::DeleteDriver(_) => {
                world.go_ahead(name, Purpose::Drain);
                world.kubernetes.add_pod(name, name, "DaemonSet", "new");
                let outage = if self.reboots { Outage::PowerOff(name) } else { Outage::Isolated(name) };
                let end = world.suffer(outage, 5..60);
                self.starting.insert(name, if self.reboots { end } else { world.time });
            }
            Action::None if hold.wait.reason == "Uncordoned" => world.cordon_again(name),
            Action::None | Action::AllowSafeLoad => {}
        }
    }
}

impl Work for Upgrade {
    fn advance(&mut self, world: &mut World) -> ControlFlow<()> {
        for (node, _) in self.starting.extract_if(.., |_, ready_at| *ready_at <= world.time) {
            world.kubernetes.pods.entry(node.into()).and_modify(|pod| Arc::make_mut(pod).ready = true);
        }
        world.nodes.iter().for_each(|node| self.advance_node(world, node));
        self.start_nodes(world);
        if self.status.conditions.is_true(READY) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the upgrade says {}", json!(self.status.nodes))
    }
}

impl Cluster for Seen<'_> {
    fn pods_in(&self, _: &str) -> Vec<Arc<Pod>> {
        self.0.pods.values().cloned().collect()
    }

    fn device_claim(&self, _: &str, _: &str) -> Option<Arc<DeviceClaim>> {
        None
    }

    fn recheck(&self, node: &Arc<Node>, holder: &Holder) -> Result<(), Refusal> {
        self.1.recheck(node, holder)
    }
}

impl Workloads for Seen<'_> {
    fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.0.pods_on(node)
    }

    fn budgets_in(&self, namespace: &str) -> Vec<Arc<DisruptionBudget>> {
        self.0.budgets_in(namespace)
    }

    fn has_daemon_set(&self, namespace: &str, name: &str) -> bool {
        self.0.has_daemon_set(namespace, name)
    }

    fn eviction_refusal(&self, pod: &Pod) -> Option<String> {
        self.0.eviction_refusal(pod)
    }
}
