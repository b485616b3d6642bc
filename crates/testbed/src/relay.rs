//! A relay on loopback between the operator and a server, where a test can see and disturb each request.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::response::IntoResponse;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::{Method, Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::access::{connect, kubeconfig};
use crate::{Process, Task, background};

pub type Reply = axum::response::Response;

type Interceptor = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Reply>> + Send + Sync>;
/// Until when the watch on a path delivers nothing.
type Hold = Box<dyn Fn(&str) -> Instant + Send + Sync>;

/// It stops with its last clone.
#[derive(Clone)]
pub struct Relay {
    url: String,
    upstream: Arc<Upstream>,
    _server: Arc<Task>,
}

struct Upstream {
    client: Client,
    prefix: String,
    interceptor: Mutex<Option<Interceptor>>,
    hold: watch::Sender<Option<Hold>>,
    /// Ends the watches that are open.
    cut: Mutex<CancellationToken>,
}

impl Relay {
    /// Serves the API under `prefix`, if there is one.
    pub fn start(client: Client, prefix: Option<&str>) -> Result<Self> {
        let (listener, prefix) = (background::listen(0)?, prefix.unwrap_or_default().to_owned());
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let (interceptor, hold, cut) = Default::default();
        let upstream = Arc::new(Upstream { client, prefix, interceptor, hold, cut });
        Ok(Self { url, _server: Arc::new(Task::spawn(serve(listener, upstream.clone()))), upstream })
    }

    /// In front of a server that asks for no credentials.
    pub async fn to(url: &str) -> Result<Self> {
        Self::interpose(&mut kubeconfig(json!({"server": url}), json!({}))).await
    }

    /// In front of the server of `kubeconfig` and with its credentials. It is changed to lead to the relay.
    pub async fn interpose(kubeconfig: &mut Value) -> Result<Self> {
        let relay = Self::start(connect(serde_json::from_value(kubeconfig.clone())?).await?, None)?;
        kubeconfig["clusters"][0]["cluster"] = json!({"server": relay.url()});
        kubeconfig["users"][0]["user"] = json!({"token": "any"});
        Ok(relay)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Has `answer` deal with each request, to the end even if the client goes. An error closes the connection.
    pub fn intercept<F>(&self, answer: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        *self.upstream.interceptor.lock() = Some(Arc::new(move |call| answer(call).boxed()));
    }

    /// From now, each watch keeps its events back for as long as `delay` says of its path.
    pub fn hold_watches(&self, delay: impl Fn(&str) -> Duration + Send + Sync + 'static) {
        let now = Instant::now();
        self.upstream.hold.send_replace(Some(Box::new(move |path| now + delay(path))));
    }

    /// Breaks the connection of each watch. What it has kept back is lost.
    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.upstream.cut.lock()).cancel();
    }

    pub(crate) fn arm(&self, writes: usize, victim: Arc<Process>) {
        if writes == 0 {
            victim.kill();
        }
        let writes_left = Mutex::new(writes);
        self.intercept(move |call| {
            let mut left = writes_left.lock();
            let before = call.is_write().then_some(*left);
            *left = left.saturating_sub(call.is_write().into());
            let victim = victim.clone();
            async move {
                anyhow::ensure!(before != Some(0), "sent alongside the last write, by a process that is about to die");
                let reply = call.forward().await;
                if before == Some(1) {
                    victim.kill();
                }
                reply
            }
        });
    }

    pub(crate) fn disarm(&self) {
        *self.upstream.interceptor.lock() = None;
    }
}

/// A request that has yet to reach the server.
pub struct Call {
    request: Request<Bytes>,
    downstream: OnUpgrade,
    upstream: Arc<Upstream>,
}

impl Call {
    pub fn method(&self) -> &Method {
        self.request.method()
    }

    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    /// Events, leases and dry runs do not count.
    pub fn is_write(&self) -> bool {
        self.method() != Method::GET
            && !self.path().split('/').any(|segment| matches!(segment, "events" | "leases"))
            && !self.asks("dryRun=")
    }

    pub fn is_watch(&self) -> bool {
        self.asks("watch=true")
    }

    fn asks(&self, parameter: &str) -> bool {
        self.request.uri().query().is_some_and(|query| query.contains(parameter))
    }

    /// Has a list that accepts any version from a given one on answered from that very version.
    pub fn make_stale(&mut self) -> Result<()> {
        *self.request.uri_mut() =
            self.request.uri().to_string().replace("Match=NotOlderThan", "Match=Exact").parse()?;
        Ok(())
    }

    pub async fn forward(self) -> Result<Reply> {
        let watched = self.is_watch().then(|| self.path().to_owned());
        let cut = self.upstream.cut.lock().clone();
        let mut reply = self.upstream.client.send(self.request.map(Into::into)).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(splice(self.downstream, upgrade::on(&mut reply)));
        }
        Ok(reply.map(Body::new).map(|body| match watched {
            Some(path) => steered(body, path, self.upstream, cut),
            None => body,
        }))
    }

    pub fn refuse(self, code: u16) -> Result<Reply> {
        Ok((StatusCode::from_u16(code)?, Json(failure(code, ""))).into_response())
    }

    /// Answers a watch as an API server does that no longer has the version asked for.
    pub fn expire(self) -> Reply {
        format!("{}\n", json!({"type": "ERROR", "object": failure(410, "Expired")})).into_response()
    }
}

fn failure(code: u16, reason: &str) -> Value {
    let message = "refused by the test's relay";
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

async fn serve(listener: TcpListener, upstream: Arc<Upstream>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let upstream = upstream.clone();
        let service = service_fn(move |request| answer(upstream.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
    }
}

async fn answer(upstream: Arc<Upstream>, mut request: Request<Incoming>) -> Result<Reply> {
    let downstream = upgrade::on(&mut request);
    let (mut head, body) = request.into_parts();
    head.uri = head.uri.to_string().strip_prefix(&upstream.prefix).context("no such path")?.parse()?;
    head.headers.remove(header::HOST);
    head.headers.remove(header::AUTHORIZATION);
    let request = Request::from_parts(head, to_bytes(Body::new(body), usize::MAX).await?);
    let interceptor = upstream.interceptor.lock().clone();
    let call = Call { request, downstream, upstream };
    match interceptor {
        Some(interceptor) => tokio::spawn(interceptor(call)).await?,
        None => call.forward().await,
    }
}

/// A watch's events, subject to holds and cuts.
fn steered(events: Body, path: String, upstream: Arc<Upstream>, cut: CancellationToken) -> Body {
    let delayed = events.into_data_stream().then(move |chunk| {
        let (mut hold, path) = (upstream.hold.subscribe(), path.clone());
        async move {
            loop {
                let until = hold.borrow_and_update().as_ref().map(|until| until(&path));
                let Some(until) = until.filter(|&until| until > Instant::now()) else { return Ok(chunk?) };
                let _ = timeout_at(until, hold.changed()).await;
            }
        }
    });
    let was_cut = cut.clone();
    let breakage = stream::once(async move { was_cut.is_cancelled().then(|| Err(anyhow!("the watch was cut"))) });
    Body::from_stream(delayed.take_until(cut.cancelled_owned()).chain(breakage.filter_map(std::future::ready)))
}

/// Joins the two halves of an `exec`.
async fn splice(one: OnUpgrade, other: OnUpgrade) -> Result<()> {
    tokio::io::copy_bidirectional(&mut TokioIo::new(one.await?), &mut TokioIo::new(other.await?)).await?;
    Ok(())
}
