//! Restarts within one LINSTOR version: repairs at once, and the rest in waves.

use nodeyard_maintenance::{Purpose, Terms};

use super::order::{pauses_io, rank};
use super::{Drain, Health, Hold, Member, Planner, is_repair};

impl Planner<'_> {
    /// A satellite that is broken gets its change without waiting for a wave, a slot or a window.
    pub(super) fn repair(&mut self, candidates: &[&Member]) {
        let mut is_one_under_way = self.members.iter().any(|member| is_repair(member) && !member.is_up());
        for member in candidates {
            match member.satellite.health {
                Health::NotReady(_) => {}
                _ if self.fleet.batches.is_some() => continue,
                // Every satellite looks like this while the controller starts, so these wait a while and go singly.
                Health::Disconnected | Health::Replacing if !is_one_under_way && member.has_lasted(self.situation) => {}
                Health::Disconnected | Health::Replacing => {
                    self.plan.awaits_storage = true;
                    let message = "LINSTOR is not connected to the satellite; such satellites restart one at a time";
                    let hold = self.storage_allows(member).err().unwrap_or(Hold::new("RepairQueued", message));
                    self.hold(member, hold);
                    continue;
                }
                _ => continue,
            }
            self.plan.awaits_storage = true;
            match self.presuming.ask(member.request(Purpose::Restart).on(Terms::Repair)) {
                Ok(claim) => {
                    self.plan.claims.push(claim);
                    is_one_under_way = true;
                }
                Err(refusal) => self.hold(member, refusal.into()),
            }
        }
    }

    /// Begins a wave once the last is over.
    pub(super) fn roll(&mut self, candidates: &[&Member]) {
        // This round does not know what was granted in the other.
        if !self.plan.claims.is_empty() {
            return;
        }
        let (draining, mut waiting): (Vec<&Member>, Vec<_>) =
            candidates.iter().filter(|member| member.is_up()).partition(|member| member.satellite.drain.is_some());
        draining.iter().for_each(|member| self.after_drain(member));
        if !draining.is_empty() || self.members.iter().any(|member| member.claim.is_some() && !is_repair(member)) {
            return;
        }

        let situation = self.situation;
        let rank = |member: &Member| rank(member.satellite, member.node, situation);
        waiting.sort_by_cached_key(|member| rank(member));
        let (mut wave, mut refused) = (Vec::<&Member>::new(), Vec::new());
        for member in waiting {
            if wave.len() > self.fleet.started || wave.first().is_some_and(|first| rank(first) != rank(member)) {
                break;
            }
            match self.round.ask(member.request(Purpose::Restart)) {
                Ok(_) if self.needs_drain(member) => self.plan.drains.push(member.name().into()),
                Ok(claim) => self.plan.claims.push(claim),
                Err(refusal) => {
                    refused.push((member, refusal));
                    continue;
                }
            }
            wave.push(member);
        }
        self.plan.started += wave.len();
        if wave.is_empty() {
            refused.into_iter().for_each(|(member, refusal)| self.hold(member, refusal.into()));
        }
    }

    fn after_drain(&mut self, member: &Member) {
        if let Some(Drain::Underway(wait)) = &member.satellite.drain {
            return self.hold(member, Hold::new("Draining", format!("the node is drained before the restart: {wait}")));
        }
        let request = member.request(Purpose::Restart);
        match self.round.storage_allows(request).and_then(|()| self.round.ask(request.on(Terms::Continuation))) {
            Ok(claim) => self.plan.claims.push(claim),
            Err(refusal) => self.hold(member, refusal.into()),
        }
    }

    fn needs_drain(&self, member: &Member) -> bool {
        self.situation.rules_for(member.node).any(|rules| rules.drain_before_satellite_restart)
            && pauses_io(member.satellite, self.situation)
    }
}
