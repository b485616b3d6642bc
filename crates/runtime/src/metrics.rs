//! The Prometheus registry, with the metrics that all controllers share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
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

    /// A gauge that is worked out at each scrape, so that it costs nothing in between and keeps no stale series.
    /// `read` gives each series once: the values of `labels`, and the figure.
    pub fn observe<const N: usize, Samples: IntoIterator<Item = ([String; N], i64)>>(
        &self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        read: impl Fn() -> Samples + Send + Sync + 'static,
    ) {
        let label = move |(values, figure)| (labels.into_iter().zip(values).collect(), figure);
        let read = Box::new(move || read().into_iter().map(label).collect());
        self.registry.lock().register_collector(Box::new(Observed { name, help, read }));
    }

    /// Everything, in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, fmt::Error> {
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

type Sample = (Vec<Label<String>>, i64);

struct Observed {
    name: &'static str,
    help: &'static str,
    read: Box<dyn Fn() -> Vec<Sample> + Send + Sync>,
}

impl Collector for Observed {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauge = encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        (self.read)().iter().try_for_each(|(labels, figure)| match labels[..] {
            [] => gauge.encode_gauge(figure),
            _ => gauge.encode_family(labels)?.encode_gauge(figure),
        })
    }
}

impl fmt::Debug for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
