//! The HTTP endpoints for the kubelet and for Prometheus.

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::{Metrics, Runtime};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/healthz`, and `/readyz`, which fails while a cache is stale. A replica that waits for the lease is ready.
pub fn health(runtime: Runtime) -> Router {
    let readiness = async move || match &runtime.unreadable_kinds()[..] {
        [] => (StatusCode::OK, "ok\n".into()),
        kinds => (StatusCode::SERVICE_UNAVAILABLE, format!("not following: {}\n", kinds.join(", "))),
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness))
}

pub fn metrics(metrics: Metrics) -> Router {
    let page = async move || match metrics.encode() {
        Ok(page) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], page)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    Router::new().route("/metrics", get(page))
}
