//! The Helm chart, whose ServiceAccount the operator runs as.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use crate::background::RUNTIME;
use crate::{Cluster, Request, audit, tool};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/nodeyard");
const SYSTEMS: [&str; 4] = ["upgrade", "storage", "pools", "oncall"];
/// A refused request is repeated for as long as the test waits.
const MOST_FAULTS: usize = 10;

/// Runs the real Helm with no cluster, and returns what it prints.
pub fn helm(arguments: &[&str]) -> Result<String> {
    output_of(Command::new(tool("helm")?).env_clear().args(arguments))
}

fn output_of(helm: &mut Command) -> Result<String> {
    let output = helm.output().context("running helm")?;
    ensure!(output.status.success(), "helm failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A ServiceAccount that the chart has made.
#[derive(Clone)]
pub(crate) struct Account {
    pub namespace: String,
    pub name: String,
}

impl Account {
    fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Creates it with the permissions of `systems`, which are comma-separated. Returns its kubeconfig.
    pub async fn create(&self, cluster: &Cluster, systems: &str) -> Result<PathBuf> {
        let Self { namespace, name } = self;
        let switches = SYSTEMS.map(|system| (system, json!(systems.split(',').any(|on| on == system))));
        let values = json!({
            "fullnameOverride": format!("{namespace}-{name}"),
            "serviceAccount": {"name": name},
            "systems": serde_json::Value::from_iter(switches),
            "crds": {"install": false},
        });
        let (only, values) = ("--show-only=templates/rbac.yaml", values.to_string());
        cluster.apply(&helm(&["template", CHART, only, "--namespace", namespace, "--set-json", &values])?).await?;
        cluster.save_kubeconfig(&cluster.service_account_kubeconfig(namespace, name).await?)
    }

    /// Fails if it has lacked a permission, however well the operator coped, or has read a Secret that is not its own.
    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let mut faults = Vec::new();
        for request in cluster.requests(&self.user())? {
            let Request { verb, resource, namespace, .. } = &request;
            let reads_secret = resource == "secrets" && matches!(verb.as_str(), "get" | "list" | "watch");
            if reads_secret && *namespace != self.namespace {
                faults.push(format!("read Secrets outside its namespace: {request}"));
            } else if request.code == 403 && request.group == "rbac.authorization.k8s.io" {
                faults.push(format!("may not grant what it does not hold: {request}"));
            } else if request.code == 403 && !self.is_allowed(cluster, &request)? {
                faults.push(format!("lacks a rule in charts/nodeyard/rbac for: {request}"));
            }
            if faults.len() == MOST_FAULTS {
                break;
            }
        }
        ensure!(faults.is_empty(), "the operator {}", faults.join("\n"));
        Ok(())
    }

    /// A 403 may also come from admission, or from an API server that has just started and not yet read the roles.
    fn is_allowed(&self, cluster: &Cluster, request: &Request) -> Result<bool> {
        let Request { verb, group, resource, namespace, name, .. } = request;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        if resource.is_empty() {
            // Discovery is open to every account.
            return Ok(true);
        }
        // A server-side apply that creates its object needs both verbs.
        let verbs = [verb.as_str()].into_iter().chain(request.uri.contains("force=true").then_some("create"));
        let review = async {
            let reviews = Api::<SubjectAccessReview>::all(cluster.client());
            for verb in verbs {
                let attributes = json!({
                    "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                    "namespace": namespace, "name": name,
                });
                let spec = json!({"user": self.user(), "resourceAttributes": attributes});
                let review = serde_json::from_value(json!({"metadata": {}, "spec": spec}))?;
                if !reviews.create(&PostParams::default(), &review).await?.status.is_some_and(|it| it.allowed) {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        // On a thread of its own, since this is called while dropping, inside a runtime.
        std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(review)).join()).expect("a review does not panic")
    }
}

impl Cluster {
    /// Runs the real Helm as an administrator, and returns what it prints.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        let mut helm = Command::new(tool("helm")?);
        helm.env_clear().env("KUBECONFIG", self.kubeconfig(audit::ADMIN)?).env("HOME", self.dir()).args(arguments);
        tokio::task::spawn_blocking(move || output_of(&mut helm)).await?
    }
}
