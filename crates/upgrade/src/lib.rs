//! Node-by-node driver upgrades.
//!
//! ```text
//! upgrade-required --gate--> wait-for-jobs --> pod-deletion --> drain --> pod-restart --> validation --> upgrade-done
//!                                                   +-------------+-----------+---------------+--> upgrade-failed
//! ```
//!
//! `plan` decides, and has no client. `controller` reads the caches for it and carries out what it returns.

mod controller;
pub mod device_claim;
pub mod marks;
pub mod plan;
pub mod preview;
pub mod target;

pub use controller::run;
