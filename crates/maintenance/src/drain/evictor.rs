//! Evicts pods by UID, and pauses between refusals.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::EvictParams;
use kube::{Api, Client};
use nodeyard_runtime::remote::only_this;
use nodeyard_runtime::view::Pod;
use nodeyard_runtime::{Change, Error, Next, Runtime};
use parking_lot::Mutex;

/// For the pods of one node.
const PARALLEL_EVICTIONS: usize = 8;
/// After the first refusal, and the later ones. The first is mostly a lost race for a budget's last disruption.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

#[derive(Clone)]
pub struct Evictor {
    client: Client,
    /// By pod UID. Losing it costs only a repeated request.
    attempts: Arc<Mutex<HashMap<Box<str>, Attempt>>>,
}

struct Attempt {
    not_before: Instant,
    refusal: Option<String>,
}

impl Evictor {
    pub fn new(runtime: &Runtime) -> Self {
        let evictor = Self { client: runtime.client.clone(), attempts: Arc::default() };
        let attempts = evictor.attempts.clone();
        runtime.cache::<Pod>().on_change(move |change| {
            if let Change::Deleted(pod) = change {
                attempts.lock().remove(&pod.meta.uid);
            }
        });
        evictor
    }

    /// Asks for each pod that was not asked for just now. Says when to call again.
    pub async fn evict(&self, pods: &[Arc<Pod>]) -> Next {
        let evictions: Vec<_> = pods.iter().map(|pod| self.evict_one(pod)).collect();
        let pauses: Vec<_> = stream::iter(evictions).buffer_unordered(PARALLEL_EVICTIONS).collect().await;
        pauses.into_iter().min().map_or(Next::Idle, Next::After)
    }

    /// What the API server said when it last refused to evict the pod.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        self.attempts.lock().get(&pod.meta.uid)?.refusal.clone()
    }

    async fn evict_one(&self, pod: &Pod) -> Duration {
        let (is_first, left) = {
            let mut attempts = self.attempts.lock();
            let last = attempts.get(&pod.meta.uid).map(|last| last.not_before);
            // Noted before the call, so that the pod's deletion cannot overtake the note and leave it behind.
            attempts.entry(pod.meta.uid.clone()).or_insert(Attempt { not_before: Instant::now(), refusal: None });
            (last.is_none(), last.and_then(|time| time.checked_duration_since(Instant::now())))
        };
        if let Some(left) = left {
            return left;
        }
        let pods = Api::<core::Pod>::namespaced(self.client.clone(), pod.meta.namespace().unwrap_or_default());
        let params = EvictParams { delete_options: Some(only_this(&pod.meta)), ..EvictParams::default() };
        let error = pods.evict(&pod.meta.name, &params).await.err().map(Error::from);
        let error = error.filter(|error| !error.is_not_found());
        let pause = if is_first && error.is_some() { PAUSES.0 } else { PAUSES.1 };
        let refusal = error.filter(|error| !is_for_budget(error)).map(|error| error.to_string());
        if let Some(attempt) = self.attempts.lock().get_mut(&pod.meta.uid) {
            *attempt = Attempt { not_before: Instant::now() + pause, refusal };
        }
        pause
    }
}

/// The cache of budgets tells of these, and also knows when they are over.
fn is_for_budget(error: &Error) -> bool {
    let Error::Refused(status) = error else { return false };
    status.code == 429 && status.details.iter().flat_map(|it| &it.causes).any(|it| it.reason == "DisruptionBudget")
}
