//! Taking back moves that are no longer wanted, or that cannot be finished.

use nodeyard_linstor::health::Doubt;
use nodeyard_linstor::{Replica, ResourceDefinition};

use super::record::Move;
use super::{Action, Cause, Plan, Proofs, Situation, Wait};

/// Balancing stays off for as long as a volume has its extra disk.
pub fn plan(situation: &Situation, proofs: &mut Proofs) -> Plan {
    let Situation { storage, node, .. } = *situation;
    let mut plan = Plan::default();
    for volume in storage.volumes.values() {
        let Some(record) = Move::of(volume).ok().flatten().filter(|record| record.from == *node) else { continue };
        let keeps_disk =
            storage.replica(&volume.name, node).is_some_and(|it| it.is_diskful() && !it.is_being_deleted());
        let extra = storage.new_disk(&volume.name, &record).filter(|_| keeps_disk && record.volume == volume.name);
        match extra.map(|new| back_out(situation, proofs, &record, new)) {
            Some(Ok(action)) => plan.actions.push(action),
            Some(Err(cause)) if !(cause.forbids_start() && situation.accepted.contains(&volume.name)) => {
                plan.waits.push(Wait { volume: Some(volume.name.clone()), cause });
            }
            _ => plan.actions.push(erase(volume, &record)),
        }
    }
    plan
}

/// Removes the disk that a move added, if another copy is proven to hold all that it might.
pub fn back_out(situation: &Situation, proofs: &mut Proofs, record: &Move, new: &Replica) -> Result<Action, Cause> {
    let storage = situation.storage;
    let staying = match storage.reading.doubt(new) {
        Some(Doubt::Leaving) => return Err(Cause::Deleting),
        Some(Doubt::NodeNotOnline | Doubt::StateUnknown) => Vec::new(),
        Some(_) => storage.reading.peers(new).filter(|peer| storage.reading.is_good_copy(peer)).collect(),
        // It may have been written since, so a good copy that is cut off from it does not count.
        None => storage.survivors(new),
    };
    let (volume, node) = (new.resource.clone(), new.node.clone());
    if staying.is_empty() {
        Err(Cause::CannotBackOut(node))
    } else if !proofs.confirm(new, &staying, situation.pace.proof) {
        Err(Cause::Proving)
    } else if record.to_client || new.is_in_use() {
        Ok(Action::RemoveDisk { volume, node })
    } else {
        Ok(Action::DeleteReplica { volume, node })
    }
}

pub fn erase(volume: &ResourceDefinition, record: &Move) -> Action {
    Action::ModifyVolume { volume: volume.name.clone(), change: record.erase(volume) }
}
