//! Carrying out a satellite's deletion policy.

use std::sync::Arc;

use nodeyard_api::condition::Finding;
use nodeyard_api::piraeus::{DeletionPolicy, LinstorSatellite, SATELLITE_FINALIZER};
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Meta, Next};

use crate::Context;
use crate::link::Link;
use crate::report::Trouble;

/// What retiring means for the rest of the pass.
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// Counts towards `Ready` and `Stalled`.
    pub trouble: Option<Trouble>,
    pub next: Next,
    /// The satellite's objects are to be deleted.
    pub stop_workload: bool,
    /// The LINSTOR node is to follow its pod's address.
    pub register: bool,
    /// The finalizer is to be removed.
    pub release: bool,
}

pub async fn step(
    _context: &Context,
    meta: &Meta,
    satellite: &LinstorSatellite,
    _node: Option<&Node>,
    _link: Result<&Arc<Link>, &Trouble>,
) -> anyhow::Result<Outcome> {
    let is_free = satellite.spec.deletion_policy == DeletionPolicy::Retain || !meta.has_finalizer(SATELLITE_FINALIZER);
    let held = Trouble::stalled("PolicyNotSupported", "only deletionPolicy Retain is carried out");
    Ok(Outcome {
        findings: Vec::new(),
        trouble: meta.is_deleting().then_some(held),
        next: Next::Idle,
        stop_workload: false,
        register: true,
        release: meta.is_deleting() && is_free,
    })
}
