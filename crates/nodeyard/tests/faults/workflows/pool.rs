//! A `HarvesterPool`'s workflows, with a surge of one.

use anyhow::{Result, ensure};
use nodeyard_testbed::harvester::Yard;
use serde_json::json;

use super::is_ready;
use crate::ledger::Objects;
use crate::trial::{Play, Record, Subject, Trial};

/// A new pool gets two machines.
pub async fn grow(trial: &mut Trial<'_>) -> Result<Record> {
    let yard = yard(trial).await?;
    let (start, is_finished) = (yard.declare(2, json!({})), |objects: &Objects| has_settled(objects, 2, 0));
    let safety = |objects: &Objects| {
        ensure!(objects.of("Node").all(|node| node["spec"]["unschedulable"] != true), "a node is cordoned");
        Ok(())
    };
    let record = trial.play(Play { start, subject: blueprint(&yard), is_finished, safety }).await?;
    had_at_most(&yard, 2).map(|()| record)
}

/// Two machines get a new image.
pub async fn replace(trial: &mut Trial<'_>) -> Result<Record> {
    let yard = busy_yard(trial).await?;
    let (start, is_finished) = (yard.set_image("second"), |objects: &Objects| has_settled(objects, 2, 0));
    let record = trial.play(Play { start, subject: blueprint(&yard), is_finished, safety: keeps::<2> }).await?;
    had_at_most(&yard, 3).map(|()| record)
}

/// One of two machines goes.
pub async fn shrink(trial: &mut Trial<'_>) -> Result<Record> {
    let yard = busy_yard(trial).await?;
    let (start, is_finished) = (yard.edit(json!({"replicas": 1})), |objects: &Objects| has_settled(objects, 1, 1));
    let record = trial.play(Play { start, subject: blueprint(&yard), is_finished, safety: keeps::<1> }).await?;
    had_at_most(&yard, 2).map(|()| record)
}

async fn yard(trial: &mut Trial<'_>) -> Result<Yard> {
    trial.start_operator(crate::fleet::operator(), "pools").await?;
    trial.start_yard().await
}

/// Two machines, with a pod on each.
async fn busy_yard(trial: &mut Trial<'_>) -> Result<Yard> {
    let yard = yard(trial).await?;
    yard.declare(2, json!({"drain": {"force": true}})).await?;
    for node in yard.settled(2, &[]).await? {
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec});
        yard.cluster.apply_in(&yard.name, &pod.to_string()).await?;
    }
    Ok(yard)
}

/// A pool with a new UID is another pool, which has no claim to the machines, so it is the blueprint that is replaced.
fn blueprint(yard: &Yard) -> Subject<'_> {
    Subject { kind: ("rig.appstack.io/v1alpha1", "HarvesterBlueprint"), namespace: Some(&yard.name), name: &yard.name }
}

fn has_settled(objects: &Objects, nodes: usize, pods: usize) -> bool {
    objects.of("HarvesterPool").any(is_ready)
        && (objects.of("Node").count(), objects.of("Pod").count()) == (nodes, pods)
}

/// That many nodes take pods, and no machine stops under one.
fn keeps<const NODES: usize>(objects: &Objects) -> Result<()> {
    let ready = || objects.of("Node").filter(|node| is_ready(node));
    ensure!(ready().filter(|node| node["spec"]["unschedulable"] != true).count() >= NODES, "too few nodes take pods");
    for pod in objects.of("Pod").filter(|pod| pod["spec"]["nodeName"].is_string()) {
        ensure!(ready().any(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]), "a pod has lost its node");
    }
    Ok(())
}

fn had_at_most(yard: &Yard, machines: usize) -> Result<()> {
    let history = yard.hypervisor.history();
    ensure!(history.peak <= machines, "there were more than {machines} VMs at once: {history:?}");
    Ok(())
}
