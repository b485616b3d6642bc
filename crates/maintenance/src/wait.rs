//! A stated reason for not going on.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::eviction::TimedSelector;
use nodeyard_runtime::Key;
use nodeyard_runtime::view::Pod;

use crate::Refusal;
use crate::drain::Obstacle;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// One word, for programs.
    pub reason: String,
    pub message: String,
    /// The pod that is in the way, if one is. Its namespace says whose it is to deal with.
    pub pod: Option<Key>,
}

impl Wait {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string(), pod: None }
    }

    #[must_use]
    pub fn on(self, pod: &Pod) -> Self {
        Self { pod: Some(pod.meta.key()), ..self }
    }

    pub fn for_job(job: &Pod) -> Self {
        Self::new("WaitingForJobs", format!("pod {} has not finished", job.meta.key())).on(job)
    }
}

impl From<Obstacle> for Wait {
    fn from(obstacle: Obstacle) -> Self {
        let (Obstacle::Budget { pod, .. } | Obstacle::NotEvictable { pod, .. }) = &obstacle;
        Self { pod: Some(pod.clone()), ..Self::new(obstacle.reason(), &obstacle) }
    }
}

impl From<Refusal> for Wait {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Pod(obstacle) => obstacle.into(),
            other => Self::new(other.reason(), other),
        }
    }
}

/// Whether `pod` is one that is left to finish.
pub fn is_job(pod: &Pod, jobs: Option<&TimedSelector>) -> bool {
    !pod.is_finished() && jobs.is_some_and(|jobs| jobs.pods.matches(&pod.meta.labels))
}

/// `since` was rounded down when it was stored, so a second is added rather than cut a timeout short.
pub fn deadline(since: Timestamp, timeout: Option<Duration>) -> Option<Timestamp> {
    since.checked_add(timeout?).and_then(|end| end.checked_add(SignedDuration::from_secs(1))).ok()
}
