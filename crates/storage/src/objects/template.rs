//! What the pacing of restarts needs to know of a workload's pods.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// On a pod template: a digest of the certificates that its containers read when they start.
pub const CERTIFICATES_ANNOTATION: &str = "nodeyard.dev/certificates";

/// Read from the `spec` of a DaemonSet or Deployment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "SpecWire")]
pub struct Template {
    /// What follows the name in the image of LINSTOR's container: `:<tag>`, `@<digest>`, or both.
    pub linstor_tag: Option<Box<str>>,
    pub host_network: bool,
    pub certificates: Option<Box<str>>,
}

impl Template {
    pub fn of(workload: &Value) -> Self {
        Self::deserialize(&workload["spec"]).unwrap_or_default()
    }

    /// `1.34.2` for the tag `v1.34.2`. Of any other form of tag, the version is not known.
    pub fn linstor_version(&self) -> Option<Box<str>> {
        let version = self.linstor_tag.as_ref()?.split('@').next()?.strip_prefix(":v")?;
        let mut parts = version.split('.');
        (parts.clone().count() == 3 && parts.all(|part| part.parse::<u32>().is_ok())).then(|| version.into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecWire {
    template: TemplateWire,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateWire {
    metadata: MetaWire,
    spec: PodWire,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetaWire {
    annotations: Option<BTreeMap<String, Box<str>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodWire {
    host_network: Option<bool>,
    containers: Vec<ContainerWire>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerWire {
    name: String,
    image: String,
}

impl From<SpecWire> for Template {
    fn from(SpecWire { template: TemplateWire { metadata, spec } }: SpecWire) -> Self {
        let linstor = spec.containers.iter().find(|it| matches!(&*it.name, "linstor-satellite" | "linstor-controller"));
        let name = linstor.and_then(|container| container.image.rsplit('/').next());
        Self {
            linstor_tag: name.map(|name| name.trim_start_matches(|letter| !matches!(letter, ':' | '@')).into()),
            host_network: spec.host_network.unwrap_or_default(),
            certificates: metadata.annotations.and_then(|mut all| all.remove(CERTIFICATES_ANNOTATION)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_release_tag_gives_a_version() {
        let version = |image| {
            let containers =
                json!([{"name": "other", "image": "a:v9.9.9"}, {"name": "linstor-satellite", "image": image}]);
            Template::of(&json!({"spec": {"template": {"spec": {"containers": containers}}}})).linstor_version()
        };
        assert_eq!(version("registry.example:5000/piraeus-server:v1.34.2").as_deref(), Some("1.34.2"));
        assert_eq!(version("server:v1.34.2@sha256:00").as_deref(), Some("1.34.2"));
        for image in ["server", "server:latest", "server:v1.34.2-ours", "server:v1.34", "server@sha256:00"] {
            assert_eq!(version(image), None, "{image}");
        }
    }
}
