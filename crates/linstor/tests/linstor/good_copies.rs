//! The good-copy rule, held against DRBD's own state in every recording.

use nodeyard_linstor::{
    DiskState, Flag, Replica,
    health::{Doubt, Reading, in_step},
};
use nodeyard_linstor_sim::recorded::{self, Moment};
use serde_json::from_value;

fn reading(moment: &Moment) -> Reading {
    Reading::new(from_value(moment.nodes.clone()).unwrap(), from_value(moment.resources.clone()).unwrap())
}

fn replica<'a>(reading: &'a Reading, resource: &str, node: &str) -> &'a Replica {
    reading.replicas(&resource.into()).iter().find(|replica| replica.node == node).unwrap()
}

fn doubt(mark: &str, resource: &str, node: &str) -> Option<Doubt> {
    let reading = reading(&recorded::moment(mark));
    reading.doubt(replica(&reading, resource, node))
}

fn survivors(mark: &str, resource: &str, leaving: &str) -> Vec<String> {
    let reading = reading(&recorded::moment(mark));
    reading.survivors(replica(&reading, resource, leaving)).map(|peer| peer.node.to_string()).collect()
}

#[test]
fn one_reading_is_fooled_only_by_a_fresh_death_an_idle_failed_disk_and_data_that_linstor_has_lost() {
    let moments = recorded::moments();
    assert_eq!(moments.len(), 43);
    let mut fooled = Vec::new();
    for moment in &moments {
        let reading = reading(moment);
        for replica in reading.resources().flat_map(|(_, replicas)| replicas).filter(|it| reading.is_good_copy(it)) {
            let (volume, node) = (replica.resource.as_str(), replica.node.as_str());
            if !moment.is_current(volume, node) || moment.drbd[node][volume]["quorum"] != true {
                fooled.push(format!("{} {volume} {node}", moment.mark));
            }
        }
    }
    fooled.sort_unstable();
    assert_eq!(fooled, ["2a vol-two node-b", "7h vol-solo node-d", "7i one-thin node-d", "8a vol-three node-c"]);
}

#[test]
fn a_healthy_cluster_is_all_good() {
    for mark in ["1a", "3e", "10a", "10b", "10f", "10h"] {
        let reading = reading(&recorded::moment(mark));
        for replica in reading.resources().flat_map(|(_, replicas)| replicas) {
            assert_eq!(reading.is_good_copy(replica), replica.is_diskful(), "{mark}: {replica:?}");
        }
    }
}

#[test]
fn each_doubt_has_its_recording() {
    assert_eq!(doubt("1a", "vol-two", "node-c"), Some(Doubt::Diskless));
    assert_eq!(doubt("4b", "vol-three", "node-a"), Some(Doubt::NodeNotOnline));
    assert_eq!(doubt("3a", "vol-two", "node-b"), Some(Doubt::StateUnknown));
    assert_eq!(doubt("8a", "vol-three", "node-b"), Some(Doubt::Disk(DiskState::Diskless)));
    assert_eq!(doubt("3d", "vol-two", "node-b").unwrap().to_string(), "is SyncTarget(8.93%)");
    assert_eq!(doubt("7g", "vol-solo", "node-d"), Some(Doubt::CannotBePromoted));
    assert_eq!(doubt("5b", "vol-pair", "node-b"), Some(Doubt::CutOffFromWriter("node-a".into())));
    // The Primary on node-a has lost quorum, so it writes nothing that node-b would miss.
    assert_eq!(doubt("5c", "vol-two", "node-b"), None);
}

#[test]
fn a_copy_that_is_leaving_is_not_good() {
    let reading = reading(&recorded::moment("1a"));
    for flag in [Flag::Delete, Flag::DrbdDelete, Flag::Inactive] {
        let leaving = Replica { flags: vec![flag], ..replica(&reading, "vol-one", "node-b").clone() };
        assert_eq!(reading.doubt(&leaving), Some(Doubt::Leaving));
    }
}

#[test]
fn nothing_survives_the_copies_that_linstor_deleted_or_could_have() {
    assert!(survivors("7g", "vol-solo", "node-a").is_empty());
    assert!(survivors("7i", "two-thin", "node-b").is_empty());
    assert!(survivors("10c", "heal1", "node-a").is_empty());
    assert!(survivors("10d", "busy1", "node-a").is_empty());
    assert!(survivors("3d", "vol-two", "node-a").is_empty());
}

#[test]
fn a_survivor_is_in_step_with_a_reachable_copy_that_leaves() {
    assert_eq!(survivors("10a", "one", "node-a"), ["node-d"]);
    assert_eq!(survivors("10c", "busy2", "node-a"), ["node-b"]);
    assert_eq!(survivors("2c", "vol-three", "node-b"), ["node-a", "node-c"]);
}

#[test]
fn one_side_alone_is_not_in_step() {
    let reading = reading(&recorded::moment("4b"));
    let (a, b) = (replica(&reading, "vol-three", "node-a"), replica(&reading, "vol-three", "node-b"));
    assert!(!in_step(a, b) && !in_step(b, a));
}
