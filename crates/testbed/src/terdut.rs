//! A simulated Terdut server. Its routes and error bodies are those that Terdut's terminal client relies on. That a
//! bad key gets 401, and that `/api/me` takes a service account's key, are assumptions.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde_json::json;

use crate::{Port, Task, background};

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
}

#[derive(Default)]
struct Server {
    key: String,
    calls: Vec<Call>,
    misbehavior: Option<(String, Misbehavior)>,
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

    pub fn misbehave(&self, path: &str, misbehavior: Misbehavior) {
        self.server.lock().misbehavior = Some((path.into(), misbehavior));
    }

    pub fn behave(&self) {
        self.server.lock().misbehavior = None;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.server.lock().calls.clone()
    }
}

async fn answer(State(server): State<Arc<Mutex<Server>>>, request: Request) -> Response {
    let path = request.uri().path();
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let mut server = server.lock();
    server.calls.push(Call { path: path.into(), authorization: authorization.map(Into::into) });

    let error = |status: StatusCode, text: &str| (status, Json(json!({"error": text}))).into_response();
    match (server.misbehavior.as_ref().filter(|(at, _)| at == path), path) {
        (Some((_, Misbehavior::Redirect(to))), _) => Redirect::temporary(to).into_response(),
        (Some((_, Misbehavior::Status(code))), _) => {
            error(StatusCode::from_u16(*code).unwrap_or_default(), authorization.unwrap_or_default())
        }
        (None, "/healthz") => StatusCode::OK.into_response(),
        (None, "/api/me") if authorization == Some(&format!("Bearer {}", server.key)) => {
            let user = json!({"id": 1, "username": "nodeyard", "email": "", "created_at": "2026-01-01T00:00:00Z"});
            Json(json!({"user": user, "has_password": false})).into_response()
        }
        (None, "/api/me") => error(StatusCode::UNAUTHORIZED, "unauthorized"),
        _ => (StatusCode::NOT_FOUND, "404 page not found\n").into_response(),
    }
}
