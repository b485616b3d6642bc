//! The progress of a retirement, kept in LINSTOR's properties. Each record is written in the same
//! call as the properties whose earlier values it holds.

use jiff::Timestamp;
use nodeyard_linstor::properties::{AUTOPLACE_TARGET, parse_bool};
use nodeyard_linstor::{Name, Node, Properties, PropertyChange, ResourceDefinition};
use serde::{Deserialize, Serialize};
use serde_json::json;

const RETIRING: &str = "Aux/nodeyard.dev/retiring";
pub const MOVE: &str = "Aux/nodeyard.dev/move";
/// Balancing deletes a disk above the place count, be it the only real one.
pub const BALANCING: &str = "BalanceResourcesEnabled";
/// LINSTOR switches it off when a tiebreaker is deleted, and places one when it is written.
const AUTO_TIEBREAKER: &str = "DrbdOptions/auto-add-quorum-tiebreaker";

/// On a node that is leaving.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Retiring {
    autoplace_target_was: Option<String>,
    /// It is about to be declared lost, so no other node may count on its copies.
    stopping: bool,
}

/// On a volume, while one of its replicas is being taken off a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// A clone inherits the property, but not the move.
    pub volume: Name,
    pub from: Name,
    /// Named before the disk is asked for, so that asking twice cannot make two.
    pub to: Option<Name>,
    /// The target had a diskless client, which it keeps if the move is backed out.
    pub to_client: bool,
    /// Since when the new disk has been neither copying nor good; with no target, since when the last failed.
    pub idle_since: Option<Timestamp>,
    pub failed: Vec<Name>,
    pub balancing_was: Option<String>,
    pub auto_tiebreaker_was: Option<String>,
}

pub fn is_marked(node: &Node) -> bool {
    node.props.contains_key(RETIRING)
}

pub fn is_stopping(node: &Node) -> bool {
    retiring(node).is_some_and(|record| record.stopping)
}

fn retiring(node: &Node) -> Option<Retiring> {
    node.props.get(RETIRING).map(|text| serde_json::from_str(text).unwrap_or_default())
}

/// Keeps new replicas off the node, unless that is done.
pub fn shun(node: &Node, may_stop: bool) -> Option<PropertyChange> {
    let is_shunned = is_marked(node) && is_off(node.props.get(AUTOPLACE_TARGET));
    (!is_shunned || (is_stopping(node) && !may_stop)).then(|| mark(node, false))
}

pub fn mark(node: &Node, stopping: bool) -> PropertyChange {
    let current = || node.props.get(AUTOPLACE_TARGET).cloned();
    let autoplace_target_was = retiring(node).map_or_else(current, |record| record.autoplace_target_was);
    setting([
        (RETIRING, json!(Retiring { autoplace_target_was, stopping }).to_string()),
        (AUTOPLACE_TARGET, "false".into()),
    ])
}

/// Takes back [`shun`], if it was done.
pub fn welcome(node: &Node) -> Option<PropertyChange> {
    Some(restoring(&node.props, RETIRING, [(AUTOPLACE_TARGET, &retiring(node)?.autoplace_target_was)]))
}

impl Move {
    pub fn of(volume: &ResourceDefinition) -> serde_json::Result<Option<Self>> {
        volume.props.get(MOVE).map(|text| serde_json::from_str(text)).transpose()
    }

    pub fn new(volume: &ResourceDefinition, from: &Name) -> Self {
        Self {
            volume: volume.name.clone(),
            from: from.clone(),
            to: None,
            to_client: false,
            idle_since: None,
            failed: Vec::new(),
            balancing_was: volume.props.get(BALANCING).cloned(),
            auto_tiebreaker_was: volume.props.get(AUTO_TIEBREAKER).cloned(),
        }
    }

    pub fn with_failed_target(&self, now: Timestamp) -> Self {
        let failed = self.failed.iter().chain(&self.to).cloned().collect();
        Self { to: None, to_client: false, idle_since: Some(now), failed, ..self.clone() }
    }

    pub fn store(&self) -> PropertyChange {
        setting([(MOVE, json!(self).to_string()), (BALANCING, "false".into())])
    }

    /// Always writes the tiebreaker's property, which makes LINSTOR replace one that is missing.
    pub fn erase(&self, volume: &ResourceDefinition) -> PropertyChange {
        restoring(&volume.props, MOVE, [(BALANCING, &self.balancing_was), (AUTO_TIEBREAKER, &self.auto_tiebreaker_was)])
    }
}

pub fn is_off(value: Option<&String>) -> bool {
    value.and_then(|value| parse_bool(value)) == Some(false)
}

fn setting<const N: usize>(values: [(&str, String); N]) -> PropertyChange {
    PropertyChange { set: values.map(|(key, value)| (key.to_owned(), value)).into(), ..PropertyChange::default() }
}

/// Deletes `record` and puts back what was switched off. A value that someone has set since then stays.
fn restoring<const N: usize>(
    current: &Properties,
    record: &str,
    earlier: [(&str, &Option<String>); N],
) -> PropertyChange {
    let mut change = PropertyChange { delete: [record.to_owned()].into(), ..PropertyChange::default() };
    for (key, was) in earlier {
        match if is_off(current.get(key)) { was.as_ref() } else { current.get(key) } {
            Some(value) => change.set.extend([(key.to_owned(), value.clone())]),
            None => change.delete.extend([key.to_owned()]),
        }
    }
    change
}
