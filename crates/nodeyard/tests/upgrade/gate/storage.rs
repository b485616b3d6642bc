//! The storage rows.

use anyhow::{Result, ensure};
use k8s_openapi::api::events::v1::Event;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use nodeyard_maintenance::guard::DRAIN_HELD;
use nodeyard_testbed::eventually;
use serde_json::json;

use super::Linstor;
use crate::fleet::{CLAIMS, Fleet, OUTCOME, gpu, is_claimed};

const OVERRIDE: &str = "nodeyard.dev/override-storage-check";

#[tokio::test]
async fn a_rollout_waits_for_a_resync_and_never_takes_two_nodes_of_a_volume() -> Result<()> {
    let fleet = Fleet::new("resync", 4).await?;
    let linstor = Linstor::declare(&fleet, 4, false).await?;
    linstor.reboot_into_resync(0);
    linstor.simulator.set_available(true);
    fleet.until_guarded(&[0, 1, 2]).await?;
    fleet.roll(json!({"maxParallelUpgrades": 0})).await?;

    fleet.until_node(0, "upgrade-required", "Resyncing").await?;
    let message = fleet.until_node(1, "upgrade-required", "LastHealthyReplica").await?.message;
    assert!(message.contains("volume data") && message.contains("resync-0 is resyncing"), "{message}");
    fleet.until_node(2, "upgrade-required", "WouldLoseQuorum").await?;
    fleet.until_drivers(&["1", "1", "1", "2"]).await?;

    linstor.finish_resync();
    fleet.until_done("2").await?;
    let history = fleet.history().await?;
    assert_eq!(history.most_at_once(|node| is_claimed(node) && node.name_any() != "resync-3"), 1);
    assert!(linstor.simulator.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn without_a_reading_nothing_starts_and_an_override_is_used_once() -> Result<()> {
    let fleet = Fleet::new("unread", 4).await?;
    let linstor = Linstor::declare(&fleet, 3, false).await?;
    let drivers = json!([{"name": "linstor.csi.linbit.com", "nodeID": "unread-3"}]);
    let csi_node = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "unread-3"}, "spec": {"drivers": drivers}});
    fleet.apply(csi_node).await?;
    fleet.cordon(3, true).await?;
    eventually("a drain would be held as well", || async {
        ensure!(fleet.node(3).await?.annotations().contains_key(DRAIN_HELD));
        Ok(())
    })
    .await?;
    fleet.cordon(3, false).await?;
    fleet.roll(json!({})).await?;
    fleet.until_node(0, "upgrade-required", "StorageUnknown").await?;
    assert!(fleet.until_node(3, "upgrade-required", "StorageUnknown").await?.message.contains("no LinstorSatellite"));

    fleet.annotate(1, OVERRIDE, Some("unknown")).await?;
    fleet.until_drivers(&["1", "2", "1", "1"]).await?;
    assert!(!fleet.node(1).await?.annotations().contains_key(OVERRIDE));
    eventually("an event records it", || async {
        let params = ListParams::default().fields("regarding.name=unread-1,reason=StorageCheckOverridden");
        ensure!(!Api::<Event>::namespaced(fleet.bed.client(), "default").list(&params).await?.items.is_empty());
        Ok(())
    })
    .await?;

    linstor.simulator.set_available(true);
    fleet.until_drivers(&["2", "2", "2", "1"]).await
}

#[tokio::test]
async fn storage_is_asked_again_after_a_long_wait_and_before_the_first_eviction() -> Result<()> {
    let fleet = Fleet::new("recheck", 3).await?;
    let linstor = Linstor::start(&fleet, 3).await?;
    fleet.pod("job", 1, json!({})).await?;
    fleet.pod("trainer", 1, gpu()).await?;
    fleet.label(1, "canary", Some("true")).await?;
    fleet.release("2").await?;
    let policy = json!({"waitForCompletion": {"podSelector": "app=job"}});
    fleet.upgrade(json!({"nodeSelector": {"matchLabels": {"canary": "true"}}, "upgradePolicy": policy})).await?;
    fleet.until_node(1, "wait-for-jobs-required", "WaitingForJobs").await?;

    let long_ago = r#"[{"holder":"DriverUpgrade/recheck","purpose":"drain","since":"2020-01-01T00:00:00Z"}]"#;
    fleet.annotate(1, CLAIMS, Some(long_ago)).await?;
    linstor.reboot_into_resync(0);
    linstor.until_read().await?;
    fleet.annotate_pod("job", OUTCOME, "succeeded").await?;
    fleet.until_node(1, "wait-for-jobs-required", "LastHealthyReplica").await?;
    assert!(fleet.workloads().await?.contains(&"trainer".into()));

    linstor.finish_resync();
    fleet.until_drivers(&["1", "2", "1"]).await
}
