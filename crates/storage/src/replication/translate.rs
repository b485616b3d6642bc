//! One reading of LINSTOR, in the gate's terms.

use std::collections::HashMap;

use nodeyard_linstor::health::{self, Reading};
use nodeyard_linstor::{self as linstor, ResourceDefinition};
use nodeyard_maintenance::storage::{LinkState, Replica, Volume};

pub fn volumes(reading: &Reading, definitions: &[ResourceDefinition]) -> Vec<Volume> {
    let quorum: HashMap<_, _> = definitions.iter().filter_map(|it| Some((&it.name, it.needs_quorum()?))).collect();
    let volume = |(name, replicas): (&linstor::Name, &[linstor::Replica])| Volume {
        name: (**name).into(),
        // Left to itself, LINSTOR turns it on from three replicas.
        needs_quorum: quorum.get(name).copied().unwrap_or(replicas.len() >= 3),
        replicas: replicas.iter().map(|own| replica(reading, own, replicas)).collect(),
    };
    reading.resources().map(volume).collect()
}

fn replica(reading: &Reading, own: &linstor::Replica, all: &[linstor::Replica]) -> Replica {
    let mut replica = Replica::new(&own.node.to_lowercase(), all.iter().map(|peer| link(own, peer)));
    replica.has_disk = own.is_diskful();
    replica.is_online = reading.is_online(&own.node);
    replica.in_use = own.state.in_use;
    replica.doubt = reading.doubt(own).filter(|_| own.is_diskful()).map(|doubt| doubt.to_string().into());
    replica.resync_percent = own.resync_percent().map(|percent| percent as u8);
    replica
}

fn link(own: &linstor::Replica, peer: &linstor::Replica) -> LinkState {
    let states = || {
        own.volumes
            .iter()
            .filter_map(|volume| volume.state.replication_states.get(&peer.node)?.replication_state.as_ref())
    };
    if own.node == peer.node {
        LinkState::Down
    } else if health::in_step(own, peer) {
        LinkState::InStep
    } else if states().any(linstor::Replication::is_sync_target) {
        LinkState::Catching
    } else if states().any(linstor::Replication::is_sync_source) {
        LinkState::Feeding
    } else if health::sees(own, peer) || own.state.in_use.is_none() {
        // A replica that has not reported may well be connected.
        LinkState::OneSided
    } else {
        LinkState::Down
    }
}
