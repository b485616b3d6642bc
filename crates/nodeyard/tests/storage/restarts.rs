//! Paced satellite restarts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use nodeyard_linstor_sim::{Simulator, VERSION, Volume};
use nodeyard_testbed::{Bed, StorageHosts, condition, eventually, eventually_within};
use serde_json::{Value, json};

use crate::site::{NAMESPACE, Site, becomes, named, operator, shared_bed, start_bed};

const NEXT_VERSION: &str = "1.40.0";

/// A spec with one pool, whose pods carry `annotations`.
fn spec(annotations: Value) -> Value {
    let template = json!({"metadata": {"annotations": annotations}});
    let patch = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "linstor-satellite"}, "spec": {"template": template}});
    json!({"storagePools": [{"name": "files", "fileThinPool": {}}], "patches": [{"patch": patch.to_string()}]})
}

fn revision(number: u8) -> Value {
    spec(json!({"revision": number.to_string()}))
}

fn crashing() -> Value {
    spec(json!({"testbed.nodeyard.dev/outcome": "crash-loop"}))
}

/// Satellites that all have a disk of the volume `data`, which the first uses.
struct Replicated {
    site: Site,
    nodes: usize,
}

impl Replicated {
    async fn new(bed: Arc<Bed>, name: &str) -> Result<Self> {
        let this = Self::on(Site::on(bed, Simulator::start().await?, name, 3).await?, 3);
        this.declare_all(&revision(1)).await?;
        this.add_volume().await?;
        Ok(this)
    }

    fn on(mut site: Site, nodes: usize) -> Self {
        site.hosts = StorageHosts::with_image_versions(&site.bed, &site.linstor, site.sandbox.name());
        site.linstor.set_speed(20);
        Self { site, nodes }
    }

    async fn add_volume(&self) -> Result<()> {
        self.all_ready().await?;
        let nodes: Vec<_> = (0..self.nodes).map(|index| self.site.node(index)).collect();
        let disks: Vec<_> = nodes.iter().map(String::as_str).collect();
        self.site.linstor.cluster().add_volume(&Volume { in_use_on: Some(disks[0]), ..Volume::new("data", &disks) });
        // Once a satellite has counted it, the gate has read it too.
        becomes(json!(1), async || Ok(self.site.status(0).await?["numberOfVolumes"].take())).await
    }

    /// The first comes last: once it has recovered from a bad change, the others must no longer be due for that.
    async fn declare_all(&self, spec: &Value) -> Result<()> {
        for index in (1..self.nodes).chain([0]) {
            self.site.declare(index, spec.clone()).await?;
        }
        Ok(())
    }

    async fn all_ready(&self) -> Result<()> {
        for index in 0..self.nodes {
            self.site.ready(index).await?;
        }
        becomes(json!([]), async || self.claims().await).await
    }

    async fn policy(&self, mut spec: Value) -> Result<()> {
        let name = self.site.sandbox.name();
        spec["nodeSelector"] = json!({"matchLabels": {"sandbox": name}});
        let metadata = json!({"name": name});
        let policy = json!({"apiVersion": "nodeyard.dev/v1alpha1", "kind": "MaintenancePolicy", "metadata": metadata, "spec": spec});
        self.site.bed.apply(&policy.to_string()).await?;
        let policies = self.site.bed.dynamic("nodeyard.dev/v1alpha1", "MaintenancePolicy", "").await?;
        self.site.bed.wait_for_condition(&policies, name, ("Ready", "True"), None).await.map(drop)
    }

    async fn waits_for(&self, index: usize, reason: &str) -> Result<()> {
        becomes(json!(reason), async || Ok(self.site.status(index).await?["restart"]["reason"].take())).await
    }

    /// How often each DaemonSet's template has been changed.
    async fn restarts(&self) -> Result<Value> {
        let mut counts = Vec::new();
        for index in 0..self.nodes {
            counts.push(self.site.daemon_set(index).await?["metadata"]["generation"].as_i64().context("none")? - 1);
        }
        Ok(json!(counts))
    }

