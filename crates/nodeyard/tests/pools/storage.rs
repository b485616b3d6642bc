//! Pools whose nodes hold replicas, judged by where the LINSTOR simulator knows the data to be.

use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_linstor_sim::{Simulator, Volume};
use nodeyard_testbed::{Cluster, Port, StorageHosts};

use super::*;

const OVERRIDE: &str = "nodeyard.dev/override-storage-check";

async fn linstor(yard: &Yard) -> Result<Simulator> {
    let linstor = Simulator::start().await?;
    linstor.set_speed(20);
    for count in 1..=2 {
        let group = json!({"name": format!("count-{count}"), "select_filter": {"place_count": count}});
        linstor.cluster().admin("POST", "/v1/resource-groups", &group);
    }
    yard.hypervisor.set(|it| it.linstor = Some(linstor.clone()));
    Ok(linstor)
}

fn add_volume(linstor: &Simulator, name: &str, disks: &[&str]) {
    linstor.cluster().add_volume(&Volume { group: &format!("count-{}", disks.len()), ..Volume::new(name, disks) });
}

async fn apply(yard: &Yard, kind: &str, name: &str, spec: Value) -> Result<()> {
    let object = json!({"apiVersion": "piraeus.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    yard.cluster.apply(&object.to_string()).await
}

async fn add_local_volume(yard: &Yard, name: &str, node: &str) -> Result<()> {
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": yard.name, "name": name},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    });
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
    yard.cluster.apply(&volume.to_string()).await
}

/// Leaves the VM with these hot-plugged volumes and no others.
async fn plug(yard: &Yard, vm: &str, claims: &[&str]) -> Result<()> {
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name, "hotpluggable": true}});
    let patch = json!({"spec": {"template": {"spec": {"volumes": Vec::from_iter(claims.iter().map(volume))}}}});
    yard.harvester.vms(&yard.name).patch(vm, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

/// The satellites have the default policy, `Retain`.
#[tokio::test]
async fn replicas_leave_a_node_before_its_vm_does() -> Result<()> {
    let pool = Pool::new("data").await?;
    let linstor = linstor(&pool).await?;
    let _hosts = StorageHosts::start(&pool.cluster, &linstor, "data");
    let source = json!({"hostDevices": ["/dev/disk/by-id/virtio-disk-1"]});
    let pools = json!({"storagePools": [{"name": "thin", "lvmThinPool": {}, "source": source}]});
    apply(&pool, "LinstorSatelliteConfiguration", "data", pools).await?;
    let mut cluster = json!({"nodeSelector": {"sandbox": "data"}, "externalController": {"url": linstor.url()}});
    for component in ["csiController", "csiNode", "highAvailabilityController", "affinityController", "nfsServer"] {
        cluster[component] = json!({"enabled": false});
    }
    apply(&pool, "LinstorCluster", "data", cluster).await?;
    pool.declare(3, json!({})).await?;
    let old = pool.settled(3, &[]).await?;
    let satellites = Api::<LinstorSatellite>::all(pool.cluster.client());
    for name in &old {
        pool.cluster.wait_for_condition(&satellites, name, ("Ready", "True"), None).await?;
    }
    add_volume(&linstor, "pair", &[&old[0], &old[1]]);
    add_volume(&linstor, "solo", &[&old[0]]);
    eventually("the operator has seen the volumes", || async {
        ensure!(satellites.get(&old[0]).await?.status.and_then(|it| it.usage.number_of_volumes) == Some(2));
        Ok(())
    })
    .await?;

    pool.hypervisor.crash(&old[0]).await?;
    pool.edit(json!({"repair": {"after": "1s"}})).await?;
    assert!(pool.held("LastHealthyReplica", true).await?.contains("solo"));
    stands_still(&pool, 3, 0).await?;
    edit_node(&pool, &old[0], json!({"metadata": {"annotations": {OVERRIDE: "solo"}}})).await?;
    let mended = pool.settled(3, &old[..1]).await?;
    assert_eq!(linstor.cluster().current_copies("pair").len(), 2);

    edit_node(&pool, &old[1], json!({"metadata": {"annotations": {"nodeyard.dev/priority": "1"}}})).await?;
    node_has(&pool, &old[1], "/metadata/annotations/nodeyard.dev~1priority", json!("1")).await?;
    let csi = json!({"driver": "linstor.csi.linbit.com", "volumeHandle": "pair"});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": csi});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pair"}, "spec": spec});
    pool.cluster.apply(&volume.to_string()).await?;
    add_local_volume(&pool, "early", &old[1]).await?;
    edit_node(&pool, &old[1], json!({"metadata": {"annotations": {OVERRIDE: "early"}}})).await?;
    pool.edit(json!({"replicas": 2})).await?;
    // Marked before the drain, and held there until its workload has moved or, as here, is gone.
    node_has(&pool, &old[1], "/spec/unschedulable", json!(true)).await?;
    let volumes = pool.cluster.dynamic("v1", "PersistentVolume", "").await?;
    let marks = volumes.get("pair").await?.metadata.annotations.unwrap_or_default();
    assert!(marks.contains_key(&format!("wait-for-reattach.evacuation.piraeus.io/{}", old[1])), "{marks:?}");
    add_local_volume(&pool, "late", &old[1]).await?;
    plug(&pool, &old[1], &["pvc-1"]).await?;
    volumes.delete("pair", &Default::default()).await?;

    // The evacuation leaves the pool both the override that its grant took, and one that is given after its end.
    pool.cluster.wait_for_condition(&satellites, &old[1], ("SatelliteEvacuated", "True"), None).await?;
    assert!(pool.held("LocalVolume", false).await?.ends_with(&format!("{OVERRIDE}=late")));
    edit_node(&pool, &old[1], json!({"metadata": {"annotations": {OVERRIDE: "late"}}})).await?;
    pool.held("Unplugging", false).await?;
    plug(&pool, &old[1], &[]).await?;
    let last = pool.settled(2, &old[1..2]).await?;
    assert!(last.iter().all(|name| mended.contains(name)));
    assert_eq!(linstor.cluster().current_copies("pair"), last);

    pool.edit(json!({"replicas": 1})).await?;
    let message = pool.held("NowhereToEvacuate", false).await?;
    let leaving = message.split(':').next().unwrap();
    node_has(&pool, leaving, "/spec/unschedulable", Value::Null).await?;
    pool.edit(json!({"replicas": 2})).await?;
    assert_eq!(pool.settled(2, &[]).await?, last);
    eventually("LINSTOR has only those nodes, as they were", || async {
        let nodes = linstor.cluster().admin("GET", "/v1/nodes", &Value::Null);
        ensure!(nodes.as_array().map(Vec::len) == Some(2) && !nodes.to_string().contains("AutoplaceTarget"), "{nodes}");
        Ok(())
    })
    .await?;
    assert_eq!(pool.hypervisor.history().deleted_with_storage, [""; 0]);
    Ok(())
}

