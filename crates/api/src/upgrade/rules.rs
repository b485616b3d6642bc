//! A `DriverUpgrade` once it is known to be valid: selectors parsed, defaults filled in, zeros given their meaning.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Consumers, DriverUpgrade};
use crate::selector::{Selector, SelectorError};
use crate::validate::{Problem, Validate};

pub(super) const NODE_LIMIT_FORM: &str = "must be a number such as 5, without quotes, or a percentage such as 25%";

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub daemon_sets: Selector,
    pub nodes: Selector,
    pub consumers: ConsumerRules,
    pub auto_upgrade: bool,
    pub max_parallel: Option<u32>,
    pub max_unavailable: NodeLimit,
    pub jobs: Option<TimedSelector>,
    pub pod_deletion: Option<EvictionRules>,
    pub drain: Option<EvictionRules>,
    pub restart_timeout: Option<Duration>,
    pub validation: Option<TimedSelector>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerRules {
    pub resource_prefixes: Vec<String>,
    pub device_drivers: Vec<String>,
    pub runtime_class_names: Vec<String>,
    pub pods: Option<Selector>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeLimit {
    Count(u32),
    Percent(u32),
}

impl NodeLimit {
    /// The limit among `total` nodes. A percentage rounds up.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl TryFrom<&IntOrString> for NodeLimit {
    type Error = &'static str;

    fn try_from(limit: &IntOrString) -> Result<Self, Self::Error> {
        match limit {
            IntOrString::Int(count) => u32::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => text.strip_suffix('%').and_then(|n| n.parse().ok()).map(Self::Percent),
        }
        .ok_or(NODE_LIMIT_FORM)
    }
}

impl DriverUpgrade {
    pub fn rules(&self) -> Result<Rules, Problem> {
        let (spec, policy) = (&self.spec, &self.spec.upgrade_policy);
        let consumers = spec.consumers.clone().unwrap_or_else(|| default_consumers(self.driver()));
        let validation = spec.validation.as_ref();
        let jobs = policy.wait_for_completion.as_ref();
        let drain = policy.drain.as_ref();

        let validators = pods("spec.validation.podSelector", validation.map(|v| &v.pod_selector))?;
        let job_pods =
            pods("spec.upgradePolicy.waitForCompletion.podSelector", jobs.and_then(|j| j.pod_selector.as_ref()))?;
        let drained = pods("spec.upgradePolicy.drain.podSelector", drain.and_then(|d| d.pod_selector.as_ref()))?;
        let nodes: Result<_, SelectorError> = spec.node_selector.as_ref().map(Selector::try_from).transpose();

        Ok(Rules {
            daemon_sets: at("spec.daemonSets.selector", Selector::try_from(&spec.daemon_sets.selector))?,
            nodes: at("spec.nodeSelector", nodes)?.unwrap_or_default(),
            consumers: ConsumerRules {
                pods: pods("spec.consumers.podSelector", consumers.pod_selector.as_ref())?,
                resource_prefixes: consumers.resource_prefixes,
                device_drivers: consumers.device_drivers,
                runtime_class_names: consumers.runtime_class_names,
            },
            auto_upgrade: policy.auto_upgrade,
            max_parallel: Some(policy.max_parallel_upgrades).filter(|&limit| limit > 0),
            max_unavailable: at("spec.upgradePolicy.maxUnavailable", NodeLimit::try_from(&policy.max_unavailable))?,
            jobs: job_pods.zip(jobs).map(|(pods, jobs)| TimedSelector { pods, timeout: timeout(jobs.timeout_seconds) }),
            pod_deletion: policy.pod_deletion.as_ref().map(|deletion| EvictionRules {
                field: "upgradePolicy.podDeletion",
                pods: Selector::default(),
                force: deletion.force,
                delete_empty_dir: deletion.delete_empty_dir,
                timeout: timeout(deletion.timeout_seconds),
            }),
            drain: drain.filter(|drain| drain.enable).map(|drain| EvictionRules {
                field: "upgradePolicy.drain",
                pods: drained.unwrap_or_default(),
                force: drain.force,
                delete_empty_dir: drain.delete_empty_dir,
                timeout: timeout(drain.timeout_seconds),
            }),
            restart_timeout: timeout(spec.restart_timeout_seconds),
            validation: validators
                .zip(validation)
                .map(|(pods, validation)| TimedSelector { pods, timeout: timeout(validation.timeout_seconds) }),
        })
    }
}

impl Validate for DriverUpgrade {
    fn problems(&self) -> Vec<Problem> {
        self.rules().err().into_iter().collect()
    }
}

fn default_consumers(driver: &str) -> Consumers {
    match driver {
        "gpu" => Consumers {
            resource_prefixes: vec!["nvidia.com/gpu".into(), "nvidia.com/mig-".into()],
            device_drivers: vec!["gpu.nvidia.com".into()],
            runtime_class_names: vec!["nvidia".into()],
            pod_selector: None,
        },
        _ => Consumers::default(),
    }
}

/// A selector in text form; a blank one counts as absent.
fn pods(field: &str, text: Option<&String>) -> Result<Option<Selector>, Problem> {
    at(field, text.filter(|text| !text.trim().is_empty()).map(|text| text.parse()).transpose())
}

fn at<T>(field: &str, result: Result<T, impl Display>) -> Result<T, Problem> {
    result.map_err(|error| Problem::new(field, error))
}

fn timeout(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
