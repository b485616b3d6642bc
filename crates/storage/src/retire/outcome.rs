//! From how far a retirement got, to its conditions and the time of the next pass.

use std::collections::BTreeSet;

use nodeyard_api::condition::Finding;
use nodeyard_api::piraeus::{Evacuation, LinstorSatellite};
use nodeyard_maintenance::Refusal;
use nodeyard_maintenance::storage::{OVERRIDE, UNKNOWN};
use nodeyard_runtime::{Meta, Next};

use super::plan::{Action, Cause, Intent, Pace, Plan, Wait};
use crate::report::{Gravity, MOST_LISTED, Trouble, abridged};

pub(super) const EVACUATED: &str = "SatelliteEvacuated";
const DELETED: &str = "SatelliteDeleted";

/// What retiring means for the rest of the pass.
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// Counts towards `Ready` and `Stalled`.
    pub trouble: Option<Trouble>,
    pub next: Next,
    pub evacuation: Option<Evacuation>,
    /// The node's properties and pools are to be left as they are.
    pub is_leaving: bool,
    /// The satellite's objects are to be deleted.
    pub stop_workload: bool,
    /// The LINSTOR node is to follow its pod's address.
    pub register: bool,
    /// The finalizer is to be removed.
    pub release: bool,
}

pub enum Progress {
    Done,
    /// LINSTOR could not be read.
    Unknown(Trouble),
    Failed(Trouble),
    /// Some volume could not be moved, so none is.
    NotStarted(Vec<Wait>),
    Refused(Refusal),
    Working {
        plan: Plan,
        replicas: usize,
    },
}

impl Outcome {
    pub(super) fn staying() -> Self {
        Self {
            findings: Vec::new(),
            trouble: None,
            next: Next::Idle,
            evacuation: None,
            is_leaving: false,
            stop_workload: false,
            register: true,
            release: false,
        }
    }

    /// For a satellite that may or may not be leaving: nothing is begun, and nothing taken back.
    pub(super) fn in_doubt(meta: &Meta, satellite: &LinstorSatellite, trouble: Trouble) -> Self {
        let last = satellite.status.as_ref().and_then(|status| status.conditions.get(EVACUATED));
        Self {
            findings: last.map(|it| Finding::new(EVACUATED, it.status, &it.reason, &it.message)).into_iter().collect(),
            trouble: Some(trouble),
            evacuation: satellite.status.as_ref().and_then(|status| status.evacuation),
            is_leaving: last.is_some() || meta.is_deleting(),
            register: last.is_none_or(|last| last.status != true.into()),
            ..Self::staying()
        }
    }
}

/// What the words depend on.
pub struct Wording {
    pub intent: Intent,
    /// A pool, or Cluster API, is about to drain the node.
    pub is_draining: bool,
    pub has_node: bool,
}

impl Progress {
    /// The figures that follow `last`, which stand while there is no reading.
    pub(super) fn evacuation(&self, last: Option<Evacuation>) -> Option<Evacuation> {
        let replicas_left = match self {
            Self::Working { plan, replicas } if plan.needs_grant => i32::try_from(*replicas).unwrap_or(i32::MAX),
            Self::Done if last.is_some() => 0,
            _ => return last,
        };
        Some(Evacuation { replicas: last.unwrap_or_default().replicas.max(replicas_left), replicas_left })
    }

