//! Who holds a node, and whose its cordon is. Both are stored on the Node and nowhere else.

use std::fmt::{self, Display};

use jiff::Timestamp;
use nodeyard_runtime::view::Node;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::NodeEdit;

/// A JSON list of [`Claim`]s.
pub const CLAIMS: &str = "nodeyard.dev/claims";
/// Present while the node's cordon is one that we set, and so ours to lift.
pub const OUR_CORDON: &str = "nodeyard.dev/cordoned";

/// Whose limits a claim counts against, as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder(String);

impl Holder {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind}/{name}"))
    }
}

impl Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// Only a storage pod is restarted. It may share the node with another holder.
    Restart,
    /// The node is cordoned and cleared, and comes back.
    Drain,
    /// The node's part in storage, or the node itself, goes for good.
    Retire,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: Holder,
    pub purpose: Purpose,
    pub since: Timestamp,
}

/// Fails if someone has damaged the annotation, in which case nobody can tell who holds the node.
pub fn claims(node: &Node) -> serde_json::Result<Vec<Claim>> {
    node.meta.annotations.get(CLAIMS).map_or(Ok(Vec::new()), serde_json::from_str)
}

pub fn claim_of(node: &Node, holder: &Holder) -> Option<Claim> {
    claims(node).ok()?.into_iter().find(|claim| claim.holder == *holder)
}

pub fn is_claimed(node: &Node) -> bool {
    node.meta.annotations.contains(CLAIMS)
}

/// Adds a claim that the gate has granted.
pub(crate) fn take(edit: &mut NodeEdit, claim: Claim) {
    if claim.purpose == Purpose::Drain {
        cordon(edit);
    }
    let mut all = others(edit.node(), &claim.holder);
    all.push(claim);
    store(edit, &all);
}

/// Cordons a node that the caller holds. A cordon that is already there stays its owner's.
pub fn cordon(edit: &mut NodeEdit) {
    if !edit.node().cordoned {
        edit.cordon(true);
        edit.annotate(OUR_CORDON, Some("true"));
    }
}

/// Call it once someone has uncordoned a held node: the next cordon will be theirs.
pub fn disown_cordon(edit: &mut NodeEdit) {
    edit.annotate(OUR_CORDON, None);
}

/// Gives the node back. The cordon is lifted if it is ours and no other holder needs it.
pub fn release(edit: &mut NodeEdit, holder: &Holder) {
    if drop_claim(edit, holder) && edit.node().meta.annotations.contains(OUR_CORDON) {
        edit.cordon(false);
    }
}

/// Lets go of a node that is not fit for work. Its cordon stays, for a person to lift.
pub fn abandon(edit: &mut NodeEdit, holder: &Holder) {
    drop_claim(edit, holder);
}

/// Whether that leaves nobody who needs the cordon.
fn drop_claim(edit: &mut NodeEdit, holder: &Holder) -> bool {
    if claim_of(edit.node(), holder).is_none() {
        return false;
    }
    let others = others(edit.node(), holder);
    store(edit, &others);
    let is_last = others.iter().all(|claim| claim.purpose == Purpose::Restart);
    if is_last {
        disown_cordon(edit);
    }
    is_last
}

fn others(node: &Node, holder: &Holder) -> Vec<Claim> {
    claims(node).into_iter().flatten().filter(|claim| claim.holder != *holder).collect()
}

fn store(edit: &mut NodeEdit, claims: &[Claim]) {
    edit.annotate(CLAIMS, (!claims.is_empty()).then(|| json!(claims).to_string()).as_deref());
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn after(node: &Arc<Node>, change: impl FnOnce(&mut NodeEdit)) -> Arc<Node> {
        let mut edit = NodeEdit::new(node);
        change(&mut edit);
        Arc::new(edit.outcome())
    }

    fn held(node: Node, holder: &Holder, purpose: Purpose) -> Arc<Node> {
        after(&Arc::new(node), |edit| {
            take(edit, Claim { holder: holder.clone(), purpose, since: Timestamp::UNIX_EPOCH })
        })
    }

    #[test]
    fn releasing_restores_the_node_whoever_cordoned_it() {
        let holder = Holder::new("Test", "a");
        for cordoned in [false, true] {
            let before = Node { cordoned, ..Node::default() };
            let node = held(before.clone(), &holder, Purpose::Drain);
            assert!(node.cordoned);
            assert_eq!(*after(&node, |edit| release(edit, &holder)), before);
        }
    }

    #[test]
    fn a_restart_that_shares_the_node_leaves_the_cordon_to_the_drain() {
        let (drain, restart) = (Holder::new("Test", "drain"), Holder::new("Test", "restart"));
        let node = held(Node::clone(&held(Node::default(), &drain, Purpose::Drain)), &restart, Purpose::Restart);
        assert!(after(&node, |edit| release(edit, &restart)).cordoned);
        assert!(!after(&node, |edit| release(edit, &drain)).cordoned);
    }

    #[test]
    fn the_stored_form_is_stable() {
        let node = held(Node::default(), &Holder::new("DriverUpgrade", "gpu"), Purpose::Drain);
        let stored = r#"[{"holder":"DriverUpgrade/gpu","purpose":"drain","since":"1970-01-01T00:00:00Z"}]"#;
        assert_eq!(node.meta.annotations.get(CLAIMS), Some(stored));
    }
}
