//! The operator's real binary, as a child process.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::json;

use crate::access::{connect, kubeconfig};
use crate::chart::Account;
use crate::process::tail;
use crate::relay::Relay;
use crate::{Cluster, Process, Request, Sandbox};

/// How to run `nodeyard run`. Unless [`flag`](Self::flag) says otherwise it holds no lease and serves nothing.
/// It runs as the chart's ServiceAccount, with the permissions of its systems only.
#[derive(Clone)]
pub struct OperatorSpec {
    binary: PathBuf,
    user: String,
    kubeconfig: Option<PathBuf>,
    account: Option<Account>,
    flags: Vec<(String, String)>,
    env: Vec<(OsString, OsString)>,
    quiet: bool,
    intercepted: bool,
}

impl OperatorSpec {
    /// The operator's namespace, unless the flag `namespace` is set.
    pub const NAMESPACE: &str = "nodeyard-system";

    /// `binary` is `env!("CARGO_BIN_EXE_nodeyard")` in a test; `systems` is comma-separated.
    pub fn new(binary: impl Into<PathBuf>, systems: &str) -> Self {
        Self {
            binary: binary.into(),
            user: "nodeyard".into(),
            kubeconfig: None,
            account: None,
            flags: vec![],
            env: vec![],
            quiet: false,
            intercepted: false,
        }
        .flag("systems", systems)
        .flag("namespace", Self::NAMESPACE)
        .flag("leader-elect", "false")
        .flag("metrics-bind-address", "0")
        .flag("health-probe-bind-address", "0")
    }

    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = binary.into();
        self
    }

    /// Sets or replaces `--name=value`.
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.retain(|(existing, _)| existing != name);
        self.flags.push((name.into(), value.to_string()));
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Its name in the audit log, which is otherwise `nodeyard`.
    pub fn user(mut self, user: &str) -> Self {
        self.user = user.into();
        self
    }

    /// Runs it with these credentials instead of the chart's.
    pub fn kubeconfig(mut self, path: PathBuf) -> Self {
        self.kubeconfig = Some(path);
        self
    }

    /// Does not print its log when it is dropped. Tests leave this off: their output is shown only if they fail.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Passes its requests through a relay, so that [`Operator::kill_after_writes`] works.
    pub fn intercepted(mut self) -> Self {
        self.intercepted = true;
        self
    }

    /// What `nodeyard crds` prints.
    pub fn crds(&self) -> Result<String> {
        let output = Command::new(&self.binary).arg("crds").output().context("running nodeyard crds")?;
        ensure!(output.status.success(), "nodeyard crds failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Creates its namespace and starts it.
    pub async fn start(mut self, cluster: &Cluster) -> Result<Operator> {
        let flag = |wanted| self.flags.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value);
        cluster.create_namespace(flag("namespace")).await?;
        if self.kubeconfig.is_none() {
            let account = Account { namespace: flag("namespace").into(), name: self.user.clone() };
            self.kubeconfig = Some(account.create(cluster, flag("systems")).await?);
            self.account = Some(account);
        }
        let mut relay = None;
        if self.intercepted {
            let started =
                relay.insert(Relay::start(connect(Kubeconfig::read_from(self.credentials(cluster)?)?).await?, None)?);
            self.kubeconfig = Some(cluster.save_kubeconfig(&kubeconfig(json!({"server": started.url()}), json!({})))?);
        }
        let first = Arc::new(self.spawn(cluster)?);
        Ok(Operator { runs: Mutex::new(vec![first]), relay, spec: self, cluster: cluster.clone() })
    }

    fn credentials(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.kubeconfig.clone().map_or_else(|| cluster.kubeconfig(&self.user), Ok)
    }

    fn spawn(&self, cluster: &Cluster) -> Result<Process> {
        let mut command = Command::new(std::path::absolute(&self.binary)?);
        command.arg("run").arg("--kubeconfig").arg(self.credentials(cluster)?);
        command.args(self.flags.iter().map(|(name, value)| format!("--{name}={value}")));
        // Everything that it talks to is on loopback.
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        cluster.spawn(command.envs(self.env.iter().cloned()))
    }
}