    pub(super) fn outcome(self, wording: &Wording, pace: &Pace) -> Outcome {
        let kind = wording.condition();
        let mut outcome = Outcome::staying();
        let is_queued = matches!(self, Self::Refused(_));
        let (trouble, pause) = match self {
            Self::Done => {
                let done = |kind| Finding::new(kind, true, "Completed", "the node has been removed from LINSTOR");
                outcome.findings.extend(kind.map(done));
                return Outcome { register: kind.is_none(), ..outcome };
            }
            Self::Failed(trouble) => (trouble, pace.poll),
            Self::Unknown(cause) => {
                let message =
                    format!("{}; to let the satellite go regardless, {}", cause.message, wording.overriding(UNKNOWN));
                (Trouble::blocked("StorageUnknown", message), pace.poll)
            }
            Self::Refused(refusal) => {
                let is_normal = refusal.is_queueing() || refusal.is_intended();
                let gravity = if is_normal { Gravity::Waiting } else { Gravity::Blocked };
                (Trouble::new(gravity, refusal.reason(), refusal), pace.poll)
            }
            Self::NotStarted(mut waits) => {
                waits.retain(|wait| wait.cause.forbids_start());
                (wording.describe("the evacuation cannot start", waits), pace.slow_poll)
            }
            Self::Working { plan, replicas } => {
                outcome.register =
                    !plan.actions.iter().any(|it| matches!(it, Action::DeleteNode | Action::DeclareLost));
                let pause = match plan.actions.is_empty() {
                    false => pace.poll / 10,
                    true if plan.waits.iter().all(|wait| wait.cause.forbids_start()) => pace.slow_poll,
                    true => pace.poll,
                };
                let headline = match wording.intent {
                    Intent::Evacuate => format!("replicas left on the node: {replicas}"),
                    Intent::Delete => "the node is to be declared lost".into(),
                    Intent::Retain => "the satellite is to be stopped".into(),
                    Intent::Stay | Intent::Shun => "an unfinished retirement is being taken back".into(),
                };
                (wording.describe(&headline, plan.waits), pause)
            }
        };
        let reason = match trouble.gravity {
            _ if is_queued => "Waiting",
            Gravity::Unobserved | Gravity::Waiting => "InProgress",
            Gravity::Blocked | Gravity::Failed | Gravity::Stalled => "Error",
        };
        outcome.findings.extend(kind.map(|kind| Finding::new(kind, false, reason, &trouble.message)));
        Outcome { trouble: Some(trouble), next: Next::After(pause), ..outcome }
    }
}

impl Wording {
    fn condition(&self) -> Option<&'static str> {
        match self.intent {
            Intent::Evacuate => Some(EVACUATED),
            Intent::Delete => Some(DELETED),
            Intent::Stay | Intent::Shun | Intent::Retain => None,
        }
    }

    fn overriding(&self, risks: &str) -> String {
        format!("annotate the {} {OVERRIDE}={risks}", if self.has_node { "node" } else { "satellite" })
    }

    /// What needs a person comes first, and what only queues comes last.
    fn describe(&self, headline: &str, mut waits: Vec<Wait>) -> Trouble {
        let obstacle =
            |wait: &Wait| wait.cause.obstacle().filter(|_| !(self.is_draining && wait.cause == Cause::InUse));
        waits.sort_by_key(|wait| (obstacle(wait).is_none(), wait.cause == Cause::Queued));
        let mut lines = vec![headline.to_owned()];
        lines.extend((!waits.is_empty()).then(|| abridged(&waits, "\n")));

        let can_override =
            |wait: &&Wait| wait.cause.forbids_start() || (self.intent == Intent::Delete && obstacle(wait).is_some());
        let named = waits.iter().take(MOST_LISTED).filter(can_override).filter_map(|wait| wait.volume.as_deref());
        let held = Vec::from_iter(named.collect::<BTreeSet<_>>()).join(",");
        lines.extend((!held.is_empty()).then(|| format!("to accept their loss, {}", self.overriding(&held))));
        let message = lines.join("\n");
        match waits.first().map(|wait| (obstacle(wait), &wait.cause)) {
            Some((Some(reason), Cause::NodeNotOnline(_) | Cause::EvacuatedByAdmin)) => {
                Trouble::blocked(reason, message)
            }
            Some((Some(reason), _)) => Trouble::stalled(reason, message),
            _ => Trouble::waiting("Retiring", message),
        }
    }
}
