//! The floor: one watch on pods, and for each node a cordon, the evictions, one deletion and an uncordon. It keeps no
//! record, checks no budget and could not recover from a crash.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::wait::await_condition;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;

use super::pods::{self, Pod, Residents, Role};
use super::{DRIVER, DRIVER_NAMESPACE};

/// What it prints once it has started.
pub const WATCHING: &str = "watching";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    kubeconfig: PathBuf,
    #[arg(long)]
    parallel: usize,
}

pub async fn run(Options { kubeconfig, parallel }: Options) -> Result<()> {
    let client = crate::connect(&kubeconfig).await?;
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&Default::default()).await?;
    let nodes: BTreeMap<_, _> =
        nodes.iter().map(|node| (node.name_any(), watch::Sender::<Residents>::default())).collect();

    let follow = pods::watch(client.clone()).try_for_each(async |sighting| {
        nodes.get(&sighting.node).context("a pod is on no known node")?.send_modify(|pods| pods.note(&sighting));
        Ok(())
    });
    let roll = async {
        println!("{WATCHING}");
        let changed = |driver: Option<&DaemonSet>| {
            driver.and_then(|driver| driver.status.as_ref()).is_some_and(|status| status.observed_generation > Some(1))
        };
        await_condition(Api::namespaced(client.clone(), DRIVER_NAMESPACE), DRIVER, changed).await?;
        let upgrades = stream::iter(&nodes).map(|(name, pods)| upgrade(&client, name, pods.subscribe()));
        upgrades.buffer_unordered(parallel).try_collect::<()>().await
    };
    // The watch never ends, so the process stays to be measured.
    tokio::try_join!(follow, roll).map(drop)
}

async fn upgrade(client: &Client, node: &str, mut pods: watch::Receiver<Residents>) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let workloads = Api::<Pod>::default_namespaced(client.clone());
    nodes.cordon(node).await?;

    // The scheduler may bind a pod just after the cordon.
    let mut evicted = HashSet::new();
    while pods.borrow().has(Role::Workload) {
        let due: Vec<_> =
            pods.borrow_and_update().with(Role::Workload).filter(|&pod| evicted.insert(pod.clone())).cloned().collect();
        try_join_all(due.iter().map(|pod| evict(&workloads, pod))).await?;
        pods.changed().await?;
    }

    let driver = pods.borrow().with(Role::OldDriver).next().cloned().context("a node has no driver")?;
    Api::<Pod>::namespaced(client.clone(), DRIVER_NAMESPACE).delete(&driver, &Default::default()).await?;
    pods.wait_for(|pods| pods.has(Role::NewDriver { ready: true })).await?;
    nodes.uncordon(node).await?;
    Ok(())
}

async fn evict(pods: &Api<Pod>, name: &str) -> Result<()> {
    let eviction = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let _: serde::de::IgnoredAny = pods.create_subresource("eviction", name, &Default::default(), &eviction).await?;
    Ok(())
}
