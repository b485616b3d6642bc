//! Everything that the gate decides on, at one moment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::maintenance::{DEFAULT_STALLED_AFTER, MaintenancePolicy, PolicyRules};
use nodeyard_api::selector::Selector;
use nodeyard_runtime::view::Node;

use super::waitlist::Waitlist;
use super::{Budget, Refusal, Request, Round, Terms};
use crate::claim::{self, Claim, Holder, Purpose};
use crate::storage::{Replication, Storage};

#[derive(Clone, Default)]
pub struct Situation {
    /// In order of name.
    pub nodes: Vec<Arc<Node>>,
    pub policies: Vec<Policy>,
    pub storage: Arc<Storage>,
    /// When nodes last came back into service. Forgetting it is safe, since every proof then starts anew as well.
    pub returned: HashMap<Box<str>, Timestamp>,
    /// When an evacuation last changed where replicas are. A reading from before is out of date, however young.
    pub rearranged: Option<Timestamp>,
    /// Cordoned nodes whose guard still stops other tools from draining them.
    pub guarded: HashSet<Box<str>>,
    pub waitlist: Waitlist,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: Box<str>,
    pub nodes: Selector,
    /// What is wrong with it, if it cannot be understood. It then allows nothing.
    pub rules: Result<PolicyRules, String>,
}

/// Whether the replicas on a node can be counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    /// Claimed, so it may go down at any moment.
    Held,
    /// Not ready, or cordoned with nothing to stop a drain.
    Down,
    /// Back for less than the proof time, so a reading may still show it as it was before it left.
    Returning,
}

impl Policy {
    /// `None` stands for an object that cannot be decoded. With no usable selector it is about every node.
    pub fn new(name: &str, policy: Option<&MaintenancePolicy>) -> Self {
        let nodes = policy.and_then(|policy| policy.nodes().ok()).unwrap_or_default();
        let rules =
            policy.map_or(Err("it cannot be read".into()), |it| it.rules().map_err(|problem| problem.to_string()));
        Self { name: name.into(), nodes, rules }
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.nodes.matches(&node.meta.labels)
    }
}

impl Situation {
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.binary_search_by(|node| node.name().cmp(name)).ok().map(|index| &self.nodes[index])
    }

    /// The valid policies that select the node.
    pub fn rules_for(&self, node: &Node) -> impl Iterator<Item = &PolicyRules> {
        self.policies.iter().filter(|policy| policy.selects(node)).filter_map(|policy| policy.rules.as_ref().ok())
    }

    /// How long work on the node may wait for one reason before a person is asked for.
    pub fn stalled_after(&self, node: &Node) -> SignedDuration {
        self.rules_for(node).map(|rules| rules.stalled_after).min().unwrap_or(DEFAULT_STALLED_AFTER)
    }

    /// The rows of the policies that do not depend on other nodes.
    pub(crate) fn lets_begin(&self, node: &Node) -> Result<(), Refusal> {
        let mut policies = self.policies.iter().filter(|policy| policy.selects(node));
        policies.try_for_each(|policy| Budget::new(policy, self).is_open(node.ready))
    }

    /// The storage rows once more, for a node that `holder` was granted a while ago.
    pub fn recheck(&self, node: &Arc<Node>, holder: &Holder) -> Result<(), Refusal> {
        let Some(claim) = claim::claim_of(node, holder) else { return Ok(()) };
        let terms = if claim.is_repair || !node.ready { Terms::Repair } else { Terms::Ordinary };
        // A satellite that is being restarted has cut its node off, and no reading may show that yet.
        let restarts = |other: &Claim| {
            other.holder != *holder && matches!(other.purpose, Purpose::Restart | Purpose::VersionChange)
        };
        let restart = claim::claims(node).into_iter().flatten().find(restarts);
        if let Some(other) = restart.filter(|_| claim.purpose == Purpose::Drain && terms == Terms::Ordinary) {
            return Err(Refusal::HeldByOther(other.holder));
        }
        let mut round = Round::without_limits(self, holder);
        // An evacuation keeps its copies while a held peer needs them. Counted as gone, each would wait for the other.
        let only_retires =
            |claims: Vec<Claim>| !claims.is_empty() && claims.iter().all(|claim| claim.purpose == Purpose::Retire);
        for evacuee in self.nodes.iter().filter(|node| claim::claims(node).is_ok_and(only_retires)) {
            round.disregard_claims(evacuee.name());
        }
        round.storage_allows(Request { node, purpose: claim.purpose, terms })
    }

    /// A storage node that is no node of this cluster is judged by its readings alone.
    pub(crate) fn presence(&self, name: &str, cluster: &Replication) -> Presence {
        match self.node(name) {
            Some(node) if claim::is_claimed(node) => Presence::Held,
            _ => self.presence_if_unclaimed(name, cluster),
        }
    }

    pub(super) fn presence_if_unclaimed(&self, name: &str, cluster: &Replication) -> Presence {
        match self.node(name) {
            Some(node) if !node.ready || (node.cordoned && !self.guarded.contains(name)) => Presence::Down,
            _ if self.returned.get(name).is_some_and(|&since| !cluster.proves(since)) => Presence::Returning,
            _ => Presence::Present,
        }
    }
}
