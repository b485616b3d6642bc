//! Stands in for the controller manager, the scheduler and the kubelets, with two writes for each pod. The real
//! DaemonSet controller looks at every node for every DaemonSet, and storage has a DaemonSet for each node.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PartialObjectMeta, Patch};
use kube::core::Request;
use kube::{Api, Resource, ResourceExt};
use nodeyard_linstor_sim::{Satellite, Simulator};
use nodeyard_runtime::{Cache, Change, Meta, View};
use nodeyard_testbed::Cluster;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects::{self, Template};
use crate::upgrade::{DRIVER, DRIVER_NAMESPACE, driver};

/// The driver's, one that uses a GPU, and others. The satellite's comes on top.
pub const PODS_PER_NODE: usize = 10;
const REPLICAS: usize = 20;
const NAMESPACES: usize = 20;
const PARALLEL: usize = 16;
/// The simulator looks at every node whenever its clock moves, so that is not left to each request.
const LINSTOR_TICK: Duration = Duration::from_millis(500);
const NODES: &str = "/api/v1/nodes";
const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";

pub struct Fleet {
    pub cluster: Cluster,
    pub linstor: Simulator,
    nodes: Mutex<BTreeSet<String>>,
    /// The UID and generation of the driver's DaemonSet.
    driver: Mutex<(String, i64)>,
    nodes_made: AtomicUsize,
    workloads_made: AtomicUsize,
    pods_made: AtomicU32,
    drivers_replaced: AtomicUsize,
}

#[derive(Clone, Deserialize)]
struct DriverPod {
    metadata: Meta,
}

#[derive(Clone, Deserialize)]
struct SatelliteSet {
    metadata: Meta,
}

impl View for DriverPod {
    type Kind = PartialObjectMeta<Pod>;

