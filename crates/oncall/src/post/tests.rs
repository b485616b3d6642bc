use serde_json::{Value, json};

use super::ledger::Ledger;
use super::wire::webhook;
use crate::survey::Survey;
use crate::survey::tests::{ago, maintenance, now, survey};

fn stalled(reason: &str, nodes: usize, age: i64) -> Survey {
    survey((0..nodes).flat_map(|node| maintenance(&format!("node-{node}"), reason, ago(age), true)).collect())
}

/// Delivers until there is no news, and returns the bodies.
fn flush(ledger: &mut Ledger) -> Vec<Value> {
    let mut bodies = Vec::new();
    while let Some(incident) = ledger.incidents().into_iter().find(|incident| incident.has_news()) {
        bodies.push(webhook(&incident, "team"));
        ledger.delivered(&incident);
    }
    bodies
}

fn story(ledger: &mut Ledger) -> Value {
    flush(ledger).iter().map(|body| json!([body["status"], body["alerts"][0]["startsAt"]])).collect()
}

#[test]
fn one_cause_on_200_nodes_is_one_message() {
    let mut ledger = Ledger::default();
    ledger.update(&stalled("DisruptionBudget", 200, 9), |_| true, now());
    let [body] = &flush(&mut ledger)[..] else { panic!() };
    assert_eq!((body["alerts"].as_array().unwrap().len(), &body["truncatedAlerts"]), (200, &json!(0)));
    assert_eq!(
        body["groupKey"],
        r#"{}:{alertname="MaintenanceBlocked", namespace="payments", reason="DisruptionBudget"}"#
    );
    assert_eq!(body["commonAnnotations"]["command"], "kubectl get pdb -n payments");
    assert_eq!(body["commonLabels"].get("node"), None);
}

#[test]
fn a_flood_crowds_out_no_other_incident_and_fits_a_config_map() {
    let flood = |reason| (0..5000).flat_map(move |node| maintenance(&format!("{node:0253}"), reason, ago(9), true));
    let mut ledger = Ledger::default();
    ledger.update(&survey(["A", "B", "C"].into_iter().flat_map(flood).collect()), |_| true, now());
    assert!(ledger.encode().unwrap().unwrap().len() < 1 << 19);
    let sizes = ledger.incidents().into_iter().map(|incident| (incident.alerts.len(), incident.left_out));
    assert_eq!(Vec::from_iter(sizes), [(250, 4750), (250, 4750), (1, 4999)]);
}

#[test]
fn an_alert_that_ends_unheard_is_sent_as_firing_and_then_as_resolved_even_by_a_successor() {
    let mut ledger = Ledger::default();
    ledger.update(&stalled("Evicting", 1, 9), |_| true, now());
    let mut ledger = Ledger::decode(&ledger.encode().unwrap().unwrap()).unwrap();
    ledger.update(&survey(vec![]), |_| true, now());
    assert_eq!(story(&mut ledger), json!([["firing", ago(9)], ["resolved", ago(9)]]));
    assert_eq!(ledger.encode().unwrap(), None);
}

#[test]
fn an_alert_keeps_its_start_and_its_receiver_while_the_cause_lasts() {
    let mut ledger = Ledger::default();
    ledger.update(&stalled("Evicting", 1, 9), |_| true, now());
    flush(&mut ledger);
    ledger.is_unsaved = false;
    ledger.update(&stalled("Evicting", 2, 3), |_| false, now());
    assert!(!ledger.is_unsaved && flush(&mut ledger).is_empty());
    assert_eq!(ledger.incidents()[0].alerts[0].1.detail.since, ago(9));
}

#[test]
fn a_cause_that_returns_while_its_end_is_under_way_fires_anew() {
    let mut ledger = Ledger::default();
    ledger.update(&stalled("Evicting", 1, 9), |_| true, now());
    flush(&mut ledger);
    ledger.update(&survey(vec![]), |_| true, now());
    let under_way = ledger.incidents().remove(0);
    ledger.update(&stalled("Evicting", 1, 3), |_| true, now());
    assert_eq!(webhook(&ledger.incidents()[0], "team")["status"], "resolved");
    ledger.delivered(&under_way);
    ledger.update(&stalled("Evicting", 1, 3), |_| true, now());
    assert_eq!(story(&mut ledger), json!([["firing", ago(3)]]));
}
