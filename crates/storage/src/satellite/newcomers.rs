//! How long a new satellite that is merely starting goes without a status, which saves most of them several writes.

use std::sync::Arc;
use std::time::Duration;

use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_runtime::{Cache, Change, Declared};
use parking_lot::Mutex;

const QUIET_START: Duration = Duration::from_secs(10);
/// Satellites that start together wait for each other, at the API server and at LINSTOR.
const QUIET_PER_NEWCOMER: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Newcomers(Arc<Mutex<Count>>);

/// Of the satellites that have no status.
#[derive(Default)]
struct Count {
    now: u32,
    /// The most at once, since there were none.
    most: u32,
}

impl Newcomers {
    pub fn among(satellites: &Cache<Declared<LinstorSatellite>>) -> Self {
        let newcomers = Self::default();
        let listener = newcomers.clone();
        satellites.on_change(move |change| {
            let is_new = |it: &Declared<LinstorSatellite>| it.object().is_some_and(|it| it.status.is_none());
            match change {
                Change::Added(after) => listener.note(false, is_new(after)),
                Change::Modified { before, after } => listener.note(is_new(before), is_new(after)),
                Change::Deleted(before) => listener.note(is_new(before), false),
            }
        });
        newcomers
    }

    pub fn quiet_time(&self) -> Duration {
        QUIET_START + QUIET_PER_NEWCOMER * self.0.lock().most.saturating_sub(1)
    }

    fn note(&self, was_new: bool, is_new: bool) {
        let count = &mut *self.0.lock();
        count.now = (count.now + u32::from(is_new)).saturating_sub(was_new.into());
        count.most = if count.now == 0 { 0 } else { count.most.max(count.now) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_is_given_longer_until_the_last_of_it_has_reported() {
        let newcomers = Newcomers::default();
        (0..101).for_each(|_| newcomers.note(false, true));
        (0..100).for_each(|_| newcomers.note(true, false));
        assert_eq!(newcomers.quiet_time(), Duration::from_secs(20));
        newcomers.note(true, false);
        newcomers.note(false, true);
        assert_eq!(newcomers.quiet_time(), QUIET_START);
    }
}
