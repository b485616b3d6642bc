//! A machine's way out: marked, evacuated and drained, and only then deleted.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::pool::Phase;
use nodeyard_maintenance::claim::{self, LEAVING};
use nodeyard_maintenance::drain::{self, Clearing, Fate, Workloads};
use nodeyard_maintenance::storage::OVERRIDE;
use nodeyard_maintenance::{Holder, NodeEdit, Purpose, Request, Round, Terms, Wait};
use nodeyard_runtime::view::Node;

use super::member::{Member, Urgency};
use super::{Doomed, Planner, storage};

const UNCORDONED: &str = "Uncordoned";
const UNPLUGGING: &str = "Unplugging";
const UNPLUGGING_TIME: SignedDuration = SignedDuration::from_mins(2);

/// Gives back a node that is not leaving after all. Storage takes back its evacuation.
pub fn let_go(edit: &mut NodeEdit, holder: &Holder) {
    if claim::remover(edit.node()).as_ref() == Some(holder) {
        edit.annotate(LEAVING, None);
        // It was given for this departure, and must not accept a loss in a later one.
        edit.annotate(OVERRIDE, None);
    }
    claim::release(edit, holder);
}

impl<W: Workloads> Planner<'_, W> {
    /// Takes each machine in `phase` one step on.
    pub(super) fn advance(&mut self, phase: Phase, round: &mut Round) {
        for index in 0..self.members.len() {
            let member = &mut self.members[index];
            if !member.is(phase) {
                continue;
            } else if member.is_newly_chosen {
                member.waits("Retiring", "the machine is not needed", Urgency::InTime);
            } else if member.has_namesake && member.has_vm() {
                member.waits_for_namesake();
            } else if phase == Phase::Deleting && !member.has_vm() {
                member.waits_for_harvester("Deleting", "its VM, disks and Secret are being deleted");
                if member.sighting.is_none() {
                    self.plan.sweep.push(member.name().into());
                    self.plan.spent_overrides.extend(storage::accepted_on_pool(member, &self.local, self.facts));
                }
            } else {
                // For as long as there is a VM everything is checked again, since the last check may be long ago.
                match self.clear(index, round) {
                    Ok(()) if phase == Phase::Retiring && self.awaits_unplugging(index) => {
                        self.members[index].waits(
                            UNPLUGGING,
                            "workloads' volumes are still plugged in",
                            Urgency::Never,
                        );
                    }
                    Ok(()) if phase == Phase::Retiring => self.members[index].machine.phase = Phase::Deleting,
                    Ok(()) => self.doom(index),
                    Err(wait) => {
                        let urgency = if wait.reason == UNCORDONED { Urgency::Now } else { Urgency::InTime };
                        let member = &mut self.members[index];
                        (member.machine.phase, member.wait) = (Phase::Retiring, Some((wait, urgency)));
                    }
                }
            }
        }
    }

    /// Harvester's CSI driver is given a while to unplug its volumes. That of a DaemonSet's pod never goes.
    fn awaits_unplugging(&mut self, index: usize) -> bool {
        let member = &self.members[index];
        let is_plugged = member.is_ready() && member.sighting.is_some_and(|it| it.vm.has_hot_plugged_volumes());
        let since = member.machine.wait.as_ref().filter(|wait| wait.reason == UNPLUGGING).map(|wait| wait.since.0);
        is_plugged && !self.has_come(since.unwrap_or(self.now) + UNPLUGGING_TIME)
    }

    fn doom(&mut self, index: usize) {
        let member = &mut self.members[index];
        member.waits_for_harvester("Deleting", "its VM, disks and Secret are being deleted");
        let pods = self.facts.workloads.pods_on(member.name());
        self.plan.delete.push(Doomed { name: member.name().into(), node: member.node.cloned(), pods });
    }

    /// Succeeds once the machine has neither pods nor data left to lose.
    fn clear(&mut self, index: usize, round: &mut Round) -> Result<(), Wait> {
        let member = &self.members[index];
        storage::has_no_local_volumes(member, &self.local, self.facts)?;
        if member.node.is_some()
            && !member.is_ready()
            && let Some(message) = self.epidemic()
        {
            return Err(Wait::new("TooManyUnhealthy", message));
        }
        let mut since = member.machine.since.0;
        if let Some(node) = self.members[index].node {
            since = since.max(self.empty(index, node, round)?);
        }
        let outcome = storage::has_left(&self.members[index], since, self.facts);
        self.plan.wants_storage |= outcome.is_err();
        outcome
    }

    /// Claims and drains the node. Returns since when it has been held.
    fn empty(&mut self, index: usize, node: &Arc<Node>, round: &mut Round) -> Result<Timestamp, Wait> {
        let member = &mut self.members[index];
        if node.ready && member.sighting.is_none() {
            let message = "the node is Ready, and Harvester has no such VM of this pool, so it is left alone";
            return Err(Wait::new("VirtualMachineMissing", message));
        }
        let edit = member.edit.get_or_insert_with(|| NodeEdit::new(node));
        edit.annotate(LEAVING, Some(&self.holder.to_string()));
        let Some(own) = claim::claim_of(node, &self.holder) else { return Err(self.claim(index, node, round)) };
        if !node.cordoned {
            claim::disown_cordon(edit);
            return Err(Wait::new(
                UNCORDONED,
                "someone uncordoned the node, so its drain has stopped; cordon it to go on",
            ));
        }
        if let Some(time) = self.dies_at(&self.members[index]) {
            self.has_come(time);
        }
        let (clearing, workloads) = (self.clearing(&self.members[index], node, Some(own.since)), self.facts.workloads);
        self.plan.evict.extend(clearing.evictable(workloads));
        if clearing.is_done() { Ok(own.since) } else { Err(clearing.wait(workloads)) }
    }

    /// A node with replicas is storage's to ask for, which first makes sure that they can go somewhere and marks their
    /// volumes. The pool then joins that grant.
    fn claim(&mut self, index: usize, node: &Arc<Node>, round: &mut Round) -> Wait {
        let is_evacuating = claim::claims(node).into_iter().flatten().any(|claim| claim.purpose == Purpose::Retire);
        if let Err(wait) = storage::allows_drain(node.name(), is_evacuating, self.facts) {
            return wait;
        }
        let terms = if is_evacuating { Terms::Continuation } else { Terms::Ordinary };
        match self.ask(&self.members[index], node, terms, round) {
            Ok(mut grant) => {
                grant.annotate(LEAVING, Some(&self.holder.to_string()));
                claim::cordon(&mut grant);
                self.plan.grants.push(grant);
                self.members[index].edit = None;
                Wait::new("Cordoning", "the node is being cordoned")
            }
            Err(wait) => wait,
        }
    }

    pub(super) fn ask(
        &self,
        member: &Member,
        node: &Arc<Node>,
        terms: Terms,
        round: &mut Round,
    ) -> Result<NodeEdit, Wait> {
        let terms = if terms == Terms::Ordinary && !node.ready { Terms::Repair } else { terms };
        let (request, clearing) = (Request::new(node, Purpose::Retire).on(terms), self.clearing(member, node, None));
        let leaving = clearing.obstacle.as_ref().map_or(Ok(&clearing.leaving[..]), Err);
        Ok(round.ask_to_clear(request, leaving, self.facts.workloads)?)
    }

    /// The pods of a dead node are lost already.
    fn clearing(&self, member: &Member, node: &Node, cordoned: Option<Timestamp>) -> Clearing {
        let (is_dead, workloads) = (self.dies_at(member).is_some_and(|time| time <= self.now), self.facts.workloads);
        Clearing::of(&workloads.pods_on(node.name()), |pod| {
            if is_dead {
                Ok(Fate::Stays)
            } else {
                // Even a pod that came despite the cordon may have something to lose.
                drain::fate(pod, &self.facts.rules.drain, workloads)?;
                drain::fate_on(node, cordoned, pod, &self.facts.rules.drain, workloads)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_that_stays_loses_the_override_for_its_departure() {
        let annotations = json!({LEAVING: "HarvesterPool/a", OVERRIDE: "data"});
        let node = from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        for (pool, is_kept) in [("a", false), ("other", true)] {
            let mut edit = NodeEdit::new(&node);
            let_go(&mut edit, &Holder::new("HarvesterPool", pool));
            assert_eq!(edit.outcome().meta.annotations.contains(OVERRIDE), is_kept);
        }
    }
}
