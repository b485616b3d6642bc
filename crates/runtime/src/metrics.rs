//! The Prometheus registry, with the metrics that all controllers share.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type Label<V = &'static str> = (&'static str, V);

/// Cheap to clone.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    reconciles: Family<[Label; 2], Counter>,
    reconcile_seconds: Family<[Label; 1], Histogram>,
    requests: Family<[Label<String>; 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            registry: Arc::default(),
            reconciles: Family::default(),
            reconcile_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            requests: Family::default(),
        };
        metrics.register("nodeyard_reconciles", "Reconciles, by outcome", &metrics.reconciles);
        metrics.register("nodeyard_reconcile_seconds", "How long reconciles take", &metrics.reconcile_seconds);
        metrics.register("nodeyard_api_requests", "Requests to Kubernetes API servers", &metrics.requests);
        metrics
    }
}

impl Metrics {
    pub fn register(&self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.registry.lock().register(name, help, metric.clone());
    }

    /// Everything, in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry.lock())?;
        Ok(page)
    }

    pub(crate) fn count_reconcile(&self, controller: &'static str, succeeded: bool, took: Duration) {
        let outcome = if succeeded { "success" } else { "error" };
        self.reconciles.get_or_create(&[("controller", controller), ("outcome", outcome)]).inc();
        self.reconcile_seconds.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_request(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("none", StatusCode::as_str);
        self.requests.get_or_create(&[("method", method.to_string()), ("code", code.into())]).inc();
    }
}
