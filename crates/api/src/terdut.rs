//! `TerdutServer`: a Terdut on-call server that already runs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Conditions;
use crate::endpoint::Endpoint;
use crate::validate::{Problem, Validate};

/// True once the Secret with the key has been adopted.
pub const BOOTSTRAPPED: &str = "Bootstrapped";
/// Whether the server accepts the key. It has no bearing on `Ready`.
pub const AUTHENTICATED: &str = "Authenticated";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "terdut.ryuvia.com",
    version = "v1alpha1",
    kind = "TerdutServer",
    doc = "A Terdut on-call server that already runs. Nothing is deployed for it.",
    namespaced,
    category = "nodeyard",
    status = "TerdutServerStatus",
    printcolumn = r#"{"name": "Endpoint", "type": "string", "jsonPath": ".spec.endpoint"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TerdutServerSpec {
    /// The server's base URL, such as http://terdut.oncall.svc:8080.
    #[schemars(length(min = 1))]
    pub endpoint: String,
    /// Where a service account's key is kept, in the operator's namespace. The server is not Ready without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretKeyRef>,
    /// The teams that may use this server. Nothing reads it yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_teams: Option<AllowedTeams>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The entry of its data that holds the value.
    #[schemars(length(min = 1))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AllowedTeams {
    /// The namespaces, besides the server's own, whose teams may use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<TeamNamespaces>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TeamNamespaces {
    /// None and Same admit no other namespace, All admits every one, and Selector those that `selector` matches.
    #[serde(default)]
    pub from: FromNamespaces,
    /// Matches the labels of namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FromNamespaces {
    #[default]
    None,
    Same,
    All,
    Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerdutServerStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The spec's reference, while Bootstrapped is True.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretKeyRef>,
    /// The generation of the object that this was computed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl TerdutServerSpec {
    pub fn endpoint(&self) -> Result<Endpoint, Problem> {
        self.endpoint.parse().map_err(|error| Problem::new("spec.endpoint", error))
    }
}

impl Validate for TerdutServer {
    fn problems(&self) -> Vec<Problem> {
        self.spec.endpoint().err().into_iter().collect()
    }
}
