//! Which properties LINSTOR accepts, and how it stores them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    node::POOL_BACKEND,
    reply::{Handled, error, warning_entry},
};

pub(crate) type Properties = BTreeMap<String, String>;

pub(crate) const AUTO_TIEBREAKER: &str = "DrbdOptions/auto-add-quorum-tiebreaker";
pub(crate) const QUORUM: &str = "DrbdOptions/Resource/quorum";
pub(crate) const QUORUM_SET_BY: &str = "Internal/Drbd/QuorumSetBy";

const BOOLEANS: &[&str] = &[
    "AutoplaceTarget",
    "BalanceResourcesEnabled",
    "CopyAllSnaps",
    "DrbdOptions/AutoEvictAllowEviction",
    "DrbdOptions/auto-diskful-allow-cleanup",
    AUTO_TIEBREAKER,
];
const DRBD_BOOLEANS: &[&str] =
    &["DrbdOptions/Disk/disk-flushes", "DrbdOptions/Net/allow-two-primaries", "DrbdOptions/Net/tls"];
const NUMBERS: &[&str] = &[
    "BalanceResourcesGracePeriod",
    "BalanceResourcesInterval",
    "DrbdOptions/Net/max-buffers",
    "DrbdOptions/PeerDevice/c-max-rate",
];
const CHOICES: &[(&str, &[&str])] = &[
    ("DrbdOptions/Net/protocol", &["A", "B", "C"]),
    ("DrbdOptions/Net/rr-conflict", &["disconnect", "call-pri-lost", "violently", "retry-connect", "auto-discard"]),
    ("DrbdOptions/Resource/on-no-quorum", &["io-error", "suspend-io"]),
];
/// Assumed: any value passes here, and on any object. LINSTOR has a list for each kind of object.
const UNCHECKED: &[&str] = &["Aux/", "Autoplacer/", "DrbdOptions/", "Max", "Paths/", "PrefNic", "StorDriver/"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Change {
    pub override_props: BTreeMap<String, Value>,
    pub delete_props: Vec<String>,
    pub delete_namespaces: Vec<String>,
}

impl Change {
    pub fn setting(override_props: BTreeMap<String, Value>) -> Self {
        Self { override_props, ..Self::default() }
    }

    /// All or nothing; a deletion wins over a value. Returns the warnings.
    pub fn apply(&self, props: &mut Properties) -> Handled<Vec<Value>> {
        let mut changed = props.clone();
        let mut warnings = Vec::new();
        for (name, value) in &self.override_props {
            let value = stored_value(name, value)?;
            if name == "DrbdOptions/auto-quorum" {
                warnings.push(warning_entry(4000, "The property is deprecated."));
            } else {
                changed.insert(stored_name(name), value);
            }
        }
        for name in &self.delete_props {
            check_name(name)?;
            changed.remove(&stored_name(name));
        }
        for namespace in &self.delete_namespaces {
            changed.retain(|name, _| !name.starts_with(&format!("{namespace}/")));
        }
        *props = changed;
        Ok(warnings)
    }
}

fn stored_name(name: &str) -> String {
    name.split_terminator('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

fn check_name(name: &str) -> Handled<()> {
    let known = BOOLEANS.contains(&name) || NUMBERS.contains(&name) || UNCHECKED.iter().any(|it| name.starts_with(it));
    if known && name.chars().count() <= 255 { Ok(()) } else { Err(error(213, format!("Invalid property key: {name}"))) }
}

fn stored_value(name: &str, value: &Value) -> Handled<String> {
    check_name(name)?;
    let invalid = || error(213, format!("Invalid property value for key '{name}'"));
    let text = match value {
        Value::Null => return Err(invalid()),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    if text.chars().count() > 4096 {
        return Err(error(998, "A database error occurred."));
    }
    let choices = CHOICES.iter().find(|(known, _)| *known == name).map(|(_, choices)| choices);
    match text.to_lowercase().as_str() {
        "true" | "yes" if BOOLEANS.contains(&name) => Ok("true".into()),
        "false" | "no" if BOOLEANS.contains(&name) => Ok("false".into()),
        word @ ("yes" | "no") if DRBD_BOOLEANS.contains(&name) => Ok(word.into()),
        _ if BOOLEANS.contains(&name) || DRBD_BOOLEANS.contains(&name) => Err(invalid()),
        _ if name == POOL_BACKEND && !text.chars().all(|c| c.is_ascii_alphanumeric() || "_/-".contains(c)) => {
            Err(invalid())
        }
        _ if NUMBERS.contains(&name) && text.parse::<u64>().is_err() => Err(invalid()),
        _ if choices.is_some_and(|choices| !choices.contains(&text.as_str())) => Err(invalid()),
        _ => Ok(text),
    }
}

/// Less those that describe its own network connectors.
pub(crate) fn of_a_new_controller() -> Properties {
    [
        ("DrbdOptions/AutoEvictAllowEviction", "True"),
        ("DrbdOptions/Resource/on-no-quorum", "io-error"),
        (AUTO_TIEBREAKER, "True"),
        ("DrbdOptions/auto-diskful-allow-cleanup", "True"),
        ("DrbdOptions/auto-resync-after-disable", "true"),
        ("DrbdOptions/auto-verify-algo-allowed-list", "crct10dif;crc32c;sha384;sha512;sha256;sha1;md5;windrbd"),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()))
    .into()
}
