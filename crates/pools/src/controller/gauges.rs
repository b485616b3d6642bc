//! Each pool's figures, as its status has them.

use nodeyard_api::pool::{HarvesterPool, Phase};
use nodeyard_runtime::{Change, Declared, Runtime};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

const PHASES: [Phase; 5] = [Phase::Creating, Phase::Joining, Phase::Running, Phase::Retiring, Phase::Deleting];

type Gauges = Family<[(&'static str, String); 2], Gauge>;

pub(super) fn publish(runtime: &Runtime) {
    let (replicas, machines) = (Gauges::default(), Gauges::default());
    runtime.metrics.register(
        "nodeyard_pool_replicas",
        "Desired, ready and updated nodes of each HarvesterPool",
        &replicas,
    );
    runtime.metrics.register("nodeyard_pool_machines", "Machines of each HarvesterPool, by phase", &machines);
    runtime.cache::<Declared<HarvesterPool>>().on_change(move |change| {
        let pool = change.object().object().filter(|_| !matches!(change, Change::Deleted(_)));
        let status = pool.and_then(|pool| pool.status.as_ref());
        let set = |gauges: &Gauges, label: (&'static str, String), figure: Option<u32>| {
            let labels = [("pool", change.object().meta.name.to_string()), label];
            if let Some(figure) = figure {
                gauges.get_or_create(&labels).set(figure.into());
            } else {
                gauges.remove(&labels);
            }
        };
        set(&replicas, ("state", "desired".into()), pool.map(|pool| pool.spec.replicas));
        set(&replicas, ("state", "ready".into()), status.map(|status| status.ready_replicas));
        set(&replicas, ("state", "updated".into()), status.map(|status| status.updated_replicas));
        for phase in PHASES {
            let count = status.map(|status| status.machines.iter().map(|it| u32::from(it.phase == phase)).sum());
            set(&machines, ("phase", format!("{phase:?}")), count);
        }
    });
}
