//! Starting a cluster, and getting into it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use crate::access::{Access, SUPERUSERS};
use crate::kubelet::Kubelets;
use crate::pki::Authority;
use crate::process::Workspace;
use crate::{Kubelet, NodeSpec, Port, Process, audit, control_plane, eventually, tool};

/// An API server gives up if its own start-up takes too long, as it does when many start on few cores.
static STARTING: Semaphore = Semaphore::const_new(2);

#[derive(Default)]
pub struct ClusterBuilder {
    crds: Vec<String>,
    api_only: bool,
}

impl ClusterBuilder {
    /// Installs CRDs before the garbage collector starts. It notices later ones only every 30 seconds.
    pub fn crds(mut self, yaml: impl Into<String>) -> Self {
        self.crds.push(yaml.into());
        self
    }

    /// Leaves out the controller manager and the scheduler, for tests that run no pods.
    pub fn api_only(mut self) -> Self {
        self.api_only = true;
        self
    }

    pub async fn start(self) -> Result<Cluster> {
        let _turn = STARTING.acquire().await?;
        let (workspace, authority, port) = (Workspace::new()?, Authority::new()?, Port::reserve()?);
        control_plane::prepare_api_server(&workspace, &authority)?;
        let etcd = workspace.spawn(&mut control_plane::etcd()?)?;
        let api_server = workspace.spawn(&mut control_plane::api_server(port.address().port())?)?;
        let access = Access { authority, port };
        let cluster = Cluster(Arc::new(Inner {
            client: access.connect(audit::ADMIN).await?,
            kubelets: OnceCell::new(),
            trail: Mutex::default(),
            api_server: Mutex::new(api_server),
            programs: Mutex::new(vec![etcd]),
            access,
            workspace,
        }));
        cluster.api_server_ready().await?;
        for crds in &self.crds {
            cluster.install_crds(crds).await?;
        }
        if !self.api_only {
            let kubeconfig = cluster.kubeconfig(audit::CONTROL_PLANE)?;
            for mut command in [control_plane::controller_manager(&kubeconfig)?, control_plane::scheduler(&kubeconfig)?]
            {
                cluster.0.programs.lock().push(cluster.spawn(&mut command)?);
            }
        }
        Ok(cluster)
    }
}

/// A handle to a running cluster, which stops when the last handle is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    client: Client,
    kubelets: OnceCell<Kubelets>,
    trail: Mutex<audit::Trail>,
    api_server: Mutex<Process>,
    programs: Mutex<Vec<Process>>,
    access: Access,
    // Last, so that nothing still writes to the directory when it is removed.
    workspace: Workspace,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// An administrator's client, which any test may use. It never retries, and is left out of the audit log.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// The same, with its requests logged as `user`'s.
    pub async fn client_for(&self, user: &str) -> Result<Client> {
        self.0.access.connect(user).await
    }

    pub fn url(&self) -> String {
        self.0.access.url()
    }

    /// The scratch directory, which goes with the cluster.
    pub fn dir(&self) -> &Path {
        self.0.workspace.dir()
    }

    /// Writes a kubeconfig for `user`, who may do anything.
    pub fn kubeconfig(&self, user: &str) -> Result<PathBuf> {
        self.save_kubeconfig(&self.0.access.certificate_kubeconfig(user, Some(SUPERUSERS))?)
    }

    /// Writes a kubeconfig for `user`, who may do only what RBAC grants that name.
    pub fn restricted_kubeconfig(&self, user: &str) -> Result<PathBuf> {
        self.save_kubeconfig(&self.0.access.certificate_kubeconfig(user, None)?)
    }

    /// A kubeconfig with a token of an existing service account.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<Value> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        let request = json!({"spec": {"expirationSeconds": 365 * 24 * 3600}});
        let reply: TokenRequest = accounts.create_subresource("token", name, &PostParams::default(), &request).await?;
        Ok(self.0.access.kubeconfig(json!({"token": reply.status.context("no token was issued")?.token})))
    }

    pub fn save_kubeconfig(&self, kubeconfig: &Value) -> Result<PathBuf> {
        let (file, path) = tempfile::Builder::new().prefix("kubeconfig-").tempfile_in(self.dir())?.keep()?;
        serde_json::to_writer(file, kubeconfig)?;
        Ok(path)
    }

    /// The real kubectl, as an administrator.
    pub fn kubectl(&self) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(tool("kubectl")?);
        command.env("KUBECONFIG", self.kubeconfig(audit::ADMIN)?).env("KUBECACHEDIR", self.dir().join("kubectl"));
        command.kill_on_drop(true);
        Ok(command)
    }

    /// Starts a program in the scratch directory. It cannot outlive the cluster, or this process.
    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        self.0.workspace.spawn(command)
    }

    /// Registers a Ready node, and runs the pods that are bound to it.
    pub async fn add_node(&self, spec: NodeSpec) -> Result<Kubelet> {
        self.kubelets().await?.register(spec).await
    }

    /// The kubelet of a node that was added earlier.
    pub fn kubelet(&self, node: &str) -> Result<Kubelet> {
        self.0.kubelets.get().and_then(|kubelets| kubelets.get(node)).with_context(|| format!("no node {node}"))
    }

    pub(crate) fn trail(&self) -> &Mutex<audit::Trail> {
        &self.0.trail
    }

    async fn kubelets(&self) -> Result<&Kubelets> {
        let start = async || {
            Kubelets::start(self.client_for(audit::KUBELETS).await?, self.0.access.authority.server()?.server_config()?)
        };
        self.0.kubelets.get_or_try_init(start).await
    }

    /// Kills the API server, breaking every watch, and starts it again on the same port and data.
    pub async fn restart_api_server(&self) -> Result<()> {
        {
            let mut api_server = self.0.api_server.lock();
            api_server.kill();
            *api_server = self.spawn(&mut control_plane::api_server(self.0.access.port.address().port())?)?;
        }
        self.api_server_ready().await
    }

    async fn api_server_ready(&self) -> Result<()> {
        let running = || {
            self.0.programs.lock().iter().try_for_each(Process::ensure_running)?;
            self.0.api_server.lock().ensure_running()
        };
        eventually("the API server is ready", || async {
            if running().is_ok() {
                self.0.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            }
            Ok(())
        })
        .await?;
        running()
    }
}
