//! Rollout gauges: our own by upgrade, and the GPU Operator's under their names, so that its dashboards go on working.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeyard_api::upgrade::{Counts, DriverUpgrade};
use nodeyard_runtime::{Change, Declared, Meta, Runtime};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::plan::{Rollout, Survey};

type Figure = fn(&Sample) -> u32;

const OWN: [(&str, Figure); 5] = [
    ("current", |sample| sample.counts.current),
    ("in_progress", |sample| sample.counts.in_progress),
    ("pending", |sample| sample.counts.pending),
    ("skipped", |sample| sample.counts.skipped),
    ("failed", |sample| sample.counts.failed),
];

/// Summed over the upgrades of the driver `gpu`.
const NVIDIA: [(&str, &str, Figure); 5] = [
    ("in_progress", "GPU nodes being upgraded or failed", |it| it.counts.in_progress + it.counts.failed),
    ("pending", "GPU nodes still to be upgraded", |it| it.counts.pending + it.counts.skipped),
    ("available", "Further GPU nodes that the limits would let start", |it| it.free_slots),
    ("done", "GPU nodes that are up to date", |it| it.counts.current),
    ("failed", "GPU nodes whose upgrade failed", |it| it.counts.failed),
];

struct Sample {
    is_gpu: bool,
    auto_upgrade: bool,
    counts: Counts,
    free_slots: u32,
}

#[derive(Clone, Default)]
pub struct Gauges {
    samples: Arc<Mutex<BTreeMap<Box<str>, Sample>>>,
    own: Family<[(&'static str, String); 2], Gauge>,
    nvidia: [Gauge; NVIDIA.len()],
    nvidia_enabled: Gauge,
}

impl Gauges {
    pub fn new(runtime: &Runtime) -> Self {
        let (gauges, metrics) = (Self::default(), &runtime.metrics);
        metrics.register("nodeyard_upgrade_nodes", "Nodes of each DriverUpgrade, by standing", &gauges.own);
        metrics.register(
            "gpu_operator_driver_auto_upgrade_enabled",
            "Whether GPU drivers are upgraded",
            &gauges.nvidia_enabled,
        );
        for ((name, help, _), gauge) in NVIDIA.iter().zip(&gauges.nvidia) {
            metrics.register(&format!("gpu_operator_nodes_upgrades_{name}"), help, gauge);
        }
        let forgetful = gauges.clone();
        runtime.cache::<Declared<DriverUpgrade>>().on_change(move |change| {
            if let Change::Deleted(upgrade) = change {
                forgetful.samples.lock().remove(&upgrade.meta.name);
                forgetful.own.clear();
                forgetful.publish();
            }
        });
        gauges
    }

    pub fn record(&self, upgrade: &Meta, rollout: &Rollout, survey: &Survey) {
        let sample = Sample {
            is_gpu: rollout.marks.driver == "gpu",
            auto_upgrade: rollout.rules.auto_upgrade,
            counts: survey.status.counts.unwrap_or_default(),
            free_slots: survey.free_slots,
        };
        self.samples.lock().insert(upgrade.name.clone(), sample);
        self.publish();
    }

    fn publish(&self) {
        let samples = self.samples.lock();
        for (name, sample) in &*samples {
            for (standing, figure) in OWN {
                let labels = [("upgrade", name.to_string()), ("standing", standing.into())];
                self.own.get_or_create(&labels).set(figure(sample).into());
            }
        }
        let gpu = || samples.values().filter(|sample| sample.is_gpu);
        for ((.., figure), gauge) in NVIDIA.iter().zip(&self.nvidia) {
            gauge.set(gpu().map(|sample| i64::from(figure(sample))).sum());
        }
        self.nvidia_enabled.set(gpu().any(|sample| sample.auto_upgrade).into());
    }
}
