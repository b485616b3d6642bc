//! Evacuations and satellite restarts, as the satellites report them.

use nodeyard_api::piraeus::{Evacuation, LinstorSatellite, LinstorSatelliteStatus};
use nodeyard_runtime::{Cache, Declared, Runtime};

type Satellites = Cache<Declared<LinstorSatellite>>;

pub(crate) fn register(runtime: &Runtime) {
    let evacuations = |name, help, figure: fn(Evacuation) -> i32| {
        let satellites = runtime.cache();
        runtime.metrics.observe(name, help, ["node"], move || {
            collect(&satellites, |node, status| Some(([node.into()], figure(status.evacuation?).into())))
        });
    };
    evacuations("nodeyard_evacuation_replicas", "Replicas that an evacuation has to move in all", |it| it.replicas);
    evacuations("nodeyard_evacuation_replicas_left", "Replicas that it has yet to move", |it| it.replicas_left);

    let satellites = runtime.cache();
    let help = "Satellites whose restart is due, or has begun";
    runtime.metrics.observe("nodeyard_satellite_restarts", help, ["state"], move || {
        let restarts = collect(&satellites, |_, status| Some(status.restart.as_ref()?.begun));
        let count = |begun| restarts.iter().filter(|&&it| it == begun).count() as i64;
        [(["due".into()], count(false)), (["begun".into()], count(true))]
    });
}

fn collect<T>(satellites: &Satellites, read: impl Fn(&str, &LinstorSatelliteStatus) -> Option<T>) -> Vec<T> {
    satellites.all().iter().filter_map(|it| read(&it.meta.name, it.object()?.status.as_ref()?)).collect()
}
