//! Which satellites restart next, and why the others wait. A pure function of the fleet and the gate's situation.

mod fleet;
mod hold;
mod member;
mod order;
mod presume;
mod rolling;
#[cfg(test)]
mod tests;
mod version;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_maintenance::storage::Storage;
use nodeyard_maintenance::{Holder, Limits, NodeEdit, Purpose, Round, Situation, Tally, Waitlist, claim};

pub use self::fleet::{Batches, Controller, ControllerState, Drain, Fleet, Health, Satellite};
pub use self::hold::Hold;
use self::member::Member;
pub use self::order::{pauses_io, waves};

pub(super) const HOLDER_KIND: &str = "SatelliteRestart";

/// Who claims nodes for the restarts of a LinstorCluster's satellites.
pub fn holder(cluster: &str) -> Holder {
    Holder::new(HOLDER_KIND, cluster)
}

/// Carry it out in the order of its fields, and stop at a write that fails.
#[derive(Debug, Default)]
pub struct Plan {
    /// What [`Fleet::batches`] is to be.
    pub batches: Option<Batches>,
    /// For the gate's turn. Such a node is in `restart` once a later plan sees its claim.
    pub claims: Vec<NodeEdit>,
    pub releases: Vec<NodeEdit>,
    /// The nodes that are to have a NodeMaintenance. Any other that was made for a restart is to go.
    pub drains: Vec<Box<str>>,
    /// The satellites whose DaemonSet may be written now.
    pub restart: Vec<Box<str>>,
    /// While the controller is due: whether its Deployment may be written now.
    pub controller: Option<Result<(), Hold>>,
    /// For every other satellite that is due, and every one that has not recovered.
    pub holds: BTreeMap<Box<str>, Hold>,
    /// What [`Fleet::started`] is to be.
    pub started: usize,
    /// Whether storage should be read often, though the tally may not say so.
    pub awaits_storage: bool,
}

/// The tally is for the gate's turn.
pub fn plan(fleet: &Fleet, situation: &Situation) -> (Plan, Tally) {
    let holder = holder(&fleet.cluster);
    let mut members: Vec<_> = fleet.satellites.iter().filter_map(|it| Member::new(it, &holder, situation)).collect();
    members.sort_by_key(Member::name);
    let presumed = presumed(&members, &holder, situation);
    let round = |situation| Round::new(situation, &holder, Limits::default(), []);
    let mut planner = Planner {
        fleet,
        situation,
        members: &members,
        round: round(situation),
        presuming: round(presumed.as_ref().unwrap_or(situation)),
        plan: Plan { started: fleet.started, ..Plan::default() },
        holder,
    };
    let candidates = planner.follow_up();
    let is_version_changing = planner.change_version(&candidates);
    planner.repair(&candidates);
    if !is_version_changing {
        planner.roll(&candidates);
    }
    planner.release_strangers();
    planner.finish()
}

