//! `LinstorNodeConnection`: settings for the links between pairs of nodes.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Property, rules};
use crate::condition::Conditions;

/// Settings for each matching pair of satellites. Where several objects set one key, the last by name wins.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "piraeus.io",
    version = "v1",
    kind = "LinstorNodeConnection",
    doc = "Properties and network paths for replication between pairs of LINSTOR satellites.",
    status = "LinstorNodeConnectionStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Configured",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Configured')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("default" = {}))]
pub struct LinstorNodeConnectionSpec {
    /// Only pairs that match one of these terms. By default every pair.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selector: Vec<PairTerm>,
    /// Properties of each connection.
    #[schemars(transform = rules::keyed_by_name)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<Property>,
    /// The networks that DRBD replicates over.
    #[schemars(transform = rules::keyed_by_name)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<ConnectionPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PairTerm {
    /// Tests on the labels of the two Nodes, all of which must hold.
    pub match_labels: Vec<LabelMatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::label_match()))]
pub struct LabelMatch {
    /// The label to test.
    #[schemars(length(min = 1))]
    pub key: String,
    /// `Exists`, `DoesNotExist`, `In` and `NotIn` must hold on both nodes. `Same` and `NotSame` compare the two.
    #[serde(default)]
    pub op: PairOperator,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PairOperator {
    #[default]
    Exists,
    DoesNotExist,
    In,
    NotIn,
    Same,
    NotSame,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionPath {
    /// The path's name.
    pub name: String,
    /// A LINSTOR network interface that both nodes already have.
    pub interface: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinstorNodeConnectionStatus {
    /// `Configured` and `Ready`, and `Stalled` while a person is needed.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
