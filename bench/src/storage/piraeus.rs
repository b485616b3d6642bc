//! Runs a binary of the Piraeus Operator at its best: with no admission calls, no lease and no debug logs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nodeyard_testbed::{Cluster, Process};
use serde_json::json;

use super::NAMESPACE;
use crate::meter::USER;

/// What it logs once its caches are filled.
pub const WATCHING: &str = "Starting workers";

const IMAGES: &str = "
base: registry.example
components:
  linstor-satellite: {image: piraeus-server, tag: v1}
  drbd-module-loader: {image: drbd9, tag: v1}
  drbd-reactor: {image: drbd-reactor, tag: v1}
  drbd-shutdown-guard: {image: drbd-shutdown-guard, tag: v1}";

pub async fn start(cluster: &Cluster, binary: &Path) -> Result<Process> {
    let images =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "images"}, "data": {"0": IMAGES}});
    cluster.apply_in(NAMESPACE, &images.to_string()).await?;

    // Nothing calls its webhook, but it does not start without a certificate for it.
    let directory = cluster.dir().join("k8s-webhook-server/serving-certs");
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("tls.crt"), identity.cert.pem())?;
    fs::write(directory.join("tls.key"), identity.signing_key.serialize_pem())?;

    let mut command = Command::new(std::path::absolute(binary)?);
    command.env("KUBECONFIG", cluster.kubeconfig(USER)?).env("TMPDIR", cluster.dir());
    command.args(["--namespace", NAMESPACE, "--image-config-map-name=images", "--linstor-api-qps=1000000"]);
    command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0", "--zap-devel=false"]);
    cluster.spawn(&mut command)
}
