//! A single reading of storage, for a preview that is made outside the cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nodeyard_api::piraeus::ClusterReference;
use nodeyard_maintenance::Gate;
use nodeyard_maintenance::storage::Storage;
use nodeyard_runtime::view::Secret;
use nodeyard_runtime::{Error, Runtime};
use serde::de::DeserializeOwned;

use super::{Reader, prove, without_covered};
use crate::Options;
use crate::link::{SharedLinks, Volumes, services_of};
use crate::views::{ConfigMap, ControllerService};

/// What looks healthy counts as proven, so nothing may be granted on it.
pub async fn read_once(runtime: &Runtime, gate: &Gate, options: &Options) -> anyhow::Result<Storage> {
    let reader = Reader::new(runtime, gate.clone(), SharedLinks::new(runtime, options), options.clone());
    tokio::try_join!(reader.satellites.loaded(), reader.csi_nodes.loaded())?;
    let mut storage = Storage::default();
    for (cluster, nodes) in reader.nodes_by_cluster() {
        let listed = match cluster {
            Ok(cluster) if needs_link(&cluster, options) => directly(runtime, &reader.links, &cluster).await,
            Ok(cluster) => through_api_server(runtime, &cluster).await,
            Err(cause) => Err(anyhow!(cause)),
        };
        match listed {
            Ok(listed) => storage.clusters.push(prove(&listed, None, Instant::now(), Duration::ZERO)),
            Err(error) => {
                let cause = Arc::<str>::from(format!("{error:#}"));
                storage.unread.extend(nodes.into_iter().map(|node| (node, cause.clone())));
            }
        }
    }
    Ok(without_covered(storage))
}

fn needs_link(cluster: &ClusterReference, options: &Options) -> bool {
    cluster.external_controller.is_some() || options.linstor_controller_url.is_some()
}

async fn directly(runtime: &Runtime, links: &SharedLinks, cluster: &ClusterReference) -> anyhow::Result<Arc<Volumes>> {
    // The links would wait for these without end.
    runtime.cache::<ControllerService>().loaded().await?;
    runtime.cache::<Secret>().loaded().await?;
    runtime.cache::<ConfigMap>().loaded().await?;
    let link = links.get().await.connect(cluster).map_err(|trouble| anyhow!(trouble.message))?;
    link.volumes.latest().await.content().map_err(|trouble| anyhow!(trouble.message))
}

async fn through_api_server(runtime: &Runtime, cluster: &ClusterReference) -> anyhow::Result<Arc<Volumes>> {
    anyhow::ensure!(
        cluster.client_secret_name.is_empty(),
        "LINSTOR asks for a client certificate, which the API server's proxy cannot present \
         (see --linstor-controller-url)"
    );
    let (services, clusters) = (runtime.cache(), runtime.cache());
    tokio::try_join!(services.loaded(), clusters.loaded())?;
    let services = services_of(&cluster.name, &runtime.namespace, &services, &clusters);
    let proxy = services.first().and_then(|service| service.proxy_path());
    let proxy = proxy.with_context(|| {
        format!("LinstorCluster {:?} has no controller Service in namespace {}", cluster.name, runtime.namespace)
    })?;
    let nodes = get(runtime, &proxy, "nodes").await?;
    let (replicas, definitions) = tokio::try_join!(
        get(runtime, &proxy, "view/resources"),
        get(runtime, &proxy, "resource-definitions?with_volume_definitions=true"),
    )?;
    Ok(Arc::new(Volumes::new(nodes, replicas, definitions, Vec::new())))
}

async fn get<T: DeserializeOwned>(runtime: &Runtime, proxy: &str, path: &str) -> anyhow::Result<T> {
    let request = http::Request::get(format!("{proxy}/v1/{path}")).body(Vec::new())?;
    let reply = runtime.client.request(request).await.map_err(Error::from);
    reply.context("the API server's proxy to LINSTOR failed")
}
