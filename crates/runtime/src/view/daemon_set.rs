//! DaemonSets, without their templates.

use k8s_openapi::api::apps::v1 as apps;
use serde::Deserialize;

use super::{Meta, View};

/// Grouped by the UID of its controller.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct DaemonSet {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub status: DaemonSetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DaemonSetStatus {
    pub observed_generation: Option<i64>,
}

impl DaemonSet {
    /// Whether Kubernetes has acted on the latest edit, and so has recorded its revision.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.meta.generation
    }
}

impl View for DaemonSet {
    type Kind = apps::DaemonSet;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn group(&self) -> Option<&str> {
        self.meta.controller_uid()
    }
}
