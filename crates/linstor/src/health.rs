//! What one reading of LINSTOR proves about the copies of a volume.
//!
//! LINSTOR calls stale and even empty replicas `UpToDate`, so a copy is good only if its state, its
//! quorum and its links all agree. A single reading still misses a node that has just died and a
//! link that has just been cut: act only on what holds in readings [`PROOF_TIME`] apart.
//!
//! A copy that is not good is never therefore removable. It may be the only real one.

use std::{collections::BTreeMap, time::Duration};

use crate::{DiskState, Flag, Name, Node, Replica, Replication};

/// Longer than DRBD takes to notice a cut link.
pub const PROOF_TIME: Duration = Duration::from_secs(20);

/// The nodes and replicas of a cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    nodes: BTreeMap<Name, Node>,
    resources: BTreeMap<Name, Vec<Replica>>,
}

/// Why a replica is not a good copy. It reads on from "the replica on node-a".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("is on a node that is not online")]
    NodeNotOnline,
    #[error("has no disk")]
    Diskless,
    #[error("is being deleted or is inactive")]
    Leaving,
    #[error("does not use DRBD")]
    NoDrbd,
    #[error("has not reported its state")]
    StateUnknown,
    #[error("is {0}")]
    Disk(DiskState),
    #[error("has no quorum or no access to current data")]
    CannotBePromoted,
    #[error("is not replicating with {0}, where the volume is in use")]
    CutOffFromWriter(Name),
}

impl Reading {
    /// `replicas` must hold all the replicas of each resource that it has one of.
    pub fn new(nodes: Vec<Node>, replicas: Vec<Replica>) -> Self {
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        for replica in replicas {
            resources.entry(replica.resource.clone()).or_default().push(replica);
        }
        Self { nodes: nodes.into_iter().map(|node| (node.name.clone(), node)).collect(), resources }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    pub fn node(&self, name: &Name) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn is_online(&self, node: &Name) -> bool {
        self.node(node).is_some_and(Node::is_online)
    }

    pub fn resources(&self) -> impl Iterator<Item = (&Name, &[Replica])> {
        self.resources.iter().map(|(name, replicas)| (name, replicas.as_slice()))
    }

    pub fn replicas(&self, resource: &Name) -> &[Replica] {
        self.resources.get(resource).map_or(&[], Vec::as_slice)
    }

    pub fn replicas_on(&self, node: &Name) -> impl Iterator<Item = &Replica> {
        self.resources.values().flatten().filter(move |replica| replica.node == *node)
    }

    /// The other replicas of the same resource. The keys of `connections` can miss some.
    pub fn peers(&self, replica: &Replica) -> impl Iterator<Item = &Replica> + Clone {
        self.replicas(&replica.resource).iter().filter(move |peer| peer.node != replica.node)
    }

    /// Why `replica` is not a good copy, or `None` if it is one.
    pub fn doubt(&self, replica: &Replica) -> Option<Doubt> {
        let disks = || replica.volumes.iter().map(|volume| volume.state.disk_state.as_ref());
        let follows = |writer: &Replica| {
            replicates(replica, writer, |state| *state == Replication::Established || state.is_sync_source())
        };
        if !replica.is_diskful() {
            Some(Doubt::Diskless)
        } else if !self.is_online(&replica.node) {
            Some(Doubt::NodeNotOnline)
        } else if replica.is_being_deleted() || replica.has(Flag::Inactive) {
            Some(Doubt::Leaving)
        } else if replica.drbd().is_none() {
            Some(Doubt::NoDrbd)
        } else if replica.state.in_use.is_none() || replica.volumes.is_empty() || disks().any(|disk| disk.is_none()) {
            Some(Doubt::StateUnknown)
        } else if let Some(disk) = disks().flatten().find(|disk| **disk != DiskState::UpToDate) {
            Some(Doubt::Disk(disk.clone()))
        } else if !can_be_promoted(replica) {
            Some(Doubt::CannotBePromoted)
        } else {
            let mut writers = self.peers(replica).filter(|peer| peer.is_in_use() && can_be_promoted(peer));
            writers.find(|writer| !follows(writer)).map(|writer| Doubt::CutOffFromWriter(writer.node.clone()))
        }
    }

    pub fn is_good_copy(&self, replica: &Replica) -> bool {
        self.doubt(replica).is_none()
    }

    /// The good copies that would remain without `leaving`. While that is reachable, only those count
    /// that are in step with it: one that is not may never have received the data.
    pub fn survivors(&self, leaving: &Replica) -> impl Iterator<Item = &Replica> {
        let is_reachable = self.is_online(&leaving.node);
        self.peers(leaving).filter(move |peer| self.is_good_copy(peer) && (!is_reachable || in_step(peer, leaving)))
    }
}

/// Whether both replicas call the link between them `Established`.
pub fn in_step(a: &Replica, b: &Replica) -> bool {
    let established = |state: &Replication| *state == Replication::Established;
    replicates(a, b, established) && replicates(b, a, established)
}

/// Whether `replica` says that it has a link to `peer`, in sync or not.
pub fn sees(replica: &Replica, peer: &Replica) -> bool {
    replicates(replica, peer, |state| *state != Replication::Off)
}

fn replicates(replica: &Replica, peer: &Replica, accept: impl Fn(&Replication) -> bool) -> bool {
    !replica.volumes.is_empty()
        && replica.volumes.iter().all(|volume| {
            let state = volume.state.replication_states.get(&peer.node);
            state.and_then(|state| state.replication_state.as_ref()).is_some_and(&accept)
        })
}

fn can_be_promoted(replica: &Replica) -> bool {
    replica.drbd().and_then(|drbd| drbd.promotion_score).is_some_and(|score| score > 0)
}