    async fn node(&self, index: usize) -> Result<Node> {
        Ok(Api::<Node>::all(self.site.bed.client()).get(&self.site.node(index)).await?)
    }

    /// The purposes of the claims on all nodes.
    async fn claims(&self) -> Result<Value> {
        let mut purposes = Vec::new();
        for index in 0..self.nodes {
            let text = self.node(index).await?.annotations().get("nodeyard.dev/claims").cloned();
            let claims: Vec<Value> = serde_json::from_str(text.as_deref().unwrap_or("[]"))?;
            purposes.extend(claims.into_iter().map(|mut claim| claim["purpose"].take()));
        }
        Ok(json!(purposes))
    }

    /// Cuts the node's replication as soon as its satellite has been replaced.
    fn isolate_after_restart(&self, index: usize) {
        let (node, all): (_, Vec<_>) = (self.site.node(index), (0..self.nodes).map(|it| self.site.node(it)).collect());
        let mut before = self.site.linstor.cluster().satellite(&node).map(|satellite| satellite.address);
        self.site.linstor.observe(move |_, linstor| {
            if before.take_if(|before| linstor.satellite(&node).is_some_and(|it| it.address != *before)).is_some() {
                all.iter().filter(|&peer| *peer != node).for_each(|peer| linstor.cut_link(&node, peer));
            }
        });
    }

    fn mend(&self, index: usize) {
        (0..self.nodes)
            .for_each(|peer| self.site.linstor.cluster().mend_link(&self.site.node(index), &self.site.node(peer)));
    }

    fn upgrade_controller(&self) {
        let mut linstor = self.site.linstor.cluster();
        linstor.version = NEXT_VERSION.into();
        linstor.restart_controller();
    }
}

#[tokio::test]
async fn a_change_waits_for_each_node_to_recover_and_drains_the_one_in_use_last() -> Result<()> {
    let fleet = Replicated::new(shared_bed().await?, "paced").await?;
    let site = &fleet.site;
    // The order is only certain once the pacer has heard of all three.
    fleet.policy(json!({"drainBeforeSatelliteRestart": true, "paused": true})).await?;
    let containers = json!([{"name": "app", "image": "app"}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": {"nodeName": site.node(0), "containers": containers}});
    site.sandbox.apply(&pod.to_string()).await?;
    fleet.isolate_after_restart(1);
    fleet.declare_all(&revision(2)).await?;
    for index in 0..3 {
        fleet.waits_for(index, "Paused").await?;
    }
    fleet.policy(json!({"drainBeforeSatelliteRestart": true})).await?;

    site.says(1, "Ready", &["has restarted", "volume data is not in step"]).await?;
    assert_eq!((fleet.restarts().await?, fleet.claims().await?), (json!([0, 1, 0]), json!(["restart"])));
    site.held(2, "RestartQueued").await?;
    fleet.mend(1);

    site.says(0, "Ready", &["NodeMaintenance satellite-restart.paced-0", "bare"]).await?;
    assert_eq!(fleet.restarts().await?, json!([0, 1, 1]));
    site.sandbox.api::<Pod>().delete("bare", &Default::default()).await?;
    fleet.all_ready().await?;
    assert_eq!(fleet.restarts().await?, json!([1, 1, 1]));
    assert_ne!(fleet.node(0).await?.spec.and_then(|spec| spec.unschedulable), Some(true));
    Ok(())
}

#[tokio::test]
async fn a_bad_change_stops_at_the_first_node_and_undoing_it_frees_everything() -> Result<()> {
    let site = Site::new("canary", 3).await?;
    let fleet = Replicated::on(site, 3);
    fleet.declare_all(&revision(1)).await?;
    fleet.all_ready().await?;
    fleet.policy(json!({"paused": true, "stalledAfter": "1s"})).await?;
    fleet.declare_all(&crashing()).await?;
    for index in 0..3 {
        fleet.waits_for(index, "Paused").await?;
    }

    fleet.policy(json!({"stalledAfter": "1s"})).await?;
    let (bed, satellites) = (&fleet.site.bed, fleet.site.satellites());
    bed.wait_for_condition(&satellites, "canary-0", ("Stalled", "True"), Some("RestartFailed")).await?;
    assert!(fleet.site.held(2, "RolloutStopped").await?.contains("canary-0"));
    assert!(condition(&satellites.get("canary-2").await?, "Stalled").is_none());
    assert_eq!(fleet.restarts().await?, json!([1, 0, 0]));

    fleet.declare_all(&revision(1)).await?;
    fleet.all_ready().await?;
    assert_eq!(fleet.restarts().await?, json!([2, 0, 0]));
    Ok(())
}

#[tokio::test]
async fn a_renewed_certificate_restarts_the_satellite_through_the_gate() -> Result<()> {
    let fleet = Replicated::on(Site::new("renewal", 1).await?, 1);
    let issue = async |certificate: &str| {
        let data = json!({"tls.crt": certificate, "tls.key": "key"});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "renewal-0-tls"}, "stringData": data});
        fleet.site.bed.apply_in(NAMESPACE, &secret.to_string()).await
    };
    issue("first").await?;
    fleet.site.settle(0, json!({"internalTLS": {}})).await?;
    let pod = fleet.site.pod(0).await?.uid();

    fleet.policy(json!({"paused": true})).await?;
    issue("second").await?;
    fleet.site.held(0, "Paused").await?;
    assert_eq!(fleet.site.pod(0).await?.uid(), pod);
    fleet.policy(json!({})).await?;
    fleet.all_ready().await?;
    assert_ne!(fleet.site.pod(0).await?.uid(), pod);
    Ok(())
}

