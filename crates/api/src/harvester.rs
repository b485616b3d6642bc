//! `HarvesterBlueprint`: where on a Harvester cluster nodes are made, and from what.

use std::fmt::{self, Display};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Conditions;
use crate::endpoint::Endpoint;
use crate::labels::{is_dns_subdomain, is_dns_word};
use crate::validate::{Problem, Validate};

/// The label, set to `true`, of a Secret whose key `kubeconfig` opens a Harvester cluster.
pub const CREDENTIAL_LABEL: &str = "nodeyard.dev/harvester-credential";
/// On such a Secret: a `harvesterUrl` that it stands for, besides its kubeconfig's server.
pub const URL_ANNOTATION: &str = "nodeyard.dev/harvester-url";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "rig.appstack.io",
    version = "v1alpha1",
    kind = "HarvesterBlueprint",
    doc = "Where on a Harvester cluster nodes are made, and from which image.",
    namespaced,
    shortname = "hbp",
    category = "nodeyard",
    status = "HarvesterBlueprintStatus",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".spec.imageName"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HarvesterBlueprintSpec {
    /// The Harvester cluster's API, such as https://10.0.0.10:6443. It selects the Secret with the credential.
    pub harvester_url: String,
    /// The image's name or display name, after `namespace/` if it is not in vmNamespace.
    pub image_name: String,
    /// The VM network's name, after `namespace/` if it is not in vmNamespace.
    pub network_name: String,
    /// The login that the VMs get, such as ubuntu.
    pub ssh_user: String,
    /// The namespace on Harvester that the VMs go in.
    pub vm_namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HarvesterBlueprintStatus {
    /// Whether the image, network and namespace were all usable when Harvester was last asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The generation of the object that this was computed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// What a valid blueprint points to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub url: Endpoint,
    pub namespace: String,
    /// Its `name` may be a display name, and so any text.
    pub image: Reference,
    pub network: Reference,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub namespace: String,
    pub name: String,
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl HarvesterBlueprintSpec {
    pub fn target(&self) -> Result<Target, Vec<Problem>> {
        let mut problems = Vec::new();
        let mut require = |holds: bool, field: &str, message: &str| {
            problems.extend((!holds).then(|| Problem::new(format!("spec.{field}"), message)));
        };
        require(is_namespace(&self.vm_namespace), "vmNamespace", "is not a valid namespace name");
        let mut reference = |field, text: &str, is_name: fn(&str) -> bool| {
            let (namespace, name) =
                text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
            require(namespace.is_none_or(is_namespace) && is_name(name), field, "must be a name or namespace/name");
            Reference { namespace: namespace.unwrap_or(&self.vm_namespace).into(), name: name.into() }
        };
        let image = reference("imageName", &self.image_name, |name| !name.is_empty() && !name.contains('/'));
        let network = reference("networkName", &self.network_name, is_dns_subdomain);
        require(
            is_login(&self.ssh_user),
            "sshUser",
            "must be 1 to 32 letters, digits, '_', '.' or '-', not starting with '-'",
        );

        match self.harvester_url.parse() {
            Ok(url) if problems.is_empty() => {
                return Ok(Target { url, namespace: self.vm_namespace.clone(), image, network });
            }
            Ok(_) => {}
            Err(error) => problems.push(Problem::new("spec.harvesterUrl", error)),
        }
        Err(problems)
    }
}

fn is_namespace(name: &str) -> bool {
    name.len() <= 63 && is_dns_word(name)
}

fn is_login(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    (1..=32).contains(&name.len()) && !name.starts_with('-') && name.chars().all(allowed)
}

impl Validate for HarvesterBlueprint {
    fn problems(&self) -> Vec<Problem> {
        self.spec.target().err().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_is_in_the_vm_namespace() {
        let spec = HarvesterBlueprintSpec {
            harvester_url: "https://harvester.example".into(),
            image_name: "harvester-public/Ubuntu 24.04".into(),
            network_name: "vlan-10".into(),
            ssh_user: "ubuntu".into(),
            vm_namespace: "nodes".into(),
        };
        let target = spec.target().unwrap();
        assert_eq!(target.image.to_string(), "harvester-public/Ubuntu 24.04");
        assert_eq!(target.network.to_string(), "nodes/vlan-10");
    }

    #[test]
    fn every_bad_field_is_named() {
        let spec = HarvesterBlueprintSpec {
            harvester_url: "10.0.0.1:6443".into(),
            image_name: "a/b/c".into(),
            network_name: "vlan?watch=true".into(),
            ssh_user: "ubuntu\nsudo: ALL".into(),
            vm_namespace: "..".into(),
        };
        let fields: Vec<_> = spec.target().unwrap_err().into_iter().map(|problem| problem.field).collect();
        assert_eq!(
            fields,
            ["spec.vmNamespace", "spec.imageName", "spec.networkName", "spec.sshUser", "spec.harvesterUrl"]
        );
    }
}
