//! What is asked of a Terdut server. Of a reply only numbers, and names that do not hold the key, are kept.

use std::collections::BTreeSet;

use nodeyard_api::endpoint::Endpoint;
use nodeyard_api::terdut::{OnCall, ServerIncident};
use reqwest::{Client, RequestBuilder, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::http::{Reply, send};

/// In bytes.
const LONGEST_BODY: usize = 2 << 20;
const LONGEST_NAME: usize = 100;
const LISTED_INCIDENTS: usize = 50;

pub async fn health(client: &Client, endpoint: &Endpoint) -> Reply {
    send(client.get(format!("{endpoint}/healthz"))).await
}

/// A server that may be sent the key.
pub struct Terdut<'a> {
    pub client: &'a Client,
    pub endpoint: &'a Endpoint,
    pub key: &'a SecretString,
}

#[derive(Deserialize)]
struct Today {
    username: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Incident {
    id: i64,
    group_key: String,
    status: String,
    acknowledged_by: Option<String>,
}

impl Terdut<'_> {
    pub async fn login(&self) -> Reply {
        send(self.get("api/me")).await
    }

    pub async fn on_call(&self) -> Option<OnCall> {
        match self.read("api/schedule/current").await? {
            (200, Today { username: Some(name), .. }) => Some(OnCall { username: Some(self.name(name)?) }),
            // A route that does not exist is a 404 too, but in plain text.
            (404, Today { error: Some(_), .. }) => Some(OnCall::default()),
            _ => None,
        }
    }

    /// The open ones that have one of these keys.
    pub async fn incidents(&self, group_keys: &BTreeSet<String>) -> Vec<ServerIncident> {
        if group_keys.is_empty() {
            return Vec::new();
        }
        let list = |path| self.read::<Vec<Incident>>(path);
        let lists = tokio::join!(list("api/incidents?limit=500"), list("api/incidents?limit=500&snoozed=true"));
        let all = [lists.0, lists.1].into_iter().flatten().filter(|(code, _)| *code == 200).flat_map(|(_, list)| list);
        let ours = all.filter(|incident| incident.status != "resolved" && group_keys.contains(&incident.group_key));
        let report = |Incident { id, group_key, status, acknowledged_by }| ServerIncident {
            id,
            group_key,
            acknowledged: status == "acknowledged",
            acknowledged_by: acknowledged_by.and_then(|name| self.name(name)),
        };
        let mut incidents: Vec<_> = ours.map(report).collect();
        incidents.sort_by_key(|incident| incident.id);
        incidents.dedup_by_key(|incident| incident.id);
        incidents.truncate(LISTED_INCIDENTS);
        incidents
    }

    fn get(&self, path: &str) -> RequestBuilder {
        let request = self.client.get(format!("{}/{path}", self.endpoint));
        request.header(header::ACCEPT, "application/json").bearer_auth(self.key.expose_secret())
    }

    /// `None` for whatever goes wrong, since the error could quote the body.
    async fn read<T: DeserializeOwned>(&self, path: &str) -> Option<(u16, T)> {
        let (mut response, mut body) = (self.get(path).send().await.ok()?, Vec::new());
        while let Some(chunk) = response.chunk().await.ok()? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_BODY {
                return None;
            }
        }
        Some((response.status().as_u16(), serde_json::from_slice(&body).ok()?))
    }

    fn name(&self, name: String) -> Option<String> {
        (name.len() <= LONGEST_NAME && !name.contains(self.key.expose_secret())).then_some(name)
    }
}
