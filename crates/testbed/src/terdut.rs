//! A simulated Terdut server. Its `/api` routes and error bodies are those that Terdut's terminal client relies on.
//! These are assumptions: that a bad key gets 401, that a service account's key is accepted, and the webhook's path
//! and answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Port, Task, background};

const HOOKS: &str = "/hooks/";
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// A request as it arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub path: String,
    pub authorization: Option<String>,
}

/// What a path does instead of its job.
#[derive(Clone, Debug)]
pub enum Misbehavior {
    /// Answers with this status, and a body that repeats the request's credential.
    Status(u16),
    Redirect(String),
    /// Never answers.
    Hang,
}

/// Opened by the first firing alert of a group, and resolved with the last.
#[derive(Clone, Debug)]
pub struct Incident {
    pub group_key: String,
    /// Its alerts as they were last sent, by fingerprint.
    pub alerts: BTreeMap<String, Value>,
    pub acknowledged_by: Option<String>,
}

#[derive(Default)]
struct Server {
    key: String,
    calls: Vec<Call>,
    misbehavior: Option<(String, Misbehavior)>,
    on_call: Option<String>,
    /// By the webhook's name.
    messages: BTreeMap<String, Vec<Value>>,
    incidents: Vec<Incident>,
}

pub struct Terdut {
    port: Port,
    server: Arc<Mutex<Server>>,
    serving: Option<Task>,
}

impl Terdut {
    /// A server that accepts `key`.
    pub fn start(key: &str) -> Result<Self> {
        let mut terdut = Self::stopped(key)?;
        terdut.listen()?;
        Ok(terdut)
    }

    /// One that refuses connections until [`listen`](Self::listen).
    pub fn stopped(key: &str) -> Result<Self> {
        let server = Arc::new(Mutex::new(Server { key: key.into(), ..Server::default() }));
        Ok(Self { port: Port::reserve()?, server, serving: None })
    }

    pub fn listen(&mut self) -> Result<()> {
        let routes = Router::new().fallback(answer).with_state(self.server.clone());
        self.serving = Some(background::serve(background::listen(self.port.address().port())?, routes));
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// The URL of a webhook, at `/hooks/<name>`.
    pub fn webhook(&self, name: &str) -> String {
        format!("{}{HOOKS}{name}", self.url())
    }

    pub fn misbehave(&self, path: &str, misbehavior: Misbehavior) {
        self.server.lock().misbehavior = Some((path.into(), misbehavior));
    }

    pub fn behave(&self) {
        self.server.lock().misbehavior = None;
    }

    pub fn put_on_call(&self, username: &str) {
        self.server.lock().on_call = Some(username.into());
    }

    /// Acknowledges all open incidents.
    pub fn acknowledge(&self, username: &str) {
        for incident in self.server.lock().incidents.iter_mut().filter(|incident| incident.is_open()) {
            incident.acknowledged_by = Some(username.into());
        }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.server.lock().calls.clone()
    }

    /// The bodies that a webhook has taken, oldest first.
    pub fn messages(&self, webhook: &str) -> Vec<Value> {
        self.server.lock().messages.get(webhook).cloned().unwrap_or_default()
    }

    /// Oldest first, resolved ones included.
    pub fn incidents(&self) -> Vec<Incident> {
        self.server.lock().incidents.clone()
    }
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.alerts.values().any(|alert| alert["status"] == "firing")
    }
}

async fn answer(State(server): State<Arc<Mutex<Server>>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let response = server.lock().answer(&uri, authorization, &body);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Server {
    fn answer(&mut self, uri: &Uri, authorization: Option<&str>, body: &[u8]) -> Option<Response> {
        let path = uri.path();
        self.calls.push(Call { path: path.into(), authorization: authorization.map(Into::into) });
        Some(match self.misbehavior.as_ref().filter(|(at, _)| at == path) {
            Some((_, Misbehavior::Hang)) => return None,
            Some((_, Misbehavior::Redirect(to))) => Redirect::temporary(to).into_response(),
            Some((_, Misbehavior::Status(code))) => {
                error(StatusCode::from_u16(*code).unwrap_or_default(), authorization.unwrap_or(path))
            }
            None if path == "/healthz" => StatusCode::OK.into_response(),
            None => match path.strip_prefix(HOOKS).map(|webhook| self.receive(webhook, body)) {
                Some(Ok(())) => StatusCode::OK.into_response(),
                Some(Err(problem)) => error(StatusCode::BAD_REQUEST, &problem.to_string()),
                None => self.api(uri, authorization == Some(&format!("Bearer {}", self.key))),
            },
        })
    }

    fn api(&self, uri: &Uri, is_authorized: bool) -> Response {
        let reply = match uri.path() {
            "/api/me" => {
                let user = json!({"id": 1, "username": "nodeyard", "email": "", "created_at": LONG_AGO});
                Ok(json!({"user": user, "has_password": false}))
            }
            "/api/schedule/current" => self.on_call.as_ref().ok_or("no one is on call today").map(
                |name| json!({"id": 1, "user_id": 2, "username": name, "date": "2026-01-01", "created_at": LONG_AGO}),
            ),
            "/api/incidents" => Ok(self.open_incidents(uri.query().unwrap_or_default().split('&').collect())),
            _ => return (StatusCode::NOT_FOUND, "404 page not found\n").into_response(),
        };
        match reply {
            _ if !is_authorized => error(StatusCode::UNAUTHORIZED, "unauthorized"),
            Ok(body) => Json(body).into_response(),
            Err(text) => error(StatusCode::NOT_FOUND, text),
        }
    }

    /// None is ever snoozed.
    fn open_incidents(&self, query: BTreeSet<&str>) -> Value {
        let listed = self.incidents.iter().zip(1..).filter(|(it, _)| it.is_open() && !query.contains("snoozed=true"));
        let describe = |(Incident { group_key, acknowledged_by, .. }, id): (&Incident, i64)| {
            json!({
                "id": id, "group_key": group_key, "title": group_key, "group_labels": {}, "triggered_at": LONG_AGO,
                "status": if acknowledged_by.is_some() { "acknowledged" } else { "triggered" },
                "acknowledged_by": acknowledged_by,
            })
        };
        listed.map(describe).collect()
    }

    fn receive(&mut self, webhook: &str, body: &[u8]) -> Result<()> {
        let message: Value = serde_json::from_slice(body)?;
        let group_key = message["groupKey"].as_str().context("no groupKey")?;
        let is_its_incident = |incident: &Incident| incident.group_key == group_key && incident.is_open();
        let mut alerts = BTreeMap::new();
        for alert in message["alerts"].as_array().context("no alerts")? {
            alerts.insert(alert["fingerprint"].as_str().context("no fingerprint")?.into(), alert.clone());
        }
        match self.incidents.iter_mut().find(|incident| is_its_incident(incident)) {
            Some(incident) => incident.alerts.extend(alerts),
            None => {
                let incident = Incident { group_key: group_key.into(), alerts, acknowledged_by: None };
                self.incidents.extend(incident.is_open().then_some(incident));
            }
        }
        self.messages.entry(webhook.into()).or_default().push(message);
        Ok(())
    }
}

fn error(status: StatusCode, text: &str) -> Response {
    (status, Json(json!({"error": text}))).into_response()
}
