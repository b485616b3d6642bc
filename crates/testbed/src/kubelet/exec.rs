//! The kubelet's `exec` endpoint, to which the API server forwards a client's WebSocket.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{Fleet, node_of};
use crate::{Task, background};

/// A command that someone runs in a pod. Standard input is not simulated.
#[derive(Clone, Debug)]
pub struct Exec {
    pub pod: Pod,
    pub container: String,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ExecOutput {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: u8,
}

impl ExecOutput {
    pub fn success(stdout: impl Into<String>) -> Self {
        Self { stdout: stdout.into(), ..Self::default() }
    }

    pub fn failure(exit_code: u8, stderr: impl Into<String>) -> Self {
        Self { exit_code, stderr: stderr.into(), ..Self::default() }
    }
}

pub(super) fn serve(listener: TcpListener, tls: Arc<rustls::ServerConfig>, fleet: Fleet) -> Task {
    let routes = Router::new().route("/exec/{namespace}/{pod}/{container}", any(exec)).with_state(fleet);
    background::serve(TlsListener(listener, tls.into()), routes)
}

async fn exec(
    State(fleet): State<Fleet>,
    Path((namespace, name, container)): Path<(String, String, String)>,
    Query(query): Query<Vec<(String, String)>>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let Ok(pod) = Api::<Pod>::namespaced(fleet.client.clone(), &namespace).get(&name).await else {
        return (StatusCode::NOT_FOUND, "pod does not exist").into_response();
    };
    let node = fleet.node(node_of(&pod)).state.borrow().clone();
    if !node.alive {
        return (StatusCode::INTERNAL_SERVER_ERROR, "error dialing backend: no route to host").into_response();
    }
    let mut statuses = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    if !statuses.any(|status| status.name == container && status.started == Some(true)) {
        return (StatusCode::INTERNAL_SERVER_ERROR, format!("container not found ({container:?})")).into_response();
    }

    let values = |key: &'static str| query.iter().filter(move |(k, _)| k == key).map(|(_, value)| value.clone());
    let mut output = (node.exec)(&Exec { pod, container, command: values("command").collect() });
    for (key, stream) in [("output", &mut output.stdout), ("error", &mut output.stderr)] {
        if values(key).next().is_none() {
            stream.clear();
        }
    }
    upgrade.protocols(["v5.channel.k8s.io", "v4.channel.k8s.io"]).on_upgrade(|socket| stream(socket, output))
}

/// Each frame starts with its channel: 1 and 2 are the output streams, and 3 carries the final status.
async fn stream(mut socket: WebSocket, ExecOutput { stdout, stderr, exit_code }: ExecOutput) {
    let status = match exit_code {
        0 => json!({"metadata": {}, "status": "Success"}),
        code => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: exit status {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
    };
    for (channel, text) in [(1, stdout), (2, stderr), (3, status.to_string())] {
        if !text.is_empty() {
            let _ = socket.send(Message::binary([&[channel], text.as_bytes()].concat())).await;
        }
    }
    let _ = socket.send(Message::Close(None)).await;
}

pub(crate) struct TlsListener(pub TcpListener, pub TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
