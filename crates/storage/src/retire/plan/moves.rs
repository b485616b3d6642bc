//! Taking one replica off a node: add a disk elsewhere, prove it, and only then remove the old one.

use std::time::Duration;

use nodeyard_linstor::health::{in_step, sees};
use nodeyard_linstor::{DiskState, Flag, Name, Node, Placement, Replica, ResourceDefinition};

use super::record::{self, BALANCING, Move};
use super::target::Room;
use super::{Action, Cause, Proofs, Situation, Storage, cancel};

/// How many volumes are copied off a node at once.
const PARALLEL_COPIES: usize = 3;
/// After this many, a volume waits before it tries any target again.
const MOST_FAILED_TARGETS: usize = 8;

pub enum Step {
    Act(Action),
    Wait(Cause),
    /// The volume no longer needs the replica, which goes with its node because that is down.
    Expendable,
}

pub struct Mover<'a> {
    situation: &'a Situation<'a>,
    storage: &'a Storage,
    node: &'a Node,
    proofs: &'a mut Proofs,
    room: Room<'a>,
    copies: usize,
}

impl<'a> Mover<'a> {
    pub fn new(situation: &'a Situation, node: &'a Node, proofs: &'a mut Proofs) -> Self {
        let storage = situation.storage;
        let is_copying = |volume: &&ResourceDefinition| {
            Move::of(volume).ok().flatten().is_some_and(|record| {
                let is_done =
                    storage.new_disk(&volume.name, &record).is_some_and(|new| storage.reading.is_good_copy(new));
                record.from == node.name && record.to.is_some() && !is_done
            })
        };
        let copies = storage.volumes.values().filter(is_copying).count();
        Self { situation, storage, node, proofs, room: Room::new(situation), copies }
    }

    pub fn step(&mut self, volume: &ResourceDefinition, here: &Replica, record: Option<&Move>) -> Step {
        let is_changing =
            here.is_being_deleted() || here.has(Flag::DiskRemoveRequested) || here.has(Flag::DiskRemoving);
        if self.node.is_online() && (is_changing || volume.flags.contains(&Flag::Delete)) {
            return Step::Wait(Cause::Deleting);
        }
        if let Some(other) = record.filter(|record| record.from != here.node) {
            // A move whose target is down cannot end until that node is gone.
            let is_dead_target = other.to.as_ref() == Some(&here.node) && !self.node.is_online();
            return match self.storage.survivors(here) {
                staying if is_dead_target && !staying.is_empty() => self.remove(here, &staying),
                // The new disk replaces this one instead, and the other node then begins again.
                staying if self.blocks(other, here, &staying) => {
                    store(volume, &Move { from: here.node.clone(), ..other.clone() })
                }
                _ => Step::Wait(Cause::MovingElsewhere(other.from.clone())),
            };
        }
        match record.and_then(|record| Some((record, self.storage.new_disk(&volume.name, record)?))) {
            Some((record, new)) if here.is_diskful() => self.follow(volume, here, record, new),
            _ if self.situation.doomed.contains(&volume.name) => Step::Wait(Cause::Deleting),
            _ if here.drbd().is_none() => Step::Wait(Cause::NoDrbd),
            _ if here.is_diskful() => self.begin(volume, here, record),
            _ => self.drop_diskless(volume, here, record),
        }
    }

    /// Whether another node's move has its new disk, and cannot end for want of the vote of this dead one.
    fn blocks(&self, other: &Move, here: &Replica, staying: &[&Replica]) -> bool {
        let stays = |node: &Name| staying.iter().any(|peer| peer.node == *node);
        !self.node.is_online()
            && here.is_diskful()
            && stays(&other.from)
            && other.to.as_ref().is_some_and(stays)
            && !is_majority(staying.len() - 1, self.other_disks(here))
    }

