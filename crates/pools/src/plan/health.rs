//! Which nodes count as dead.

use jiff::Timestamp;
use nodeyard_api::pool::Phase;
use nodeyard_maintenance::{Purpose, claim};

use super::member::{Member, Urgency};
use super::{Planner, storage};

impl<W> Planner<'_, W> {
    pub(super) fn judge_health(&mut self) {
        let epidemic = self.epidemic();
        for index in 0..self.members.len() {
            let member = &self.members[index];
            let Some(dies_at) = self.dies_at(member).filter(|_| member.is(Phase::Running)) else { continue };
            let is_overdue = self.has_come(dies_at);
            let member = &mut self.members[index];
            let state = format!("the node is not ready, and {}", member.account());
            let claims = member.node.and_then(|node| claim::claims(node).ok()).unwrap_or_default();
            if let Some(message) = &epidemic {
                member.waits("TooManyUnhealthy", message, if is_overdue { Urgency::Now } else { Urgency::Never });
            } else if let Some(claim) = claims.iter().find(|claim| claim.purpose == Purpose::Drain) {
                let message = format!("{state}; it is not replaced while {} holds it", claim.holder);
                member.waits("NodeNotReady", message, Urgency::Never);
            } else if !is_overdue {
                member.waits("NodeNotReady", format!("{state}; it will be replaced at {dies_at}"), Urgency::Never);
            } else if let Some(wait) = storage::last_copies(member, &self.facts.situation.storage) {
                member.wait = Some((wait, Urgency::Now));
            } else {
                member.is_dead = true;
                member.waits("NodeNotReady", format!("{state}; it goes once a new node has joined"), Urgency::Never);
            }
        }
    }

    /// `None` for a node that is ready, or has yet to be.
    pub(super) fn dies_at(&self, member: &Member) -> Option<Timestamp> {
        Some(member.machine.not_ready_since.as_ref()?.0 + self.facts.rules.repair_after)
    }

    /// Says so if too much of the pool is not ready. A pool that is to have no nodes has none to protect.
    pub(super) fn epidemic(&self) -> Option<String> {
        let running = self.count(|member| member.is(Phase::Running));
        let unhealthy = running - self.count(|member| member.serves());
        let limit = self.facts.rules.max_unhealthy.of(running.try_into().unwrap_or(u32::MAX));
        (unhealthy > limit as usize && self.wanted > 0).then(|| {
            format!(
                "{unhealthy} of {running} nodes are not ready, so the cause is probably shared, and none is replaced or \
                 removed; spec.repair.maxUnhealthy allows {limit}"
            )
        })
    }
}