struct Planner<'a> {
    fleet: &'a Fleet,
    situation: &'a Situation,
    /// In order of name.
    members: &'a [Member<'a>],
    holder: Holder,
    round: Round<'a>,
    /// Judges the satellites that are not up.
    presuming: Round<'a>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// Gives back the nodes that no longer have a satellite. A version change keeps its own until it has claimed the
    /// next, since that claim is all that keeps other holders out.
    fn release_strangers(&mut self) {
        let is_needed = self.plan.batches.is_some() && self.plan.claims.is_empty();
        for node in &self.situation.nodes {
            if let Some(claim) = claim::claim_of(node, &self.holder)
                && self.member(node.name()).is_none()
                && !(is_needed && claim.purpose == Purpose::VersionChange)
            {
                self.plan.releases.push(released(NodeEdit::new(node), &self.holder));
            }
        }
    }

    /// Takes what has begun a step further. Returns the satellites that could be claimed.
    fn follow_up(&mut self) -> Vec<&'a Member<'a>> {
        let mut candidates = Vec::new();
        for member in self.members {
            if let Some(hold) = &member.recovery {
                self.plan.awaits_storage |= member.is_up();
                self.hold(member, hold.clone());
            } else if !member.satellite.is_due {
                if member.is_held_for(Purpose::Restart) {
                    self.release(member);
                }
            } else if matches!(member.satellite.health, Health::NotStarted(_)) {
                self.plan.restart.push(member.name().into());
            } else if let Err(hold) = self.could_restart(member) {
                self.step_back(member, hold);
            } else if member.claim.is_none() {
                candidates.push(member);
            } else {
                // The grant may be old, so storage is asked again.
                match self.storage_allows(member) {
                    Ok(()) => self.plan.restart.push(member.name().into()),
                    Err(hold) => self.step_back(member, hold),
                }
            }
        }
        candidates
    }

    /// What holds a satellite whatever the gate says.
    fn could_restart(&self, member: &Member) -> Result<(), Hold> {
        let Controller { version, state } = &self.fleet.controller;
        let is_controller_first = match state {
            ControllerState::Settled => self.fleet.batches.is_some() && version.is_none(),
            ControllerState::Starting => self.fleet.batches.is_some(),
            ControllerState::Due(_) => true,
        };
        if !member.node.ready {
            // Its pod would be replaced whenever the node comes back, with nobody asking the gate.
            Err(Hold::new("NodeNotReady", "the restart waits until the node is ready").calm())
        } else if is_controller_first {
            Err(Hold::new("WaitingForController", "the controller gets its new version first; see the LinstorCluster"))
        } else if let Some((own, theirs)) = member.satellite.version.as_ref().zip(version.as_ref())
            && own != theirs
        {
            Err(version::mismatch(own, theirs))
        } else {
            Ok(())
        }
    }

    /// A healthy node that cannot be restarted after all is given back, so that it blocks nobody.
    fn step_back(&mut self, member: &Member, hold: Hold) {
        if member.is_up() && member.is_held_for(Purpose::Restart) {
            self.release(member);
            self.plan.started = 0;
        }
        self.hold(member, hold);
    }

    fn storage_allows(&mut self, member: &Member) -> Result<(), Hold> {
        self.plan.awaits_storage = true;
        let round = if member.is_up() { &mut self.round } else { &mut self.presuming };
        Ok(round.storage_allows(member.request(Purpose::Restart))?)
    }

    fn member(&self, name: &str) -> Option<&'a Member<'a>> {
        self.members.binary_search_by_key(&name, Member::name).ok().map(|index| &self.members[index])
    }

    fn hold(&mut self, member: &Member, hold: Hold) {
        self.plan.holds.insert(member.name().into(), hold);
    }

    fn release(&mut self, member: &Member) {
        self.plan.releases.push(released(NodeEdit::new(member.node), &self.holder));
    }

    fn finish(mut self) -> (Plan, Tally) {
        let is_needed = |member: &&Member| member.satellite.is_due || member.recovery.is_some();
        let drained = self.members.iter().filter(|member| member.satellite.drain.is_some());
        self.plan.drains.extend(drained.filter(is_needed).map(|member| member.name().into()));

        let has_failed =
            |member: &&Member| !is_repair(member) && member.recovery.as_ref().is_some_and(Hold::is_failure);
        let otherwise = self.members.iter().find(has_failed).map_or_else(Hold::queued, |failed| {
            let message =
                format!("the rollout has stopped, because the satellite on {} does not recover", failed.name());
            Hold::new("RolloutStopped", message).calm()
        });
        let going: HashSet<_> = self.plan.restart.iter().map(|name| &**name).collect();
        for member in self.members.iter().filter(|member| member.satellite.is_due && !going.contains(member.name())) {
            self.plan.holds.entry(member.name().into()).or_insert_with(|| otherwise.clone());
        }
        (self.plan, self.round.close())
    }
}

/// A satellite that was broken before its restart says nothing about the change.
fn is_repair(member: &Member) -> bool {
    member.claim.as_ref().is_some_and(|claim| claim.is_repair && claim.purpose == Purpose::Restart)
}

fn released(mut edit: NodeEdit, holder: &Holder) -> NodeEdit {
    claim::release(&mut edit, holder);
    edit
}

/// The situation in which to judge satellites that cannot report, if there are any. Nodes that have recovered count
/// as present in it, since a version change keeps them until it has claimed the next.
fn presumed(members: &[Member], holder: &Holder, situation: &Situation) -> Option<Situation> {
    let silent: HashSet<_> = members.iter().filter(|member| member.is_silent(situation)).map(Member::name).collect();
    if silent.is_empty() && !members.iter().any(|member| member.is_held_for(Purpose::VersionChange)) {
        return None;
    }
    let recovered: HashSet<_> = members.iter().filter(|member| member.has_recovered()).map(Member::name).collect();
    let mut presumed = Situation { waitlist: Waitlist::default(), ..situation.clone() };
    for node in presumed.nodes.iter_mut().filter(|node| recovered.contains(node.name())) {
        *node = Arc::new(released(NodeEdit::new(node), holder).outcome());
    }
    // A presumed reading has no proof time, which must not excuse a node that has just returned from its proof.
    let proof_time = situation.storage.clusters.iter().map(|reading| reading.proof_time).max().unwrap_or_default();
    presumed.returned.values_mut().for_each(|since| *since = since.checked_add(proof_time).unwrap_or(Timestamp::MAX));
    let clusters = situation.storage.clusters.iter().map(|reading| Arc::new(presume::presume(reading, &silent)));
    presumed.storage = Arc::new(Storage { clusters: clusters.collect(), ..Storage::clone(&situation.storage) });
    Some(presumed)
}
