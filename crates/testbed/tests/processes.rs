//! The control plane's processes.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use nodeyard_testbed::{Cluster, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

/// Set when the test runs as its own child.
const VICTIM: &str = "NODEYARD_TESTBED_VICTIM";

#[tokio::test]
async fn nothing_outlives_a_parent_that_is_killed() -> Result<()> {
    if std::env::var_os(VICTIM).is_some() {
        let cluster = Cluster::builder().api_only().start().await?;
        println!("\n{} {}", cluster.url(), cluster.dir().display());
        // Its input ends only if the real test dies.
        return Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?);
    }

    let mut parent = Command::new(std::env::current_exe()?)
        .args(["--exact", "nothing_outlives_a_parent_that_is_killed", "--nocapture"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
    let announcement = loop {
        if let Some(rest) = lines.next_line().await?.context("it ended early")?.strip_prefix("https://") {
            break rest.to_owned();
        }
    };
    let (address, dir) = announcement.split_once(' ').unwrap();
    TcpStream::connect(address).await?;
    assert!(Path::new(dir).exists());

    parent.kill().await?;
    eventually("the API server and its directory are gone", || async {
        ensure!(TcpStream::connect(address).await.is_err(), "it still listens");
        ensure!(!Path::new(dir).exists(), "{dir} is still there");
        Ok(())
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_restarted_api_server_keeps_its_address_and_data() -> Result<()> {
    let cluster = Cluster::builder().api_only().start().await?;
    cluster.create_namespace("kept").await?;
    cluster.restart_api_server().await?;
    Api::<Namespace>::all(cluster.client()).get("kept").await?;
    Ok(())
}
