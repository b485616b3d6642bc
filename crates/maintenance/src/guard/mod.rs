//! Guards against other tools' drains. `kubectl drain`, kured, Talos and Cluster API pass over DaemonSet pods, so
//! nothing else tells them that a node's data is needed.

mod controller;
mod objects;
mod plan;

pub use controller::Options;
pub(crate) use controller::run;
pub use objects::{GUARD, node_of};
pub(crate) use objects::{is_guard, stands};
pub use plan::{DRAIN_HELD, HeldDrain, Plan, holder, is_wanted, plan};
