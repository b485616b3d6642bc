//! A disruption budget holds up a drain, and its team is paged.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use nodeyard_api::maintenance::NodeMaintenance;
use nodeyard_testbed::{OperatorSpec, eventually};
use serde_json::json;

use crate::screen::{Panel, Tone, heading, line};
use crate::world::World;

pub async fn show(world: &World) -> Result<()> {
    let (bed, terdut) = (&world.bed, &world.terdut);
    let metadata = json!({"name": "web-webhook", "annotations": {"nodeyard.dev/allowed-namespaces": "default"}});
    let data = json!({"url": terdut.webhook("web")});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    bed.apply_in(OperatorSpec::NAMESPACE, &secret.to_string()).await?;
    bed.apply(include_str!("../../../examples/on-call-team.yaml")).await?;

    // The last, since the first nodes have storage.
    let pods = Api::<Pod>::default_namespaced(bed.client()).list(&ListParams::default().labels("app=web")).await?;
    let node = pods.into_iter().filter_map(|pod| pod.spec?.node_name).max().context("no web pod runs")?;
    heading(&format!("Draining {node}, while the web team's budget allows no disruption"));
    bed.apply(&budget(0)).await?;
    let spec = json!({"nodeName": node, "drain": {"timeoutSeconds": 1}});
    let (version, metadata) = ("nodeyard.dev/v1alpha1", json!({"name": node}));
    bed.apply(
        &json!({"apiVersion": version, "kind": "NodeMaintenance", "metadata": metadata, "spec": spec}).to_string(),
    )
    .await?;
    let alert = eventually("the team is paged", || async {
        let messages = terdut.messages("web");
        let page = messages.iter().find(|message| message["groupLabels"]["reason"] == "DisruptionBudget");
        Ok(page.context("it is not")?["alerts"][0].clone())
    })
    .await?;
    let text = |name: &str| alert["annotations"][name].as_str().unwrap_or_default();
    Panel::default().show(vec![
        line(Tone::Busy, format!("Terdut pages the team web: {}", text("summary"))),
        line(Tone::Idle, text("description").into()),
        line(Tone::Idle, format!("{}: {}", text("advice"), text("command"))),
    ]);

    heading("The team relaxes its budget");
    bed.apply(&budget(3)).await?;
    let maintenances = Api::<NodeMaintenance>::all(bed.client());
    bed.wait_for_condition(&maintenances, &node, ("Ready", "True"), None).await?;
    eventually("the incident is resolved", || async {
        ensure!(terdut.incidents().iter().all(|incident| !incident.is_open()));
        Ok(())
    })
    .await?;
    Panel::default().show(vec![line(Tone::Done, format!("{node} is drained, and the incident has resolved"))]);
    Ok(maintenances.delete(&node, &Default::default()).await.map(drop)?)
}

fn budget(max_unavailable: u32) -> String {
    let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": "web"}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}
