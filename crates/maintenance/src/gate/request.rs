//! What a holder asks the gate for.

use std::sync::Arc;

use nodeyard_runtime::view::Node;

use crate::Purpose;

/// A holder's own limits. `None` means no limit.
#[derive(Clone, Copy, Debug, Default)]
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
    pub terms: Terms,
}

/// Which rows of the gate apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// All of them.
    Ordinary,
    /// The node is out already and this brings it back: no slot, no window, and storage as its peers see it.
    Repair,
    /// Another holder has the node, and this one takes over its cordon. None applies, so check storage again before
    /// acting.
    Inherit,
    /// The node goes on replicating throughout, so the storage rows do not apply.
    KeepsReplicating,
    /// A further step of cluster-wide work, which the holder has proven safe by its own means. None applies.
    Continuation,
}

impl<'a> Request<'a> {
    pub fn new(node: &'a Arc<Node>, purpose: Purpose) -> Self {
        Self { node, purpose, terms: Terms::Ordinary }
    }

    #[must_use]
    pub fn on(self, terms: Terms) -> Self {
        Self { terms, ..self }
    }
}

/// An admin's order for the nodes, from the annotation `nodeyard.dev/priority`. Higher goes first; the default is 0.
pub fn priority(node: &Node) -> i64 {
    node.meta.annotations.get("nodeyard.dev/priority").and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}
