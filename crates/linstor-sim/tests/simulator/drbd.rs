//! Recorded situations, brought about again. The view must tell the same story, lies included.

use std::time::Duration;

use nodeyard_linstor_sim::{Cluster, Role, Volume, recorded};
use serde_json::{Value, json};

use crate::{outcome, outcome_of};

const A: &str = "node-a";
const B: &str = "node-b";
const C: &str = "node-c";
const D: &str = "node-d";

/// As recorded, new disks go to node-d.
fn cluster_of(nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::default();
    for (address, node) in (11..).zip(nodes) {
        cluster.add_storage_node(node, [127, 0, 0, address].into());
        cluster.set_pool_size(node, "thin", i64::from(address) << 30);
    }
    cluster.admin("POST", "/v1/resource-groups", &json!({"name": "one", "select_filter": {"place_count": 1}}));
    cluster
}

fn single<'a>(name: &'a str) -> Volume<'a> {
    Volume { group: "one", ..Volume::new(name, &[A]) }
}

fn three_volumes() -> Cluster {
    let mut cluster = cluster_of(&[A, B, C]);
    cluster.add_volume(&Volume { in_use_on: Some(A), ..Volume::new("vol-two", &[A, B]) });
    cluster.add_volume(&Volume { in_use_on: Some(C), ..Volume::new("vol-client", &[A, B]) });
    cluster.add_volume(&Volume::new("vol-three", &[A, B, C]));
    cluster
}

fn wait(cluster: &mut Cluster, seconds: u64) {
    cluster.advance(Duration::from_secs(seconds));
}

/// One line for each replica: what the good-copy rule looks at.
fn story(view: &Value, volume: &str) -> Vec<String> {
    let replicas = view.as_array().unwrap().iter().filter(|replica| replica["name"] == volume);
    replicas
        .map(|replica| {
            let state = &replica["volumes"][0]["state"];
            let disk = state["disk_state"].as_str().and_then(|disk| disk.split('(').next());
            let links = state["replication_states"].as_object().into_iter().flatten();
            let links: Vec<_> = links.map(|(peer, link)| format!("{peer}={}", link["replication_state"])).collect();
            let score = &replica["layer_object"]["drbd"]["promotion_score"];
            format!("{} {} {} {disk:?} {score} {links:?}", replica["node_name"], replica["flags"], replica["state"])
        })
        .collect()
}

#[track_caller]
fn assert_looks_like(cluster: &mut Cluster, mark: &str, volumes: &[&str]) {
    let view = cluster.admin("GET", "/v1/view/resources", &Value::Null);
    for volume in volumes {
        let real = story(&recorded::moment(mark).resources, volume);
        assert!(!real.is_empty());
        assert_eq!(story(&view, volume), real, "{volume} in {mark}");
    }
}

/// Makes some of a recording's calls, which must end as they did.
#[track_caller]
fn call_as_in(cluster: &mut Cluster, mark: &str, indices: impl IntoIterator<Item = usize>) {
    let calls = recorded::moment(mark).calls;
    for call in indices.into_iter().map(|index| &calls[index]) {
        let response =
            cluster.handle(&call.request.method, &call.request.path, call.request.body.to_string().as_bytes());
        assert_eq!(outcome_of(&response), outcome(call.status, &call.reply), "{mark}: {}", call.request.path);
    }
}

fn forbid_placement_on(cluster: &mut Cluster, node: &str) {
    cluster.admin("PUT", &format!("/v1/nodes/{node}"), &json!({"override_props": {"AutoplaceTarget": "false"}}));
}

#[test]
fn evacuate_deletes_the_only_copy() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    cluster.add_volume(&single("vol-solo"));
    cluster.cut_link(A, D);
    call_as_in(&mut cluster, "7h", [0]);
    wait(&mut cluster, 38);
    assert_looks_like(&mut cluster, "7g", &["vol-solo"]);
    assert_eq!(cluster.current_copies("vol-solo"), [A]);
    wait(&mut cluster, 12);
    assert_looks_like(&mut cluster, "7h", &["vol-solo"]);
    assert!(cluster.current_copies("vol-solo").is_empty());
}

