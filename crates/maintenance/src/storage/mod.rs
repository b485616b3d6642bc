//! What the gate knows of replicated storage, and what it concludes. The storage system fills it in.

mod proof;
mod risk;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_runtime::Meta;
pub use proof::{Link, LinkState, Replica, Replication, Volume};
pub(crate) use risk::Judge;
pub use risk::{Risk, RiskKind};

/// On a node: the volumes, separated by commas, whose risk an admin accepts for one grant.
pub const OVERRIDE: &str = "nodeyard.dev/override-storage-check";
/// In [`OVERRIDE`], accepts that there is no reading.
pub const UNKNOWN: &str = "unknown";

/// The risks that an admin has accepted in the object's [`OVERRIDE`].
pub fn accepted(object: &Meta) -> Vec<String> {
    let entries = object.annotations.get(OVERRIDE).unwrap_or_default().split(',').map(str::trim);
    entries.filter(|entry| !entry.is_empty()).map(Into::into).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// One for each storage cluster that could be read.
    pub clusters: Vec<Arc<Replication>>,
    /// Nodes that may hold replicas and are covered by no reading, each with the cause.
    pub unread: HashMap<Box<str>, Arc<str>>,
    /// Nodes that their cluster's reading does not have, each with its time. They may have joined since.
    pub unlisted: HashMap<Box<str>, Timestamp>,
}

impl Storage {
    /// Takes in the reading of the cluster that `members` are declared to belong to.
    pub fn add(&mut self, reading: Arc<Replication>, members: impl IntoIterator<Item = Box<str>>) {
        let unlisted = members.into_iter().filter(|node| !reading.has_node(node));
        self.unlisted.extend(unlisted.map(|node| (node, reading.read_at)));
        if !self.clusters.iter().any(|known| Arc::ptr_eq(known, &reading)) {
            self.clusters.push(reading);
        }
    }

    /// Whether the gate has anything to check for this node.
    pub fn involves(&self, node: &str) -> bool {
        self.unread.contains_key(node)
            || self.unlisted.contains_key(node)
            || self.clusters.iter().any(|cluster| cluster.has_node(node))
    }

    /// The volumes that have a replica on the node, with that replica's position.
    pub fn volumes_on(&self, node: &str) -> impl Iterator<Item = (&Volume, usize)> {
        self.clusters.iter().flat_map(move |cluster| cluster.volumes_on(node))
    }

    /// Whether data that is used or kept elsewhere depends on the node; `None` if that is not known.
    pub fn is_depended_on(&self, node: &str) -> Option<bool> {
        let depends = |(volume, position): (&Volume, usize)| volume.replicas.len() > 1 && volume.counts_on(position);
        (!self.unread.contains_key(node)).then(|| self.volumes_on(node).any(depends))
    }
}
