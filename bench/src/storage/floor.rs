//! The floor. For each node it creates the LinstorSatellite and its three objects, waits for the pod, registers the
//! node and the pool, and writes one status. For the change it edits the LinstorSatellite, tells LINSTOR and writes one
//! status. It renders before the clock starts, reads nothing back and could not recover from a crash.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::runtime::wait::await_condition;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use nodeyard_api::piraeus::{LinstorCluster, LinstorSatelliteConfiguration, SATELLITE_FINALIZER};
use nodeyard_linstor::properties::POOL_BACKEND;
use nodeyard_linstor::{Code, Config, Encryption, NetInterface, NewPool, PropertyChange, ProviderKind, RateLimit};
use nodeyard_storage::render::{self, Images, Satellites, Settings};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::{AFTER, BEFORE, NAME, NAMESPACE, POOL, PROPERTY, configuration, linstor_cluster};

/// What it prints once it has started.
pub const WATCHING: &str = "watching";

const SATELLITES: &str = "/apis/piraeus.io/v1/linstorsatellites";
/// What stands for a node's name and its satellite's UID in the texts that are rendered ahead.
const NODE: &str = "the-node";
const UID: &str = "the-uid";
/// As many nodes as Nodeyard writes for at once.
const PARALLEL: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    kubeconfig: PathBuf,
    #[arg(long)]
    linstor: String,
}

struct Floor {
    client: Client,
    linstor: nodeyard_linstor::Client,
    satellite: String,
    /// Each with the path that it is posted to.
    objects: Vec<(String, String)>,
    turns: Semaphore,
}

pub async fn run(Options { kubeconfig, linstor }: Options) -> Result<()> {
    let client = crate::connect(&kubeconfig).await?;
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&Default::default()).await?;
    let addresses: HashMap<_, _> = nodes.iter().map(|node| (node.name_any(), watch::Sender::new(None))).collect();
    let floor = Floor::new(client.clone(), &linstor)?;

    let pods = watcher(Api::<Pod>::namespaced(client.clone(), NAMESPACE), watcher::Config::default());
    let follow = pods.applied_objects().err_into().try_for_each(async |pod| {
        if let Some((node, address)) = serving(&pod) {
            addresses.get(node).context("a pod is on no known node")?.send_replace(Some(address));
        }
        anyhow::Ok(())
    });
    let work = async {
        println!("{WATCHING}");
        await_condition(Api::all(client.clone()), NAME, |cluster: Option<&LinstorCluster>| cluster.is_some()).await?;
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "satellite"}});
        floor
            .create::<IgnoredAny>(&format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts"), account.to_string())
            .await?;
        try_join_all(addresses.iter().map(|(node, address)| floor.converge(node, address.subscribe()))).await?;

        let changed =
            |it: Option<&LinstorSatelliteConfiguration>| it.is_some_and(|it| it.metadata.generation > Some(1));
        await_condition(Api::all(client.clone()), NAME, changed).await?;
        try_join_all(addresses.keys().map(|node| floor.change(node))).await
    };
    // The watch never ends, so the process stays to be measured.
    tokio::try_join!(follow, work).map(drop)
}

fn serving(pod: &Pod) -> Option<(&str, IpAddr)> {
    let status = pod.status.as_ref()?;
    status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some((pod.spec.as_ref()?.node_name.as_ref()?, status.pod_ip.as_ref()?.parse().ok()?))
}

