//! Another tool that cordons, drains and reboots a node, as kured does, and the guards that stand in its way.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use nodeyard_maintenance::guard::{self, HeldDrain};

use super::Work;
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::{Seconds, World};

pub struct Drain {
    node: NodeName,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Pending,
    Draining(#[expect(dead_code, reason = "shown when it is stuck")] Option<HeldDrain>),
    Rebooting { until: Seconds },
}

impl Drain {
    pub fn new(node: NodeName) -> Self {
        Self { node, stage: Stage::Pending }
    }
}

impl Work for Drain {
    fn advance(&mut self, world: &mut World) -> ControlFlow<()> {
        let node = world.kubernetes.node(self.node).clone();
        match self.stage {
            // A second cordon writes nothing, so nobody could know of it.
            Stage::Pending if node.cordoned => {}
            Stage::Pending => {
                world.cordon(self.node, true);
                world.kubernetes.draining.insert(self.node);
                self.stage = Stage::Draining(None);
            }
            Stage::Draining(_) => {
                let apps = world.kubernetes.apps_on(self.node);
                world.evict(&apps);
                self.stage = if apps.is_empty() && !world.kubernetes.guards.contains(self.node) {
                    world.kubernetes.draining.remove(self.node);
                    if world.outages.has(&Outage::GuardDown(self.node)) {
                        // Nobody was asked, so to the operator it is a fault like any other.
                        world.referee.before_fault(&world.linstor, &world.outages, world.time);
                    }
                    Stage::Rebooting { until: world.suffer(Outage::PowerOff(self.node), 5..60) }
                } else {
                    Stage::Draining(HeldDrain::on(&node))
                };
            }
            Stage::Rebooting { until } if world.time < until || !node.ready => {}
            Stage::Rebooting { .. } => {
                world.cordon(self.node, false);
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}

impl Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another tool's drain of {} is {:?}", self.node, self.stage)
    }
}

pub fn keep_guards(world: &mut World) {
    let Some(situation) = world.situation() else { return };
    let guard::Plan { grants, marks, tally } = guard::plan(&situation, true);
    world.record(tally);
    for edit in grants.iter().chain(&marks) {
        world.write(edit);
    }
    for &node in world.nodes.iter().filter(|_| world.operator.is_some()) {
        match guard::is_wanted(world.kubernetes.node(node), &situation.storage) {
            _ if world.outages.has(&Outage::GuardDown(node)) => world.kubernetes.guards.remove(node),
            Some(true) => world.kubernetes.guards.insert(node),
            Some(false) => world.kubernetes.guards.remove(node),
            None => false,
        };
    }
}
