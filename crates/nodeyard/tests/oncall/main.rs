//! On-call, against a real API server and a simulated Terdut.

mod alertmanager;
mod server;
mod teams;

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::Api;
use nodeyard_api::oncall::{OnCallTeam, OnCallTeamStatus};
use nodeyard_api::terdut::{TerdutServer, TerdutServerStatus};
use nodeyard_testbed::terdut::Terdut;
use nodeyard_testbed::{Bed, Cluster, OperatorSpec, Sandbox, Shared, eventually};
use serde_json::{Value, json};

const KEY: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

static BED: Shared<Bed> = Shared::new();

/// A TerdutServer `main` in a namespace of its own, and a Secret named after that namespace.
struct Case {
    bed: Arc<Bed>,
    sandbox: Sandbox,
}

impl Case {
    async fn new(name: &str) -> Result<Self> {
        let bed = BED.get(Bed::start_on(Cluster::builder().api_only(), operator("oncall"))).await?;
        Ok(Self { sandbox: bed.sandbox(name).await?, bed })
    }

    /// With the key saved and granted.
    async fn pointing_at(name: &str, endpoint: &str) -> Result<Self> {
        let case = Self::new(name).await?;
        case.save("key", KEY, name).await?;
        case.declare(endpoint).await?;
        Ok(case)
    }

    async fn declare(&self, endpoint: &str) -> Result<()> {
        self.apply(json!({"endpoint": endpoint, "credentialsSecretRef": {"name": "$SANDBOX", "key": "key"}})).await
    }

    async fn apply(&self, spec: serde_json::Value) -> Result<()> {
        let version = "terdut.ryuvia.com/v1alpha1";
        let server = json!({"apiVersion": version, "kind": "TerdutServer", "metadata": {"name": "main"}, "spec": spec});
        self.sandbox.apply(&server.to_string()).await
    }

    async fn save(&self, key: &str, value: &str, allowed: &str) -> Result<()> {
        self.save_as("$SANDBOX", key, value, allowed).await
    }

    async fn save_as(&self, name: &str, key: &str, value: &str, allowed: &str) -> Result<()> {
        let metadata = json!({
            "namespace": OperatorSpec::NAMESPACE,
            "name": name,
            "annotations": {"nodeyard.dev/allowed-namespaces": allowed},
        });
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: value}});
        self.sandbox.apply(&secret.to_string()).await
    }

    async fn expect(&self, kind: &str, status: &str, reason: &str) -> Result<TerdutServerStatus> {
        let api = self.sandbox.api::<TerdutServer>();
        Ok(self.bed.wait_for_condition(&api, "main", (kind, status), Some(reason)).await?.status.unwrap_or_default())
    }

    /// Declares the team `team`, with `webhook` saved and granted, on the server `main` in namespace `server`.
    async fn enlist(&self, server: &str, webhook: &str) -> Result<()> {
        self.save_as("$SANDBOX-hook", "url", webhook, self.sandbox.name()).await?;
        self.sandbox.apply(&team("team", server, "$SANDBOX-hook")).await
    }

    async fn expect_team(&self, status: &str, reason: &str) -> Result<OnCallTeamStatus> {
        let api = self.sandbox.api::<OnCallTeam>();
        Ok(self.bed.wait_for_condition(&api, "team", ("Ready", status), Some(reason)).await?.status.unwrap_or_default())
    }

    async fn assert_nowhere(&self, secret: &str) -> Result<()> {
        let (client, all) = (self.bed.client(), Default::default());
        let objects = json!([
            Api::<TerdutServer>::all(client.clone()).list(&all).await?,
            Api::<OnCallTeam>::all(client.clone()).list(&all).await?,
            Api::<Event>::all(client.clone()).list(&all).await?,
            Api::<ConfigMap>::all(client).list(&all).await?,
        ]);
        assert!(!objects.to_string().contains(secret) && !self.bed.operator.log().contains(secret));
        Ok(())
    }
}

fn operator(systems: &str) -> OperatorSpec {
    OperatorSpec::new(env!("CARGO_BIN_EXE_nodeyard"), systems)
        .env("RUST_LOG", "debug")
        .flag("alert-repeat-interval", "1s")
}

fn team(name: &str, server: &str, secret: &str) -> String {
    let spec =
        json!({"serverRef": {"namespace": server, "name": "main"}, "webhookSecretRef": {"name": secret, "key": "url"}});
    json!({"apiVersion": "nodeyard.dev/v1alpha1", "kind": "OnCallTeam", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// Waits for a message to `webhook` that is `wanted`.
async fn message(terdut: &Terdut, webhook: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(&format!("{webhook} has the message"), || async {
        let messages = terdut.messages(webhook);
        messages.iter().find(|message| wanted(message)).cloned().with_context(|| format!("last: {:?}", messages.last()))
    })
    .await
}