    fn begin(&mut self, volume: &ResourceDefinition, here: &Replica, stored: Option<&Move>) -> Step {
        let Situation { now, pace, .. } = *self.situation;
        let reading = &self.storage.reading;
        let record = stored.cloned().unwrap_or_else(|| Move::new(volume, &here.node));
        let staying = self.storage.survivors(here);
        if let Some(peer) = reading.peers(here).find(|peer| peer.has(Flag::Evacuate)) {
            return Step::Wait(Cause::MovingElsewhere(peer.node.clone()));
        }
        // An empty disk beside no good one can pass for the data.
        if let Some(doubt) = reading.doubt(here).filter(|_| staying.is_empty()) {
            return Step::Wait(Cause::NoGoodCopy(doubt));
        }
        if self.is_surplus(volume, &record, &staying) {
            return if stored.is_some() { self.retire_disk(here, &staying) } else { store(volume, &record) };
        }
        if !is_majority(staying.len() + 1, self.other_disks(here) + 1) {
            return Step::Wait(Cause::WouldLoseQuorum);
        }
        if let Some(target) = &record.to {
            let give_up = record.with_failed_target(now);
            let pool = self.room.take(volume, here, |node| node == target);
            return match pool.filter(|_| !self.has_idled(&record, pace.connect)) {
                Some(pool) => Step::Act(Action::AddReplica {
                    volume: volume.name.clone(),
                    placement: Placement {
                        nodes: vec![target.clone()],
                        pools: vec![pool.name.clone()],
                        ignore_spreading: true,
                        copy_snapshots: self.copies_snapshots(&volume.name),
                    },
                    if_refused: give_up.store(),
                }),
                None => store(volume, &give_up),
            };
        }
        let failed = if self.has_idled(&record, pace.retry) { Vec::new() } else { record.failed.clone() };
        match self.room.take(volume, here, |node| failed.len() < MOST_FAILED_TARGETS && !failed.contains(node)) {
            None if failed.is_empty() => Step::Wait(Cause::Nowhere),
            None => Step::Wait(Cause::TargetsFailed(failed)),
            Some(_) if self.situation.reattaching.contains(&volume.name) => Step::Wait(Cause::Reattaching),
            Some(_) if self.copies >= PARALLEL_COPIES => Step::Wait(Cause::Queued),
            Some(pool) => {
                self.copies += 1;
                let to_client = self.storage.replica(&volume.name, &pool.node).is_some_and(|it| !it.is_tiebreaker());
                store(volume, &Move { to: Some(pool.node.clone()), to_client, idle_since: Some(now), failed, ..record })
            }
        }
    }

    /// A disk above the group's count is not replaced, since balancing would delete the new one. With
    /// balancing off, the extra disk is somebody's wish.
    fn is_surplus(&self, volume: &ResourceDefinition, record: &Move, staying: &[&Replica]) -> bool {
        let wanted = self.storage.groups.get(&volume.group).and_then(|group| group.rules.place_count);
        let is_settled = |peer: &&&Replica| !self.storage.reading.node(&peer.node).is_some_and(record::is_marked);
        let mut snapshots = self.storage.snapshots_on(&self.node.name).filter(|it| it.resource == volume.name);
        wanted.is_some_and(|wanted| staying.iter().filter(is_settled).count() >= wanted.max(1))
            && !record::is_off(record.balancing_was.as_ref().or(self.storage.inherited(volume, BALANCING)))
            && snapshots.all(|snapshot| self.storage.outlives(snapshot, &self.node.name))
    }

    pub fn copies_snapshots(&self, volume: &Name) -> bool {
        self.node.is_online()
            && !self.storage.is_off_for(self.node, "CopyAllSnapsOnEvacuate")
            && self.storage.snapshots_on(&self.node.name).any(|snapshot| snapshot.resource == *volume)
    }

    fn follow(&mut self, volume: &ResourceDefinition, here: &Replica, record: &Move, new: &Replica) -> Step {
        let staying = self.storage.survivors(here);
        // Only an older disk can vouch for the new one, which says `UpToDate` while it is still empty.
        let older = staying.iter().copied().filter(|peer| peer.node != new.node);
        let sources: Vec<&Replica> = if self.node.is_online() { vec![here] } else { older.collect() };
        if let Some(doubt) = self.storage.reading.doubt(here).filter(|_| sources.is_empty()) {
            return Step::Wait(Cause::NoGoodCopy(doubt));
        }
        let is_whole = staying.contains(&new) && sources.iter().any(|source| in_step(new, source));
        let is_filling = new.resync_percent().is_some()
            || new.volumes.iter().any(|it| it.state.disk_state == Some(DiskState::Inconsistent));
        let is_alive = is_whole || (is_filling && sources.iter().any(|source| sees(new, source)));
        match (is_alive, record.idle_since) {
            (true, Some(_)) => store(volume, &Move { idle_since: None, ..record.clone() }),
            (true, None) if is_whole => self.retire_disk(here, &staying),
            (true, None) => {
                let percent = new.resync_percent().unwrap_or(0.0) as u8 / 10 * 10;
                Step::Wait(Cause::Copying { to: new.node.clone(), percent })
            }
            (false, None) => store(volume, &Move { idle_since: Some(self.situation.now), ..record.clone() }),
            (false, Some(_)) if self.has_idled(record, self.situation.pace.connect) => {
                match self.storage.reading.doubt(here) {
                    // It is the old disk that is behind, as after its node was away.
                    Some(doubt) if self.storage.reading.is_good_copy(new) => Step::Wait(Cause::NoGoodCopy(doubt)),
                    _ => cancel::back_out(self.situation, self.proofs, record, new).map_or_else(Step::Wait, Step::Act),
                }
            }
            (false, Some(_)) => Step::Wait(Cause::Connecting(new.node.clone())),
        }
    }

