//! Nodes, without their image lists.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Taint};
use serde::Deserialize;

use super::{Meta, View, WireCondition, is_ready};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub meta: Meta,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub ready: bool,
    pub os_image: Box<str>,
    /// The UUID in the machine's firmware.
    pub system_uuid: Box<str>,
}

impl Node {
    /// Kubernetes dates the taint that it adds, a moment later, to a cordoned node.
    pub fn cordoned_at(&self) -> Option<Timestamp> {
        let taint = self.taints.iter().find(|taint| taint.key == "node.kubernetes.io/unschedulable")?;
        Some(taint.time_added.as_ref()?.0)
    }

    pub fn name(&self) -> &str {
        &self.meta.name
    }

    /// Cordoned or not ready, by anyone's doing.
    pub fn is_unavailable(&self) -> bool {
        self.cordoned || !self.ready
    }

    /// Whether nothing but a heartbeat lies between the two.
    pub fn same_as(&self, other: &Self) -> bool {
        self.meta.same_as(&other.meta)
            && self.system_uuid == other.system_uuid
            && (self.cordoned, self.ready, &self.taints, &self.os_image)
                == (other.cordoned, other.ready, &other.taints, &other.os_image)
    }
}

impl View for Node {
    type Kind = core::Node;

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    conditions: Vec<WireCondition>,
    node_info: Info,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Info {
    os_image: Box<str>,
    #[serde(rename = "systemUUID")]
    system_uuid: Box<str>,
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        Self {
            meta: metadata,
            cordoned: spec.unschedulable,
            taints: spec.taints,
            ready: is_ready(&status.conditions),
            os_image: status.node_info.os_image,
            system_uuid: status.node_info.system_uuid,
        }
    }
}
