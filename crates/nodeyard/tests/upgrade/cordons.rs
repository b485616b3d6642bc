//! Whose cordon is whose.

use anyhow::Result;
use serde_json::json;

use crate::fleet::{Fleet, gpu, is_claimed};

#[tokio::test]
async fn nodes_that_others_cordoned_upgrade_within_the_parallel_limit_and_stay_cordoned() -> Result<()> {
    let fleet = Fleet::new("manual", 3).await?;
    fleet.cordon(0, true).await?;
    fleet.cordon(1, true).await?;
    fleet.roll(json!({"maxUnavailable": 0})).await?;
    fleet.until_drivers(&["2", "2", "1"]).await?;
    fleet.until_condition("Ready", "False", "BudgetExhausted").await?;

    assert!(fleet.is_cordoned(0).await? && fleet.is_cordoned(1).await?);
    assert_eq!(fleet.history().await?.most_at_once(is_claimed), 1);
    Ok(())
}

#[tokio::test]
async fn the_cordon_at_the_start_counts_and_not_the_one_in_the_queue() -> Result<()> {
    let fleet = Fleet::new("late-cordon", 3).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.pod("one", 1, gpu()).await?;
    fleet.pod("two", 2, gpu()).await?;
    fleet.cordon(2, true).await?;
    fleet.roll(json!({})).await?;
    fleet.until_node(2, "upgrade-required", "BudgetExhausted").await?;

    fleet.cordon(1, true).await?;
    fleet.cordon(2, false).await?;
    fleet.let_go("slow").await?;
    fleet.until_done("2").await?;
    assert_eq!((fleet.is_cordoned(1).await?, fleet.is_cordoned(2).await?), (true, false));
    Ok(())
}

#[tokio::test]
async fn uncordoning_a_held_node_stops_its_upgrade_until_it_is_cordoned_again() -> Result<()> {
    let fleet = Fleet::new("uncordon", 1).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.roll(json!({})).await?;
    fleet.until_node(0, "pod-deletion-required", "Evicting").await?;

    fleet.cordon(0, false).await?;
    fleet.until_condition("Stalled", "True", "Uncordoned").await?;
    fleet.let_go("slow").await?;
    fleet.drivers_stay(&["1"]).await?;
    assert!(!fleet.is_cordoned(0).await?);

    fleet.cordon(0, true).await?;
    fleet.until_done("2").await?;
    assert!(fleet.is_cordoned(0).await?, "the second cordon is the admin's");
    Ok(())
}
