//! Where the control plane's programs are.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// The path of `etcd`, `kube-apiserver`, `kubectl`, `kustomize` or the like, in `KUBEBUILDER_ASSETS`.
pub fn tool(name: &str) -> Result<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS")
        .context("KUBEBUILDER_ASSETS is not set; `cargo xtask test` downloads the control plane and sets it")?;
    let path = std::path::absolute(PathBuf::from(assets).join(name))?;
    anyhow::ensure!(path.is_file(), "{} is missing; `cargo xtask test` downloads it", path.display());
    Ok(path)
}
