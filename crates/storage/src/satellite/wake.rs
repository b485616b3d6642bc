//! What makes a satellite be looked at again.

use kube::Resource;
use nodeyard_api::piraeus::{LinstorSatellite, SATELLITE_UID_LABEL};
use nodeyard_runtime::Queue;

use crate::Context;
use crate::link::{News, depends_on};
use crate::restart::mounts;

pub(super) fn subscribe(context: &Context, queue: &Queue) {
    context.objects.wake_owners(&LinstorSatellite::kind(&()), queue);
    context.restarts.wake_satellites(queue);

    let wake = queue.clone();
    context.nodes.on_change(move |change| {
        if change.matters(|before, after| before.meta.same_as(&after.meta) && before.os_image == after.os_image) {
            wake.add(change.object().name());
        }
    });

    let wake = queue.clone();
    context.pods.on_change(move |change| {
        if change.object().meta.labels.contains(SATELLITE_UID_LABEL) {
            wake.add(&*change.object().node);
        }
    });

    let (wake, satellites) = (queue.clone(), context.satellites.clone());
    context.links.on_news(move |news| match news {
        News::Controller => satellites.all().iter().for_each(|satellite| wake.add(satellite.meta.key())),
        News::Node(name) => wake.add(&*name.to_ascii_lowercase()),
        News::Totals => {}
    });

    let (wake, satellites) = (queue.clone(), context.satellites.clone());
    context.on_input_change(move |name, holds_images| {
        for satellite in satellites.all() {
            let uses = |it: &LinstorSatellite| depends_on(&it.spec.cluster_ref, name) || mounts(it, name);
            if holds_images || satellite.object().is_some_and(|object| uses(object)) {
                wake.add(satellite.meta.key());
            }
        }
    });
}
