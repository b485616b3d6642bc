//! Calls to Terdut and Alertmanager. None follows a redirect, and no failure repeats a URL, which may be a secret.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use nodeyard_runtime::Outage;
use reqwest::{Client, RequestBuilder, Response, redirect};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP status, if there was one.
pub type Reply = Result<u16, Outage>;

#[derive(Default)]
pub struct Http(OnceLock<Client>);

impl Http {
    /// Built on first use, since it loads the system's root certificates.
    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.0.get() {
            return Ok(client);
        }
        let agent = concat!("nodeyard/", env!("CARGO_PKG_VERSION"));
        let builder = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).user_agent(agent);
        let client = builder.build().context("setting up the HTTP client")?;
        Ok(self.0.get_or_init(|| client))
    }
}

/// Reads only the status: the body and the headers could repeat a secret.
pub async fn send(request: RequestBuilder) -> Reply {
    let status = |response: Response| response.status().as_u16();
    request.send().await.map(status).map_err(|error| Outage::of(&error.without_url()))
}