#[tokio::test]
async fn the_status_names_last_copies_and_resyncs() -> Result<()> {
    let fleet = Replicated::on(Site::new("exposed", 2).await?, 2);
    fleet.declare_all(&revision(1)).await?;
    fleet.add_volume().await?;
    let field = async |index, name: &str| anyhow::Ok(fleet.site.status(index).await?[name].take());

    fleet.site.linstor.cluster().cut_link("exposed-0", "exposed-1");
    becomes(json!(["data"]), async || Ok(field(0, "lastCopies").await?["volumes"].take())).await?;
    let last = field(0, "lastCopies").await?;
    assert!(last["count"] == 1 && last["since"].is_string(), "{last}");
    assert_eq!(field(1, "lastCopies").await?, Value::Null);
    fleet.site.linstor.set_speed(1);
    fleet.site.linstor.cluster().resync_time = Duration::from_secs(1000);
    fleet.mend(1);
    becomes(json!(1), async || Ok(field(1, "resyncs").await?["count"].take())).await?;
    fleet.site.linstor.cluster().resync_time = Duration::from_secs(1);
    becomes(json!([null, null]), async || Ok(json!([field(0, "lastCopies").await?, field(1, "resyncs").await?]))).await
}

#[tokio::test]
async fn satellites_follow_an_external_controller_one_at_a_time() -> Result<()> {
    // A version change would hold up the other tests of a shared cluster.
    let fleet = Replicated::new(Arc::new(start_bed(operator()).await?), "external").await?;
    let site = &fleet.site;
    site.edit_node(1, json!({"metadata": {"annotations": {"nodeyard.dev/priority": "1"}}})).await?;
    fleet.policy(json!({"paused": true})).await?;
    fleet.isolate_after_restart(1);
    fleet.upgrade_controller();
    for index in 0..3 {
        fleet.waits_for(index, "Paused").await?;
    }
    fleet.policy(json!({})).await?;

    site.says(1, "Ready", &["volume data is not connected to"]).await?;
    assert_eq!((fleet.restarts().await?, fleet.claims().await?), (json!([0, 1, 0]), json!(["versionChange"])));
    fleet.policy(json!({"paused": true})).await?;
    fleet.mend(1);
    fleet.all_ready().await?;
    assert_eq!(fleet.restarts().await?, json!([1, 1, 1]));
    Ok(())
}

