//! The programs that the test bed runs: the user's where there are any, and otherwise pinned conda-forge builds.

use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{cargo, run, target_dir};

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

/// All of these programs are statically linked, so they need no other package.
const PACKAGES: &[Package] = &[
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubeadm"],
    },
    Package {
        file: "kustomize-5.8.1-ha8f183a_0.conda",
        sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        programs: &["kustomize"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
];

/// Returns a directory with a link to each program, after downloading those that are missing.
pub fn gather() -> Result<PathBuf> {
    let links = target_dir()?.join("assets");
    fs::create_dir_all(&links)?;
    let supplied = directory_in("KUBEBUILDER_ASSETS");
    for package in PACKAGES {
        for program in package.programs {
            let source = match supplied.as_ref().map(|dir| dir.join(program)).filter(|path| path.is_file()) {
                // Resolved, since the user's directory may be `links` itself.
                Some(path) => path.canonicalize()?,
                None => package.cached(program)?,
            };
            // By renaming, so that tests which are running never miss the link.
            let fresh = links.join(format!("{program}.{}", process::id()));
            symlink(source, &fresh)?;
            fs::rename(fresh, links.join(program))?;
        }
    }
    Ok(links)
}

impl Package {
    fn cached(&self, program: &str) -> Result<PathBuf> {
        let dir = cache_dir()?.join(self.file);
        if !dir.join(program).is_file() {
            ensure!(
                cfg!(all(target_os = "linux", target_arch = "x86_64")),
                "{program} can be downloaded only for Linux on x86-64; put it in a directory and name that in \
                 KUBEBUILDER_ASSETS"
            );
            self.download(&dir).with_context(|| format!("getting {program}"))?;
        }
        Ok(dir.join(program))
    }

    fn download(&self, dir: &Path) -> Result<()> {
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/downloader/Cargo.toml");
        let built = target_dir()?.join("downloader");
        run(cargo("build").args(["--locked", "--manifest-path", manifest, "--target-dir"]).arg(&built))?;
        eprintln!("Getting {} from conda-forge", self.file);
        run(Command::new(built.join("debug/downloader")).args([self.file, self.sha256]).arg(dir).args(self.programs))
    }
}

fn cache_dir() -> Result<PathBuf> {
    let caches = directory_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(caches.context("there is no home directory; set XDG_CACHE_HOME")?.join("nodeyard"))
}

/// `None` if the variable is unset or empty.
fn directory_in(variable: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(variable)?).ok()
}
