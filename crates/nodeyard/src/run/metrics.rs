//! Metrics of the process as a whole.

use std::collections::BTreeMap;

use futures::FutureExt;
use nodeyard_runtime::Runtime;

use crate::console::{Session, Urgency};
use crate::status;

pub fn register(runtime: &Runtime) {
    let metrics = &runtime.metrics;
    metrics.observe("nodeyard_build_info", "Always 1", ["version"], || [([env!("CARGO_PKG_VERSION").into()], 1)]);

    let fence = runtime.fence.clone();
    metrics
        .observe("nodeyard_leader", "Whether this replica does the work", [], move || [([], fence.is_open().into())]);

    let caches = runtime.clone();
    metrics.observe("nodeyard_watch_broken", "1 for each kind that cannot be followed", ["kind"], move || {
        // A kind may have several caches.
        caches.unreadable_kinds().into_iter().map(|kind| ([kind], 1)).collect::<BTreeMap<_, _>>()
    });

    let session = Session::of_operator(runtime);
    let help = "What does not go on, as `nodeyard status` lists it";
    metrics.observe("nodeyard_waits", help, ["kind", "reason", "urgency"], move || {
        let mut counts = BTreeMap::new();
        // Such a session never has to wait.
        for wait in status::waits(&session).now_or_never().unwrap_or_default() {
            *counts.entry([wait.subject.kind, wait.reason, name_of(wait.urgency).into()]).or_default() += 1;
        }
        counts
    });
}

fn name_of(urgency: Urgency) -> &'static str {
    match urgency {
        Urgency::Stalled => "stalled",
        Urgency::Waiting => "waiting",
        Urgency::Intended => "intended",
        Urgency::Working => "working",
    }
}
