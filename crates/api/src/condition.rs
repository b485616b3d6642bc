//! The conditions in every kind's status.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The summary that every kind has.
pub const READY: &str = "Ready";
/// Present only while the object needs a person.
pub const STALLED: &str = "Stalled";

const MESSAGE_LIMIT: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// What a reconcile found out: a condition before it is dated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
}

impl Finding {
    pub fn new(
        kind: &'static str,
        status: impl Into<ConditionStatus>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, status: status.into(), reason: reason.into(), message: message.into() }
    }

    /// Not `Ready`, and `Stalled`, for one cause.
    pub fn stalled(reason: &str, message: &str) -> [Self; 2] {
        [Self::new(READY, false, reason, message), Self::new(STALLED, true, reason, message)]
    }
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub kind: String,
    pub status: ConditionStatus,
    /// The cause, as one word for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The cause, for people.
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Time,
    /// The generation of the object that this was computed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// The conditions that follow these: exactly `findings`, each keeping its date while its status is unchanged.
    pub fn updated(
        &self,
        findings: impl IntoIterator<Item = Finding>,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Self {
        let date = |Finding { kind, status, reason, mut message }| {
            message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
            let unchanged = self.get(kind).filter(|before| before.status == status);
            Condition {
                kind: kind.into(),
                status,
                reason,
                message,
                last_transition_time: unchanged.map_or(stored_time(now), |before| before.last_transition_time.clone()),
                observed_generation: generation,
            }
        };
        Self(findings.into_iter().map(date).collect())
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == ConditionStatus::True)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "items": generator.subschema_for::<Condition>(),
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        })
    }
}

/// `time` in whole seconds, as Kubernetes stores it, so that what is written equals what is read back.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_date_moves_only_with_the_status() {
        let stalled = Conditions::default().updated(Finding::stalled("Broken", "a"), Some(1), at(1));
        let waiting = stalled.updated([Finding::new(READY, false, "Waiting", "b")], Some(2), at(2));
        let ready = waiting.updated([Finding::new(READY, true, "Done", "c")], Some(2), at(3));

        assert_eq!(waiting.get(READY).unwrap().last_transition_time.0, at(1));
        assert_eq!(waiting.get(STALLED), None);
        assert_eq!(ready.get(READY).unwrap().last_transition_time.0, at(3));
    }

    #[test]
    fn a_long_message_is_cut_to_what_the_schema_takes() {
        let finding = Finding::new(READY, false, "Long", "€".repeat(MESSAGE_LIMIT));
        let conditions = Conditions::default().updated([finding], None, at(0));
        assert_eq!(conditions.get(READY).unwrap().message, "€".repeat(MESSAGE_LIMIT / 3));
    }
}
