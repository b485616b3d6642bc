//! Nodes that are not held: whether they need an upgrade, and the marks that say so.

use nodeyard_api::upgrade::UpgradeState;
use nodeyard_maintenance::NodeEdit;

use super::{Cluster, Site};
use crate::marks::Cause;

impl<C: Cluster> Site<'_, C> {
    /// Why the node should go through the flow, if it should.
    pub(super) fn need(&self) -> Option<Cause> {
        if self.driver.is_absent() {
            None
        } else if self.is_requested() {
            Some(Cause::Requested)
        } else if self.marks().awaits_safe_load(self.node) {
            Some(Cause::SafeLoad)
        } else if self.driver.is_outdated() {
            Some(if self.driver.differs_only_cosmetically() { Cause::Cosmetic } else { Cause::Outdated })
        } else {
            let is_crashing = self.driver.crashing().next().is_some();
            (is_crashing && self.workloads().iter().any(|pod| self.is_consumer(pod))).then_some(Cause::Crashing)
        }
    }

    /// Brings the marks of a node that is not held in line with its need. Mostly empty.
    pub fn queue_marks(&self) -> NodeEdit {
        let (marks, mut edit) = (self.marks(), NodeEdit::new(self.node));
        if self.rival().is_some() || self.run().is_some() {
            return edit;
        }
        match (self.need(), self.own_progress()) {
            (Some(cause), progress) if self.is_enabled() => {
                let since = progress.map_or(self.stored_now(), |progress| progress.since);
                self.store(&mut edit, UpgradeState::UpgradeRequired, since, None);
                marks.steer_pods_away(&mut edit, cause != Cause::Cosmetic && !marks.is_skipped(self.node));
                // From here on the label reads as our mirror, so a request made through it moves to the annotation.
                if cause == Cause::Requested {
                    marks.set_requested(&mut edit, true);
                }
            }
            (need, Some(_)) => {
                let is_done = need.is_none() && !self.driver.is_absent();
                marks.clear(&mut edit, is_done.then_some(UpgradeState::UpgradeDone));
            }
            (_, None) => {}
        }
        edit
    }
}
