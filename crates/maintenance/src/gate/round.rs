//! The gate's decision: a pure function of the nodes, one holder's limits, and what it has granted so far.

use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::condition::stored_time;
use nodeyard_runtime::view::{Node, Pod};

use super::Refusal;
use crate::NodeEdit;
use crate::claim::{self, Claim, Holder, Purpose};
use crate::drain::{Allowances, Obstacle, Workloads};

/// A holder's own limits. `None` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many nodes it may hold.
    pub held: Option<u32>,
    /// Where users set `held`.
    pub held_field: &'static str,
    /// How many of its nodes may be out of service, by anyone's doing.
    pub unavailable: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub node: &'a Arc<Node>,
    pub purpose: Purpose,
    /// The node is out already and this brings it back, so it needs no slot.
    pub is_repair: bool,
}

/// One holder's requests at one moment. Each grant counts against the next.
pub struct Round<'a> {
    holder: &'a Holder,
    limits: Limits,
    now: Timestamp,
    held: u32,
    unavailable: u32,
    allowances: Allowances,
}

impl<'a> Round<'a> {
    /// `nodes` are those that the limits are about, and must include all that the holder holds.
    pub fn new<'n>(
        holder: &'a Holder,
        limits: Limits,
        nodes: impl IntoIterator<Item = &'n Node>,
        now: Timestamp,
    ) -> Self {
        let mut round = Self { holder, limits, now, held: 0, unavailable: 0, allowances: Allowances::default() };
        for node in nodes {
            let is_held = |claims: Vec<Claim>| claims.iter().any(|claim| claim.holder == *holder);
            round.held += u32::from(claim::claims(node).map_or(true, is_held));
            round.unavailable += u32::from(is_out(node));
        }
        round
    }

    /// Counts pods that the holder has yet to evict from nodes that it holds against their disruption budgets.
    pub fn expect_evictions(&mut self, pods: &[Arc<Pod>], workloads: &impl Workloads) {
        self.allowances.draw(pods, workloads);
    }

    /// How many more nodes that are in service the limits would let go; `None` for any number.
    pub fn free_slots(&self) -> Option<u32> {
        let left = |limit: Option<u32>, used| limit.map(|limit| limit.saturating_sub(used));
        left(self.limits.held, self.held).into_iter().chain(left(self.limits.unavailable, self.unavailable)).min()
    }

    /// The rows that do not depend on the node's pods. Ask it first to avoid working those out.
    pub fn has_room(&self, request: Request) -> Result<(), Refusal> {
        let claims = claim::claims(request.node).map_err(|_| Refusal::ClaimsUnreadable)?;
        let excludes = |other: &Claim| request.purpose != Purpose::Restart && other.holder != *self.holder;
        if let Some(other) = claims.into_iter().find(excludes) {
            return Err(Refusal::HeldByOther(other.holder));
        }
        if request.is_repair {
            return Ok(());
        }
        if let Some(limit) = self.limits.held.filter(|&limit| self.held >= limit) {
            return Err(Refusal::NoSlot { field: self.limits.held_field, limit });
        }
        // Taking a node that is out already leaves no fewer in service.
        match self.limits.unavailable.filter(|&limit| self.unavailable >= limit && !is_out(request.node)) {
            Some(limit) => Err(Refusal::TooManyUnavailable { limit }),
            None => Ok(()),
        }
    }

    /// Grants a node from which no pod has to go. The edit holds the claim; add to it, and give it to the turn.
    pub fn ask(&mut self, request: Request) -> Result<NodeEdit, Refusal> {
        self.has_room(request)?;
        self.held += 1;
        self.unavailable += u32::from(!is_out(request.node));
        let mut edit = NodeEdit::new(request.node);
        let since = stored_time(self.now).0;
        claim::take(&mut edit, Claim { holder: self.holder.clone(), purpose: request.purpose, since });
        Ok(edit)
    }

    /// As [`ask`](Self::ask), if the pods that would have to go can go now.
    pub fn ask_to_clear(
        &mut self,
        request: Request,
        leaving: Result<&[Arc<Pod>], &Obstacle>,
        workloads: &impl Workloads,
    ) -> Result<NodeEdit, Refusal> {
        self.has_room(request)?;
        let leaving = leaving.map_err(Obstacle::clone)?;
        leaving.iter().try_for_each(|pod| self.allowances.check(pod, workloads))?;
        self.allowances.draw(leaving, workloads);
        self.ask(request)
    }
}

fn is_out(node: &Node) -> bool {
    node.is_unavailable() || claim::is_claimed(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { held: Some(2), held_field: "slots", unavailable: Some(2) };

    fn node(cordoned: bool, ready: bool) -> Arc<Node> {
        Arc::new(Node { cordoned, ready, ..Node::default() })
    }

    fn drain(node: &Arc<Node>) -> Request<'_> {
        Request { node, purpose: Purpose::Drain, is_repair: false }
    }

    #[test]
    fn nodes_that_are_out_use_up_the_budget_but_may_take_a_slot() {
        let holder = Holder::new("Test", "a");
        let (healthy, cordoned, dead) = (node(false, true), node(true, true), node(false, false));
        let mut round = Round::new(&holder, LIMITS, [&*healthy, &*cordoned, &*dead], Timestamp::UNIX_EPOCH);

        assert_eq!(round.ask(drain(&healthy)).unwrap_err(), Refusal::TooManyUnavailable { limit: 2 });
        assert!(round.ask(drain(&cordoned)).is_ok() && round.ask(drain(&dead)).is_ok());
        assert_eq!(round.ask(drain(&cordoned)).unwrap_err(), Refusal::NoSlot { field: "slots", limit: 2 });
        assert!(round.ask(Request { is_repair: true, ..drain(&healthy) }).is_ok());
    }

    #[test]
    fn only_a_restart_shares_a_node_and_nobody_takes_one_with_damaged_claims() {
        let (first, second) = (Holder::new("Test", "first"), Holder::new("Test", "second"));
        let mut edit = Round::new(&first, LIMITS, [], Timestamp::UNIX_EPOCH).ask(drain(&node(false, true))).unwrap();
        let held = Arc::new(edit.outcome());
        edit.annotate(claim::CLAIMS, Some("{"));
        let damaged = Arc::new(edit.outcome());

        let round = Round::new(&second, LIMITS, [], Timestamp::UNIX_EPOCH);
        assert_eq!(round.has_room(drain(&held)), Err(Refusal::HeldByOther(first)));
        assert_eq!(round.has_room(Request { purpose: Purpose::Restart, ..drain(&held) }), Ok(()));
        assert_eq!(round.has_room(drain(&damaged)), Err(Refusal::ClaimsUnreadable));
    }
}
