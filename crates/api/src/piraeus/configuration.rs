//! `LinstorSatelliteConfiguration`: settings for the satellites on some nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DeletionPolicy, EvacuationStrategy, IpFamily, NodeProperty, Patch, PodTemplate, SatelliteTls, StoragePool, rules,
};
use crate::condition::Conditions;

/// Settings that are merged into the LinstorSatellite of each matching node, in the order of the configurations' names.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "piraeus.io",
    version = "v1",
    kind = "LinstorSatelliteConfiguration",
    doc = "Pools, properties and pod settings for the LINSTOR satellites on the nodes that it selects.",
    status = "LinstorSatelliteConfigurationStatus",
    derive = "PartialEq",
    printcolumn(name = "Selector", type_ = "string", json_path = ".spec.nodeSelector"),
    printcolumn(name = "Applied", type_ = "string", json_path = ".status.conditions[?(@.type=='Applied')].status"),
    printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"),
    printcolumn(name = "Satellites", type_ = "string", json_path = ".status.appliedTo", priority = 10),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {}))]
pub struct LinstorSatelliteConfigurationSpec {
    /// Only nodes with all of these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Only nodes that match one of these terms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_affinity: Option<NodeSelector>,
    /// Changes to each satellite's DaemonSet, ConfigMaps and Certificate, after those of earlier configurations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    /// A strategic merge patch for the satellite's pod template, applied before `patches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<PodTemplate>,
    /// Storage pools. One replaces an earlier configuration's pool of the same name.
    #[schemars(transform = rules::pools)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub storage_pools: Vec<StoragePool>,
    /// Node properties. One replaces an earlier configuration's property of the same name.
    #[schemars(transform = rules::node_properties)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<NodeProperty>,
    /// Encrypts the link to the controller. `{}` turns it on with the defaults.
    #[serde(skip_serializing_if = "Option::is_none", rename = "internalTLS")]
    pub internal_tls: Option<SatelliteTls>,
    /// Which of the pod's addresses are registered. By default all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_families: Vec<IpFamily>,
    /// What happens to the LINSTOR node when its satellite is removed: `Retain` leaves it, `Evacuate` moves its
    /// replicas away and then removes it, and `Delete` declares it lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// How long an evacuation waits for volumes to be attached elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evacuation_strategy: Option<EvacuationStrategy>,
    /// Goes between an object's base name and the node's name. By default `.`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_name_suffix_separator: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinstorSatelliteConfigurationStatus {
    /// `Applied` and `Ready`, and `Stalled` while a person is needed.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The satellites that have this configuration, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied_to: Vec<String>,
    /// How many those are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched: Option<i64>,
}