/// As when Piraeus manages the storage.
#[tokio::test]
async fn with_the_storage_system_off_a_vm_stays_until_linstor_is_known_to_be_rid_of_it() -> Result<()> {
    let metrics = Port::reserve()?;
    let operator = operator("pools").flag("metrics-bind-address", metrics.address());
    let (world, bed) = tokio::try_join!(world(), Bed::start_on(Cluster::builder().api_only(), operator))?;
    let yard = Yard::new(&bed, &world.1, "unmanaged").await?;
    yard.declare(1, json!({})).await?;
    let name = yard.settled(1, &[]).await?.remove(0);
    let linstor = linstor(&yard).await?;
    linstor.cluster().add_storage_node(&name, [127, 0, 0, 9].into());
    add_volume(&linstor, "solo", &[&name]);
    linstor.set_available(false);
    let reference = json!({"name": "theirs", "externalController": {"url": linstor.url()}});
    apply(&yard, "LinstorSatellite", &name, json!({"clusterRef": reference})).await?;
    eventually("the pool knows that the node has storage", || async {
        ensure!(yard.status().await?["machines"][0]["hadStorage"] == true);
        Ok(())
    })
    .await?;

    yard.edit(json!({"replicas": 0})).await?;
    yard.held("StorageUnknown", false).await?;
    linstor.set_available(true);
    yard.held("StorageNotEvacuated", false).await?;
    node_has(&yard, &name, "/spec/unschedulable", Value::Null).await?;
    eventually("the metrics show it", || async {
        let page = reqwest::get(format!("http://{}/metrics", metrics.address())).await?.text().await?;
        ensure!(page.contains(r#"nodeyard_pool_machines{pool="unmanaged",phase="Retiring"} 1"#), "{page}");
        ensure!(page.contains(r#"nodeyard_pool_replicas{pool="unmanaged",state="desired"} 0"#), "{page}");
        Ok(())
    })
    .await?;

    // The satellite is all that said where LINSTOR is.
    let satellites = Api::<LinstorSatellite>::all(bed.client());
    satellites.delete(&name, &Default::default()).await?;
    eventually("the pool misses the controller", || async {
        let message = yard.held("StorageUnknown", false).await?;
        ensure!(message.contains("no LINSTOR controller is known"), "{message}");
        Ok(())
    })
    .await?;
    stands_still(&yard, 1, 0).await?;

    apply(&yard, "LinstorSatellite", &name, json!({"clusterRef": reference})).await?;
    linstor.cluster().admin("DELETE", &format!("/v1/nodes/{name}"), &Value::Null);
    yard.settled(0, &[]).await?;
    assert_eq!(yard.hypervisor.history().deleted_with_storage, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_node_with_a_local_volume_stays_and_a_hot_plugged_one_is_let_go_first() -> Result<()> {
    let (pool, nodes) = Pool::grown("local", 1, json!({})).await?;
    add_local_volume(&pool, "local", &nodes[0]).await?;
    plug(&pool, &nodes[0], &["pvc-1"]).await?;
    pool.edit(json!({"replicas": 0})).await?;
    assert!(pool.held("LocalVolume", false).await?.contains(&format!("{OVERRIDE}=local")));

    edit_node(&pool, &nodes[0], json!({"metadata": {"annotations": {OVERRIDE: "local"}}})).await?;
    pool.held("Unplugging", false).await?;
    plug(&pool, &nodes[0], &[]).await?;
    pool.settled(0, &[]).await.map(drop)
}
