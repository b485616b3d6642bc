//! The gate's own kinds: `MaintenancePolicy` and `NodeMaintenance`.

mod node;
mod policy;
mod window;

pub use node::{MaintenanceRules, NodeDrain, NodeMaintenance, NodeMaintenanceSpec, NodeMaintenanceStatus};
pub use policy::{
    DEFAULT_STALLED_AFTER, MaintenancePolicy, MaintenancePolicySpec, MaintenancePolicyStatus, PolicyRules,
};
pub use window::{Day, Schedule, Window};
