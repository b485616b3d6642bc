//! Guards against other tools' drains. `kubectl drain`, kured, Talos and Cluster API pass over DaemonSet pods, so
//! nothing else tells them that a node's data is needed.

mod controller;
mod objects;
mod plan;

pub use controller::Options;
pub(crate) use controller::run;
pub use objects::{GUARD, is_guard, node_of, stands};
pub use plan::{DRAIN_HELD, HeldDrain, Plan, holder, is_wanted, plan};
