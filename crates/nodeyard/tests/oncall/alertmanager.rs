//! A real disruption budget holds a real drain, across restarts of the operator. The real Alertmanager, where there
//! is one, gets the same alerts, and what it makes of them is the measure for our webhook.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use nodeyard_api::maintenance::NodeMaintenance;
use nodeyard_testbed::terdut::Terdut;
use nodeyard_testbed::{Bed, Port, Process, eventually};
use serde_json::{Value, json};

use crate::{Case, KEY, message, operator};

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template: {metadata: {labels: {app: api}}, spec: {containers: [{name: api, image: api}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {maxUnavailable: 0, selector: {matchLabels: {app: api}}}
";

const MAINTENANCE: &str = "
apiVersion: nodeyard.dev/v1alpha1
kind: NodeMaintenance
metadata: {name: fan}
spec: {nodeName: shop-0, drain: {timeoutSeconds: 1}}
";

/// `ALERTMANAGER`, or else the one on the path.
fn program() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let candidates =
        env::split_paths(&path).flat_map(|dir| ["prometheus-alertmanager", "alertmanager"].map(|it| dir.join(it)));
    env::var_os("ALERTMANAGER").map(PathBuf::from).or_else(|| candidates.into_iter().find(|it| it.is_file()))
}

fn start(program: PathBuf, bed: &Bed, port: &Port, webhook: &str) -> Result<Process> {
    let route = json!({
        "receiver": "shop/team", "group_by": ["alertname", "reason", "namespace", "cluster"],
        "group_wait": "0s", "group_interval": "1s",
    });
    let config = json!({"route": route, "receivers": [{"name": "shop/team", "webhook_configs": [{"url": webhook}]}]});
    std::fs::write(bed.dir().join("alertmanager.yaml"), config.to_string())?;
    let mut command = Command::new(program);
    command.args(["--config.file=alertmanager.yaml", "--storage.path=alertmanager", "--cluster.listen-address="]);
    bed.spawn(command.arg(format!("--web.listen-address={}", port.address())))
}

#[tokio::test]
async fn an_alert_fires_and_resolves_across_restarts_just_as_alertmanager_would_send_it() -> Result<()> {
    let (terdut, mirror, port) = (Terdut::start(KEY)?, Terdut::start(KEY)?, Port::reserve()?);
    let spec = operator("upgrade,oncall").flag("alertmanager-url", format!("http://{}", port.address()));
    let bed = Arc::new(Bed::start(spec.flag("alert-cluster", "prod").env("RUST_LOG", "info")).await?);
    let alertmanager = program().map(|program| start(program, &bed, &port, &mirror.webhook("team"))).transpose()?;
    if alertmanager.is_none() {
        // Past the test harness, which shows output only on failure.
        writeln!(
            stderr(),
            "skipped the comparison with Alertmanager: install prometheus-alertmanager, or set ALERTMANAGER"
        )?;
    }
    let next = async |status: &str| {
        let ours = message(&terdut, "team", |message| message["status"] == status).await?;
        if let Some(alertmanager) = &alertmanager {
            alertmanager.ensure_running()?;
            let theirs = message(&mirror, "team", |message| message["status"] == status).await?;
            assert_eq!(comparable(ours.clone()), comparable(theirs));
        }
        anyhow::Ok(ours["alerts"][0].clone())
    };

    let case = Case { sandbox: bed.sandbox("shop").await?, bed: bed.clone() };
    case.save("key", KEY, "shop").await?;
    case.declare(&terdut.url()).await?;
    case.enlist("shop", &terdut.webhook("team")).await?;
    case.sandbox.add_nodes(1).await?;
    case.sandbox.apply(WORKLOAD).await?;
    bed.wait_for_condition(&case.sandbox.api::<Deployment>(), "api", ("Available", "True"), None).await?;
    bed.apply(MAINTENANCE).await?;
    let fired = next("firing").await?;
    let labels = json!({
        "alertname": "MaintenanceBlocked", "reason": "DisruptionBudget", "namespace": "shop", "cluster": "prod",
        "kind": "NodeMaintenance", "name": "fan", "node": "shop-0", "service": "nodeyard", "severity": "warning",
    });
    assert_eq!(fired["labels"], labels);

    bed.operator.restart()?;
    let sent = terdut.messages("team").len();
    message(&terdut, "team", |_| terdut.messages("team").len() >= sent + 2).await?;
    assert!(terdut.messages("team").iter().all(|message| message["alerts"] == json!([fired])));

    bed.operator.process().kill();
    case.sandbox.apply(&WORKLOAD.replace("maxUnavailable: 0", "maxUnavailable: 1")).await?;
    bed.operator.restart()?;
    bed.wait_for_condition(&Api::<NodeMaintenance>::all(bed.client()), "fan", ("Ready", "True"), None).await?;
    let resolved = next("resolved").await?;
    assert_eq!((&resolved["fingerprint"], &resolved["startsAt"]), (&fired["fingerprint"], &fired["startsAt"]));
    eventually("the one incident is resolved", || async {
        ensure!(matches!(&terdut.incidents()[..], [incident] if !incident.is_open()));
        Ok(())
    })
    .await
}

/// Without the link to the sender, what only newer Alertmanagers send, and the second in which an end was noted.
fn comparable(mut message: Value) -> Value {
    if let Some(fields) = message.as_object_mut() {
        fields.retain(|name, _| !matches!(&**name, "notification_reason" | "routeLabels"));
    }
    message["externalURL"] = message["externalURL"].is_string().into();
    for alert in message["alerts"].as_array_mut().into_iter().flatten().filter(|alert| alert["status"] == "resolved") {
        alert["endsAt"] = (alert["endsAt"].as_str() >= alert["startsAt"].as_str()).into();
    }
    message
}
