//! Everything that a plan knows of LINSTOR.

use std::collections::BTreeMap;

use nodeyard_linstor::health::{Reading, sees};
use nodeyard_linstor::{
    Flag, Name, Node, Properties, Replica, ResourceDefinition, ResourceGroup, Snapshot, StoragePool,
};

use super::record::{self, Move};

#[derive(Debug, Default)]
pub struct Storage {
    pub reading: Reading,
    pub volumes: BTreeMap<Name, ResourceDefinition>,
    pub groups: BTreeMap<Name, ResourceGroup>,
    pub pools: Vec<StoragePool>,
    pub snapshots: Vec<Snapshot>,
    pub controller: Properties,
}

impl Storage {
    pub fn new(reading: Reading, volumes: Vec<ResourceDefinition>, groups: Vec<ResourceGroup>) -> Self {
        Self {
            reading,
            volumes: volumes.into_iter().map(|volume| (volume.name.clone(), volume)).collect(),
            groups: groups.into_iter().map(|group| (group.name.clone(), group)).collect(),
            ..Self::default()
        }
    }

    pub fn replica(&self, volume: &Name, node: &Name) -> Option<&Replica> {
        self.reading.replicas(volume).iter().find(|replica| replica.node == *node)
    }

    /// A property that a volume inherits from its group, else from the controller.
    pub fn inherited(&self, volume: &ResourceDefinition, key: &str) -> Option<&String> {
        self.groups.get(&volume.group).and_then(|group| group.props.get(key)).or(self.controller.get(key))
    }

    /// A property of a node, else of the controller.
    pub(super) fn is_off_for(&self, node: &Node, key: &str) -> bool {
        record::is_off(node.props.get(key).or(self.controller.get(key)))
    }

    /// The disk that a move has added, if it is there yet.
    pub(super) fn new_disk(&self, volume: &Name, record: &Move) -> Option<&Replica> {
        let has_disk = |it: &&Replica| it.is_diskful() || it.has(Flag::DiskAddRequested) || it.has(Flag::DiskAdding);
        self.replica(volume, record.to.as_ref()?).filter(has_disk)
    }

    /// The good copies that remain without `leaving`, less those that are about to go themselves.
    pub(super) fn survivors(&self, leaving: &Replica) -> Vec<&Replica> {
        let is_going = |node: &Node| node.has(Flag::Evacuate) || node.has(Flag::Delete) || record::is_stopping(node);
        let staying =
            self.reading.survivors(leaving).filter(|peer| !self.reading.node(&peer.node).is_some_and(is_going));
        if self.may_be_ahead(leaving) { Vec::new() } else { staying.collect() }
    }

    /// Unless quorum is on, a disk that is out of sight may have been written alone, and its peers call themselves
    /// `UpToDate` all the same. One that we stopped was seen in step, and a peer in use has the newest writes.
    fn may_be_ahead(&self, replica: &Replica) -> bool {
        let is_away = |node: &Node| !node.is_online() && !record::is_stopping(node);
        replica.is_diskful()
            && self.reading.node(&replica.node).is_some_and(is_away)
            && self.volumes.get(&replica.resource).and_then(ResourceDefinition::needs_quorum) != Some(true)
            && !self.reading.peers(replica).any(|peer| peer.is_in_use() || sees(peer, replica))
    }

    pub(super) fn snapshots_on(&self, node: &Name) -> impl Iterator<Item = &Snapshot> {
        self.snapshots.iter().filter(move |it| it.nodes.contains(node) && !it.flags.contains(&Flag::Delete))
    }

    /// Whether a whole copy remains without `node`. At most one of those listed can be a copy that never finished.
    pub(super) fn outlives(&self, snapshot: &Snapshot, node: &Name) -> bool {
        let stays = |other: &Node| other.is_online() && !record::is_stopping(other);
        let others =
            snapshot.nodes.iter().filter(|other| *other != node && self.reading.node(other).is_some_and(stays));
        others.count() > usize::from(!snapshot.is_complete())
    }

    /// A node whose satellite is away reports nothing, but its peers cannot be promoted while it writes.
    pub(super) fn may_be_in_use(&self, replica: &Replica) -> bool {
        let mut peers = self.reading.peers(replica);
        let is_kept_waiting =
            |peer: &Replica| sees(peer, replica) && peer.drbd().and_then(|drbd| drbd.may_promote) == Some(false);
        replica.state.in_use.unwrap_or_else(|| !peers.clone().any(Replica::is_in_use) && peers.any(is_kept_waiting))
    }
}
