//! Waiting for pods and evicting them, as several kinds ask for it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::selector::Selector;
use crate::validate::Problem;

/// Pods that are left to finish, after the cordon and before any eviction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitForCompletion {
    /// A label selector, written as for kubectl. Empty waits for nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<String>,
    /// How long to wait before going on to evict. 0 waits without end.
    #[serde(default)]
    pub timeout_seconds: u32,
}

/// Pods to wait for.
#[derive(Clone, Debug, PartialEq)]
pub struct TimedSelector {
    pub pods: Selector,
    pub timeout: Option<Duration>,
}

/// Pods to evict.
#[derive(Clone, Debug, PartialEq)]
pub struct EvictionRules {
    /// Where these rules are written, for messages that name the override.
    pub field: &'static str,
    pub pods: Selector,
    pub force: bool,
    pub delete_empty_dir: bool,
    pub timeout: Option<Duration>,
}

impl WaitForCompletion {
    pub(crate) fn rules(wait: Option<&Self>, field: &str) -> Result<Option<TimedSelector>, Problem> {
        let Some(wait) = wait else { return Ok(None) };
        let pods = pods(&format!("{field}.podSelector"), wait.pod_selector.as_ref())?;
        Ok(pods.map(|pods| TimedSelector { pods, timeout: timeout(wait.timeout_seconds) }))
    }
}

/// A selector in text form; a blank one counts as absent.
pub(crate) fn pods(field: &str, text: Option<&String>) -> Result<Option<Selector>, Problem> {
    Problem::at(field, text.filter(|text| !text.trim().is_empty()).map(|text| text.parse()).transpose())
}

pub(crate) fn timeout(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
