//! The gate's decision: a pure function of the situation, one holder's limits, and what it has granted so far.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::condition::stored_time;
use nodeyard_runtime::view::{Node, Pod};

use super::budget::Budget;
use super::waitlist::{RENEWAL, Tally, Wish};
use super::{Limits, Presence, Refusal, Request, Situation, Terms};
use crate::NodeEdit;
use crate::claim::{self, Claim, Holder, Purpose, is_out};
use crate::drain::{Allowances, Obstacle, Workloads};
use crate::storage::{Judge, OVERRIDE, UNKNOWN, accepted};

/// A reading of storage that began longer ago than this permits nothing.
pub const FRESH_FOR: SignedDuration = SignedDuration::from_secs(10);
/// Enough for one of them to fit whatever room comes free.
const WISHES: usize = 16;

/// One holder's requests at one moment. Each grant counts against the next.
pub struct Round<'a> {
    situation: &'a Situation,
    limits: Limits,
    held: u32,
    unavailable: u32,
    budgets: Vec<Budget<'a>>,
    judges: Vec<Judge<'a>>,
    allowances: Allowances,
    /// Nodes that maintenances have yet to drain, until their pods have been drawn from the allowances.
    clearing: Vec<&'a Node>,
    /// Who holds the whole cluster, if anyone does.
    exclusive: Option<Holder>,
    /// Nodes kept free for holders that have waited longer.
    reserved: HashMap<&'a str, &'a Holder>,
    tally: Tally,
}