#[tokio::test]
async fn a_version_change_waits_for_healthy_storage_and_survives_a_crash_after_each_write() -> Result<()> {
    let linstor = Simulator::start().await?;
    let operator = operator().flag("linstor-controller-url", linstor.url()).flag("drain-guards", "false").intercepted();
    let bed = Arc::new(start_bed(operator).await?);
    let fleet = Replicated::on(Site::on(bed.clone(), linstor, "version", 2).await?, 2);
    let site = &fleet.site;
    let declare = async |version: &str| {
        let image = json!({"image": "piraeus-server", "tag": format!("v{version}")});
        let images = json!({"base": "registry.example", "components": {"linstor-controller": image, "linstor-satellite": image}});
        let metadata = json!({"name": "piraeus-operator-image-config"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"9.yaml": images.to_string()}});
        bed.apply_in(NAMESPACE, &map.to_string()).await
    };
    let controller_has_moved = async || {
        let deployment = site.object("Deployment", "linstor-controller").await?;
        let image = &named(&deployment["spec"]["template"]["spec"]["containers"], "linstor-controller")["image"];
        anyhow::Ok(image.as_str().context("no image")?.ends_with(NEXT_VERSION))
    };
    declare(VERSION).await?;
    let pools = json!({"storagePools": [{"name": "files", "fileThinPool": {}}]});
    site.apply("LinstorSatelliteConfiguration", "pools", pools).await?;
    let off = json!({"enabled": false});
    let cluster = json!({"csiController": off, "csiNode": off, "highAvailabilityController": off, "affinityController": off, "nfsServer": off});
    site.apply("LinstorCluster", "version", cluster).await?;
    fleet.add_volume().await?;

    site.linstor.cluster().cut_link("version-0", "version-1");
    becomes(json!(1), async || Ok(site.status(0).await?["lastCopies"]["count"].take())).await?;
    declare(NEXT_VERSION).await?;
    let clusters = bed.dynamic("piraeus.io/v1", "LinstorCluster", "").await?;
    bed.wait_for_condition(&clusters, "version", ("Ready", "False"), Some("LastHealthyReplica")).await?;
    fleet.waits_for(1, "WaitingForController").await?;
    assert!(!controller_has_moved().await?);
    fleet.mend(1);

    let change = async {
        becomes(json!(true), async || Ok(json!(controller_has_moved().await?))).await?;
        let batches = site.object("ConfigMap", "linstor-version-change.version").await?["data"]["batches"].take();
        ensure!(batches == "version-1\nversion-0\n", "{batches}");
        ensure!(fleet.restarts().await? == json!([0, 0]) && fleet.claims().await? == json!(["versionChange"]));
        fleet.upgrade_controller();
        for expected in [json!([0, 1]), json!([1, 1])] {
            // Each of the many writes before a restart costs a new process.
            eventually_within(Duration::from_mins(10), "the next satellite restarts", || async {
                ensure!(fleet.restarts().await? == expected, "the restarts are not {expected}");
                Ok(())
            })
            .await?;
            ensure!(fleet.claims().await? != json!([]), "the cluster was let go");
        }
        eventually("the batches are gone", || async {
            ensure!(site.object("ConfigMap", "linstor-version-change.version").await?.is_null());
            Ok(())
        })
        .await
    };
    assert!(bed.operator.crashing_after_each_write(change).await? >= 8);
    fleet.all_ready().await?;
    assert_eq!(fleet.restarts().await?, json!([1, 1]));
    Ok(())
}