    const LABEL_SELECTOR: Option<&str> = Some("app=driver");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl View for SatelliteSet {
    type Kind = PartialObjectMeta<DaemonSet>;

    const LABEL_SELECTOR: Option<&str> = Some("app.kubernetes.io/component=linstor-satellite");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

enum Chore {
    ReplaceDriver(Meta),
    StartSatellite(Meta),
}

impl Fleet {
    pub async fn new(cluster: Cluster) -> Result<Self> {
        let linstor = Simulator::start().await?;
        linstor.set_speed(0);
        for namespace in (0..NAMESPACES).map(namespace).chain([DRIVER_NAMESPACE.into()]) {
            cluster.create_namespace(&namespace).await?;
        }
        let fleet = Self {
            cluster,
            linstor,
            nodes: Mutex::default(),
            driver: Mutex::default(),
            nodes_made: AtomicUsize::default(),
            workloads_made: AtomicUsize::default(),
            pods_made: AtomicU32::default(),
            drivers_replaced: AtomicUsize::default(),
        };
        fleet.change_driver().await?;
        Ok(fleet)
    }

    /// Gives each satellite's DaemonSet a pod, and replaces each driver pod that is deleted. It ends only by failing.
    pub async fn run(&self) -> Result<()> {
        let (for_drivers, chores) = mpsc::unbounded();
        let for_satellites = for_drivers.clone();
        let drivers = Cache::<DriverPod>::start(self.cluster.client(), Some(DRIVER_NAMESPACE));
        drivers.on_change(move |change| {
            if let Change::Deleted(pod) = change {
                let _ = for_drivers.unbounded_send(Chore::ReplaceDriver(pod.metadata.clone()));
            }
        });
        let satellites = Cache::<SatelliteSet>::start(self.cluster.client(), None);
        satellites.on_change(move |change| {
            if let Change::Added(set) = change {
                let _ = for_satellites.unbounded_send(Chore::StartSatellite(set.metadata.clone()));
            }
        });
        let work = chores.map(Ok).try_for_each_concurrent(PARALLEL, async |chore| match chore {
            Chore::ReplaceDriver(old) => self.replace_driver(node_in(&old.name)?).await,
            Chore::StartSatellite(set) => self.start_satellite(&set).await,
        });
        let tick = async {
            loop {
                tokio::time::sleep(LINSTOR_TICK).await;
                self.linstor.cluster().advance(LINSTOR_TICK);
            }
        };
        tokio::select! {
            outcome = work => outcome?,
            () = tick => {}
        }
        bail!("the watches ended")
    }

    pub fn nodes(&self) -> Vec<String> {
        self.nodes.lock().iter().cloned().collect()
    }

    pub fn drivers_replaced(&self) -> usize {
        self.drivers_replaced.load(Relaxed)
    }

    pub async fn add_nodes(&self, count: usize) -> Result<()> {
        stream::iter(0..count).map(Ok).try_for_each_concurrent(PARALLEL, |_| self.add_node()).await
    }

    /// As when its machine is destroyed.
    pub async fn remove_node(&self, node: &str) -> Result<()> {
        self.nodes.lock().remove(node);
        self.linstor.cluster().power_off(node);
        for path in [NODES, CSI_NODES] {
            self.cluster.client().request_text(Request::new(path).delete(node, &Default::default())?).await?;
        }
        for pod in self.pods_on(node, "").await? {
            self.delete(&pod).await?;
        }
        Ok(())
    }

    /// Replaces one of the node's pods with one of a new Deployment.
    pub async fn redeploy(&self, node: &str) -> Result<()> {
        let pods = self.pods_on(node, "pod-template-hash,!gpu").await?;
        self.delete(pods.first().context("a node has no workload")?).await?;
        self.start_workload(node, 0).await
    }

    pub async fn heartbeat(&self, node: &str) -> Result<()> {
        let conditions = objects::node_conditions(&Timestamp::now().to_string());
        self.set_status(NODES, node, &json!({"status": {"conditions": conditions}})).await
    }

    /// The DaemonSet that [`change_driver`](Self::change_driver) will apply next.
    pub fn next_driver(&self) -> String {
        driver(&format!("driver:{}", self.driver.lock().1 + 1))
    }

    pub async fn change_driver(&self) -> Result<()> {
        self.cluster.apply(&self.next_driver()).await?;
        let set = Api::<DaemonSet>::namespaced(self.cluster.client(), DRIVER_NAMESPACE).get(DRIVER).await?;
        let (uid, generation) = set.uid().zip(set.metadata.generation).context("the DaemonSet has no identity")?;
        let revision = json!({
            "metadata": {
                "name": format!("{DRIVER}-{generation}"),
                "labels": driver_labels(generation),
                "ownerReferences": [set.controller_owner_ref(&())],
            },
            "revision": generation,
            "data": {"spec": {"template": set.spec.map(|spec| spec.template)}},
        });
        let apps = format!("/apis/apps/v1/namespaces/{DRIVER_NAMESPACE}");
        self.create(&format!("{apps}/controllerrevisions"), &revision).await?;
        *self.driver.lock() = (uid, generation);
        self.set_status(&format!("{apps}/daemonsets"), DRIVER, &json!({"status": {"observedGeneration": generation}}))
            .await
    }

    async fn add_node(&self) -> Result<()> {
        let index = self.nodes_made.fetch_add(1, Relaxed);
        let name = format!("node-{index:05}");
        self.create(NODES, &objects::node(&name, index)).await?;
        self.create(CSI_NODES, &objects::csi_node(&name)).await?;
        self.start_driver_and_user(&name).await?;
        for _ in 2..PODS_PER_NODE {
            self.start_workload(&name, 0).await?;
        }
        self.nodes.lock().insert(name);
        Ok(())
    }

    async fn replace_driver(&self, node: &str) -> Result<()> {
        if self.nodes.lock().contains(node) {
            self.start_driver_and_user(node).await?;
            self.drivers_replaced.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    async fn start_driver_and_user(&self, node: &str) -> Result<()> {
        let (uid, generation) = self.driver.lock().clone();
        let (namespace, owner) = (DRIVER_NAMESPACE.into(), ("DaemonSet", DRIVER.into(), uid));
        self.start(&Template { namespace, owner, labels: driver_labels(generation), gpus: 0 }, node, |_| {}).await?;
        self.start_workload(node, 1).await
    }

    async fn start_workload(&self, node: &str, gpus: u8) -> Result<()> {
        let number = self.workloads_made.fetch_add(1, Relaxed) / REPLICAS;
        let mut template = Template::workload(namespace(number % NAMESPACES), number, gpus);
        if gpus > 0 {
            template.labels["gpu"] = "true".into();
        }
        self.start(&template, node, |_| {}).await
    }

    async fn start_satellite(&self, set: &Meta) -> Result<()> {
        let node = node_in(&set.name)?;
        let template = Template {
            namespace: set.namespace().unwrap_or_default().into(),
            owner: ("DaemonSet", set.name.to_string(), set.uid.to_string()),
            labels: set.labels.iter().chain([("pod-template-generation", "1")]).collect(),
            gpus: 0,
        };
        let listen = |address: Ipv4Addr| self.linstor.cluster().start_satellite(Satellite::new(node, address.into()));
        self.start(&template, node, listen).await
    }

    /// `run` is given the pod's address before the pod is ready.
    async fn start(&self, template: &Template, node: &str, run: impl FnOnce(Ipv4Addr)) -> Result<()> {
        let serial = self.pods_made.fetch_add(1, Relaxed);
        let (path, name) = (pods_in(&template.namespace), format!("{}-{serial:05x}.{node}", stem(&template.owner.1)));
        self.create(&path, &template.pod(&name, node)).await?;
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 16, 0, 0).to_bits() + serial);
        run(address);
        self.set_status(&path, &name, &objects::running(address)).await
    }

    async fn pods_on(&self, node: &str, labels: &str) -> Result<Vec<PartialObjectMeta<Pod>>> {
        let params = ListParams::default().fields(&format!("spec.nodeName={node}")).labels(labels).match_any();
        Ok(Api::<Pod>::all(self.cluster.client()).list_metadata(&params).await?.items)
    }

    async fn delete(&self, pod: &PartialObjectMeta<Pod>) -> Result<()> {
        let pods = Request::new(pods_in(&pod.namespace().unwrap_or_default()));
        match self.cluster.client().request_text(pods.delete(&pod.name_any(), &Default::default())?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    async fn create(&self, path: &str, object: &Value) -> Result<()> {
        let request = Request::new(path).create(&Default::default(), serde_json::to_vec(object)?)?;
        Ok(self.cluster.client().request_text(request).await.map(drop)?)
    }

    async fn set_status(&self, path: &str, name: &str, patch: &Value) -> Result<()> {
        let request =
            Request::new(path).patch_subresource("status", name, &Default::default(), &Patch::Merge(patch))?;
        Ok(self.cluster.client().request_text(request).await.map(drop)?)
    }
}

fn namespace(number: usize) -> String {
    format!("team-{number}")
}

fn pods_in(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

fn driver_labels(generation: i64) -> Value {
    json!({"app": DRIVER, "controller-revision-hash": format!("{generation:010x}")})
}

/// Our pods, like the satellites' DaemonSets, are named `<stem>.<node>`.
fn node_in(name: &str) -> Result<&str> {
    Ok(name.split_once('.').with_context(|| format!("{name} names no node"))?.1)
}

fn stem(name: &str) -> &str {
    name.split_once('.').map_or(name, |(stem, _)| stem)
}
