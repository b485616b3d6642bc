//! What one receiver has been told, and has yet to be.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeyard_api::condition::stored_time;
use serde::{Deserialize, Serialize};

use crate::alert::{Cause, Detail, Identity};
use crate::survey::Survey;

/// These keep a ledger within a ConfigMap. The last hundred places go only to the first alert of an incident.
const MOST_IN_INCIDENT: usize = 250;
const MOST_FURTHER: usize = 500;
const MOST: usize = 600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub detail: Detail,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ended: Option<Timestamp>,
    /// Whether the receiver knows that it fired.
    pub announced: bool,
}

#[derive(Debug, Default)]
pub struct Ledger {
    entries: BTreeMap<Identity, Entry>,
    /// How many alerts found no place.
    left_out: BTreeMap<Cause, usize>,
    /// Whether it has changed in more than words since this was last cleared.
    pub is_unsaved: bool,
}

/// The alerts of one cause. Each message to a receiver is one of these.
#[derive(Clone, Debug)]
pub struct Incident {
    pub cause: Cause,
    pub alerts: Vec<(Identity, Entry)>,
    pub left_out: usize,
}

impl Entry {
    /// One that ended before the receiver heard of it is first sent as firing, so that it is not lost.
    pub fn resolved_at(&self) -> Option<Timestamp> {
        self.ended.filter(|_| self.announced)
    }

    pub fn is_firing(&self) -> bool {
        self.ended.is_none()
    }

    fn is_news(&self) -> bool {
        !self.announced || self.ended.is_some()
    }
}

impl Incident {
    pub fn has_news(&self) -> bool {
        self.alerts.iter().any(|(_, entry)| entry.is_news())
    }
}

impl Ledger {
    pub fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Self { entries: serde_json::from_str::<Vec<_>>(text)?.into_iter().collect(), ..Self::default() })
    }

    /// `None` if there is nothing to remember.
    pub fn encode(&self) -> serde_json::Result<Option<String>> {
        (!self.entries.is_empty()).then(|| serde_json::to_string(&Vec::from_iter(&self.entries))).transpose()
    }

    /// Takes in the new alerts that the receiver `takes`. One that it has stays with it until the cause ends, since to
    /// resolve it sooner could close the incident of whoever has it now.
    pub fn update(&mut self, survey: &Survey, takes: impl Fn(&Identity) -> bool, now: Timestamp) {
        let mut firing = BTreeMap::<Cause, usize>::new();
        for (identity, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.is_firing()) {
            let since = entry.detail.since;
            if survey.has_ended(identity, since) {
                (entry.ended, self.is_unsaved) = (Some(stored_time(now).0.max(since)), true);
                continue;
            }
            if let Some(detail) = survey.alerts.get(identity) {
                entry.detail = Detail { since, ..detail.clone() };
            }
            *firing.entry(identity.cause.clone()).or_default() += 1;
        }

        self.left_out.clear();
        for (identity, detail) in &survey.alerts {
            let known = self.entries.get(identity);
            // A cause that returns waits until the receiver has heard of its end.
            if known.is_some_and(|entry| entry.is_firing() || entry.announced) || !takes(identity) {
                continue;
            }
            let siblings = firing.entry(identity.cause.clone()).or_default();
            let has_room = known.is_some() || self.entries.len() < if *siblings == 0 { MOST } else { MOST_FURTHER };
            if has_room && *siblings < MOST_IN_INCIDENT {
                self.entries.insert(identity.clone(), Entry { detail: detail.clone(), ended: None, announced: false });
                (*siblings, self.is_unsaved) = (*siblings + 1, true);
            } else {
                *self.left_out.entry(identity.cause.clone()).or_default() += 1;
            }
        }
    }

    pub fn incidents(&self) -> Vec<Incident> {
        let entries = Vec::from_iter(&self.entries);
        let incident = |alerts: &[(&Identity, &Entry)]| {
            let cause = alerts[0].0.cause.clone();
            let alerts = alerts.iter().map(|&(identity, entry)| (identity.clone(), entry.clone())).collect();
            Incident { left_out: self.left_out.get(&cause).copied().unwrap_or(0), cause, alerts }
        };
        entries.chunk_by(|a, b| a.0.cause == b.0.cause).map(incident).collect()
    }

    /// Notes that the receiver has taken `sent`. The ledger may have moved on while that was under way.
    pub fn delivered(&mut self, sent: &Incident) {
        for (identity, sent) in sent.alerts.iter().filter(|(_, sent)| sent.is_news()) {
            let Some(entry) = self.entries.get_mut(identity) else { continue };
            if sent.resolved_at().is_none() {
                entry.announced |= entry.detail.since == sent.detail.since;
            } else if entry.resolved_at().is_some() {
                self.entries.remove(identity);
            }
            self.is_unsaved = true;
        }
    }

    /// How many beginnings and ends the receiver has yet to hear of.
    pub fn undelivered(&self) -> usize {
        self.entries.values().filter(|entry| entry.is_news()).count() + self.left_out.values().sum::<usize>()
    }
}
