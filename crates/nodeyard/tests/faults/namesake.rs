//! Giving a name to another object, behind the operator's back.

use anyhow::{Result, ensure};
use http::Request;
use kube::Client;
use nodeyard_testbed::eventually;
use serde_json::{Value, json};

use crate::fleet::with;
use crate::ledger::is_deleting;
use crate::outcome::STAND_IN;

/// An object, by its path.
pub struct Place<'a> {
    pub client: &'a Client,
    pub path: &'a str,
}

impl Place<'_> {
    /// Replaces it as a restore from a backup does, without its status. What it owns stays, unless it was on its way
    /// out, as the copy then is. Gives the original, if there was one.
    pub async fn recreate(&self) -> Result<Option<Value>> {
        let Some(original) = self.get().await? else { return Ok(None) };
        self.remove(if is_deleting(&original) { "Background" } else { "Orphan" }).await?;
        let fresh = json!({"uid": null, "resourceVersion": null, "annotations": {STAND_IN: ""}});
        self.create(with(original.clone(), json!({"metadata": fresh}))).await?;
        if is_deleting(&original) {
            self.send("DELETE", self.path, json!({})).await?;
        }
        Ok(Some(original))
    }

    /// Replaces it with an inert object that the operator has never seen. False if it is absent.
    pub async fn give_to_stranger(&self) -> Result<bool> {
        let Some(original) = self.get().await? else { return Ok(false) };
        self.remove("Background").await?;
        let inert = match original["kind"].as_str() {
            Some("Pod") => json!({"nodeName": null, "schedulerName": "none"}),
            Some("ReplicaSet") => json!({"replicas": 0}),
            Some("DaemonSet") => json!({"template": {"spec": {"nodeSelector": {"stranger": "yes"}}}}),
            Some("VirtualMachine") => json!({"runStrategy": "Halted", "template": {"spec": {"volumes": null}}}),
            _ => json!({}),
        };
        // Harvester admits no VM without the second.
        let annotations = json!({STAND_IN: "", "harvesterhci.io/volumeClaimTemplates": "[]"});
        self.create(json!({
            "apiVersion": original["apiVersion"],
            "kind": original["kind"],
            "metadata": {"name": original["metadata"]["name"], "annotations": annotations},
            "spec": with(original["spec"].clone(), inert),
        }))
        .await?;
        Ok(true)
    }

    /// Fails if somebody else has deleted the stranger.
    pub async fn dismiss_stranger(&self) -> Result<()> {
        let is_unharmed = self.get().await?.is_some_and(|it| !is_deleting(&it));
        ensure!(is_unharmed, "the operator deleted a stranger at {}", self.path);
        self.remove("Background").await
    }

    async fn remove(&self, propagation: &str) -> Result<()> {
        self.send("DELETE", self.path, json!({"propagationPolicy": propagation, "gracePeriodSeconds": 0})).await?;
        eventually("the object is gone", || async {
            let Some(Value::Object(mut object)) = self.get().await? else { return Ok(()) };
            // The garbage collector takes its own off, once it has freed the dependents.
            if let Some(finalizers) = object["metadata"]["finalizers"].as_array_mut() {
                finalizers.retain(|finalizer| finalizer == "orphan");
            }
            self.send("PUT", self.path, object.into()).await?;
            anyhow::bail!("it is still there")
        })
        .await
    }

    async fn get(&self) -> Result<Option<Value>> {
        self.send("GET", self.path, Value::Null).await
    }

    async fn create(&self, object: Value) -> Result<()> {
        let collection = self.path.rsplit_once('/').map_or("", |(collection, _)| collection);
        self.send("POST", collection, object).await.map(drop)
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Result<Option<Value>> {
        let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
        match self.client.request(request.body(body.to_string().into_bytes())?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            other => Ok(Some(other?)),
        }
    }
}
