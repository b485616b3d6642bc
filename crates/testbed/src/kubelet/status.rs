//! Pod statuses, in the shapes that a kubelet gives them.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::Outcome;

#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    /// `None` while its containers are being created.
    pub outcome: Option<Outcome>,
    pub restarts: u32,
    pub host: IpAddr,
    pub ips: Vec<IpAddr>,
}

impl Report {
    pub fn is_ready(&self) -> bool {
        self.outcome == Some(Outcome::Ready)
    }

    /// A strategic merge patch of the pod's status.
    pub fn status(&self, pod: &Pod) -> Value {
        let now = Time(Timestamp::now());
        let start = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).unwrap_or(&now);
        let running = json!({"running": {"startedAt": start}});
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let exited = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": start}});
        let (phase, state) = match self.outcome {
            None => ("Pending", waiting("ContainerCreating")),
            Some(Outcome::ImagePullError) => ("Pending", waiting("ImagePullBackOff")),
            Some(Outcome::Initializing) => ("Pending", waiting("PodInitializing")),
            Some(Outcome::Ready | Outcome::NeverReady) => ("Running", running.clone()),
            Some(Outcome::CrashLoop) => ("Running", waiting("CrashLoopBackOff")),
            Some(Outcome::Succeeded) => ("Succeeded", exited(0, "Completed")),
            Some(Outcome::Failed) => ("Failed", exited(1, "Error")),
        };

        let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
            let mut status = container_status(container, &state, self.is_ready());
            if self.restarts > 0 {
                status["restartCount"] = self.restarts.into();
                status["lastState"] = exited(1, "Error");
            }
            status
        });
        let init_containers: Vec<_> = pod.spec.iter().flat_map(|spec| &spec.init_containers).flatten().collect();
        let init_statuses = init_containers.iter().enumerate().map(|(index, container)| match phase {
            "Pending" if index == 0 && self.outcome == Some(Outcome::Initializing) => {
                container_status(container, &running, false)
            }
            "Pending" => container_status(container, &waiting("PodInitializing"), false),
            "Running" if container.restart_policy.is_some() => container_status(container, &running, true),
            _ => container_status(container, &exited(0, "Completed"), true),
        });
        let condition = |type_, holds| {
            let status = if holds { "True" } else { "False" };
            let unchanged = find_condition(pod, type_).filter(|old| old.status == status);
            let since = unchanged.and_then(|old| old.last_transition_time.as_ref()).unwrap_or(&now);
            json!({"type": type_, "status": status, "lastTransitionTime": since})
        };

        let mut status = json!({
            "phase": phase,
            "startTime": start,
            "hostIP": self.host,
            "hostIPs": [{"ip": self.host}],
            "containerStatuses": containers.collect::<Vec<_>>(),
            "initContainerStatuses": init_statuses.collect::<Vec<_>>(),
            "conditions": [
                condition("PodScheduled", true),
                condition("Initialized", phase != "Pending" || init_containers.is_empty()),
                condition("ContainersReady", self.is_ready()),
                condition("Ready", self.is_ready()),
            ],
        });
        if self.outcome.is_some() {
            status["podIP"] = json!(self.ips.first());
            let ips = self.ips.iter().map(|ip| json!({"ip": ip}));
            status["podIPs"] = ips.chain([json!({"$patch": "replace"})]).collect();
        }
        status
    }
}

fn container_status(container: &Container, state: &Value, ready: bool) -> Value {
    json!({
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "state": state,
        "ready": ready,
        "started": state.get("running").is_some(),
        "restartCount": 0,
    })
}

/// What the node lifecycle controller writes on a dead node's pods. It leaves the containers' own `ready` alone.
pub fn unready() -> Value {
    json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": Time(Timestamp::now())}]})
}

fn find_condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub fn is_ready(pod: &Pod) -> bool {
    find_condition(pod, "Ready").is_some_and(|condition| condition.status == "True")
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}
