//! What to do about a held node now, and the node marks that go with it.

use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::upgrade::UpgradeState;
use nodeyard_maintenance::{NodeEdit, Refusal, claim};
use nodeyard_runtime::view::{Node, Pod};

use super::{Cluster, Site, Wait, holder};
use crate::marks::{Cause, Marks, Progress, Run};

/// A verdict of the flow.
pub(super) enum Move {
    Hold(Box<Hold>),
    /// The node is fit for work, and its driver as wanted or as it was.
    Release,
    /// The node is not fit for work, and no longer ours to mend.
    Abandon,
}

/// The node stays held.
pub struct Hold {
    pub state: UpgradeState,
    pub run: Run,
    pub wait: Wait,
    pub deadline: Option<Timestamp>,
    pub action: Action,
    /// It waits for another held node, which may be waiting for this one.
    pub makes_way: bool,
}

#[derive(Default)]
pub enum Action {
    #[default]
    None,
    Evict(Vec<Arc<Pod>>),
    DeleteDriver(Vec<Arc<Pod>>),
    AllowSafeLoad,
}

/// Write `edit` first: it fails if the node has changed, and records the action before it is taken.
pub struct Step {
    pub edit: NodeEdit,
    /// `None` once the node is let go.
    pub hold: Option<Box<Hold>>,
    /// When the node entered its state.
    pub since: Timestamp,
    pub news: Option<News>,
}

/// Worth an event on the node.
pub enum News {
    Good(String),
    Bad(String),
}

impl Hold {
    pub(super) fn new(state: UpgradeState, run: Run, wait: Wait) -> Self {
        Self { state, run, wait, deadline: None, action: Action::None, makes_way: false }
    }

    pub(super) fn refused(state: UpgradeState, run: Run, refusal: Refusal) -> Self {
        let makes_way = matches!(&refusal, Refusal::Storage(risk) if risk.has_held_peer);
        Self { makes_way, ..Self::new(state, run, refusal.into()) }
    }
}

impl Step {
    /// Whether the node only waits, so that there is nothing to carry out.
    pub(super) fn is_idle(&self) -> bool {
        self.edit.is_empty() && self.hold.as_ref().is_some_and(|hold| matches!(hold.action, Action::None))
    }

    /// When the node's wait runs out.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.hold.as_ref()?.deadline
    }
}

impl From<Hold> for Move {
    fn from(hold: Hold) -> Self {
        Self::Hold(Box::new(hold))
    }
}

impl<C: Cluster> Site<'_, C> {
    /// Turns a verdict into marks. `is_new_attempt` restarts the clock even if the state is the same.
    pub(super) fn step(&self, mut edit: NodeEdit, verdict: Move, is_new_attempt: bool) -> Step {
        let (marks, holder) = (self.marks(), holder(&self.rollout.name));
        let let_go = |edit, news| Step { edit, hold: None, since: self.now, news };
        match verdict {
            Move::Hold(hold) if hold.makes_way && self.is_intact(&hold.run) => self.step(edit, Move::Release, false),
            Move::Hold(mut hold) => {
                if matches!(hold.action, Action::AllowSafeLoad) {
                    edit.annotate(&marks.safe_load, None);
                    // The same pods will run on, but with a driver that is loading.
                    hold.run.original.clear();
                }
                let since = self.entered(hold.state).filter(|_| !is_new_attempt).unwrap_or(self.stored_now());
                self.store(&mut edit, hold.state, since, Some(&hold.run));
                let has_failed = hold.state == UpgradeState::UpgradeFailed && self.entered(hold.state).is_none();
                let news = has_failed.then(|| News::Bad(format!("The upgrade failed: {}", hold.wait.message)));
                Step { edit, hold: Some(hold), since, news }
            }
            Move::Release => {
                let is_owed = self.run().is_some_and(|run| run.cause == Cause::Requested && self.is_intact(run));
                let is_done = !is_owed && !self.driver.is_absent() && !self.driver.is_outdated();
                claim::release(&mut edit, &holder);
                marks.clear(&mut edit, is_done.then_some(UpgradeState::UpgradeDone));
                if is_owed {
                    marks.set_requested(&mut edit, true);
                }
                // The kubelet's own event tells of an uncordon, so only one without an upgrade is news.
                let_go(edit, (!is_done).then(|| News::Good("The node was given back without an upgrade".into())))
            }
            Move::Abandon => let_go(abandon(edit, marks, &self.rollout.name), Some(News::Bad(ABANDONED.into()))),
        }
    }

    /// Records the node's progress, unless that is what it has.
    pub(super) fn store(&self, edit: &mut NodeEdit, state: UpgradeState, since: Timestamp, run: Option<&Run>) {
        if self.own_progress().is_none_or(|own| (own.state, own.since, own.run.as_ref()) != (state, since, run)) {
            self.marks().store(edit, &Progress { by: self.rollout.name.clone(), state, since, run: run.cloned() });
        }
    }

    /// Since when the node has been in `state`, if it is.
    pub(super) fn entered(&self, state: UpgradeState) -> Option<Timestamp> {
        self.own_progress().filter(|progress| progress.state == state).map(|progress| progress.since)
    }
}

const ABANDONED: &str =
    "The node is no longer being upgraded, and its driver is not known to work, so it stays cordoned";

fn abandon(mut edit: NodeEdit, marks: &Marks, upgrade: &str) -> NodeEdit {
    claim::abandon(&mut edit, &holder(upgrade));
    marks.clear(&mut edit, Some(UpgradeState::UpgradeFailed));
    edit
}

/// Lets go of a node whose `DriverUpgrade` is gone, or is being deleted and cannot be understood.
pub fn disown(node: &Arc<Node>, marks: &Marks, progress: &Progress, pods: &[Arc<Pod>], now: Timestamp) -> Step {
    let mut edit = NodeEdit::new(node);
    if progress.run.as_ref().is_some_and(|run| !run.has_untouched(pods)) {
        let news = Some(News::Bad(ABANDONED.into()));
        return Step { edit: abandon(edit, marks, &progress.by), hold: None, since: now, news };
    }
    claim::release(&mut edit, &holder(&progress.by));
    marks.clear(&mut edit, None);
    Step { edit, hold: None, since: now, news: None }
}
