//! Which troubles are alerts, and which alerts are over.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodeyard_maintenance::Situation;
use nodeyard_runtime::view::Node;

use super::trouble::{Patience, Trouble};
use crate::alert::{Detail, Identity, Subject};

/// The default knows nothing, so it begins no alert and ends none.
#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    pub alerts: BTreeMap<Identity, Detail>,
    /// The troubles that need no person yet, and since when they have lasted.
    waits: BTreeMap<Identity, Timestamp>,
    /// The kinds whose objects are all known.
    read: BTreeSet<String>,
    /// What waits for a reason that may hide another: storage cannot be read, or the operator has only just started.
    unsettled: BTreeSet<Subject>,
    /// When the next wait becomes an alert.
    pub review_at: Option<Timestamp>,
}

impl Survey {
    /// `situation` gives the nodes, the policies and the time.
    pub fn new(troubles: Vec<Trouble>, read: BTreeSet<String>, situation: &Situation, is_starting: bool) -> Self {
        let (mut survey, no_node) = (Self { read, ..Self::default() }, Node::default());
        for Trouble { identity, detail, patience } in troubles {
            let due = match patience {
                Patience::Spent => Some(Timestamp::MIN),
                Patience::AtMost(longest) => {
                    let node = identity.subject.node.as_ref().and_then(|node| situation.node(node));
                    let patience = situation.stalled_after(node.map_or(&no_node, |node| node)).min(longest);
                    detail.since.checked_add(patience).ok()
                }
                Patience::Endless => None,
            };
            let is_blind = matches!(&*identity.cause.reason, "StorageUnknown" | "ControllerUnavailable");
            survey.unsettled.extend((is_starting || is_blind).then(|| identity.subject.clone()));
            if due.is_some_and(|due| due <= situation.now) {
                survey.alerts.insert(identity, detail);
            } else {
                survey.review_at = survey.review_at.into_iter().chain(due).min();
                survey.waits.insert(identity, detail.since);
            }
        }
        survey
    }

    /// Whether an alert that began at `since` is known to be over. It is not if the same wait has only begun anew.
    pub fn has_ended(&self, identity: &Identity, since: Timestamp) -> bool {
        self.read.contains(&identity.subject.kind)
            && !self.alerts.contains_key(identity)
            && !self.unsettled.contains(&identity.subject)
            && self.waits.get(identity).is_none_or(|&began| began <= since)
    }
}
