//! Calls to a Terdut server. Only a reply's status is read: its body and headers could repeat the key.

use std::time::Duration;

use anyhow::{Context, Result};
use nodeyard_api::endpoint::Endpoint;
use nodeyard_runtime::Outage;
use reqwest::{Client, RequestBuilder, header, redirect};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP status, if there was one.
pub type Reply = Result<u16, Outage>;

#[derive(Default)]
pub struct Terdut {
    /// Built on first use, since it loads the system's root certificates.
    http: OnceCell<Client>,
}

impl Terdut {
    pub async fn health(&self, endpoint: &Endpoint) -> Result<Reply> {
        Ok(send(self.get(endpoint, "healthz").await?).await)
    }

    pub async fn login(&self, endpoint: &Endpoint, key: &SecretString) -> Result<Reply> {
        let request = self.get(endpoint, "api/me").await?.header(header::ACCEPT, "application/json");
        Ok(send(request.bearer_auth(key.expose_secret())).await)
    }

    async fn get(&self, endpoint: &Endpoint, path: &str) -> Result<RequestBuilder> {
        let build = async || {
            let agent = concat!("nodeyard/", env!("CARGO_PKG_VERSION"));
            Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).user_agent(agent).build()
        };
        let http = self.http.get_or_try_init(build).await.context("setting up the HTTP client")?;
        Ok(http.get(format!("{endpoint}/{path}")))
    }
}

async fn send(request: RequestBuilder) -> Reply {
    request.send().await.map(|response| response.status().as_u16()).map_err(|error| Outage::of(&error))
}
