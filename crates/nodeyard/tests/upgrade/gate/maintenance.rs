//! `NodeMaintenance`.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use super::Linstor;
use crate::fleet::{Fleet, OUTCOME, is_cordoned};

const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[tokio::test]
async fn it_waits_drains_shields_the_node_and_gives_it_back() -> Result<()> {
    let fleet = Fleet::new("fan", 1).await?;
    fleet.pod("job", 0, json!({})).await?;
    fleet.pod("bare", 0, json!({"metadata": {"ownerReferences": []}})).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.maintain(0, json!({"drain": {"timeoutSeconds": 1}})).await?;
    assert!(fleet.until_maintenance(0, "PodNotEvictable").await?.ends_with("set drain.force"));
    let stalled = ("Stalled", "True");
    let held = fleet.bed.wait_for_condition(&fleet.maintenances(), "fan-0", stalled, Some("PodNotEvictable")).await?;
    assert_eq!(held.status.unwrap().pod.as_deref(), Some("fan/bare"));
    assert!(!fleet.is_cordoned(0).await?);

    fleet.maintain(0, json!({"drain": {"force": true}, "waitForCompletion": {"podSelector": "app=job"}})).await?;
    fleet.until_maintenance(0, "WaitingForJobs").await?;
    assert_eq!(fleet.workloads().await?.len(), 3);
    fleet.annotate_pod("job", OUTCOME, "succeeded").await?;
    fleet.until_maintenance(0, "Evicting").await?;
    fleet.let_go("slow").await?;
    fleet.until_maintenance(0, "Drained").await?;
    assert!(fleet.workloads().await?.is_empty() && fleet.node(0).await?.annotations().contains_key(NO_SCALE_DOWN));

    fleet.end_maintenance(0).await?;
    let node = fleet.node(0).await?;
    assert!(!is_cordoned(&node) && !node.annotations().contains_key(NO_SCALE_DOWN));
    Ok(())
}

#[tokio::test]
async fn it_inherits_an_upgrades_cordon_with_no_gap() -> Result<()> {
    let fleet = Fleet::new("heir", 1).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.roll(json!({})).await?;
    fleet.until_node(0, "pod-deletion-required", "Evicting").await?;
    fleet.maintain(0, json!({})).await?;
    assert!(fleet.until_maintenance(0, "HeldByOther").await?.contains("DriverUpgrade/heir"));

    fleet.let_go("slow").await?;
    fleet.until_maintenance(0, "Drained").await?;
    fleet.expect_drivers(&["2"]).await?;
    assert_eq!(fleet.history().await?.changes_of(is_cordoned), [false, true]);
    fleet.end_maintenance(0).await?;
    assert!(!fleet.is_cordoned(0).await?);
    Ok(())
}

#[tokio::test]
async fn a_second_node_is_not_cordoned_for_the_disruption_that_the_first_will_need() -> Result<()> {
    let fleet = Fleet::new("in-turn", 2).await?;
    for node in 0..2 {
        fleet.pod(&format!("db-{node}"), node, json!({"metadata": {"labels": {"app": "db"}}})).await?;
    }
    fleet.pod("job", 0, json!({})).await?;
    fleet.budget("keep-db", "db", 1).await?;
    fleet.maintain(0, json!({"waitForCompletion": {"podSelector": "app=job"}})).await?;
    fleet.until_maintenance(0, "WaitingForJobs").await?;
    fleet.maintain(1, json!({})).await?;
    fleet.until_maintenance(1, "DisruptionBudget").await?;
    assert!(!fleet.is_cordoned(1).await?);
    Ok(())
}

#[tokio::test]
async fn the_second_node_of_a_volume_waits_for_the_first_to_be_back() -> Result<()> {
    let fleet = Fleet::new("second", 3).await?;
    let linstor = Linstor::start(&fleet, 3).await?;
    fleet.maintain(0, json!({})).await?;
    fleet.until_maintenance(0, "Drained").await?;
    fleet.maintain(1, json!({})).await?;
    fleet.until_maintenance(1, "LastHealthyReplica").await?;

    linstor.reboot_into_resync(0);
    fleet.end_maintenance(0).await?;
    fleet.drivers_stay(&["1"; 3]).await?;
    assert!(!fleet.is_cordoned(1).await?);
    linstor.finish_resync();
    fleet.until_maintenance(1, "Drained").await.map(drop)
}

#[tokio::test]
async fn it_stops_when_uncordoned_names_a_missing_node_and_leaves_nothing_if_forced_away() -> Result<()> {
    let fleet = Fleet::new("odd", 2).await?;
    fleet.maintain(7, json!({})).await?;
    assert!(fleet.until_maintenance(7, "NodeNotFound").await?.contains("odd-7"));

    fleet.maintain(0, json!({})).await?;
    fleet.until_maintenance(0, "Drained").await?;
    fleet.cordon(0, false).await?;
    fleet.until_maintenance(0, "Uncordoned").await?;
    // Long enough for a pod that comes now to be taken for one that tolerates the cordon.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    fleet.pod("meanwhile", 0, json!({})).await?;
    fleet.cordon(0, true).await?;
    fleet.until_maintenance(0, "Drained").await?;
    assert!(fleet.workloads().await?.is_empty());
    fleet.end_maintenance(0).await?;

    // Invalid, so that the finalizer is not put back.
    fleet.maintain(1, json!({})).await?;
    fleet.until_maintenance(1, "Drained").await?;
    fleet.maintain(1, json!({"drain": {"podSelector": "a b"}})).await?;
    fleet.until_maintenance(1, "InvalidSpec").await?;
    let no_finalizer = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    fleet.maintenances().patch("odd-1", &PatchParams::default(), &no_finalizer).await?;
    fleet.maintenances().delete("odd-1", &DeleteParams::default()).await?;
    fleet.until_unmarked().await?;
    assert!(!fleet.is_cordoned(1).await?);
    Ok(())
}
