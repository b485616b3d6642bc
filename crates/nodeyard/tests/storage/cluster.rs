//! `LinstorCluster` and `LinstorSatelliteConfiguration`. A cluster's objects have fixed names, so the tests take turns
//! on one control plane.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::events::v1::Event;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use nodeyard_linstor_sim::{Simulator, Volume};
use nodeyard_testbed::{Bed, Shared, condition, eventually};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::quiet::{falls_silent, listings};
use crate::site::{NAMESPACE, Site, becomes, named, operator, shared_bed, start_bed};

pub const CLUSTER: &str = "LinstorCluster";
const CONFIGURATION: &str = "LinstorSatelliteConfiguration";

/// A site whose satellites come from a LinstorCluster of its name.
pub struct Managed {
    site: Site,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Deref for Managed {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Managed {
    /// Waits for its turn, and clears away what the last test left.
    pub async fn new(name: &str, nodes: usize) -> Result<Self> {
        static BED: Shared<Bed> = Shared::new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let bed = BED.get(start_bed(operator())).await?;
        let turn = TURN.lock().await;
        // Until the operator has heard that the cluster is gone, it makes the satellites again.
        eventually("nothing is left", || async {
            let mut found = 0;
            for kind in [CLUSTER, "LinstorSatellite", CONFIGURATION, "LinstorNodeConnection"] {
                let api = bed.dynamic("piraeus.io/v1", kind, "").await?;
                for left in api.list(&ListParams::default()).await? {
                    found += 1;
                    api.delete_opt(&left.name_any(), &DeleteParams::default()).await?;
                    let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
                    // It may be gone by now.
                    let _ = api.patch(&left.name_any(), &PatchParams::default(), &release).await;
                }
            }
            ensure!(found == 0, "{found} objects were left");
            Ok(())
        })
        .await?;
        Ok(Self { site: Site::on(bed, Simulator::start().await?, name, nodes).await?, _turn: Some(turn) })
    }

    pub async fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        self.bed.dynamic("piraeus.io/v1", kind, "").await
    }

    /// Waits until `Ready` has this reason, and gives the status.
    pub async fn reaches(&self, kind: &str, name: &str, reason: &str) -> Result<Value> {
        let ready = ("Ready", if reason == "AsExpected" { "True" } else { "False" });
        Ok(self.bed.wait_for_condition(&self.api(kind).await?, name, ready, Some(reason)).await?.data["status"].take())
    }

    /// Applies a configuration and waits until the operator has it, so that no cluster comes up without it.
    pub async fn configure(&self, name: &str, spec: Value) -> Result<()> {
        self.apply(CONFIGURATION, name, spec).await?;
        self.reaches(CONFIGURATION, name, "AsExpected").await.map(drop)
    }

    pub async fn cluster_reaches(&self, reason: &str) -> Result<Value> {
        self.reaches(CLUSTER, self.sandbox.name(), reason).await
    }

    pub async fn settle_cluster(&self, spec: Value) -> Result<Value> {
        self.declare_cluster(spec).await?;
        self.cluster_reaches("AsExpected").await
    }

    /// The names of the satellites that are not being deleted.
    async fn members(&self) -> Result<Value> {
        let all = self.satellites().list(&ListParams::default()).await?.into_iter();
        Ok(all
            .filter(|satellite| satellite.metadata.deletion_timestamp.is_none())
            .map(|satellite| satellite.name_any())
            .collect())
    }
}

pub fn message(status: &Value, kind: &str) -> String {
    condition(&json!({"status": status}), kind).map_or_default(|found| found.message)
}

#[tokio::test]
async fn a_whole_cluster_comes_up_stays_quiet_and_goes_in_order() -> Result<()> {
    let linstor = Simulator::start().await?;
    let operator = operator().flag("linstor-controller-url", linstor.url()).flag("pull-secret", "registry");
    let site =
        Managed { site: Site::on(Arc::new(start_bed(operator).await?), linstor, "whole", 2).await?, _turn: None };
    site.configure("pools", json!({"storagePools": [{"name": "files", "fileThinPool": {}}]})).await?;
    let properties =
        json!([{"name": "DrbdOptions/Resource/on-no-quorum", "value": "io-error"}, {"name": "Aux/site", "value": "a"}]);
    site.apply(CLUSTER, "whole", json!({"properties": properties})).await?;
    site.cluster_reaches("AsExpected").await?;

    for (kind, name) in [
        ("Deployment", "linstor-controller"),
        ("Deployment", "linstor-csi-controller"),
        ("Deployment", "linstor-affinity-controller"),
        ("DaemonSet", "linstor-csi-node"),
        ("DaemonSet", "ha-controller"),
        ("DaemonSet", "linstor-csi-nfs-server"),
    ] {
        assert_eq!(site.object(kind, name).await?["metadata"]["ownerReferences"][0]["name"], "whole", "{name}");
    }
    assert_eq!(site.object("ServiceAccount", "satellite").await?["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_eq!(site.linstor_node(1)["props"]["Aux/topology/kubernetes.io/hostname"], "whole-1");
    let stored = site.linstor.cluster().admin("GET", "/v1/controller/properties", &Value::Null);
    let keys = ["DrbdOptions/Resource/on-no-quorum", "Aux/site", "DrbdOptions/AutoEvictAllowEviction"];
    assert_eq!(keys.map(|key| &stored[key]), ["io-error", "a", "false"]);

    site.linstor.cluster().add_volume(&Volume::new("data", &["whole-0", "whole-1"]));
    becomes(json!(["1.33.3", "2/2", 2, 2, 1, 0, "2/2048GiB"]), async || {
        let status = site.cluster_reaches("AsExpected").await?;
        let fields = [
            "version",
            "satellites",
            "runningSatellites",
            "scheduledSatellites",
            "numberOfVolumes",
            "numberOfSnapshots",
            "capacity",
        ];
        Ok(json!(fields.map(|field| &status[field])))
    })
    .await?;

    // The CSI controller keeps its own keys here.
    let exports = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "linstor-csi-nfs-server-reactor-config"}, "data": {"a": "b"}});
    site.bed.apply_in(NAMESPACE, &exports.to_string()).await?;
    falls_silent(&site, 3).await?;
    let (writes, calls) = (site.bed.operator.writes()?.len(), site.linstor.writes().len());
    site.bed.operator.restart()?;
    listings(&site.linstor, 4).await?;
    assert_eq!(site.bed.operator.writes()?[writes..], []);
    assert_eq!(site.linstor.writes()[calls..], []);

