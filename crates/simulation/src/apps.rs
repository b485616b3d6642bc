//! The pods that write to volumes, and so make a copy that is away fall behind.

use nodeyard_linstor_sim::{Cluster, Role};

use crate::history::STORM;
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::World;

pub struct App {
    /// Also the name of its pod.
    volume: String,
    node: Option<NodeName>,
    /// A node that it failed over from, where the volume is still open.
    deserted: Option<NodeName>,
}

/// Some volumes stay idle.
pub fn start(world: &mut World) -> Vec<App> {
    let busy = world.linstor.volumes().into_iter().filter(|_| world.rng.u8(..4) > 0);
    busy.map(|volume| App { volume, node: None, deserted: None }).collect()
}

impl App {
    pub fn run(&mut self, world: &mut World) {
        let volume = &*self.volume;
        if !world.linstor.volumes().contains(&self.volume) {
            return drop(world.kubernetes.pods.remove(volume));
        }
        let with_quorum = world.linstor.nodes_with_quorum(volume);
        let has_quorum = |node: NodeName| with_quorum.iter().any(|other| other == node);
        // A single copy that is used from elsewhere holds its node, by design, until a person stops the pod.
        let is_stopped = world.time >= STORM && world.linstor.nodes_with(volume, Role::Disk).len() == 1;
        let has_ended = |node| {
            let pod = &world.kubernetes.pods[volume];
            is_stopped
                || world.outages.has(&Outage::PowerOff(node))
                || pod.meta.deleted.is_some_and(|at| at <= world.now())
        };
        if self.node.take_if(|node| has_ended(*node)).is_some() {
            world.kubernetes.pods.remove(volume);
            change_use(world, volume, |linstor| linstor.set_in_use(volume, None));
            self.deserted = None;
        } else if self.deserted.take_if(|node| has_quorum(node)).is_some() {
            change_use(world, volume, |linstor| linstor.set_in_use(volume, self.node));
        }
        if is_stopped || self.node.is_some_and(has_quorum) || self.deserted.is_some() {
            return;
        }

        let (disks, current) = (world.linstor.nodes_with(volume, Role::Disk), world.linstor.current_copies(volume));
        let can_run = |&&node: &&NodeName| {
            let is_stale = disks.iter().any(|disk| disk == node) && !current.iter().any(|copy| copy == node);
            has_quorum(node)
                && !is_stale
                && !world.kubernetes.node(node).is_unavailable()
                && !world.leaving.contains(&node)
        };
        let candidates: Vec<_> = world.nodes.iter().filter(can_run).collect();
        if let Some(&node) = world.rng.choice(candidates) {
            self.deserted = self.node.replace(node);
            world.referee.count_by("failovers from a node without quorum", self.deserted.is_some().into());
            world.referee.opened.insert(volume.into(), world.time);
            change_use(world, volume, |linstor| linstor.fail_over(volume, node));
            world.kubernetes.add_pod(volume, node, "ReplicaSet", "");
            world.note(format_args!("{volume} is opened on {node}"));
        }
    }
}

/// LINSTOR may place a tiebreaker then, and turn quorum on, which is as hard to see in time as a fault.
fn change_use(world: &mut World, volume: &str, change: impl FnOnce(&mut Cluster)) {
    let before = world.linstor.clone();
    change(&mut world.linstor);
    let tiebreakers = |linstor: &Cluster| linstor.nodes_with(volume, Role::Tiebreaker).len();
    if tiebreakers(&world.linstor) > tiebreakers(&before) {
        world.referee.before_fault(&before, &world.outages, world.time);
    }
}
