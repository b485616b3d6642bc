//! Kubeconfigs and clients.

use anyhow::Result;
use k8s_openapi::ByteString;
use kube::client::Body;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::Port;
use crate::background::RUNTIME;
use crate::pki::Authority;

pub const SUPERUSERS: &str = "system:masters";

/// Where an API server listens, and whom it trusts.
pub struct Access {
    pub authority: Authority,
    pub port: Port,
}

impl Access {
    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    pub fn kubeconfig(&self, user: Value) -> Value {
        kubeconfig(json!({"server": self.url(), "certificate-authority-data": base64(self.authority.pem())}), user)
    }

    pub fn certificate_kubeconfig(&self, user: &str, group: Option<&str>) -> Result<Value> {
        let identity = self.authority.client(user, group)?;
        let (certificate, key) = (base64(identity.certificate), base64(identity.key));
        Ok(self.kubeconfig(json!({"client-certificate-data": certificate, "client-key-data": key})))
    }

    pub async fn connect(&self, user: &str) -> Result<Client> {
        connect(serde_json::from_value(self.certificate_kubeconfig(user, Some(SUPERUSERS))?)?).await
    }
}

pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "testbed", "user": user}],
    })
}

pub async fn connect(kubeconfig: Kubeconfig) -> Result<Client> {
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.default_retry = false;
    config.proxy_url = None;
    let _background = RUNTIME.enter();
    let direct = Client::try_from(config)?;
    // A pooled connection lives on the runtime that opened it, which must not be that of a test.
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let direct = direct.clone();
        let sent = RUNTIME.spawn(async move { direct.send(request).await });
        async move { Ok::<_, tower::BoxError>(sent.await??) }
    });
    Ok(Client::new(service, "default"))
}

fn base64(text: String) -> ByteString {
    ByteString(text.into_bytes())
}
