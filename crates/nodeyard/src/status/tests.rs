use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::maintenance::Objects;
use super::*;

fn now() -> Timestamp {
    "2027-01-02T03:00:00Z".parse().unwrap()
}

fn ago(minutes: i64) -> Timestamp {
    now() - SignedDuration::from_mins(minutes)
}

fn typed<T: DeserializeOwned>(objects: impl IntoIterator<Item = Value>) -> Vec<Arc<T>> {
    objects.into_iter().map(|object| from_value(object).unwrap()).collect()
}

fn node(name: &str, ready: bool, annotations: Value) -> Value {
    json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"unschedulable": annotations != json!({})},
        "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
    })
}

fn held_by(holder: &str) -> Value {
    json!({"nodeyard.dev/claims": json!([{"holder": holder, "purpose": "drain", "since": ago(45)}]).to_string()})
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago(7)})
}

fn upgrade(status: Value) -> Value {
    json!({"metadata": {"name": "gpu"}, "spec": {"daemonSets": {"namespace": "n", "selector": {}}}, "status": status})
}

fn satellite(name: &str, status: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": {"clusterRef": {"name": "main"}}, "status": status})
}

fn printed(part: Part) -> String {
    layout::page(&Report::new(now(), [part]), Screen::PLAIN).to_string()
}

#[test]
fn a_bad_night_reads_from_the_most_urgent_down() {
    let drain = json!({"reason": "Resyncing", "message": "volume data is being resynced", "since": ago(3)});
    let nodes = typed([
        node("a", true, held_by("DriverUpgrade/gpu")),
        node("b", true, held_by("NodeMaintenance/b")),
        node("c", true, json!({"nodeyard.dev/drain-held": drain.to_string()})),
        node("d", false, json!({})),
        node("e", true, json!({})),
    ]);
    let mut part = Part { nodes: Some(nodes::count(&nodes)), ..Part::default() };
    nodes::operator(&mut part, "nodeyard-system", Some(now()), now());
    let report = |name, reason, stalled| {
        json!({"name": name, "state": "drain-required", "reason": reason, "message": "pod shop/db-0 is held",
               "since": ago(45), "pod": "shop/db-0", "stalled": stalled})
    };
    let status = json!({
        "counts": {"total": 5, "current": 3, "inProgress": 1, "pending": 1, "skipped": 0, "failed": 0},
        "nodes": [report("a", "DisruptionBudget", true), report("e", "BudgetExhausted", false)],
    });
    upgrades::report(&mut part, &typed([upgrade(status)]));
    let restart = json!({"begun": false, "reason": "RestartQueued", "message": "", "since": now()});
    let queued = [condition("Ready", "False", "RestartQueued", "")];
    let satellites = [
        satellite("c", json!({"resyncs": {"count": 2, "lowestPercent": 40}})),
        satellite("d", json!({"evacuation": {"replicas": 10, "replicasLeft": 1}})),
        satellite("e", json!({"restart": restart, "conditions": queued})),
    ];
    storage::report(&mut part, &[], &typed(satellites));
    let maintenances = typed([json!({
        "metadata": {"name": "b"}, "spec": {"nodeName": "b", "reason": "fan\x1b[2J\nAll is well"},
        "status": {"conditions": [condition("Ready", "True", "Drained", "")]},
    })]);
    maintenance::report(&mut part, Objects { nodes, maintenances, ..Objects::default() }, now());

    let expected = r"1 thing needs a person, 1 waiting, 1 node not ready
Nodes     1 of 5 in service; 2 held, 1 cordoned, 1 not ready
Operator  running in nodeyard-system

Needs a person
  a  DisruptionBudget  45m  DriverUpgrade gpu
    pod shop/db-0 is held
    next: add or mend replicas of that workload, or relax its budget
          kubectl get pdb -n shop

Driver rollouts
  gpu  ████████████░░░░░░░░  3/5  1 upgrading, 1 to go

Satellite restarts
  main  █████████████░░░░░░░  2/3  1 to go

Resyncs
  c  ████████░░░░░░░░░░░░  40%  2 volumes

Evacuations
  d  ██████████████████░░  9/10  1 replica left

Waiting
  c  Resyncing  3m  Node
    another tool's drain is held: volume data is being resynced
    next: nothing; it goes on when the resync ends

Nodes out of service
  d  NotReady
  c  Cordoned
  a  Held      for 45m  DriverUpgrade/gpu
  b  Held      for 45m  Drained: fan\u{1b}[2J\nAll is well
";
    assert_eq!(printed(part), expected);
}

#[test]
fn a_thousand_troubled_nodes_fit_a_few_screens_of_80_columns() {
    let names: Vec<_> = (0..1000).map(|index| format!("worker-{index:04}.rack-17.dc1.example.org")).collect();
    let troubled = |(index, name): (usize, &String)| {
        let (reason, message) = (format!("Cause{}", index % 40), format!("{name} {}", "has a long story ".repeat(99)));
        let conditions = [
            condition("Ready", "False", &reason, &message),
            condition("Stalled", ["True", "False"][index % 2], &reason, &message),
        ];
        satellite(name, json!({"conditions": conditions, "resyncs": {"count": 1, "lowestPercent": 10}}))
    };
    let mut part = Part::default();
    storage::report(&mut part, &[], &typed(names.iter().enumerate().map(troubled)));
    let nodes = typed(names.iter().map(|name| node(name, false, held_by("DriverUpgrade/gpu"))));
    maintenance::report(&mut part, Objects { nodes, ..Objects::default() }, now());

    let page = printed(part);
    assert!(page.starts_with("500 things need a person, 500 waiting\n"), "{page}");
    assert!(page.lines().count() < 220 && page.lines().all(|line| line.chars().count() <= 80), "{page}");
    assert!(page.contains("and 24 more") && page.contains("and 350 more") && page.contains("and 992 more"), "{page}");
}

#[test]
fn a_silent_operator_and_a_refused_rollout_need_a_person() {
    let mut part = Part::default();
    nodes::operator(&mut part, "ops", Some(ago(12)), now());
    let parked = json!({"name": "a", "state": "upgrade-required", "reason": "Refused", "message": "", "since": now()});
    let conditions = [condition("Stalled", "True", "NotOnDelete", "set it to OnDelete")];
    upgrades::report(&mut part, &typed([upgrade(json!({"conditions": conditions, "nodes": [parked]}))]));
    let page = printed(part);
    assert!(page.starts_with("2 things need a person\nOperator  not running in ops\n"), "{page}");
    assert!(page.contains("OperatorDown  12m") && page.contains("gpu  NotOnDelete  7m"), "{page}");
}
