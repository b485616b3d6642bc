//! The task that plays one pod.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::node::{State, fresh_address};
use super::status::{Report, is_finished, is_ready, unready};
use super::{Kubelet, Outcome, RETRY};

/// A crash loop runs far faster than a real one, and then rests, so that it does not load the cluster for ever.
const CRASH_PERIOD: Duration = Duration::from_millis(200);
const MOST_RESTARTS: u32 = 15;

pub async fn run(kubelet: Kubelet, mut latest: watch::Receiver<Arc<Pod>>) {
    let namespace = latest.borrow().namespace().unwrap_or_default();
    let mut worker = Worker {
        pods: Api::namespaced(kubelet.client.clone(), &namespace),
        address: fresh_address(),
        started: None,
        stopping: None,
        crashing: None,
        reported: None,
        removed: false,
    };
    let mut node = kubelet.state.subscribe();
    loop {
        let (pod, state) = (latest.borrow_and_update().clone(), node.borrow_and_update().clone());
        let wake = match worker.step(&pod, &state).await {
            Ok(wake) => wake,
            Err(kube::Error::Api(status)) if status.is_not_found() => return,
            Err(_) => Some(Instant::now() + RETRY),
        };
        tokio::select! {
            Ok(()) = latest.changed() => {}
            Ok(()) = node.changed() => {}
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            else => return,
        }
    }
}

struct Worker {
    pods: Api<Pod>,
    address: std::net::IpAddr,
    started: Option<Instant>,
    stopping: Option<Instant>,
    crashing: Option<Instant>,
    reported: Option<Report>,
    removed: bool,
}

impl Worker {
    /// Does what is due, and says when more will be.
    async fn step(&mut self, pod: &Pod, node: &State) -> kube::Result<Option<Instant>> {
        let Some(host) = node.address else { return Ok(None) };
        if !node.alive {
            self.reported = None;
            if is_ready(pod) {
                self.patch_status(pod, unready()).await?;
            }
            return Ok(None);
        }

        let now = Instant::now();
        let mut behavior = (node.rule)(pod).with_wishes_of(pod);
        if pod.metadata.deletion_timestamp.is_some() {
            let stopped = *self.stopping.get_or_insert(now) + behavior.stop;
            return if now < stopped { Ok(Some(stopped)) } else { self.remove(pod).await.map(|()| None) };
        }
        if is_finished(pod) {
            return Ok(None);
        }

        let running = *self.started.get_or_insert(now) + behavior.start;
        let outcome = (now >= running).then_some(behavior.outcome);
        let mut restarts = self.reported.as_ref().map_or(0, |report| report.restarts);
        let mut wake = outcome.is_none().then_some(running);
        if outcome == Some(Outcome::CrashLoop) {
            let crashes = (now - *self.crashing.get_or_insert(now)).div_duration_f32(CRASH_PERIOD) as u32;
            restarts = MOST_RESTARTS.min(crashes + 1);
            wake = (restarts < MOST_RESTARTS).then_some(now + CRASH_PERIOD);
        }
        if behavior.ips.is_empty() {
            let on_host = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
            behavior.ips.push(if on_host { host } else { self.address });
        }

        let report = Report { outcome, restarts, host, ips: behavior.ips };
        // The node lifecycle controller may have marked the pod unready since, going by an older view of the node.
        let overruled = report.is_ready() && !is_ready(pod);
        if overruled || self.reported.as_ref() != Some(&report) {
            self.patch_status(pod, report.status(pod)).await?;
            self.reported = Some(report);
        }
        Ok(wake)
    }

    async fn patch_status(&self, pod: &Pod, status: Value) -> kube::Result<()> {
        // With the UID, a patch that comes late cannot land on a new pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
        self.pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }

    async fn remove(&mut self, pod: &Pod) -> kube::Result<()> {
        if !self.removed {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            self.pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(same_pod)).await?;
            self.removed = true;
        }
        Ok(())
    }
}
