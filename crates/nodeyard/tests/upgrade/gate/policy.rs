//! `MaintenancePolicy`, and an admin's order.

use anyhow::Result;
use kube::Api;
use nodeyard_api::maintenance::MaintenancePolicy;
use serde_json::{Value, json};

use crate::fleet::{Fleet, gpu, is_claimed, with};

impl Fleet {
    /// A policy over this fleet's nodes, once the operator has seen it. `reason` is that of its `Ready`.
    async fn policy(&self, spec: Value, reason: &str) -> Result<MaintenancePolicy> {
        let spec = with(json!({"nodeSelector": {"matchLabels": {"sandbox": self.name()}}}), spec);
        let policy = json!({"apiVersion": "nodeyard.dev/v1alpha1", "kind": "MaintenancePolicy", "spec": spec});
        self.apply(with(policy, json!({"metadata": {"name": self.name()}}))).await?;
        let status = if reason == "InvalidSpec" { "False" } else { "True" };
        self.bed.wait_for_condition(&Api::all(self.bed.client()), self.name(), ("Ready", status), Some(reason)).await
    }
}

#[tokio::test]
async fn a_pause_a_closed_window_and_a_mistake_hold_starts_but_not_work_that_has_begun() -> Result<()> {
    let fleet = Fleet::new("window", 2).await?;
    fleet.lingering_consumer("slow", 0).await?;
    fleet.pod("queued", 1, gpu()).await?;
    fleet.roll(json!({})).await?;
    fleet.until_node(0, "pod-deletion-required", "Evicting").await?;
    fleet.policy(json!({"paused": true, "stalledAfter": "0s"}), "Paused").await?;
    fleet.maintain(0, json!({})).await?;
    fleet.until_maintenance(0, "HeldByOther").await?;
    fleet.let_go("slow").await?;
    fleet.until_maintenance(0, "Paused").await?;
    fleet.end_maintenance(0).await?;
    fleet.until_condition("Ready", "False", "Paused").await?;
    assert!(fleet.status().await?.conditions.get("Stalled").is_none(), "a person asked for this wait");

    let in_hours =
        |hours| (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    let closed = fleet.policy(json!({"windows": [{"start": in_hours(6), "duration": "1h"}]}), "OutsideWindow").await?;
    assert!(closed.status.unwrap().next_window.is_some());
    fleet.until_node(1, "upgrade-required", "OutsideWindow").await?;

    let mistaken =
        json!({"windows": [{"start": "00:00", "duration": "24h", "timeZone": "Berlin"}], "stalledAfter": "0s"});
    fleet.policy(mistaken, "InvalidSpec").await?;
    assert!(fleet.until_node(1, "upgrade-required", "PolicyInvalid").await?.message.contains("windows[0].timeZone"));
    fleet.expect_drivers(&["2", "1"]).await?;

    fleet.policy(json!({"windows": [{"start": in_hours(-1), "duration": "3h"}]}), "Open").await?;
    fleet.until_done("2").await
}

#[tokio::test]
async fn one_budget_covers_all_holders_and_a_rollout_does_not_starve_a_person() -> Result<()> {
    let fleet = Fleet::new("shared", 4).await?;
    fleet.policy(json!({"maxUnavailable": 1, "stalledAfter": "1s"}), "Open").await?;
    fleet.lingering_consumer("slow", 1).await?;
    fleet.annotate(1, "nodeyard.dev/priority", Some("10")).await?;
    fleet.roll(json!({"maxParallelUpgrades": 0})).await?;
    fleet.until_node(1, "pod-deletion-required", "Evicting").await?;
    fleet.annotate(1, "nodeyard.dev/priority", None).await?;
    fleet.maintain(2, json!({})).await?;
    fleet.until_maintenance(2, "BudgetExhausted").await?;

    fleet.let_go("slow").await?;
    fleet.until_maintenance(2, "Drained").await?;
    fleet.until_node(3, "upgrade-required", "BudgetExhausted").await?;
    fleet.until_condition("Stalled", "True", "HeldByOther").await?;
    fleet.end_maintenance(2).await?;
    fleet.until_done("2").await?;
    let history = fleet.history().await?;
    assert_eq!(history.most_at_once(is_claimed), 1);
    assert_eq!(history.order(), ["shared-1", "shared-0", "shared-2", "shared-3"], "by priority, then in turns");
    Ok(())
}

#[tokio::test]
async fn one_zone_is_finished_with_before_another_begins() -> Result<()> {
    let fleet = Fleet::new("zones", 3).await?;
    for (node, zone) in ["east", "west", "east"].into_iter().enumerate() {
        fleet.label(node, "zone", Some(zone)).await?;
        fleet.lingering_consumer(&format!("slow-{node}"), node).await?;
    }
    fleet.policy(json!({"topologyKey": "zone"}), "Open").await?;
    fleet.roll(json!({"maxParallelUpgrades": 0})).await?;
    assert!(fleet.until_node(1, "upgrade-required", "OtherZoneInProgress").await?.message.contains("east"));
    assert_eq!(fleet.history().await?.most_at_once(is_claimed), 2);
    Ok(())
}
