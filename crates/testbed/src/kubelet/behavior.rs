//! What becomes of a simulated pod.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Ready,
    /// Runs, but fails its readiness probe.
    NeverReady,
    /// Exits with an error again and again, with its restart count rising.
    CrashLoop,
    /// Stays Pending, unable to pull its image.
    ImagePullError,
    /// Stays Pending in its first init container, as a driver does while it waits for a safe load.
    Initializing,
    Succeeded,
    Failed,
}

impl Outcome {
    const ALL: [Self; 7] = [
        Self::NeverReady,
        Self::CrashLoop,
        Self::ImagePullError,
        Self::Initializing,
        Self::Succeeded,
        Self::Failed,
        Self::Ready,
    ];

    /// Its name in an image tag or in the annotation.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::NeverReady => "never-ready",
            Self::CrashLoop => "crash-loop",
            Self::ImagePullError => "image-pull-error",
            Self::Initializing => "initializing",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }

    fn ending(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| text.ends_with(outcome.keyword()))
    }
}

/// By default a pod is ready at once and stops at once. It is read anew whenever the pod or its node's rule changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Behavior {
    /// The time from being bound to reaching its outcome.
    pub start: Duration,
    /// The time from being deleted to being gone. Unlike on a real kubelet, the grace period does not cut it short.
    pub stop: Duration,
    pub outcome: Outcome,
    /// By default one loopback address that no other pod has had, or the node's on the host network.
    pub ips: Vec<IpAddr>,
}

impl Behavior {
    /// Pod annotations. The outcome is a [keyword](Outcome::keyword), the times are like `300ms`, and the addresses
    /// are comma-separated.
    pub const OUTCOME: &str = "testbed.nodeyard.dev/outcome";
    pub const START: &str = "testbed.nodeyard.dev/start";
    pub const STOP: &str = "testbed.nodeyard.dev/stop";
    pub const IPS: &str = "testbed.nodeyard.dev/ips";

    /// Overlays what the pod itself asks for, by annotation or by an image such as `driver:2-crash-loop`.
    pub(super) fn with_wishes_of(self, pod: &Pod) -> Self {
        let annotation = |key| pod.annotations().get(key);
        let duration = |key| annotation(key)?.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
        let images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| container.image.as_ref());
        Self {
            start: duration(Self::START).unwrap_or(self.start),
            stop: duration(Self::STOP).unwrap_or(self.stop),
            outcome: (annotation(Self::OUTCOME).into_iter().chain(images))
                .find_map(|text| Outcome::ending(text))
                .unwrap_or(self.outcome),
            ips: annotation(Self::IPS).map_or(self.ips, |ips| ips.split(',').flat_map(str::parse).collect()),
        }
    }
}