    fn retire_disk(&mut self, here: &Replica, staying: &[&Replica]) -> Step {
        if !is_majority(most_in_step(staying), self.other_disks(here)) {
            Step::Wait(Cause::WouldLoseQuorum)
        } else if self.storage.snapshots.iter().any(|it| it.resource == here.resource && it.is_being_copied()) {
            Step::Wait(Cause::CopyingSnapshots)
        } else {
            self.remove(here, staying)
        }
    }

    /// LINSTOR may keep a deleted client as the tiebreaker, which is then deleted in its turn.
    fn drop_diskless(&mut self, volume: &ResourceDefinition, here: &Replica, record: Option<&Move>) -> Step {
        let reading = &self.storage.reading;
        let good: Vec<_> = reading.peers(here).filter(|peer| reading.is_good_copy(peer)).collect();
        let disks = self.other_disks(here);
        let breaks_ties = self.node.is_online() && disks > 0 && disks.is_multiple_of(2);
        match record {
            Some(record) if here.is_in_use() => Step::Act(cancel::erase(volume, record)),
            _ if here.is_in_use() => Step::Wait(Cause::InUse),
            _ if breaks_ties && !is_majority(good.len(), disks) => Step::Wait(Cause::WouldLoseQuorum),
            Some(_) => self.remove(here, &good),
            None => store(volume, &Move::new(volume, &here.node)),
        }
    }

    fn remove(&mut self, here: &Replica, staying: &[&Replica]) -> Step {
        let (volume, node) = (here.resource.clone(), here.node.clone());
        let (shaky, steady): (Vec<&Replica>, Vec<_>) =
            staying.iter().partition(|peer| self.situation.in_maintenance.contains(&peer.node));
        if let Some(peer) = shaky.first().filter(|_| !is_majority(most_in_step(&steady), self.other_disks(here))) {
            return Step::Wait(Cause::PeerInMaintenance(peer.node.clone()));
        }
        match (self.node.is_online(), self.storage.may_be_in_use(here)) {
            (false, true) => Step::Wait(Cause::InUse),
            _ if !self.proofs.confirm(here, staying, self.situation.pace.proof) => Step::Wait(Cause::Proving),
            (false, false) => Step::Expendable,
            (true, true) => Step::Act(Action::RemoveDisk { volume, node }),
            (true, false) => Step::Act(Action::DeleteReplica { volume, node }),
        }
    }

    fn other_disks(&self, here: &Replica) -> usize {
        self.storage.reading.peers(here).filter(|peer| peer.is_diskful() && !peer.is_being_deleted()).count()
    }

    fn has_idled(&self, record: &Move, time: Duration) -> bool {
        let idle = record.idle_since.map(|since| self.situation.now.duration_since(since));
        idle.is_some_and(|idle| Duration::try_from(idle).is_ok_and(|idle| idle >= time))
    }
}

/// The votes that one of the copies can count on. Those that are cut off from each other make no majority.
fn most_in_step(copies: &[&Replica]) -> usize {
    let with_peers = |own: &&Replica| 1 + copies.iter().filter(|peer| in_step(own, peer)).count();
    copies.iter().map(with_peers).max().unwrap_or(0)
}

fn is_majority(good: usize, disks: usize) -> bool {
    2 * good > disks
}

fn store(volume: &ResourceDefinition, record: &Move) -> Step {
    Step::Act(Action::ModifyVolume { volume: volume.name.clone(), change: record.store() })
}
