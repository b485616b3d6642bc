//! One machine, with its node and its VM as they are seen.

use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::condition::stored_time;
use nodeyard_api::pool::{Machine, Phase};
use nodeyard_maintenance::{NodeEdit, Wait};
use nodeyard_runtime::view::Node;

use super::{Facts, Note, Sighting};
use crate::identity;

pub struct Member<'a> {
    pub machine: Machine,
    pub node: Option<&'a Arc<Node>>,
    /// A node has its name, and is not on its VM.
    pub has_namesake: bool,
    pub sighting: Option<&'a Sighting>,
    pub note: Option<&'a Note>,
    pub is_current: bool,
    /// It has not been ready for long, and is to be replaced.
    pub is_dead: bool,
    /// It began to retire in this plan, so that is not stored yet.
    pub is_newly_chosen: bool,
    pub edit: Option<NodeEdit>,
    pub wait: Option<(Wait, Urgency)>,
}

/// When a wait calls for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Never,
    /// After the policies' `stalledAfter`.
    InTime,
    Now,
}

impl<'a> Member<'a> {
    pub fn observe<W>(machine: Machine, facts: &Facts<'a, W>) -> Self {
        let (situation, now) = (facts.situation, facts.situation.now);
        let named = situation.node(&machine.name);
        let node = named.filter(|node| identity::is_genuine(node));
        let mut member = Self {
            node,
            has_namesake: named.is_some() && node.is_none(),
            sighting: facts.vms.get(machine.name.as_str()),
            note: facts.notes.get(&machine.name),
            is_current: facts.revision.as_ref().is_none_or(|revision| revision.name == machine.revision),
            is_dead: false,
            is_newly_chosen: false,
            edit: node.map(NodeEdit::new),
            wait: None,
            machine,
        };
        if member.is_coming() && member.is_ready() {
            member.enter(Phase::Running, now);
        } else if member.is(Phase::Creating) && member.note == Some(&Note::Made) {
            member.enter(Phase::Joining, now);
        }
        let is_out = !member.is_ready() && !member.is_coming();
        let machine = &mut member.machine;
        machine.not_ready_since = is_out.then(|| machine.not_ready_since.take().unwrap_or(stored_time(now)));
        machine.had_storage |= situation.storage.involves(&machine.name);
        member
    }

    pub fn name(&self) -> &str {
        &self.machine.name
    }

    pub fn is(&self, phase: Phase) -> bool {
        self.machine.phase == phase
    }

    pub fn is_coming(&self) -> bool {
        self.is(Phase::Creating) || self.is(Phase::Joining)
    }

    pub fn is_leaving(&self) -> bool {
        self.is(Phase::Retiring) || self.is(Phase::Deleting)
    }

    pub fn is_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    /// It is a Ready node, and stays.
    pub fn serves(&self) -> bool {
        self.is(Phase::Running) && self.is_ready()
    }

    /// It is, or will be, one of the nodes that the spec asks for.
    pub fn counts(&self) -> bool {
        !self.is_leaving() && self.is_current && !self.is_dead
    }

    pub fn has_vm(&self) -> bool {
        self.sighting.is_some_and(|sighting| !sighting.vm.meta.is_deleting())
    }

    /// How its VM is doing.
    pub fn account(&self) -> String {
        self.sighting.map_or_else(|| "its VM is gone".into(), |sighting| sighting.vm.account())
    }

    pub fn enter(&mut self, phase: Phase, now: Timestamp) {
        self.is_newly_chosen = phase == Phase::Retiring;
        (self.machine.phase, self.machine.since) = (phase, stored_time(now));
    }

    pub fn waits(&mut self, reason: &str, message: impl ToString, urgency: Urgency) {
        self.wait = Some((Wait::new(reason, message), urgency));
    }

    /// The VM may be that node after all, and be running pods, so it is left alone as well.
    pub fn waits_for_namesake(&mut self) {
        let message = format!(
            "a node has this name, and not the VM's firmware UUID {}; neither is touched until that Node is deleted",
            identity::firmware_uuid(self.name())
        );
        self.waits("NodeMismatch", message, Urgency::Now);
    }

    /// For an action that is under way, unless Harvester has refused it.
    pub fn waits_for_harvester(&mut self, reason: &str, message: &str) {
        match self.note {
            Some(Note::Refused(answer)) => self.waits("HarvesterRefused", answer, Urgency::Now),
            Some(Note::Failed(cause)) => self.waits(reason, cause, Urgency::InTime),
            _ => self.waits(reason, message, Urgency::InTime),
        }
    }
}
