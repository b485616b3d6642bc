//! A `DriverUpgrade` once it is known to be valid: selectors parsed, defaults filled in, zeros given their meaning.

use std::time::Duration;

use super::{Consumers, DriverUpgrade};
use crate::eviction::{EvictionRules, TimedSelector, WaitForCompletion, pods, timeout};
use crate::labels;
use crate::limit::NodeLimit;
use crate::selector::{Selector, SelectorError};
use crate::validate::{Problem, Validate};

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

impl DriverUpgrade {
    pub fn rules(&self) -> Result<Rules, Problem> {
        let (spec, policy) = (&self.spec, &self.spec.upgrade_policy);
        let consumers = spec.consumers.clone().unwrap_or_else(|| default_consumers(self.driver()));
        let validation = spec.validation.as_ref();
        let drain = policy.drain.as_ref();

        let validators = pods("spec.validation.podSelector", validation.map(|v| &v.pod_selector))?;
        let drained = pods("spec.upgradePolicy.drain.podSelector", drain.and_then(|d| d.pod_selector.as_ref()))?;
        let nodes: Result<_, SelectorError> = spec.node_selector.as_ref().map(Selector::try_from).transpose();

        Ok(Rules {
            daemon_sets: Problem::at("spec.daemonSets.selector", Selector::try_from(&spec.daemon_sets.selector))?,
            nodes: Problem::at("spec.nodeSelector", nodes)?.unwrap_or_default(),
            consumers: ConsumerRules {
                pods: pods("spec.consumers.podSelector", consumers.pod_selector.as_ref())?,
                resource_prefixes: consumers.resource_prefixes,
                device_drivers: consumers.device_drivers,
                runtime_class_names: consumers.runtime_class_names,
            },
            auto_upgrade: policy.auto_upgrade,
            max_parallel: Some(policy.max_parallel_upgrades).filter(|&limit| limit > 0),
            max_unavailable: Problem::at(
                "spec.upgradePolicy.maxUnavailable",
                NodeLimit::try_from(&policy.max_unavailable),
            )?,
            jobs: WaitForCompletion::rules(
                policy.wait_for_completion.as_ref(),
                "spec.upgradePolicy.waitForCompletion",
            )?,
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
        let driver = self.driver();
        let is_usable = driver.len() <= 13 && labels::is_dns_word(driver);
        let unusable = Problem::new("spec.driver", "is needed when the name has a dot or more than 13 characters");
        self.rules().err().into_iter().chain((!is_usable && self.spec.driver.is_none()).then_some(unusable)).collect()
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
