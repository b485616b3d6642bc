//! The maintenance of a history. Each kind calls its real planner, and does what its controller would.

mod foreign_drain;
mod node_maintenance;
mod restarts;
mod retirement;
mod upgrade;

use std::fmt::Display;
use std::ops::ControlFlow;

pub use self::foreign_drain::keep_guards;
use crate::scene::NodeName;
use crate::world::{Seconds, World};

const CLUSTER: &str = "linstorcluster";
/// All work has been asked for by then.
const LAST_START: Seconds = 250;

/// It displays as what it waits for.
pub trait Work: Display {
    /// Breaks once it is done.
    fn advance(&mut self, world: &mut World) -> ControlFlow<()>;
}

/// Work of every kind, each with the time at which it is asked for.
pub fn schedule(world: &mut World) -> Vec<(Seconds, Box<dyn Work>)> {
    let mut work: Vec<Box<dyn Work>> =
        vec![Box::new(upgrade::Upgrade::new(world)), Box::new(node_maintenance::Maintenance::new(world))];
    for node in some_nodes(world, 2) {
        work.push(Box::new(foreign_drain::Drain::new(node)));
    }
    work.push(Box::new(restarts::Restarts::new(world)));
    // Enough nodes must stay for the largest volume.
    let leaving = some_nodes(world, if world.nodes.len() > 5 { 2 } else { 1 });
    for node in &leaving {
        work.push(Box::new(retirement::Retirement::new(world, node, leaving.len() == 1)));
    }
    work.into_iter().map(|work| (world.rng.u64(..LAST_START), work)).collect()
}

/// At least one.
fn some_nodes(world: &mut World, most: usize) -> Vec<NodeName> {
    let mut nodes = world.nodes.to_vec();
    world.rng.shuffle(&mut nodes);
    nodes.truncate(world.rng.usize(1..=most));
    nodes
}