pub struct Operator {
    /// The processes that it has been, oldest first.
    runs: Mutex<Vec<Arc<Process>>>,
    relay: Option<Relay>,
    spec: OperatorSpec,
    cluster: Cluster,
}

impl Operator {
    /// The current process: to kill, terminate or freeze.
    pub fn process(&self) -> Arc<Process> {
        self.runs.lock().last().cloned().expect("an operator starts with one run")
    }

    /// Kills the current process, if it still runs, and starts another.
    pub fn restart(&self) -> Result<()> {
        self.process().kill();
        self.relay.iter().for_each(Relay::disarm);
        self.add_replica()
    }

    /// Starts another process, which becomes the current one.
    pub fn add_replica(&self) -> Result<()> {
        self.runs.lock().push(Arc::new(self.spec.spawn(&self.cluster)?));
        Ok(())
    }

    /// What its requests to Kubernetes pass through.
    pub fn relay(&self) -> Result<&Relay> {
        self.relay.as_ref().context("the operator was not started as `intercepted`")
    }

    /// Has it killed once the API server has made `count` more of its writes, before it hears of the last. Events
    /// and leases do not count. Wait for that with `process().exited()`.
    pub fn kill_after_writes(&self, count: usize) -> Result<()> {
        self.relay()?.arm(count, self.process());
        Ok(())
    }

    /// Runs `scenario` while the operator is killed and restarted after each of its writes. Returns how often it was.
    pub async fn crashing_after_each_write(&self, scenario: impl Future<Output = Result<()>>) -> Result<usize> {
        let mut scenario = std::pin::pin!(scenario);
        let mut crashes = 0;
        loop {
            self.kill_after_writes(1)?;
            while self.process().exit_status().is_none() {
                if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(10), &mut scenario).await {
                    return outcome.and_then(|()| self.restart()).map(|()| crashes);
                }
            }
            let status = self.process().exited().await?;
            ensure!(status.code().is_none(), "the operator ended by itself ({status})");
            crashes += 1;
            self.restart()?;
        }
    }

    /// What it has printed, across restarts.
    pub fn log(&self) -> String {
        self.runs.lock().iter().map(|run| run.log()).collect::<Vec<_>>().join("--- restarted ---\n")
    }

    pub fn requests(&self) -> Result<Vec<Request>> {
        self.cluster.requests(&self.spec.user)
    }

    pub fn writes(&self) -> Result<Vec<Request>> {
        self.cluster.writes(&self.spec.user)
    }

    /// Fails if it has asked for what the chart does not allow. Dropping it, or one of its sandboxes, then panics.
    pub fn check_permissions(&self) -> Result<()> {
        self.spec.account.iter().try_for_each(|account| account.check(&self.cluster))
    }

    pub(crate) fn assert_permissions(&self) {
        match self.check_permissions() {
            Err(error) if std::thread::panicking() => eprintln!("{error:#}"),
            Err(error) => panic!("{error:#}"),
            Ok(()) => {}
        }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.process().kill();
        if !self.spec.quiet {
            eprintln!("--- the operator's log ---\n{}", tail(self.log().lines(), 200));
        }
        self.assert_permissions();
    }
}

/// A cluster with the operator's CRDs installed and the operator running.
pub struct Bed {
    pub operator: Arc<Operator>,
    pub cluster: Cluster,
}

impl Bed {
    pub async fn start(spec: OperatorSpec) -> Result<Self> {
        Self::start_on(Cluster::builder(), spec).await
    }

    pub async fn start_on(builder: crate::ClusterBuilder, spec: OperatorSpec) -> Result<Self> {
        let cluster = builder.crds(spec.crds()?).start().await?;
        Ok(Self { operator: Arc::new(spec.start(&cluster).await?), cluster })
    }

    /// A sandbox that keeps the operator running, and shows its log lines about the sandbox if the test fails.
    pub async fn sandbox(&self, name: &str) -> Result<Sandbox> {
        let sandbox = self.cluster.sandbox(name).await?;
        Ok(if self.operator.spec.quiet { sandbox } else { sandbox.showing(self.operator.clone()) })
    }
}

impl Deref for Bed {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
