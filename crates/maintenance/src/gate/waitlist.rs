//! Who has waited longest for room that holders share, so that one that is always first to ask starves no other.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodeyard_runtime::Key;

use crate::{Holder, Purpose};

/// How soon a holder that waits asks again, which keeps its place.
pub(super) const RENEWAL: SignedDuration = SignedDuration::from_secs(5);
/// After this, a holder that has not asked again is taken to be gone.
const EXPIRY: SignedDuration = SignedDuration::from_secs(15);

/// Only fairness depends on it, so it is kept in memory.
#[derive(Clone, Debug, Default)]
pub struct Waitlist(BTreeMap<Holder, Place>);

#[derive(Clone, Debug)]
struct Place {
    since: Timestamp,
    renewed: Timestamp,
    wishes: Vec<Wish>,
}

/// A node that was refused only because of what others hold.
#[derive(Clone, Debug)]
pub(super) struct Wish {
    pub node: Key,
    pub purpose: Purpose,
}

/// How a round went, for the gate to remember.
#[derive(Debug)]
pub struct Tally {
    pub(super) holder: Holder,
    pub(super) was_granted: bool,
    pub(super) wishes: Vec<Wish>,
    pub(super) asked_storage: bool,
    /// When to ask again even if nothing has changed.
    pub review_at: Option<Timestamp>,
}

impl Waitlist {
    /// A holder goes to the back of the list with each grant.
    pub fn record(&mut self, tally: Tally, now: Timestamp) {
        let place = self.0.remove(&tally.holder).filter(|_| !tally.was_granted);
        self.0.retain(|_, place| now.duration_since(place.renewed) < EXPIRY);
        if !tally.wishes.is_empty() {
            let since = place.map_or(now, |place| place.since);
            self.0.insert(tally.holder, Place { since, renewed: now, wishes: tally.wishes });
        }
    }

    /// Those who have waited longer than `holder`, longest first.
    pub(super) fn ahead_of(&self, holder: &Holder, now: Timestamp) -> Vec<(&Holder, &[Wish])> {
        let mut all: Vec<_> = self.0.iter().filter(|(_, place)| now.duration_since(place.renewed) < EXPIRY).collect();
        all.sort_by_key(|(_, place)| place.since);
        all.into_iter()
            .take_while(|(other, _)| *other != holder)
            .map(|(other, place)| (other, &place.wishes[..]))
            .collect()
    }
}