#[test]
fn evacuate_on_a_healthy_network_keeps_the_data() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    cluster.add_volume(&single("vol-solo"));
    call_as_in(&mut cluster, "7h", [0]);
    wait(&mut cluster, 60);
    assert_eq!(cluster.nodes_with("vol-solo", Role::Disk), [D]);
    assert_eq!(cluster.current_copies("vol-solo"), [D]);
}

#[test]
fn deleting_a_node_takes_last_copies() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    cluster.add_volume(&single("idle-one"));
    cluster.add_volume(&single("syncing"));
    cluster.add_volume(&Volume { in_use_on: Some(C), ..single("with-client") });
    cluster.admin("POST", "/v1/resource-definitions/syncing/autoplace", &json!({"select_filter": {"place_count": 2}}));
    wait(&mut cluster, 3);
    call_as_in(&mut cluster, "7k", [0]);
    cluster.admin("DELETE", "/v1/resource-definitions/with-client", &Value::Null);
    call_as_in(&mut cluster, "7k", [1]);
    wait(&mut cluster, 8);
    assert_looks_like(&mut cluster, "7k", &["syncing"]);
    assert!(cluster.current_copies("idle-one").is_empty() && cluster.current_copies("syncing").is_empty());
}

#[test]
fn balancing_deletes_the_only_real_copy() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    cluster.cut_link(A, D);
    for volume in ["heal1", "cut1"] {
        cluster.add_volume(&single(volume));
        let path = format!("/v1/resource-definitions/{volume}/autoplace");
        cluster.admin("POST", &path, &json!({"select_filter": {"additional_place_count": 1}}));
    }
    cluster.admin(
        "PUT",
        "/v1/resource-definitions/cut1",
        &json!({"override_props": {"BalanceResourcesEnabled": "false"}}),
    );
    call_as_in(&mut cluster, "10g", [0]);
    wait(&mut cluster, 60);
    assert_eq!(cluster.current_copies("heal1"), [A]);
    cluster.stop_satellite(D);
    wait(&mut cluster, 15);
    assert_looks_like(&mut cluster, "10g", &["heal1"]);
    assert!(cluster.current_copies("heal1").is_empty());
    assert_eq!(cluster.current_copies("cut1"), [A]);
}

#[test]
fn replicas_moved_by_hand() {
    let mut cluster = cluster_of(&[A, B, D]);
    cluster.add_volume(&Volume::new("cut2", &[A, B]));
    cluster.add_storage_node(C, [127, 0, 0, 20].into());
    cluster.add_volume(&Volume::new("two", &[A, B]));
    ["one", "cutbusy"].iter().for_each(|name| cluster.add_volume(&single(name)));
    forbid_placement_on(&mut cluster, A);
    call_as_in(&mut cluster, "10a", 0..4);
    wait(&mut cluster, 40);
    assert_looks_like(&mut cluster, "10a", &["one", "two", "cut2", "cutbusy"]);

    ["cut2", "cutbusy"].iter().for_each(|name| cluster.set_in_use(name, Some(A)));
    call_as_in(&mut cluster, "10b", 0..5);
    assert_looks_like(&mut cluster, "10b", &["one", "two", "cut2", "cutbusy"]);

    cluster.set_in_use("cut2", None);
    call_as_in(&mut cluster, "10h", [0]);
    assert_looks_like(&mut cluster, "10h", &["cut2"]);
    assert_eq!(cluster.current_copies("cut2"), [B, D]);
}

#[test]
fn a_move_within_a_zone_is_refused_until_the_rule_is_lifted() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    for (node, zone) in [(A, "z1"), (B, "z2"), (C, "z3"), (D, "z1")] {
        cluster.admin("PUT", &format!("/v1/nodes/{node}"), &json!({"override_props": {"Aux/zone": zone}}));
    }
    let rules = json!({"place_count": 3, "replicas_on_different": ["Aux/zone"]});
    cluster.admin("POST", "/v1/resource-groups", &json!({"name": "zones", "select_filter": rules}));
    cluster.add_volume(&Volume { group: "zones", ..Volume::new("zone", &[A, B, C]) });
    call_as_in(&mut cluster, "10f", 0..2);
    wait(&mut cluster, 40);
    call_as_in(&mut cluster, "10f", [2]);
    assert_looks_like(&mut cluster, "10f", &["zone"]);
}

