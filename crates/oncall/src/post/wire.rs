//! An incident in Alertmanager's two formats: what it sends to a webhook, and what it is sent.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::condition::stored_time;
use serde_json::{Value, json};

use super::ledger::Incident;
use crate::alert::{Pairs, fingerprint};

/// How long Alertmanager keeps an alert that is not repeated: long enough for the operator to move to another node.
pub const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// Go's zero time, which stands for "not yet".
const NO_END: &str = "0001-01-01T00:00:00Z";

/// Version 4 of the webhook's body.
pub fn webhook(incident: &Incident, receiver: &str) -> Value {
    let status = |is_firing| if is_firing { "firing" } else { "resolved" };
    let labels: Vec<Pairs> = incident.alerts.iter().map(|(identity, _)| identity.labels()).collect();
    let annotations: Vec<_> = incident.alerts.iter().map(|(it, entry)| it.annotations(&entry.detail)).collect();
    let alerts = incident.alerts.iter().zip(&labels).zip(&annotations).map(|(((_, entry), labels), annotations)| {
        json!({
            "status": status(entry.resolved_at().is_none()),
            "labels": labels,
            "annotations": annotations,
            "startsAt": entry.detail.since,
            "endsAt": entry.resolved_at().map_or(NO_END.into(), |end| end.to_string()),
            "generatorURL": "",
            "fingerprint": fingerprint(labels),
        })
    });
    json!({
        "version": "4",
        "receiver": receiver,
        "status": status(incident.alerts.iter().any(|(_, entry)| entry.resolved_at().is_none())),
        "groupKey": incident.cause.group_key(),
        "groupLabels": incident.cause.labels(),
        "commonLabels": common(&labels),
        "commonAnnotations": common(&annotations),
        "externalURL": "",
        "truncatedAlerts": incident.left_out,
        "alerts": Value::from_iter(alerts),
    })
}

/// The body of `POST /api/v2/alerts`.
pub fn postable(incident: &Incident, now: Timestamp) -> Value {
    let expiry = stored_time(now + LIFETIME).0;
    let alerts = incident.alerts.iter().map(|(identity, entry)| {
        json!({
            "labels": identity.labels(),
            "annotations": identity.annotations(&entry.detail),
            "startsAt": entry.detail.since,
            "endsAt": entry.resolved_at().unwrap_or(expiry.max(entry.detail.since)),
        })
    });
    alerts.collect()
}

fn common<'a, V: PartialEq>(maps: &'a [BTreeMap<&'static str, V>]) -> BTreeMap<&'static str, &'a V> {
    let is_shared = |(name, value): &(&&str, &V)| maps.iter().all(|map| map.get(**name) == Some(*value));
    maps.iter().take(1).flatten().filter(is_shared).map(|(name, value)| (*name, value)).collect()
}