impl Floor {
    /// Its objects are Nodeyard's, so that Kubernetes has the same work with them.
    fn new(client: Client, url: &str) -> Result<Self> {
        let cluster = LinstorCluster::deserialize(linstor_cluster(url))?;
        let configuration = LinstorSatelliteConfiguration::deserialize(configuration(BEFORE))?;
        let satellites = Satellites::new(&cluster, [&configuration]).map_err(anyhow::Error::msg)?;
        let mut merged = satellites.render_with_all(NODE).map_err(|fault| anyhow::anyhow!("{fault}"))?;
        merged.object["metadata"]["finalizers"] = json!([SATELLITE_FINALIZER]);
        merged.satellite.metadata.uid = Some(UID.into());
        let rendered = render::satellite(&merged.satellite, "", &Images::builtin(), &Settings::new(NAMESPACE));
        let object = |mut object: Value| {
            let owner = json!({"apiVersion": "piraeus.io/v1", "kind": "LinstorSatellite", "name": NODE, "uid": UID});
            object["metadata"]["ownerReferences"] = json!([owner]);
            let (group, plural) =
                if object["kind"] == "DaemonSet" { ("apis/apps", "daemonsets") } else { ("api", "configmaps") };
            (format!("/{group}/v1/namespaces/{NAMESPACE}/{plural}"), object.to_string())
        };
        let unlimited = Config { rate_limit: RateLimit::per_second(0), ..Config::new(url.parse()?) };
        Ok(Self {
            client,
            linstor: nodeyard_linstor::Client::new(unlimited)?,
            satellite: merged.object.to_string(),
            objects: rendered.map_err(anyhow::Error::msg)?.objects.into_iter().map(object).collect(),
            turns: Semaphore::new(PARALLEL),
        })
    }

    async fn converge(&self, node: &str, mut address: watch::Receiver<Option<IpAddr>>) -> Result<()> {
        let turn = self.turns.acquire().await?;
        let created: Value = self.create(SATELLITES, self.satellite.replace(NODE, node)).await?;
        let uid = created["metadata"]["uid"].as_str().context("the satellite has no UID")?;
        for (path, object) in &self.objects {
            self.create::<IgnoredAny>(path, object.replace(NODE, node).replace(UID, uid)).await?;
        }
        drop(turn);

        let address = address.wait_for(Option::is_some).await?.context("the pod has no address")?;
        let _turn = self.turns.acquire().await?;
        let interface = NetInterface::new("default-ipv4", address, 3366, Encryption::Plain);
        self.linstor.create_node(node, &[interface], &[(PROPERTY.into(), BEFORE.into())].into()).await?;
        let props = [(POOL_BACKEND.into(), format!("/var/lib/linstor-pools/{POOL}"))].into();
        let pool = NewPool { name: POOL.into(), provider_kind: ProviderKind::File, props };
        while let Err(error) = self.linstor.create_pool(node, &pool).await {
            // LINSTOR knows no providers of a node until it has connected to it.
            ensure!(error.code() == Some(Code::PROVIDER_NOT_SUPPORTED), error);
            sleep(Duration::from_millis(10)).await;
        }
        self.report(node, 1).await
    }

    async fn change(&self, node: &str) -> Result<()> {
        let turn = self.turns.acquire().await?;
        let patch = Patch::Merge(json!({"spec": {"properties": [{"name": PROPERTY, "value": AFTER}]}}));
        let request = Request::new(SATELLITES).patch(node, &PatchParams::default(), &patch)?;
        self.client.request::<IgnoredAny>(request).await?;
        let change = PropertyChange { set: [(PROPERTY.into(), AFTER.into())].into(), ..PropertyChange::default() };
        self.linstor.modify_node(node, &change).await?;
        drop(turn);

        let _turn = self.turns.acquire().await?;
        self.report(node, 2).await
    }

    async fn report(&self, node: &str, generation: i64) -> Result<()> {
        let conditions = ["Applied", "Available", "Configured"].map(|kind| {
            json!({
                "type": kind,
                "status": "True",
                "reason": "AsExpected",
                "message": "",
                "observedGeneration": generation,
                "lastTransitionTime": "2000-01-01T00:00:00Z",
            })
        });
        let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
        let request = Request::new(SATELLITES).patch_subresource("status", node, &PatchParams::default(), &patch)?;
        Ok(self.client.request::<IgnoredAny>(request).await.map(drop)?)
    }

    async fn create<T: serde::de::DeserializeOwned>(&self, path: &str, object: String) -> Result<T> {
        Ok(self.client.request(Request::new(path).create(&PostParams::default(), object.into())?).await?)
    }
}
