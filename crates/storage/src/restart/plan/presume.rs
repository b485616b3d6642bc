//! Storage as it presumably is while satellites cannot report.
//!
//! DRBD runs on under a satellite that LINSTOR has lost touch with. If only a restart can give such satellites their
//! voice back, waiting for their word would be waiting for ever. So their replicas count as good, unless a peer that
//! does report says otherwise.

use std::collections::HashSet;

use jiff::SignedDuration;
use nodeyard_maintenance::storage::{LinkState, Replica, Replication, Volume};

/// What the reading has not proven of the other nodes is not taken for granted.
pub(super) fn presume(reading: &Replication, silent: &HashSet<&str>) -> Replication {
    let volumes = reading.volumes().iter().map(|volume| presume_volume(reading, volume, silent)).collect();
    Replication::new(reading.nodes(), volumes, None, reading.read_at, SignedDuration::ZERO)
}

fn presume_volume(reading: &Replication, volume: &Volume, silent: &HashSet<&str>) -> Volume {
    let all = &volume.replicas;
    let witnesses = |own: usize| all.iter().filter(move |peer| peer.is_online && (peer.has_disk || all[own].has_disk));
    let is_presumed: Vec<_> = (0..all.len())
        .map(|own| {
            let mut links = witnesses(own).map(|witness| witness.links[own].state).peekable();
            let may_be_connected = links.peek().is_none() || links.any(|state| state != LinkState::Down);
            !all[own].is_online && silent.contains(&*all[own].node) && may_be_connected
        })
        .collect();
    // A witness that holds its own resync back shows that the copy is being filled, but not by whom.
    let is_filling = |own: usize| witnesses(own).any(|witness| witness.links[own].state == LinkState::Feeding);
    let link = |from: usize, to: usize| match (is_presumed[from], is_presumed[to]) {
        _ if from == to => LinkState::Down,
        (true, true) if all[from].has_disk && is_filling(to) => LinkState::Feeding,
        (true, true) if all[to].has_disk && is_filling(from) => LinkState::Catching,
        (true, true) => LinkState::InStep,
        (false, true) => on_one_word(&all[from], to),
        (true, false) => match on_one_word(&all[to], from) {
            LinkState::Feeding => LinkState::Catching,
            LinkState::Catching => LinkState::Feeding,
            state => state,
        },
        (false, false) => match all[from].links[to] {
            link if link.state == LinkState::InStep && !reading.is_proven_in_step(link) => LinkState::OneSided,
            link => link.state,
        },
    };

    let mut presumed = volume.clone();
    for (own, replica) in presumed.replicas.iter_mut().enumerate() {
        replica.links.iter_mut().enumerate().for_each(|(peer, it)| it.state = link(own, peer));
        if is_presumed[own] {
            let is_ahead = |peer: &&Replica| matches!(peer.links[own].state, LinkState::Down | LinkState::Feeding);
            let ahead = witnesses(own).filter(|peer| peer.has_disk).find(is_ahead);
            replica.doubt = ahead.map(|peer| format!("is not in step with {}", peer.node).into());
            replica.is_online = true;
            // Or a silent client would hold a single copy's node, and so every batch up to its own, for ever.
            replica.in_use.get_or_insert(false);
        } else if replica.is_good_copy() && !reading.is_proven_good(replica) {
            replica.doubt = Some(format!("has yet to stay healthy for {:#}", reading.proof_time).into());
        }
    }
    presumed
}

/// The link from `witness` to a replica that does not report.
fn on_one_word(witness: &Replica, silent: usize) -> LinkState {
    match witness.links[silent].state {
        _ if !witness.is_online => LinkState::Down,
        LinkState::OneSided if witness.in_use.is_some() => LinkState::InStep,
        state => state,
    }
}
