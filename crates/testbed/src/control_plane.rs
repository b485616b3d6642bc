//! The command lines of the real programs.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rcgen::KeyPair;

use crate::pki::Authority;
use crate::process::Workspace;
use crate::{audit, tool};

/// Sockets in the workspace, where only its owner can reach them. etcd wants their names shaped like `host:port`.
const ETCD_CLIENTS: &str = "unix://etcd:2379";
const ETCD_PEERS: &str = "unix://etcd:2380";

const CONTROLLERS: [&str; 14] = [
    "clusterrole-aggregation-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "statefulset-controller",
    "taint-eviction-controller",
];

const NO_RATE_LIMIT: [&str; 2] = ["--kube-api-qps=5000", "--kube-api-burst=10000"];

fn program(name: &str) -> Result<Command> {
    let mut command = Command::new(tool(name)?);
    // Memory is cheaper here than the time that Go spends collecting it.
    command.env("GOGC", "400").env("GOMEMLIMIT", "8GiB");
    Ok(command)
}

pub fn etcd() -> Result<Command> {
    let mut command = program("etcd")?;
    command
        // etcd 3.4 calls every processor but amd64 unsupported until told otherwise.
        .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")))
        .args(["--data-dir=etcd", "--heartbeat-interval=20", "--election-timeout=100"])
        .args(["--listen-client-urls", ETCD_CLIENTS, "--advertise-client-urls", ETCD_CLIENTS])
        .args(["--listen-peer-urls", ETCD_PEERS, "--initial-advertise-peer-urls", ETCD_PEERS])
        .arg(format!("--initial-cluster=default={ETCD_PEERS}"));
    Ok(command)
}

/// Writes the files that [`api_server`] names.
pub fn prepare_api_server(workspace: &Workspace, authority: &Authority) -> Result<()> {
    let (server, token_key) = (authority.server()?, KeyPair::generate()?);
    workspace.write("ca.crt", authority.pem())?;
    workspace.write("server.crt", server.certificate)?;
    workspace.write("server.key", server.key)?;
    workspace.write("tokens.key", token_key.serialize_pem())?;
    workspace.write("tokens.pub", token_key.public_key_pem())?;
    workspace.write("audit-policy.json", audit::policy().to_string())?;
    Ok(())
}

pub fn api_server(port: u16) -> Result<Command> {
    let mut command = program("kube-apiserver")?;
    command
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
        .arg(format!("--secure-port={port}"))
        .args(["--etcd-servers", ETCD_CLIENTS])
        .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt"])
        .args(["--service-account-signing-key-file=tokens.key", "--service-account-key-file=tokens.pub"])
        .args(["--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16"])
        .args(["--authorization-mode=RBAC", "--allow-privileged", "--profiling=false"])
        .args(["--audit-policy-file=audit-policy.json", "--audit-log-maxsize=100000", "--audit-log-path", audit::LOG])
        .args(["--enable-priority-and-fairness=false", "--max-requests-inflight=0"])
        .arg("--max-mutating-requests-inflight=0")
        // Pods need no service account to exist, and a node that registers as Ready takes pods at once.
        .arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
        // `exec` reaches the simulated kubelets at `localhost`, and as a WebSocket rather than translated to SPDY.
        .arg("--kubelet-preferred-address-types=InternalDNS")
        .arg("--feature-gates=TranslateStreamCloseWebsocketRequests=false");
    Ok(command)
}

pub fn controller_manager(kubeconfig: &Path) -> Result<Command> {
    let mut command = client_of_api_server("kube-controller-manager", kubeconfig)?;
    command
        .arg(format!("--controllers={}", CONTROLLERS.join(",")))
        // A simulated node reports its own death, so a busy machine must not be taken for one.
        .args(["--node-monitor-grace-period=1h", "--node-monitor-period=1s", "--node-eviction-rate=100"]);
    Ok(command)
}

pub fn scheduler(kubeconfig: &Path) -> Result<Command> {
    client_of_api_server("kube-scheduler", kubeconfig)
}

fn client_of_api_server(name: &str, kubeconfig: &Path) -> Result<Command> {
    let mut command = program(name)?;
    command.arg("--kubeconfig").arg(kubeconfig).args(["--leader-elect=false", "--secure-port=0"]).args(NO_RATE_LIMIT);
    Ok(command)
}
