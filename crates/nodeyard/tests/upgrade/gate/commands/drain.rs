//! `nodeyard drain` and `nodeyard release`.

use anyhow::Result;
use serde_json::json;

use super::{fleet, says};

#[tokio::test]
async fn a_drain_succeeds_only_once_the_node_is_drained_and_can_be_repeated() -> Result<()> {
    let fleet = fleet("desk", 1).await?;
    fleet.pod("bare", 0, json!({"metadata": {"ownerReferences": []}})).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.run("drain desk-0 --reason=fan --no-wait").await?;
    fleet.until_maintenance(0, "PodNotEvictable").await?;
    says(&fleet.run_in_vain("drain desk-0 --timeout=300ms").await?, "node desk-0 is not drained yet")?;

    // As with `nodeyard drain desk-0 | head -0`.
    let mut unread = fleet.command("drain desk-0 --force")?.spawn()?;
    drop(unread.stdout.take());
    fleet.until_maintenance(0, "Evicting").await?;
    assert!(unread.try_wait()?.is_none());
    fleet.let_go("slow").await?;
    assert!(unread.wait().await?.success());
    assert!(fleet.is_cordoned(0).await? && fleet.workloads().await?.is_empty());

    let writes = fleet.bed.writes("desk")?.len();
    says(&fleet.run("drain desk-0").await?, "Node desk-0 is drained")?;
    assert_eq!(fleet.bed.writes("desk")?.len(), writes);
    let spec = fleet.maintenances().get("desk-0").await?.spec;
    assert!(spec.reason.as_deref() == Some("fan") && spec.drain.force);

    says(&fleet.run("release desk-0").await?, "deleted Node desk-0 is uncordoned")?;
    assert!(!fleet.is_cordoned(0).await?);
    says(&fleet.run("release desk-0").await?, "There is no NodeMaintenance desk-0")
}

#[tokio::test]
async fn a_release_says_who_keeps_the_cordon_and_bad_input_files_nothing() -> Result<()> {
    let fleet = fleet("shared", 2).await?;
    says(&fleet.run_in_vain("drain shared-9").await?, "there is no node shared-9")?;
    says(&fleet.run_in_vain("drain ../pods").await?, "is not the name of a node")?;
    says(&fleet.run_in_vain("drain shared-0 --pod-selector=a==(").await?, "spec.drain.podSelector")?;
    assert!(fleet.bed.writes("shared")?.is_empty());

    // It has the name of one node, and holds the other.
    fleet.maintain(1, json!({"nodeName": "shared-0"})).await?;
    fleet.until_maintenance(1, "Drained").await?;
    says(&fleet.run_in_vain("drain shared-1").await?, "is about another node")?;
    says(&fleet.run_in_vain("release shared-1").await?, "is about another node")?;
    fleet.run("drain shared-0").await?;
    says(&fleet.run("release shared-0").await?, "stays cordoned for NodeMaintenance/shared-1")?;
    fleet.end_maintenance(1).await?;

    fleet.cordon(1, true).await?;
    fleet.run("drain shared-1").await?;
    says(&fleet.run("release shared-1").await?, "stays cordoned by someone else")
}