    site.apply(CLUSTER, "whole", json!({"nfsServer": {"enabled": false}, "csiController": {"replicas": 2}})).await?;
    site.cluster_reaches("AsExpected").await?;
    assert_eq!(site.object("DaemonSet", "linstor-csi-nfs-server").await?, Value::Null);
    assert_eq!(site.object("Deployment", "linstor-csi-controller").await?["spec"]["replicas"], 2);
    assert_eq!(site.linstor.cluster().admin("GET", "/v1/controller/properties", &Value::Null)["Aux/site"], Value::Null);

    site.api(CLUSTER).await?.delete("whole", &DeleteParams::default()).await?;
    becomes(json!(true), async || {
        Ok(json!(message(&site.cluster_reaches("Deleting").await?, "Ready").contains("(LastHealthyReplica)")))
    })
    .await?;
    assert_eq!(site.members().await?, json!([]));
    assert!(site.object("Deployment", "linstor-controller").await?.is_object());
    for index in 0..2 {
        site.edit_node(index, json!({"metadata": {"annotations": {"nodeyard.dev/override-storage-check": "data"}}}))
            .await?;
    }
    becomes(Value::Null, async || site.object("Deployment", "linstor-controller").await).await
}

#[tokio::test]
async fn taints_and_selectors_pick_the_nodes_but_never_stop_one_that_holds_data() -> Result<()> {
    let site = Managed::new("pick", 3).await?;
    site.bed.add_node(site.sandbox.node(3).taint("dedicated", "db", "NoSchedule")).await?;
    site.settle_cluster(json!({})).await?;
    assert_eq!(site.members().await?, json!(["pick-0", "pick-1", "pick-2"]));
    site.configure("pools", json!({"storagePools": [{"name": "files", "fileThinPool": {}}]})).await?;
    site.settle_cluster(json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]})).await?;
    // A NoSchedule taint keeps a new satellite away, and removes none.
    site.settle_cluster(json!({})).await?;
    assert_eq!(site.members().await?, json!(["pick-0", "pick-1", "pick-2", "pick-3"]));
    Api::<Node>::all(site.bed.client()).delete("pick-3", &DeleteParams::default()).await?;
    becomes(json!(["pick-0", "pick-1", "pick-2"]), async || site.members().await).await?;

    site.linstor.cluster().add_volume(&Volume { drbd: false, ..Volume::new("data", &["pick-0"]) });
    let pod = site.pod(0).await?.uid();
    site.linstor.set_available(false);
    site.cluster_reaches("ControllerUnavailable").await?;
    site.declare_cluster(json!({"nodeSelector": {"sandbox": "typo"}})).await?;
    site.cluster_reaches("StorageUnknown").await?;
    assert_eq!(site.members().await?, json!(["pick-0", "pick-1", "pick-2"]));

    site.linstor.set_available(true);
    let status = site.cluster_reaches("HoldsData").await?;
    assert!(message(&status, "Stalled").starts_with("LinstorSatellite pick-0: is no longer selected"));
    becomes(json!(["pick-0"]), async || site.members().await).await?;

    site.declare_cluster(json!({})).await?;
    becomes(json!("3/3"), async || Ok(site.cluster_reaches("AsExpected").await?["satellites"].take())).await?;
    assert_eq!(site.pod(0).await?.uid(), pod);
    Ok(())
}

