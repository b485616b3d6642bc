//! Which nodes have a guard, and when a guard makes way for another tool's drain.

use std::fmt::{self, Display};
use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::condition::stored_time;
use nodeyard_runtime::view::Node;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::claim::{self, OUR_CORDON};
use crate::storage::Storage;
use crate::{Holder, Limits, NodeEdit, Purpose, Request, Round, Situation, Tally, Terms, Wait, node_maintenance};

/// On a cordoned node whose guard stays closed: a [`HeldDrain`] as JSON.
pub const DRAIN_HELD: &str = "nodeyard.dev/drain-held";
const UNGUARDED: &str = "GuardNotRunning";

/// Why another tool's drain has to wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldDrain {
    pub reason: String,
    pub message: String,
    pub since: Timestamp,
}

impl HeldDrain {
    pub fn on(node: &Node) -> Option<Self> {
        serde_json::from_str(node.meta.annotations.get(DRAIN_HELD)?).ok()
    }
}

impl Display for HeldDrain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.reason == UNGUARDED { "is unsafe, and no guard is running to stop it" } else { "is held" };
        write!(f, "another tool's drain {state}: {}", self.message)
    }
}

pub struct Plan {
    /// Claims for the drains that may go ahead.
    pub grants: Vec<NodeEdit>,
    /// Releases, and notes on the drains that may not.
    pub marks: Vec<NodeEdit>,
    pub tally: Tally,
}

pub fn holder() -> Holder {
    Holder::new("Drain", "external")
}

/// Whether the node should have a guard; `None` if what it has should stay, since storage cannot be read.
pub fn is_wanted(node: &Node, storage: &Storage) -> Option<bool> {
    // Whoever filed a NodeMaintenance may go on, once it is ready, to use a tool that drains the node again.
    let opens = |claim: &claim::Claim| claim.purpose == Purpose::Foreign || node_maintenance::is_holder(&claim.holder);
    if claim::claims(node).into_iter().flatten().any(|claim| opens(&claim) && !claim.is_heir && !claim.is_clearing) {
        return Some(false);
    }
    storage.is_depended_on(node.name())
}

/// Every cordon that is not ours may be the start of a drain. They are let through oldest first.
pub fn plan(situation: &Situation, is_enabled: bool) -> Plan {
    let (holder, mut grants, mut marks) = (holder(), Vec::new(), Vec::new());
    let mut round = Round::new(situation, &holder, Limits::default(), []);
    let mut waiting = Vec::new();
    for node in &situation.nodes {
        let is_foreign = is_enabled && node.cordoned && !node.meta.annotations.contains(OUR_CORDON);
        let is_held = claim::claim_of(node, &holder).is_some();
        if is_foreign && !is_held && is_wanted(node, &situation.storage) != Some(false) {
            waiting.push(node);
        } else {
            let mut edit = NodeEdit::new(node);
            edit.annotate(DRAIN_HELD, None);
            if is_held && !is_foreign {
                claim::release(&mut edit, &holder);
            } else if !claim::is_claimed(node) {
                claim::unmark(&mut edit);
            }
            marks.push(edit);
        }
    }
    waiting
        .sort_by_key(|node| node.cordoned_at().or_else(|| Some(HeldDrain::on(node)?.since)).unwrap_or(Timestamp::MAX));
    for node in waiting {
        let terms = if node.ready { Terms::Ordinary } else { Terms::Repair };
        match round.ask(Request::new(node, Purpose::Foreign).on(terms)) {
            Ok(mut grant) => {
                grant.annotate(DRAIN_HELD, None);
                grants.push(grant);
            }
            Err(refusal) if situation.guarded.contains(node.name()) => {
                marks.push(hold(node, refusal.into(), situation.now))
            }
            Err(refusal) => marks.push(hold(node, Wait::new(UNGUARDED, refusal.to_string()), situation.now)),
        }
    }
    marks.retain(|edit| !edit.is_empty());
    Plan { grants, marks, tally: round.close() }
}

fn hold(node: &Arc<Node>, Wait { reason, message, .. }: Wait, now: Timestamp) -> NodeEdit {
    let since = HeldDrain::on(node).map_or(stored_time(now).0, |held| held.since);
    let mut edit = NodeEdit::new(node);
    edit.annotate(DRAIN_HELD, Some(&json!(HeldDrain { reason, message, since }).to_string()));
    edit
}
