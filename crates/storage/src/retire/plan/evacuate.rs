//! `Evacuate`: move everything off the node, then remove it.

use nodeyard_linstor::{ConnectionStatus, Flag, Node};

use super::moves::{Mover, Step};
use super::record::Move;
use super::{Action, Cause, Plan, Proofs, Situation, Wait, cancel};

/// Keeps a pass short, so that a deleted tiebreaker is soon replaced.
const MOST_ACTIONS: usize = 8;

pub fn plan(situation: &Situation, proofs: &mut Proofs) -> Plan {
    let Situation { storage, node: name, .. } = *situation;
    let finished = storage.volumes.values().filter_map(|volume| {
        let record = Move::of(volume).ok()??;
        let is_ours = record.from == *name || storage.replica(&volume.name, name).is_some();
        let is_over = record.volume != volume.name || storage.replica(&volume.name, &record.from).is_none();
        (is_ours && is_over).then(|| cancel::erase(volume, &record))
    });
    let finished = Plan { actions: finished.collect(), ..Plan::default() };
    let Some(node) = storage.reading.node(name).filter(|_| finished.is_done()) else { return finished };

    let is_dead =
        node.connection_status == ConnectionStatus::Offline && (situation.host_is_down || node.has(Flag::Evicted));
    let removal = if is_dead { Action::DeclareLost } else { Action::DeleteNode };
    if storage.reading.replicas_on(name).next().is_none() && storage.snapshots_on(name).next().is_none() {
        return Plan::doing(removal);
    } else if node.has(Flag::Evacuate) && !is_dead {
        return Plan::waiting(Cause::EvacuatedByAdmin);
    } else if !node.is_online() && !is_dead {
        return Plan::waiting(Cause::NodeNotOnline(node.connection_status.clone()));
    }
    let mut plan = move_all(situation, node, proofs);
    if plan.is_done() {
        plan.actions.push(removal);
    }
    plan
}

fn move_all(situation: &Situation, node: &Node, proofs: &mut Proofs) -> Plan {
    let storage = situation.storage;
    let mut plan = Plan { needs_grant: true, ..Plan::default() };
    let mut mover = Mover::new(situation, node, proofs);
    let mut waits = Vec::new();
    for here in storage.reading.replicas_on(&node.name) {
        // Without its definition, the volume was made or deleted between two calls of the reading.
        let step =
            storage.volumes.get(&here.resource).map_or(Step::Wait(Cause::Queued), |volume| match Move::of(volume) {
                Ok(record) => mover.step(volume, here, record.as_ref()),
                Err(_) => Step::Wait(Cause::RecordUnreadable),
            });
        match step {
            Step::Act(action) if plan.actions.len() < MOST_ACTIONS => plan.actions.push(action),
            Step::Act(_) => waits.push((&here.resource, Cause::Queued)),
            Step::Wait(cause) => waits.push((&here.resource, cause)),
            Step::Expendable => {}
        }
    }
    for snapshot in storage.snapshots_on(&node.name) {
        let volume = &snapshot.resource;
        let goes_along =
            mover.copies_snapshots(volume) && storage.replica(volume, &node.name).is_some_and(|it| it.is_diskful());
        if situation.doomed.contains(volume) && storage.replica(volume, &node.name).is_some() {
            continue;
        } else if snapshot.is_being_copied() && node.is_online() {
            waits.push((volume, Cause::CopyingSnapshots));
        } else if !goes_along && !storage.outlives(snapshot, &node.name) {
            waits.push((volume, Cause::LastSnapshot(snapshot.name.clone())));
        }
    }
    waits.retain(|(volume, cause)| !(situation.accepted.contains(*volume) && cause.forbids_start()));
    plan.waits = waits.into_iter().map(|(volume, cause)| Wait { volume: Some(volume.clone()), cause }).collect();
    plan
}