impl<'a> Round<'a> {
    /// `own_nodes` are those that the limits are about, and must include all that the holder holds.
    pub fn new<'n>(
        situation: &'a Situation,
        holder: &Holder,
        limits: Limits,
        own_nodes: impl IntoIterator<Item = &'n Node>,
    ) -> Self {
        let mut round = Self::without_limits(situation, holder);
        for (other, wishes) in situation.waitlist.ahead_of(holder, situation.now) {
            let mut requests =
                wishes.iter().filter_map(|wish| Some(Request::new(situation.node(&wish.node)?, wish.purpose)));
            if let Some(request) = requests.find(|&request| round.rows(other, request).is_ok()) {
                round.charge(request);
                round.reserved.insert(request.node.name(), other);
            }
        }
        (round.limits, round.tally.asked_storage) = (limits, false);
        for node in own_nodes {
            let is_held = |claims: Vec<Claim>| claims.iter().any(|claim| claim.holder == *holder);
            round.held += u32::from(claim::claims(node).map_or(true, is_held));
            round.unavailable += u32::from(is_out(node) || round.reserved.contains_key(node.name()));
        }
        round
    }

    pub(super) fn without_limits(situation: &'a Situation, holder: &Holder) -> Self {
        let claims_on = |node: &'a Arc<Node>| claim::claims(node).into_iter().flatten().map(move |it| (&**node, it));
        let claims: Vec<_> = situation.nodes.iter().flat_map(claims_on).collect();
        Self {
            situation,
            limits: Limits::default(),
            held: 0,
            unavailable: 0,
            budgets: situation.policies.iter().map(|policy| Budget::new(policy, situation)).collect(),
            judges: situation.storage.clusters.iter().map(|cluster| Judge::new(cluster, situation)).collect(),
            allowances: Allowances::default(),
            clearing: claims.iter().filter(|(node, it)| it.is_clearing && node.cordoned).map(|it| it.0).collect(),
            exclusive: claims.into_iter().find(|(_, it)| it.purpose == Purpose::VersionChange).map(|(_, it)| it.holder),
            reserved: HashMap::new(),
            tally: Tally {
                holder: holder.clone(),
                was_granted: false,
                wishes: Vec::new(),
                asked_storage: false,
                review_at: None,
            },
        }
    }

    /// Counts pods that the holder has yet to evict from nodes that it holds against their disruption budgets.
    pub fn expect_evictions(&mut self, pods: &[Arc<Pod>], workloads: &impl Workloads) {
        self.allowances.draw(pods, workloads);
    }

    /// How many more nodes that are in service the holder's own limits would let go; `None` for any number.
    pub fn free_slots(&self) -> Option<u32> {
        let left = |limit: Option<u32>, used| limit.map(|limit| limit.saturating_sub(used));
        left(self.limits.held, self.held).into_iter().chain(left(self.limits.unavailable, self.unavailable)).min()
    }

    /// The rows that do not depend on the node's pods. Ask it first to avoid working those out.
    pub fn has_room(&mut self, request: Request) -> Result<(), Refusal> {
        let refusal = match self.rows(&self.tally.holder.clone(), request) {
            Ok(()) => return Ok(()),
            Err(refusal) => refusal,
        };
        if let Refusal::OutsideWindow { opens, .. } = refusal {
            self.review_by(opens);
        } else if refusal.is_contention() {
            self.review_by(self.situation.now + RENEWAL);
            if !matches!(refusal, Refusal::TooManyUnavailable { .. }) {
                self.wish(request);
            }
        }
        Err(refusal)
    }

    /// As [`has_room`](Self::has_room), for a holder that takes the room only in a later round, and so must keep its
    /// place on the waitlist.
    pub fn await_room(&mut self, request: Request) -> Result<(), Refusal> {
        self.has_room(request).inspect(|()| self.wish(request))
    }

    /// The storage rows alone, with the risks that were accepted for the node or for the holder's claim on it.
    pub fn storage_allows(&mut self, request: Request) -> Result<(), Refusal> {
        let node = request.node;
        if request.terms == Terms::KeepsReplicating || !self.situation.storage.involves(node.name()) {
            return Ok(());
        }
        self.tally.asked_storage = true;
        let mut accepted = accepted(&node.meta);
        accepted.extend(claim::claim_of(node, &self.tally.holder).into_iter().flat_map(|claim| claim.accepted));
        self.storage_rows(request, &accepted)
    }

    /// Grants a node from which no pod has to go. The edit holds the claim; add to it, and give it to the turn.
    pub fn ask(&mut self, request: Request) -> Result<NodeEdit, Refusal> {
        self.has_room(request)?;
        let (holder, node) = (self.tally.holder.clone(), request.node);
        self.held += u32::from(claim::claim_of(node, &holder).is_none());
        self.unavailable += u32::from(!is_out(node));
        self.charge(request);
        self.tally.was_granted = true;

        let mut edit = NodeEdit::new(node);
        edit.annotate(OVERRIDE, None);
        let (since, purpose) = (stored_time(self.situation.now).0, request.purpose);
        let (is_repair, is_heir) = (request.terms == Terms::Repair, request.terms == Terms::Inherit);
        let mut accepted = accepted(&node.meta);
        if purpose == Purpose::Retire && request.terms == Terms::Continuation {
            // It joins an evacuation, whose grant took the override and ends first.
            let joined = claim::claims(node).into_iter().flatten().filter(|claim| claim.purpose == purpose);
            accepted.extend(joined.flat_map(|claim| claim.accepted));
        }
        claim::take(&mut edit, Claim { holder, purpose, since, is_repair, is_heir, is_clearing: false, accepted });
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
        for node in std::mem::take(&mut self.clearing) {
            self.allowances.draw(&workloads.pods_on(node.name()), workloads);
        }
        leaving.iter().try_for_each(|pod| self.allowances.check(pod, workloads))?;
        self.allowances.draw(leaving, workloads);
        self.ask(request)
    }

    /// Give the result to the turn, along with the grants.
    pub fn close(self) -> Tally {
        self.tally
    }

    fn wish(&mut self, request: Request) {
        if request.terms == Terms::Ordinary && self.tally.wishes.len() < WISHES {
            self.tally.wishes.push(Wish { node: request.node.meta.key(), purpose: request.purpose });
        }
    }

    fn rows(&mut self, holder: &Holder, request: Request) -> Result<(), Refusal> {
        let Request { node, purpose, terms } = request;
        let claims = claim::claims(node).map_err(|_| Refusal::ClaimsUnreadable)?;
        if matches!(terms, Terms::Inherit | Terms::Continuation) {
            return Ok(());
        }
        // Another tool's drain is not ours to schedule; it is only kept from costing data.
        let (is_ours, needs_slot) = (purpose != Purpose::Foreign, terms != Terms::Repair);
        let budgets = || self.budgets.iter().filter(|budget| is_ours && budget.policy.selects(node));
        budgets().try_for_each(|budget| budget.is_open(needs_slot))?;

        if let Some(other) = self.exclusive.as_ref().filter(|&other| other != holder) {
            return Err(Refusal::ClusterHeld(other.clone()));
        }
        // A retiring node would take its claim with it, and let other work start in the middle of a version change.
        let may_vanish = |held| held == Purpose::Retire && purpose == Purpose::VersionChange && needs_slot;
        let excludes = |held| !purpose.shares_with(held) || may_vanish(held);
        // Whoever removes a node waits for its evacuation.
        let remover = claim::remover(node).filter(|_| purpose == Purpose::Retire);
        let is_other = |other: &Holder| other != holder && Some(other) != remover.as_ref();
        let rival = claims.iter().find(|other| is_other(&other.holder) && excludes(other.purpose));
        if let Some(other) = rival.map(|claim| &claim.holder).or(self.reserved.get(node.name()).copied()) {
            return Err(Refusal::HeldByOther(other.clone()));
        }
        if needs_slot {
            self.own_limits(node)?;
            budgets().try_for_each(|budget| budget.has_room(node))?;
            budgets().try_for_each(|budget| budget.allows_zone(node))?;
        }
        if terms == Terms::KeepsReplicating || !self.situation.storage.involves(node.name()) {
            return Ok(());
        }
        self.tally.asked_storage = true;
        self.storage_rows(request, &accepted(&node.meta))
    }

    fn own_limits(&self, node: &Node) -> Result<(), Refusal> {
        if let Some(limit) = self.limits.held.filter(|&limit| self.held >= limit) {
            return Err(Refusal::NoSlot { field: self.limits.held_field, limit });
        }
        match self.limits.unavailable.filter(|&limit| self.unavailable >= limit && !is_out(node)) {
            Some(limit) => Err(Refusal::TooManyUnavailable { limit }),
            None => Ok(()),
        }
    }

    fn storage_rows(&self, request: Request, accepted: &[String]) -> Result<(), Refusal> {
        let (name, now) = (request.node.name(), self.situation.now);
        let is_accepted = |what: &str| accepted.iter().any(|entry| entry.eq_ignore_ascii_case(what));
        let unknown = |cause: Arc<str>| if is_accepted(UNKNOWN) { Ok(()) } else { Err(Refusal::StorageUnknown(cause)) };
        if let Some(cause) = self.situation.storage.unread.get(name) {
            unknown(cause.clone())?;
        }
        let is_stale = |read_at| now.duration_since(read_at) > FRESH_FOR;
        let stale = || unknown("there is no fresh reading of LINSTOR".into());
        if self.situation.storage.unlisted.get(name).is_some_and(|&read_at| is_stale(read_at)) {
            stale()?;
        }
        for judge in self.judges.iter().filter(|judge| judge.cluster.has_node(name)) {
            if is_stale(judge.cluster.read_at) {
                stale()?;
                continue;
            }
            if self.situation.rearranged.is_some_and(|time| judge.cluster.read_at <= time) {
                unknown("an evacuation has changed replicas since the last reading".into())?;
            }
            // Retiring takes no copy away until another has replaced it, but it must not rearrange a volume whose
            // safety another holder is relying on.
            let is_at_stake =
                |volume, position| request.purpose != Purpose::Retire || judge.has_peer_going_down(volume, position);
            let volumes = judge
                .cluster
                .volumes_on(name)
                .filter(|&(volume, at)| !is_accepted(&volume.name) && is_at_stake(volume, at));
            let dangers = volumes.filter_map(|(volume, at)| {
                Some((judge.danger(volume, at, request.terms == Terms::Repair)?, volume, at))
            });
            if let Some((kind, volume, at)) = dangers.min_by_key(|&(kind, ..)| kind) {
                return Err(Refusal::Storage(judge.explain(kind, volume, at)));
            }
        }
        Ok(())
    }

    pub(super) fn disregard_claims(&mut self, node: &str) {
        for judge in &mut self.judges {
            judge.set_presence(node, self.situation.presence_if_unclaimed(node, judge.cluster));
        }
    }

    fn charge(&mut self, Request { node, purpose, .. }: Request) {
        self.budgets
            .iter_mut()
            .filter(|budget| budget.policy.selects(node))
            .for_each(|budget| budget.charge(node, purpose));
        self.judges.iter_mut().for_each(|judge| judge.set_presence(node.name(), Presence::Held));
    }

    fn review_by(&mut self, time: Timestamp) {
        self.tally.review_at = Some(self.tally.review_at.map_or(time, |earlier| earlier.min(time)));
    }
}
