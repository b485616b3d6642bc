//! A new driver for four nodes, two at a time. Nodes 0 and 1 share a volume, and nodes 2 and 3 each run a consumer.

use anyhow::{Result, ensure};
use nodeyard_linstor_sim::Volume;
use serde_json::{Value, json};

use super::{is_claimed, is_ready};
use crate::fleet::{Fleet, gpu, operator};
use crate::ledger::{Objects, text};
use crate::trial::{Play, Record, Subject, Trial};

const NODES: usize = 4;
const AT_ONCE: usize = 2;
const REPLICAS: [&str; 2] = ["gpu-0", "gpu-1"];

pub async fn run(trial: &mut Trial<'_>) -> Result<Record> {
    let fleet = Fleet::on(trial.start_operator(operator(), "upgrade").await?, "gpu", NODES).await?;
    let (linstor, url) = trial.start_linstor().await?;
    for (host, node) in (1..).zip(REPLICAS) {
        linstor.cluster().add_storage_node(node, [127, 0, 1, host].into());
    }
    linstor.cluster().add_volume(&Volume::new("data", &REPLICAS));
    for node in REPLICAS {
        let (metadata, spec) = (json!({"name": node}), json!({"clusterRef": {"externalController": {"url": url}}}));
        fleet
            .apply(
                json!({"apiVersion": "piraeus.io/v1", "kind": "LinstorSatellite", "metadata": metadata, "spec": spec}),
            )
            .await?;
    }
    for node in 2..NODES {
        fleet.pod(&format!("trainer-{node}"), node, gpu()).await?;
    }
    fleet.pod("bystander", 2, json!({})).await?;

    let start = fleet.roll(json!({"maxParallelUpgrades": AT_ONCE}));
    let subject = Subject { kind: ("nodeyard.dev/v1alpha1", "DriverUpgrade"), namespace: None, name: "gpu" };
    trial.play(Play { start, subject, is_finished, safety }).await
}

fn is_finished(objects: &Objects) -> bool {
    let is_new = |pod: &&Value| pod["spec"]["containers"][0]["image"] == "driver:2";
    objects.of("Pod").filter(is_new).count() == NODES && objects.named("DriverUpgrade", "gpu").is_some_and(is_ready)
}

fn safety(objects: &Objects) -> Result<()> {
    let mut out = Vec::new();
    for node in objects.of("Node") {
        let (name, is_cordoned) = (text(&node["metadata"]["name"]), node["spec"]["unschedulable"] == true);
        ensure!(is_cordoned == is_claimed(node), "{name} has only one of a cordon and a claim");
        let mut pods = objects.of("Pod").filter(|pod| pod["spec"]["nodeName"] == name);
        if !pods.clone().any(|pod| pod["metadata"]["labels"]["app"] == "driver" && is_ready(pod)) {
            ensure!(is_cordoned, "{name} is open without a driver");
            ensure!(
                !pods.any(|pod| text(&pod["metadata"]["name"]).starts_with("trainer")),
                "{name} lost a driver in use"
            );
        }
        out.extend(is_cordoned.then_some(name));
    }
    ensure!(out.len() <= AT_ONCE && !REPLICAS.iter().all(|node| out.contains(node)), "{out:?} are out together");
    Ok(())
}