#[test]
fn an_unreachable_new_replica_can_cost_the_source_its_quorum() {
    let mut cluster = cluster_of(&[A, B, C, D]);
    cluster.add_volume(&single("busy1"));
    cluster.cut_link(A, D);
    call_as_in(&mut cluster, "10c", [0]);
    cluster.cut_link(A, B);
    wait(&mut cluster, 35);
    cluster.mend_link(A, B);
    wait(&mut cluster, 20);
    assert!(cluster.nodes_with_quorum("busy1").is_empty());
    cluster.admin("DELETE", "/v1/resource-definitions/busy1/resources/node-d", &Value::Null);
    cluster.set_in_use("busy1", Some(A));
    assert_looks_like(&mut cluster, "10e", &["busy1"]);
}

#[test]
fn a_node_dies_and_comes_back() {
    let mut cluster = three_volumes();
    assert_looks_like(&mut cluster, "1a", &["vol-two", "vol-client", "vol-three"]);
    cluster.power_off(B);
    wait(&mut cluster, 1);
    assert!(cluster.is_online(B));
    call_as_in(&mut cluster, "2a", 0..3);
    wait(&mut cluster, 8);
    assert_looks_like(&mut cluster, "2b", &["vol-three"]);
    wait(&mut cluster, 6);
    assert_looks_like(&mut cluster, "2c", &["vol-two", "vol-client", "vol-three"]);

    cluster.power_on(B);
    wait(&mut cluster, 15);
    assert!(cluster.is_online(B));
    assert_looks_like(&mut cluster, "3a", &["vol-two", "vol-client", "vol-three"]);
    wait(&mut cluster, 8);
    assert_looks_like(&mut cluster, "3c", &["vol-two"]);
    wait(&mut cluster, 3);
    assert_looks_like(&mut cluster, "3b", &["vol-client"]);
    assert_eq!(cluster.current_copies("vol-client"), [A]);
    wait(&mut cluster, 10);
    assert_looks_like(&mut cluster, "3d", &["vol-two", "vol-client"]);
    wait(&mut cluster, 30);
    assert_looks_like(&mut cluster, "3e", &["vol-two", "vol-client", "vol-three"]);
    assert_eq!(cluster.current_copies("vol-two"), [A, B]);
}

#[test]
fn links_are_cut() {
    let mut cluster = three_volumes();
    cluster.set_in_use("vol-three", Some(A));
    forbid_placement_on(&mut cluster, C);
    cluster.add_volume(&Volume { in_use_on: Some(A), ..Volume::new("vol-pair", &[A, B]) });
    let all = ["vol-two", "vol-client", "vol-three", "vol-pair"];
    let mut isolated = cluster.clone();

    cluster.cut_link(A, B);
    wait(&mut cluster, 10);
    assert_looks_like(&mut cluster, "5a", &all);
    wait(&mut cluster, 15);
    assert_looks_like(&mut cluster, "5b", &all);
    assert_eq!(cluster.current_copies("vol-pair"), [A]);

    [B, C].iter().for_each(|peer| isolated.cut_link(A, peer));
    wait(&mut isolated, 22);
    assert_looks_like(&mut isolated, "5c", &all);
}

#[test]
fn one_disk_keeps_quorum_when_peers_go_one_after_the_other() {
    let mut cluster = three_volumes();
    cluster.power_off(B);
    wait(&mut cluster, 120);
    cluster.cut_link(A, C);
    wait(&mut cluster, 22);
    assert_looks_like(&mut cluster, "5e", &["vol-two", "vol-client", "vol-three"]);
}

#[test]
fn a_stopped_satellite_and_a_restarted_controller_hide_the_state() {
    let mut cluster = three_volumes();
    cluster.stop_satellite(A);
    wait(&mut cluster, 10);
    assert_looks_like(&mut cluster, "4a", &["vol-two", "vol-client", "vol-three"]);
    cluster.restart_controller();
    assert_looks_like(&mut cluster, "6a", &["vol-two", "vol-client", "vol-three"]);
}

#[test]
fn a_failed_disk_shows_only_when_it_is_used() {
    let mut cluster = three_volumes();
    cluster.fail_disk("vol-two", A);
    cluster.fail_disk("vol-three", C);
    wait(&mut cluster, 15);
    assert_looks_like(&mut cluster, "8a", &["vol-two"]);
    assert_looks_like(&mut cluster, "1a", &["vol-three"]);
    assert_eq!(cluster.current_copies("vol-three"), [A, B]);
}
