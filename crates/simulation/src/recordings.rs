//! The gate's answer for each node of each recording of a real cluster, held against DRBD's own state there.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_linstor::health::Reading;
use nodeyard_linstor_sim::recorded::{self, Moment};
use nodeyard_maintenance::storage::{Replication, Storage};
use nodeyard_maintenance::{Holder, Limits, Purpose, Refusal, Request, Round, Situation};
use nodeyard_storage::replication;
use serde_json::Value;

use crate::decode;
use crate::kubernetes::Kubernetes;

const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];
const PROOF: SignedDuration = SignedDuration::from_secs(20);

/// Faults that DRBD has not noticed yet, from the description: the two ends of a link that carries nothing.
const SILENT_LINKS: &[(&str, [&str; 2])] = &[("5a", ["node-a", "node-b"])];

/// What these readings prove, taken the proof time apart.
fn prove(readings: &[&Moment]) -> Replication {
    let (mut now, mut latest) = (Timestamp::UNIX_EPOCH, None);
    for moment in readings {
        now += PROOF;
        let reading = Reading::new(decode(moment.nodes.clone()), decode(moment.resources.clone()));
        latest = Some(Replication::new(NODES, replication::volumes(&reading, &[]), latest.as_ref(), now, PROOF));
    }
    latest.unwrap()
}

fn ask(readings: &[&Moment], node: &str) -> Result<(), Refusal> {
    let latest = prove(readings);
    let (now, storage) = (latest.read_at, Arc::new(Storage { clusters: vec![latest.into()], ..Storage::default() }));
    // Kubernetes calls every node ready, so the gate has LINSTOR alone to go by.
    let situation = Situation { nodes: Kubernetes::new(&NODES).nodes, storage, now, ..Situation::default() };
    let mut round = Round::new(&situation, &Holder::new("Test", "test"), Limits::default(), []);
    round.ask(Request::new(situation.node(node).unwrap(), Purpose::Drain)).map(drop)
}

/// One volume, as DRBD has it on the nodes that run.
struct Truth<'a> {
    moment: &'a Moment,
    volume: &'a str,
}

impl Truth<'_> {
    fn on(&self, node: &str) -> &Value {
        &self.moment.drbd[node][self.volume]
    }

    /// The nodes that are set up with a disk, or without one.
    fn members(&self, with_disk: bool) -> Vec<&str> {
        let replicas = self.moment.resources.as_array().unwrap().iter().filter(|it| it["name"] == self.volume);
        let has_disk = |it: &Value| !it["flags"].as_array().is_some_and(|flags| flags.contains(&"DISKLESS".into()));
        let listed = replicas.filter(|it| has_disk(it) == with_disk);
        listed.map(|it| it["node_name"].as_str().unwrap()).collect()
    }

    fn is_current(&self, node: &str) -> bool {
        self.moment.is_current(self.volume, node)
    }

    fn reaches(&self, a: &str, b: &str) -> bool {
        let is_silent = |ends| SILENT_LINKS.contains(&(&self.moment.mark, ends));
        let says_so = |from, to: &str| self.on(from)["peers"][to]["connection"] == "Connected";
        a == b || (says_so(a, b) && says_so(b, a) && !is_silent([a, b]) && !is_silent([b, a]))
    }

    fn has_quorum(&self, node: &str, without: &str) -> bool {
        let (disks, diskless) = (self.members(true), self.members(false));
        let reached = |peers: &[&str]| 2 * peers.iter().filter(|&&it| it != without && self.reaches(node, it)).count();
        let is_off = disks.len() < 2 || disks.len() + diskless.len() < 3;
        let wins =
            reached(&disks) > disks.len() || (reached(&disks) == disks.len() && reached(&diskless) > diskless.len());
        self.on(node)["quorum"] == true && (is_off || wins)
    }

    /// Whether a current copy runs, and whether one has quorum.
    fn standing(&self, without: &str) -> (bool, bool) {
        let mut current = self.members(true);
        current.retain(|&node| node != without && self.is_current(node));
        (!current.is_empty(), current.iter().any(|node| self.has_quorum(node, without)))
    }

    fn needs(&self, node: &str) -> bool {
        let is_used_elsewhere = NODES.iter().any(|&other| other != node && self.on(other)["role"] == "Primary");
        let mut peers = self.on(node)["peers"].as_object().into_iter().flat_map(|peers| peers.values());
        let resyncs = peers.any(|peer| peer["replication"].as_str().is_some_and(|state| state.contains("Sync")));
        resyncs || (self.standing(node) < self.standing("") && (self.members(true).len() > 1 || is_used_elsewhere))
    }
}

