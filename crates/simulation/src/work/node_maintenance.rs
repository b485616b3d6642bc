//! A person who files a `NodeMaintenance`, powers the node off once it is drained, and gives it back.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use nodeyard_api::condition::READY;
use nodeyard_api::maintenance::{MaintenanceRules, NodeMaintenance, NodeMaintenanceStatus};
use nodeyard_maintenance::node_maintenance::{Case, holder};
use nodeyard_maintenance::{Limits, NodeEdit, Purpose, Round, claim};
use serde_json::json;

use super::Work;
use crate::decode;
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::{Seconds, World};

pub struct Maintenance {
    node: NodeName,
    rules: MaintenanceRules,
    status: NodeMaintenanceStatus,
    off_until: Option<Seconds>,
}

impl Maintenance {
    pub fn new(world: &mut World) -> Self {
        let node = world.any_node();
        let rules = NodeMaintenance::new(node, decode(json!({"nodeName": node}))).rules().expect("it is valid");
        Self { node, rules, status: NodeMaintenanceStatus::default(), off_until: None }
    }
}

impl Work for Maintenance {
    fn advance(&mut self, world: &mut World) -> ControlFlow<()> {
        let (holder, node) = (&holder(self.node), &world.kubernetes.node(self.node).clone());
        if let Some(until) = self.off_until {
            let mut edit = NodeEdit::new(node);
            claim::release(&mut edit, holder);
            let is_done = world.time >= until && world.write(&edit);
            return if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        }
        let Some(situation) = &world.situation() else { return ControlFlow::Continue(()) };
        let case =
            Case { holder, node, situation, rules: &self.rules, previous: &self.status, workloads: &world.kubernetes };
        let (step, tally) = match claim::claim_of(node, holder) {
            Some(own) => (case.advance(&own, || situation.recheck(node, holder)), None),
            None => {
                let mut round = Round::new(situation, holder, Limits::default(), []);
                (case.ask(&mut round), Some(round.close()))
            }
        };
        let (status, _) = case.status(&step, None);
        tally.into_iter().for_each(|tally| world.record(tally));
        if world.write(&step.edit) {
            world.evict(&step.evict);
            self.status = status;
        }
        if self.status.conditions.is_true(READY) {
            world.go_ahead(self.node, Purpose::Drain);
            self.off_until = Some(world.suffer(Outage::PowerOff(self.node), 5..90));
        } else if step.wait.reason == "Uncordoned" {
            world.cordon_again(self.node);
        }
        ControlFlow::Continue(())
    }
}

impl Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the NodeMaintenance of {} says {:?}",
            self.node,
            self.status.conditions.get(READY).map(|it| &it.message)
        )
    }
}