#[tokio::test]
async fn deselected_nodes_are_evacuated_no_faster_than_the_limit() -> Result<()> {
    let site = Managed::new("limit", 3).await?;
    let pools = json!([{"name": "files", "fileThinPool": {}}]);
    site.configure("all", json!({"storagePools": pools, "deletionPolicy": "Evacuate"})).await?;
    site.settle_cluster(json!({})).await?;
    // No node is free to take a replica, so no evacuation ends.
    site.linstor.cluster().add_volume(&Volume::new("data", &["limit-0", "limit-1", "limit-2"]));

    let nobody = json!({"sandbox": "nobody"});
    site.declare_cluster(json!({"nodeSelector": nobody})).await?;
    site.cluster_reaches("BudgetExhausted").await?;
    assert_eq!(site.members().await?, json!(["limit-1", "limit-2"]));
    site.declare_cluster(json!({"nodeSelector": nobody, "maxConcurrentEvacuations": 2})).await?;
    site.cluster_reaches("BudgetExhausted").await?;
    assert_eq!(site.members().await?, json!(["limit-2"]));
    Ok(())
}

#[tokio::test]
async fn a_bad_configuration_or_patch_harms_only_what_it_touches() -> Result<()> {
    let site = Managed::new("harm", 2).await?;
    let on = |node: &str| json!({"kubernetes.io/hostname": node});
    let property = |value: &str| json!([{"name": "Aux/from", "value": value}]);
    let unmatched = json!({"patch": "[{op: remove, path: /spec}]", "target": {"kind": "Nothing"}});
    site.apply(CONFIGURATION, "a-all", json!({"properties": property("a"), "patches": [unmatched]})).await?;
    site.apply(CONFIGURATION, "b-one", json!({"nodeSelector": on("harm-1"), "properties": property("b")})).await?;
    site.configure("c-none", json!({"nodeSelector": on("other")})).await?;
    site.settle_cluster(json!({})).await?;
    let values = async || Ok(json!([0, 1].map(|index| site.linstor_node(index)["props"]["Aux/from"].take())));
    assert_eq!(values().await?, json!(["a", "b"]));

    // It was ready before there was a cluster, too.
    becomes(json!([["harm-0", "harm-1"], 2, true]), async || {
        let all = site.reaches(CONFIGURATION, "a-all", "AsExpected").await?;
        Ok(json!([all["appliedTo"], all["matched"], message(&all, "Applied").contains("spec.patches[0]")]))
    })
    .await?;
    let none = site.reaches(CONFIGURATION, "c-none", "AsExpected").await?;
    assert_eq!(condition(&json!({"status": none}), "Applied").context("no condition")?.reason, "NoNodeMatched");

    let broken = |kind: &str| json!([{"patch": "[{op: remove, path: /spec/absent}]", "target": {"kind": kind}}]);
    site.apply(CONFIGURATION, "b-one", json!({"nodeSelector": on("harm-1"), "patches": broken("DaemonSet")})).await?;
    site.apply(CONFIGURATION, "a-all", json!({"properties": property("new")})).await?;
    assert!(
        message(&site.reaches(CONFIGURATION, "b-one", "InvalidSpec").await?, "Stalled")
            .contains("b-one: spec.patches[0]")
    );
    site.reaches(CONFIGURATION, "a-all", "AsExpected").await?;
    becomes(json!(["new", "b"]), values).await?;

    // This renders, and the API server refuses the result.
    site.apply(
        CONFIGURATION,
        "b-one",
        json!({"nodeSelector": on("harm-1"), "podTemplate": {"spec": {"restartPolicy": "Never"}}}),
    )
    .await?;
    assert!(
        message(&site.reaches(CONFIGURATION, "b-one", "SatelliteNotApplied").await?, "Ready").contains("restartPolicy")
    );

    site.declare_cluster(
        json!({"csiController": {}, "highAvailabilityController": {}, "patches": broken("Deployment")}),
    )
    .await?;
    assert!(message(&site.cluster_reaches("InvalidSpec").await?, "Applied").contains("spec.patches[0]"));
    assert!(site.object("DaemonSet", "ha-controller").await?.is_object());
    assert_eq!(site.object("Deployment", "linstor-csi-controller").await?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn the_csi_driver_is_restarted_once_for_new_topology_keys() -> Result<()> {
    let site = Managed::new("csi", 1).await?;
    site.settle_cluster(json!({"csiNode": {}})).await?;
    // What the kubelet would write when the driver starts.
    let register = async || {
        let ours = json!({"name": "linstor.csi.linbit.com", "nodeID": "csi-0", "topologyKeys": ["kubernetes.io/hostname", "linbit.com/hostname"]});
        let spec = json!({"drivers": [ours, {"name": "other.example", "nodeID": "csi-0"}]});
        site.bed.apply(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "csi-0"}, "spec": spec}).to_string()).await
    };
    let drivers =
        ListParams::default().labels("app.kubernetes.io/component=linstor-csi-node,app.kubernetes.io/instance=csi");
    let driver = || {
        eventually("the driver runs", || async {
            let mut pods = site.pods().list(&drivers).await?.into_iter();
            Ok(pods.find(|pod| pod.metadata.deletion_timestamp.is_none()).context("no pod")?.uid())
        })
    };
    register().await?;
    let first = driver().await?;
    listings(&site.linstor, 2).await?;
    assert_eq!(driver().await?, first);

    site.edit_node(0, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "a"}}})).await?;
    let csi_nodes = site.bed.dynamic("storage.k8s.io/v1", "CSINode", "").await?;
    becomes(json!([false, true]), async || {
        let registered = csi_nodes.get("csi-0").await?.data["spec"]["drivers"].take();
        Ok(json!(["linstor.csi.linbit.com", "other.example"].map(|name| named(&registered, name).is_object())))
    })
    .await?;
    let second = driver().await?;
    assert_ne!(second, first);

    register().await?;
    site.cluster_reaches("TopologyMismatch").await?;
    assert_eq!(driver().await?, second);
    Ok(())
}