fn is_needed(moment: &Moment, node: &str) -> bool {
    let on_each_node = moment.drbd.as_object().unwrap().values().filter_map(Value::as_object);
    let volumes: BTreeSet<_> = on_each_node.flat_map(|volumes| volumes.keys()).collect();
    volumes.into_iter().any(|volume| Truth { moment, volume }.needs(node))
}

/// The recordings and nodes, as `5a node-a`, for which `test` holds of the gate's grant and of DRBD's need.
/// The same reading is given twice, as if it had lasted, which is the worst case for a lie.
fn cases(test: impl Fn(bool, bool) -> bool) -> Vec<String> {
    let moments = recorded::moments();
    assert_eq!(moments.len(), 43);
    let all = moments.iter().flat_map(|moment| NODES.map(|node| (moment, node)));
    let found = all.filter(|&(moment, node)| test(ask(&[moment, moment], node).is_ok(), is_needed(moment, node)));
    found.map(|(moment, node)| format!("{} {node}", moment.mark)).collect()
}

#[test]
fn a_node_that_drbd_needs_is_granted_only_on_a_fault_that_nothing_shows_yet() {
    assert_eq!(cases(|is_granted, is_needed| is_granted && is_needed), ["2a node-a", "5a node-c", "8a node-a"]);
}

/// Nothing catches 8a, a failing disk under an idle volume, until the volume is used.
#[test]
fn a_death_and_a_cut_link_are_caught_by_the_next_recording() {
    let [dying, dead, silent, cut] = ["2a", "2b", "5a", "5b"].map(recorded::moment);
    // The view in 2a is a filtered one. The one that the gate reads failed, and a failed reading grants nothing.
    assert!(dying.calls.iter().any(|call| call.request.path == "/v1/view/resources" && call.status == 500));
    assert_eq!(ask(&[&dying, &dead], "node-a").unwrap_err().reason(), "LastHealthyReplica");
    assert!(ask(&[&silent, &cut], "node-c").is_err());
}

#[test]
fn a_node_that_drbd_could_spare_is_held_only_where_the_view_leaves_doubt() {
    // Its own copy is stale or empty, but not in step with any other, so the view cannot tell which is the real one.
    let unproven = ["3a node-b", "3b node-b", "5b node-b", "7c node-d", "7g node-d", "7i node-d", "10c node-d"];
    // A peer's satellite does not report, or the peer cannot be promoted.
    let peer_in_doubt =
        ["4a node-b", "4a node-c", "4b node-b", "4b node-c", "5f node-b", "6c node-c", "10g node-a", "10g node-b"];
    // The volume has no good copy with quorum, which holds every node that has a part in it.
    let broken = ["5e node-b", "5e node-c", "6a node-b", "6b node-b", "10d node-b", "10d node-d"];
    let mut expected = [&unproven[..], &peer_in_doubt, &broken].concat();
    expected.sort_unstable();
    assert_eq!(cases(|is_granted, is_needed| !is_granted && !is_needed), expected);
}

#[test]
fn one_reading_alone_grants_no_node_that_has_a_replicated_disk() {
    for moment in &recorded::moments() {
        for replica in moment.resources.as_array().unwrap() {
            let truth = Truth { moment, volume: replica["name"].as_str().unwrap() };
            let disks = truth.members(true);
            assert!(disks.len() < 2 || disks.iter().all(|node| ask(&[moment], node).is_err()), "{}", moment.mark);
        }
    }
}

#[test]
fn a_node_is_back_only_when_its_last_resync_has_ended() {
    let is_back = |mark, node| prove(&[&recorded::moment(mark); 2]).is_back(node, Timestamp::UNIX_EPOCH);
    let back = ["2c", "3a", "3b", "3c", "3d", "3e"].map(|mark| is_back(mark, "node-b"));
    assert_eq!(back, [false, false, false, false, false, true]);
    // Its disks are good copies, but it cannot reach the new replica.
    assert!(!is_back("10c", "node-a"));
    for mark in ["1a", "3e", "10a", "10b", "10f", "10h"] {
        assert!(NODES.iter().all(|node| is_back(mark, node)), "{mark}");
    }
}
