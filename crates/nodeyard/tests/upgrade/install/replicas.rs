//! The installed Deployment's pods, as processes: a simulated kubelet runs no container.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use nodeyard_testbed::{Cluster, Operator, OperatorSpec, Port, eventually};
use serde_json::json;

use crate::process::get;

pub struct Replica {
    pub operator: Arc<Operator>,
    metrics: Port,
}

pub struct Replicas {
    cluster: Cluster,
    /// By pod.
    running: Mutex<BTreeMap<String, Arc<Replica>>>,
}

impl Replicas {
    pub fn of(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), running: Mutex::default() }
    }

    /// Starts a process for each pod that runs, and stops it with the pod. Returns only with an error.
    pub async fn follow(&self) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.cluster.client(), OperatorSpec::NAMESPACE);
        let params = ListParams::default().labels("app.kubernetes.io/name=nodeyard").fields("status.phase=Running");
        loop {
            let (mut stopping, mut running) = (self.running(), BTreeMap::new());
            for pod in pods.list(&params).await?.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
                let replica = match stopping.remove(&pod.name_any()) {
                    Some(replica) => replica,
                    None => Arc::new(self.start(pod).await?),
                };
                replica.operator.process().ensure_running()?;
                running.insert(pod.name_any(), replica);
            }
            *self.running.lock().expect("nothing panics with the lock") = running;
            for replica in stopping.values() {
                replica.operator.process().terminate().await?;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// With the pod's arguments, environment and account. Only its addresses differ, which are on loopback.
    async fn start(&self, pod: &Pod) -> Result<Replica> {
        let pod_spec = pod.spec.as_ref().context("no spec")?;
        let (container, account) = (&pod_spec.containers[0], pod_spec.service_account_name.as_ref());
        let (command, flags) = container.args.as_deref().and_then(<[_]>::split_first).context("no arguments")?;
        ensure!(command == "run");

        let mut spec = OperatorSpec::new(env!("CARGO_BIN_EXE_nodeyard"), "");
        for flag in flags {
            let (name, value) = flag.trim_start_matches("--").split_once('=').context("a flag has no value")?;
            spec = spec.flag(name, value);
        }
        for variable in container.env.iter().flatten() {
            let path = variable.value_from.as_ref().and_then(|source| Some(&source.field_ref.as_ref()?.field_path));
            let pointer = format!("/{}", path.context("not from the pod's fields")?.replace('.', "/"));
            spec = spec.env(&variable.name, json!(pod).pointer(&pointer).and_then(|it| it.as_str()).context(pointer)?);
        }
        let token = self.cluster.service_account_kubeconfig(OperatorSpec::NAMESPACE, account.context("no account")?);
        let metrics = Port::reserve()?;
        let spec = spec
            .kubeconfig(self.cluster.save_kubeconfig(&token.await?)?)
            .flag("metrics-bind-address", metrics.address())
            .flag("health-probe-bind-address", "127.0.0.1:0");
        Ok(Replica { operator: Arc::new(spec.start(&self.cluster).await?), metrics })
    }

    pub fn running(&self) -> BTreeMap<String, Arc<Replica>> {
        self.running.lock().expect("nothing panics with the lock").clone()
    }

    /// The one replica of two that leads, and its metrics once they have all of `lines`.
    pub async fn leader_with(&self, lines: &[&str]) -> Result<(Arc<Replica>, String)> {
        eventually("one of two replicas leads", || async {
            let (running, mut leaders) = (self.running(), Vec::new());
            ensure!(running.len() == 2, "{} run", running.len());
            for replica in running.into_values() {
                let page = get(&replica.metrics, "/metrics").await?;
                leaders.extend(page.contains("nodeyard_leader 1").then_some((replica, page)));
            }
            let (leader, page) = leaders.pop().filter(|_| leaders.is_empty()).context("none does, or both")?;
            ensure!(lines.iter().all(|line| page.contains(line)), "{lines:?} are not all in:\n{page}");
            Ok((leader, page))
        })
        .await
    }
}
