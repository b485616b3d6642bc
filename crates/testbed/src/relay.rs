//! A relay between the operator and an API server, which can kill the operator at an exact write.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, header};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::Client;
use parking_lot::Mutex;

use crate::{Process, Task, background};

struct Fuse {
    writes_left: usize,
    victim: Arc<Process>,
}

#[derive(Clone)]
struct Upstream {
    client: Client,
    fuse: Arc<Mutex<Option<Fuse>>>,
}

pub struct Relay {
    url: String,
    upstream: Upstream,
    _server: Task,
}

impl Relay {
    /// Serves the API under `prefix`, if there is one.
    pub fn start(client: Client, prefix: Option<&str>) -> Result<Self> {
        let (listener, upstream) = (background::listen(0)?, Upstream { client, fuse: Arc::default() });
        let routes = Router::new().fallback(relay).with_state(upstream.clone());
        let routes = match prefix {
            Some(prefix) => Router::new().nest_service(prefix, routes),
            None => routes,
        };
        let url = format!("http://{}{}", listener.local_addr()?, prefix.unwrap_or_default());
        Ok(Self { url, upstream, _server: background::serve(listener, routes) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn arm(&self, writes: usize, victim: Arc<Process>) {
        if writes == 0 {
            victim.kill();
        }
        *self.upstream.fuse.lock() = Some(Fuse { writes_left: writes, victim });
    }

    pub fn disarm(&self) {
        *self.upstream.fuse.lock() = None;
    }
}

fn counts(request: &Request) -> bool {
    request.method() != Method::GET
        && !request.uri().path().split('/').any(|segment| matches!(segment, "events" | "leases"))
        && !request.uri().query().is_some_and(|query| query.contains("dryRun="))
}

async fn relay(State(Upstream { client, fuse }): State<Upstream>, request: Request) -> Response {
    let burnt = fuse.lock().as_mut().filter(|_| counts(&request)).map(|fuse| {
        let before = fuse.writes_left;
        fuse.writes_left = before.saturating_sub(1);
        (before, fuse.victim.clone())
    });
    if let Some((0, _)) = burnt {
        // Sent alongside the last write, by a process that is about to die.
        return std::future::pending().await;
    }
    let response = forward(&client, request).await;
    if let Some((1, victim)) = burnt {
        victim.kill();
    }
    response.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, error.to_string()).into_response())
}

async fn forward(client: &Client, mut request: Request) -> Result<Response> {
    let downstream = upgrade::on(&mut request);
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    head.headers.remove(header::AUTHORIZATION);
    let mut response = client.send(http::Request::from_parts(head, to_bytes(body, usize::MAX).await?.into())).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        tokio::spawn(splice(downstream, upgrade::on(&mut response)));
    }
    Ok(response.map(Body::new))
}

/// Joins the two halves of an `exec`.
async fn splice(one: OnUpgrade, other: OnUpgrade) -> Result<()> {
    tokio::io::copy_bidirectional(&mut TokioIo::new(one.await?), &mut TokioIo::new(other.await?)).await?;
    Ok(())
}