#[tokio::test]
async fn orphaning_a_cluster_leaves_its_satellites() -> Result<()> {
    let site = Managed::new("orphan", 1).await?;
    site.settle_cluster(json!({})).await?;
    let (clusters, satellite) = (site.api(CLUSTER).await?, site.ready(0).await?.uid());
    clusters.delete("orphan", &DeleteParams::orphan()).await?;
    becomes(Value::Null, async || Ok(json!(clusters.get_opt("orphan").await?))).await?;
    assert_eq!(site.members().await?, json!(["orphan-0"]));

    site.settle_cluster(json!({})).await?;
    let adopted = site.ready(0).await?;
    assert_eq!((adopted.uid(), adopted.owner_references().len()), (satellite, 1));
    Ok(())
}

#[tokio::test]
async fn what_a_deletion_has_orphaned_is_not_taken_back_while_the_watch_has_yet_to_report_it() -> Result<()> {
    let bed = Arc::new(start_bed(operator().intercepted()).await?);
    let site = Site::on(bed.clone(), Simulator::start().await?, "late", 1).await?;
    site.declare_cluster(json!({})).await?;
    let satellite = site.ready(0).await?.uid();

    bed.operator.relay()?.hold_watches(|path| Duration::from_hours(path.ends_with("/linstorclusters").into()));
    let clusters = bed.dynamic("piraeus.io/v1", "LinstorCluster", "").await?;
    clusters.delete("late", &DeleteParams::orphan()).await?;
    let owners = async || {
        let objects =
            [json!(site.satellites().get("late-0").await?), site.object("ServiceAccount", "satellite").await?];
        Ok(json!(objects.map(|mut object| object["metadata"]["ownerReferences"].take())))
    };
    becomes(json!([null, null]), owners).await?;
    listings(&site.linstor, 3).await?;
    assert_eq!(owners().await?, json!([null, null]));

    bed.operator.relay()?.hold_watches(|_| Duration::ZERO);
    becomes(Value::Null, async || Ok(json!(clusters.get_opt("late").await?))).await?;
    assert_eq!(site.ready(0).await?.uid(), satellite);
    Ok(())
}

#[tokio::test]
async fn a_wrong_storage_class_gets_an_event() -> Result<()> {
    let bed = shared_bed().await?;
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: wrong}, \
                  provisioner: linstor.csi.linbit.com, parameters: {placementCount: two}}";
    bed.apply(class).await?;
    eventually("the event is there", || async {
        let events =
            Api::<Event>::all(bed.client()).list(&ListParams::default().fields("regarding.name=wrong")).await?;
        ensure!(events.iter().any(|event| event.note.as_ref().is_some_and(|note| note.contains("placementCount"))));
        Ok(())
    })
    .await
}
