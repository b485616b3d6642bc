//! The faults that nobody asked for. The model adds LINSTOR's misreports of each, with their delays.

use nodeyard_linstor_sim::Role;

use crate::history::STORM;
use crate::outages::Outage;
use crate::world::World;

/// About one every 45 s.
const TICKS_PER_FAULT: u8 = 9;

pub fn maybe_strike(world: &mut World) {
    if world.time >= STORM || world.rng.u8(..TICKS_PER_FAULT) > 0 {
        return;
    }
    let (node, other) = (world.any_node(), world.any_node());
    let (kind, outage) = match world.rng.u8(..16) {
        0..3 => ("faults: node dies", Outage::PowerOff(node)),
        3..7 if node != other => ("faults: link cut", Outage::LinkCut(node, other)),
        3..8 => ("faults: node isolated", Outage::Isolated(node)),
        8 => ("faults: satellite stops", Outage::SatelliteStopped(node)),
        9 => ("faults: satellite freezes", Outage::SatelliteFrozen(node)),
        10 => ("faults: slow resyncs", Outage::SlowResyncs),
        11 => ("faults: LINSTOR does not answer", Outage::SlowReadings),
        12 => ("faults: operator down", Outage::OperatorDown),
        13 => {
            world.referee.count("faults: controller restarts");
            world.note(format_args!("the controller restarts"));
            return world.linstor.restart_controller();
        }
        _ => {
            // The failure of a last copy loses data whatever the gate does.
            let has_spare = |volume: &String| {
                let copies = world.linstor.current_copies(volume);
                copies.len() > 1 && copies.iter().any(|copy| copy == node)
            };
            let Some(volume) = world.linstor.volumes().into_iter().find(has_spare) else { return };
            ("faults: disk fails", Outage::DiskFailing { volume, node })
        }
    };
    strike(world, kind, outage);
}

/// Faults that chance seldom brings together. Without them, some checks are always covered by another.
pub fn maybe_conspire(world: &mut World) {
    if world.time >= STORM || world.rng.u8(..TICKS_PER_FAULT) > 0 {
        return;
    }
    let Some(volume) = world.rng.choice(world.linstor.volumes()) else { return };
    let mut disks: Vec<_> = world.linstor.nodes_with(&volume, Role::Disk).iter().map(|it| world.name(it)).collect();
    world.rng.shuffle(&mut disks);
    let [node, other, ..] = disks[..] else { return };
    match world.rng.u8(..4) {
        0 => strike(world, "faults: demoted copy stays open", Outage::HeldOpen { volume, node }),
        1 => {
            let node = world.rng.choice(&world.kubernetes.draining).copied().unwrap_or(node);
            strike(world, "faults: guard does not run", Outage::GuardDown(node));
        }
        _ => {
            // One copy falls behind, and the satellite that could say so is silent.
            strike(world, "faults: satellite stops", Outage::SatelliteStopped(node));
            strike(world, "faults: link cut", Outage::LinkCut(node, other));
            if let Some(writer) = world.kubernetes.pods.get(&volume).map(|pod| world.name(&pod.node)) {
                strike(world, "faults: link cut", Outage::LinkCut(writer, other));
            }
        }
    }
}

fn strike(world: &mut World, kind: &str, outage: Outage) {
    world.referee.count(kind);
    world.referee.before_fault(&world.linstor, &world.outages, world.time);
    world.suffer(outage, 5..150);
}
