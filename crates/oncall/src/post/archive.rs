//! Ledgers, stored as ConfigMaps in the operator's namespace, so that a successor can end what was begun.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use nodeyard_runtime::{Cache, Key, Meta, OPERATOR, Scope, View};
use serde::Deserialize;
use serde_json::json;

use super::ledger::Ledger;

const LABEL: &str = "nodeyard.dev/alerts";
const ENTRY: &str = "alerts.json";

#[derive(Clone, Deserialize)]
pub struct Stored {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl View for Stored {
    type Kind = ConfigMap;

    const SCOPE: Scope = Scope::OperatorNamespace;
    const LABEL_SELECTOR: Option<&str> = Some(LABEL);

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A damaged ledger must not stop the paging, so it counts as empty.
pub fn load(archive: &Cache<Stored>, key: &Key) -> Ledger {
    let ledger = archive.get(key).and_then(|stored| Some(Ledger::decode(stored.data.get(ENTRY)?)));
    let ledger = ledger.transpose().inspect_err(|error| tracing::warn!(%key, %error, "cannot read the stored alerts"));
    ledger.ok().flatten().unwrap_or_default()
}

pub async fn save(archive: &Cache<Stored>, key: &Key, ledger: Option<String>) -> Result<()> {
    let outcome = match (ledger, archive.get(key)) {
        (Some(text), _) => {
            let metadata = json!({"name": key.name(), "labels": {LABEL: "true"}});
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {ENTRY: text}});
            archive.apply(key, OPERATOR, &object).await.map(drop)
        }
        (None, Some(stored)) => archive.delete(&stored.meta).await,
        (None, None) => Ok(()),
    };
    outcome.with_context(|| format!("cannot store the alerts in ConfigMap {key}"))
}
