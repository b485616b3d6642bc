//! Storage, as the Piraeus kinds report it. LINSTOR itself is not asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeyard_api::piraeus::{
    Evacuation, LinstorCluster, LinstorNodeConnection, LinstorSatellite, LinstorSatelliteConfiguration,
    LinstorSatelliteStatus,
};

use super::part::{Part, state, subject, wait_of};
use super::report::{Item, Unit};
use crate::console::words::{counted, some_of, tally};
use crate::console::{Session, Subject, Wait};

pub async fn gather(session: &Session) -> Part {
    let mut part = Part::default();
    let (clusters, satellites) = (part.declared(session).await, part.declared(session).await);
    report(&mut part, &clusters, &satellites);
    part.add_unready::<LinstorSatelliteConfiguration>(session, |status| &status.conditions).await;
    part.add_unready::<LinstorNodeConnection>(session, |status| &status.conditions).await;
    part
}

pub fn report(part: &mut Part, clusters: &[Arc<LinstorCluster>], satellites: &[Arc<LinstorSatellite>]) {
    let (mut resyncs, mut evacuations) = (Vec::new(), Vec::new());
    for satellite in satellites {
        let (Some(status), subject) = (&satellite.status, subject(&**satellite)) else { continue };
        let node = &subject.name;
        part.waits.extend(satellite_waits(&subject.on(node), status));
        resyncs.extend(status.resyncs.as_ref().map(|resyncs| {
            Item::new(node, "Resyncing", counted(resyncs.count, "volume")).at(
                resyncs.lowest_percent,
                100,
                Unit::Percent,
            )
        }));
        evacuations.extend(status.evacuation.map(|Evacuation { replicas, replicas_left }| {
            let (total, left) = (replicas.unsigned_abs(), replicas_left.unsigned_abs());
            let item = Item::new(node, "Evacuating", counted(left, "replica") + " left");
            item.at(total.saturating_sub(left), total, Unit::Replicas)
        }));
    }
    resyncs.sort_by_key(|item| item.progress.map(|progress| progress.done));
    part.section("Satellite restarts", restarts(satellites));
    part.section("Resyncs", resyncs);
    part.section("Evacuations", evacuations);

    let cluster_wait =
        |cluster: &Arc<LinstorCluster>| wait_of(&subject(&**cluster), &cluster.status.as_ref()?.conditions);
    part.waits.extend(clusters.iter().filter_map(cluster_wait));
    part.section("Storage", clusters.iter().map(|cluster| cluster_item(cluster)));
}

fn satellite_waits(subject: &Subject, status: &LinstorSatelliteStatus) -> impl Iterator<Item = Wait> {
    // The queue is only a figure beside the bar.
    let own =
        wait_of(subject, &status.conditions).filter(|wait| wait.reason != "RestartQueued").map(|wait| {
            match status.restart.as_ref().filter(|restart| restart.reason == wait.reason) {
                Some(restart) => wait.since(restart.since.0),
                None => wait,
            }
        });
    let last_copies = status.last_copies.as_ref().map(|last| {
        let (count, names) = (counted(last.count, "volume"), some_of(&last.volumes, usize::MAX));
        subject.waits("LastGoodCopy", &format!("the node has the only good copy of {count}, such as {names}"), None)
    });
    own.into_iter().chain(last_copies)
}

/// One bar for each cluster in which a restart is due.
fn restarts(satellites: &[Arc<LinstorSatellite>]) -> Vec<Item> {
    let mut clusters = BTreeMap::<&str, (u32, u32, u32)>::new();
    for satellite in satellites {
        let (current, begun, due) = clusters.entry(&satellite.spec.cluster_ref.name).or_default();
        *match satellite.status.as_ref().and_then(|status| status.restart.as_ref()) {
            None => current,
            Some(restart) if restart.begun => begun,
            Some(_) => due,
        } += 1;
    }
    let item = |(cluster, (current, begun, due))| {
        let item = Item::new(cluster, "Restarting", tally([(begun, "restarting"), (due, "to go")]));
        (begun + due > 0).then(|| item.at(current, current + begun + due, Unit::Nodes))
    };
    clusters.into_iter().filter_map(item).collect()
}

fn cluster_item(cluster: &LinstorCluster) -> Item {
    let status = cluster.status.clone().unwrap_or_default();
    let facts = [
        (!status.satellites.is_empty()).then(|| format!("{} satellites", status.satellites)),
        status.usage.number_of_volumes.map(|volumes| counted(volumes, "volume")),
        (!status.usage.capacity.is_empty()).then(|| format!("{} used", status.usage.capacity)),
    ];
    let detail = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    Item::new(&subject(cluster).name, state(Some(&status.conditions)), detail)
}
