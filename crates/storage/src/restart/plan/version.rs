//! A change of LINSTOR's version. The controller accepts only satellites of its own, so once it has moved, those that
//! have yet to follow cannot report. Some node is claimed from first to last, which keeps every other holder out.

use std::collections::HashSet;

use nodeyard_maintenance::{Purpose, Refusal, Request, Terms};

use super::order::{rank, waves};
use super::{ControllerState, Health, Hold, Member, Planner};

const PURPOSE: Purpose = Purpose::VersionChange;

impl<'a> Planner<'a> {
    /// Whether one is wanted or under way.
    pub(super) fn change_version(&mut self, candidates: &[&'a Member<'a>]) -> bool {
        let held: Vec<_> = self.members.iter().filter(|member| member.is_held_for(PURPOSE)).collect();
        if let ControllerState::Due(version) = &self.fleet.controller.state {
            let verdict = self.move_controller(version.as_deref(), &held);
            if let Err(hold) = &verdict
                && !hold.can_stall
            {
                self.plan.holds.values_mut().filter(|it| it.reason == "WaitingForController").for_each(|it| {
                    it.can_stall = false;
                });
            }
            self.plan.controller = Some(verdict);
            return true;
        }

        self.plan.batches.clone_from(&self.fleet.batches);
        let is_starting = self.fleet.batches.is_some()
            && (self.fleet.controller.state == ControllerState::Starting || self.fleet.controller.version.is_none());
        if is_starting || held.iter().any(|member| !member.has_recovered()) {
            return true;
        }
        let next = self.next_batch(candidates);
        for member in &next {
            self.plan.awaits_storage = true;
            let terms =
                if held.is_empty() && self.fleet.batches.is_none() { Terms::Repair } else { Terms::Continuation };
            let request = member.request(PURPOSE);
            match self.presuming.storage_allows(request).and_then(|()| self.presuming.ask(request.on(terms))) {
                Ok(claim) => self.plan.claims.push(claim),
                Err(refusal) => self.hold(member, refusal.into()),
            }
            if self.fleet.batches.is_none() && !self.plan.claims.is_empty() {
                break;
            }
        }
        if next.is_empty() || !self.plan.claims.is_empty() {
            held.iter().for_each(|member| self.release(member));
        }
        self.plan.batches.take_if(|_| next.is_empty() && held.is_empty());
        !next.is_empty() || !held.is_empty()
    }

    /// The first stored batch that is not done. Without stored batches, all that are turned away, of which one goes.
    fn next_batch(&self, candidates: &[&'a Member<'a>]) -> Vec<&'a Member<'a>> {
        let Some(batches) = &self.fleet.batches else {
            let mut rejected = candidates.to_vec();
            rejected.retain(|member| member.satellite.health == Health::WrongVersion);
            rejected.sort_by_cached_key(|member| rank(member.satellite, member.node, self.situation));
            return rejected;
        };
        // One whose pod is not ready is a case for a repair.
        let running = candidates.iter().filter(|member| !matches!(member.satellite.health, Health::NotReady(_)));
        let open: HashSet<_> = running.map(|member| member.name()).collect();
        let left = |batch: &Vec<Box<str>>| -> Vec<_> {
            batch.iter().filter(|name| open.contains(&***name)).filter_map(|name| self.member(name)).collect()
        };
        batches.iter().map(left).find(|batch| !batch.is_empty()).unwrap_or_default()
    }

    fn move_controller(&mut self, version: Option<&str>, held: &[&Member]) -> Result<(), Hold> {
        // There is no going back to a healthy reading once satellites are being turned away.
        let has_moved_before = self.members.iter().any(|member| member.satellite.health == Health::WrongVersion);
        let has_begun = !held.is_empty() && (has_moved_before || self.fleet.batches.is_some());
        let verdict = self.satellites_will_follow(version).and_then(|()| match (has_begun, has_moved_before) {
            (true, true) => Ok(()),
            (true, false) => {
                held.iter().try_for_each(|it| self.storage_allows(it).map_err(|hold| hold.about(it.name())))
            }
            (false, _) => self.begin(),
        });
        if has_begun && (verdict.is_ok() || has_moved_before) {
            self.plan.batches.clone_from(&self.fleet.batches);
        } else if self.plan.claims.is_empty() {
            held.iter().for_each(|member| self.release(member));
        }
        verdict
    }

    fn satellites_will_follow(&self, version: Option<&str>) -> Result<(), Hold> {
        self.members.iter().try_for_each(|member| match member.satellite.version.as_deref().zip(version) {
            Some((own, theirs)) if own != theirs => Err(mismatch(own, theirs).about(member.name())),
            _ => Ok(()),
        })
    }

    /// Checks that storage can do without each node, works out the batches, and claims the first. The controller moves
    /// once that is stored, or at once if no satellite is connected to it.
    fn begin(&mut self) -> Result<(), Hold> {
        let is_running = |member: &&Member| member.is_up() || member.satellite.health == Health::Disconnected;
        let running: Vec<_> = self.members.iter().filter(|member| member.node.ready).filter(is_running).collect();
        for member in &running {
            let request = Request::new(member.node, PURPOSE);
            let verdict = match self.round.has_room(request) {
                // Windows need not overlap, so only that of the first batch counts.
                Err(Refusal::OutsideWindow { .. }) => self.round.storage_allows(request),
                verdict => verdict,
            };
            verdict.map_err(|refusal| Hold::from(refusal).about(member.name()))?;
        }
        let batches = waves(running.iter().filter(|it| it.is_up()).map(|member| member.satellite), self.situation);
        let Some(first) = batches.first().and_then(|batch| self.member(batch.first()?)) else { return Ok(()) };
        self.plan.claims.push(self.round.ask(first.request(PURPOSE))?);
        self.plan.batches = Some(batches);
        Err(Hold::queued())
    }
}

pub(super) fn mismatch(satellite: &str, controller: &str) -> Hold {
    let message = format!(
        "the satellite's image is of version {satellite} and the controller's of {controller}, but LINSTOR needs them \
         to be the same; change both"
    );
    Hold::new("VersionMismatch", message)
}
