//! Making machines, and giving up on those that do not join.

use jiff::SignedDuration;
use nodeyard_api::condition::stored_time;
use nodeyard_api::pool::{FailedJoins, Phase};

use super::member::{Member, Urgency};
use super::{Planner, new_machine};
use crate::fault::Fault;
use crate::identity;

/// The machine after that many failures in a row is kept: to be looked at, and to join if the cause goes away.
const MOST_REPLACEMENTS: u32 = 3;
const JOIN_FAILED: &str = "JoinFailed";

impl<W> Planner<'_, W> {
    pub(super) fn follow_joins(&mut self) {
        self.forget_old_failures();
        let mut excess = self.count(|member| member.counts()).saturating_sub(self.wanted);
        let mut coming: Vec<_> = (0..self.members.len()).filter(|&index| self.members[index].is_coming()).collect();
        coming.sort_by_key(|&index| std::cmp::Reverse(self.members[index].machine.since.0));
        for index in coming {
            let member = &mut self.members[index];
            if !member.is_current || excess > 0 {
                excess -= usize::from(member.is_current);
                member.enter(Phase::Retiring, self.now);
            } else if member.has_namesake {
                member.waits_for_namesake();
            } else if member.is(Phase::Joining) {
                self.follow_join(index);
            }
        }
    }

    fn follow_join(&mut self, index: usize) {
        let (patience, inputs) = (self.facts.rules.join_timeout, self.inputs());
        let is_overdue = self.has_come(self.members[index].machine.since.0 + patience);
        let member = &mut self.members[index];
        let (account, failures) = (member.account(), member.machine.attempt + 1);
        if member.has_vm() && !is_overdue {
            member.waits("Joining", format!("its node is not ready yet, and {account}"), Urgency::Never);
        } else if member.has_vm() && failures > MOST_REPLACEMENTS {
            let message = format!(
                "{failures} VMs in a row did not join within {patience:#}, and {account}. To try again, delete this VM, \
                 or change the pool, its blueprint or its token"
            );
            member.waits(JOIN_FAILED, message, Urgency::Now);
        } else {
            member.enter(Phase::Retiring, self.now);
            let count = self.failed_joins.as_ref().map_or(0, |failed| failed.count).max(failures);
            let message = format!("{} did not join, and {account}", member.name());
            let inputs = inputs.unwrap_or_default();
            self.failed_joins = Some(FailedJoins { count, last_time: stored_time(self.now), message, inputs });
        }
    }

    /// A new try is due once what the machines were made from has changed, or one of the last try has joined.
    fn forget_old_failures(&mut self) {
        let Some(failed) = &self.failed_joins else { return };
        let has_recovered = |member: &Member| member.is(Phase::Running) && member.machine.attempt >= failed.count;
        let is_whole = self.count(|member| member.counts() && !member.is_coming()) >= self.wanted;
        // A token that is rotated every hour must not keep the count from ever running out.
        let has_given_up = self.members.iter().flat_map(|it| &it.machine.wait).any(|wait| wait.reason == JOIN_FAILED);
        let is_revised = self.facts.revision.as_ref().is_some_and(|it| !failed.inputs.starts_with(&it.name));
        let is_outdated = is_revised || (has_given_up && self.inputs().is_some_and(|inputs| inputs != failed.inputs));
        if is_whole || is_outdated || self.members.iter().any(has_recovered) {
            self.failed_joins = None;
            self.members.iter_mut().for_each(|member| member.machine.attempt = 0);
        }
    }

    fn inputs(&self) -> Option<String> {
        Some(format!("{}/{}", self.facts.revision.as_ref()?.name, self.facts.join_secret.as_ref().ok()?))
    }

    pub(super) fn grow(&mut self) {
        let (facts, attempt) = (self.facts, self.failed_joins.as_ref().map_or(0, |failed| failed.count));
        let Some(revision) = &facts.revision else { return };
        let missing = self.wanted.saturating_sub(self.count(|member| member.counts()));
        let room = (self.wanted + facts.pool.spec.max_surge as usize).saturating_sub(self.members.len());
        if missing > 0 || self.count(|member| member.is(Phase::Creating)) > 0 {
            self.no_growth = facts.join_secret.clone().err().or_else(|| self.back_off().filter(|_| missing > 0));
        }
        if self.no_growth.is_none() {
            for index in 0..missing.min(room) {
                let mut machine = new_machine(identity::machine_name(facts.meta, index), &revision.name, self.now);
                machine.attempt = attempt;
                self.members.push(Member::observe(machine, facts));
            }
        }
        for member in &mut self.members {
            if member.is(Phase::Creating) && !member.has_namesake && facts.join_secret.is_ok() {
                member.waits_for_harvester("Creating", "its VM is being made");
                self.plan.make.push(member.name().into());
            }
        }
    }

    /// With the default timeout: one minute, then two, then four.
    fn back_off(&mut self) -> Option<Fault> {
        let FailedJoins { count, last_time, message, .. } = self.failed_joins.clone()?;
        let first: SignedDuration = self.facts.rules.join_timeout / 20;
        let due = last_time.0 + first * (1 << count.saturating_sub(1).min(MOST_REPLACEMENTS));
        (!self.has_come(due)).then(|| Fault::passing("JoinBackOff", format!("{message}; the next is made at {due:.0}")))
    }
}
