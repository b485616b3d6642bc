//! Applying manifests and reading conditions.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Cluster, eventually};

/// The condition of that type in the status of any object, built-in or custom.
pub fn condition(object: &impl Serialize, type_: &str) -> Option<Condition> {
    let object = serde_json::to_value(object).ok()?;
    let found = object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)?;
    let text = |field: &str| found[field].as_str().unwrap_or_default();
    serde_json::from_value(json!({
        "type": type_,
        "status": text("status"),
        "reason": text("reason"),
        "message": text("message"),
        "observedGeneration": found["observedGeneration"],
        "lastTransitionTime": found["lastTransitionTime"].as_str().unwrap_or("1970-01-01T00:00:00Z"),
    }))
    .ok()
}

fn documents(yaml: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, budget: None };
    Ok(serde_saphyr::from_multiple_with_options(yaml, options)?)
}

impl Cluster {
    /// Applies YAML or JSON documents, server side, refusing unknown fields.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        self.apply_in("default", yaml).await
    }

    /// The same, with `namespace` for objects that name none.
    pub async fn apply_in(&self, namespace: &str, yaml: &str) -> Result<()> {
        for document in documents(yaml)? {
            self.apply_object(namespace, &document).await?;
        }
        Ok(())
    }

    pub(crate) async fn apply_object(&self, namespace: &str, object: &Value) -> Result<()> {
        let name = object["metadata"]["name"].as_str().context("a document has no metadata.name")?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(namespace);
        let types: TypeMeta = serde_json::from_value(object.clone())?;
        let api = self.dynamic(&types.api_version, &types.kind, namespace).await?;
        let params = PatchParams::apply("testbed").force().validation_strict();
        match api.patch(name, &params, &Patch::Apply(object)).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(refusal)) => anyhow::bail!("applying {} {name}: {}", types.kind, refusal.message),
            Err(error) => Err(error).with_context(|| format!("applying {} {name}", types.kind)),
        }
    }

    /// An API for a kind that has no Rust type here. A cluster-scoped kind ignores `namespace`.
    pub async fn dynamic(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Api<DynamicObject>> {
        let gvk = GroupVersionKind::try_from(TypeMeta { api_version: api_version.into(), kind: kind.into() })?;
        let (resource, capabilities) =
            pinned_kind(&self.client(), &gvk).await.with_context(|| format!("discovering {api_version} {kind}"))?;
        Ok(match capabilities.scope {
            Scope::Cluster => Api::all_with(self.client(), &resource),
            Scope::Namespaced => Api::namespaced_with(self.client(), namespace, &resource),
        })
    }

    /// Applies CRDs and waits until their kinds are served.
    pub async fn install_crds(&self, yaml: &str) -> Result<()> {
        let crds = documents(yaml)?;
        for crd in &crds {
            self.apply_object("", crd).await?;
        }
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let text = |pointer| spec.pointer(pointer).and_then(Value::as_str).context("a document is not a CRD");
            let (api_version, kind) =
                (format!("{}/{}", text("/group")?, text("/versions/0/name")?), text("/names/kind")?);
            // Discovery lists a kind only once its CRD is established.
            eventually(&format!("{kind} is served"), || self.dynamic(&api_version, kind, "default")).await?;
        }
        Ok(())
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply_object("", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await
    }

    /// Waits until an object's condition has this status, and this reason if one is given. A condition that was
    /// observed for an older generation does not count.
    pub async fn wait_for_condition<K>(
        &self,
        api: &Api<K>,
        name: &str,
        (type_, status): (&str, &str),
        reason: Option<&str>,
    ) -> Result<K>
    where
        K: Resource + Clone + Debug + Serialize + DeserializeOwned,
    {
        let what = format!("{name} has {type_}={status} {}", reason.unwrap_or_default());
        eventually(&what, || async {
            let object = api.get(name).await?;
            let found = condition(&object, type_).with_context(|| format!("{} has no {type_}", object.name_any()))?;
            let current = found.observed_generation.is_none_or(|seen| Some(seen) == object.meta().generation);
            ensure!(current, "{type_} is from an older generation");
            let matches = found.status == status && reason.is_none_or(|reason| reason == found.reason);
            ensure!(matches, "{type_}={} {}: {}", found.status, found.reason, found.message);
            Ok(object)
        })
        .await
    }
}
