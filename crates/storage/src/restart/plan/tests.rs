use std::sync::Arc;

use jiff::SignedDuration;
use nodeyard_api::maintenance::MaintenancePolicy;
use nodeyard_maintenance::storage::{LinkState, Replica, Replication, Storage, Volume};
use nodeyard_maintenance::{Limits, NodeEdit, Policy, Purpose, Request, Round, Situation};
use nodeyard_runtime::view::Node;
use serde_json::{Value, from_value, json};

use super::*;

const PROOF: SignedDuration = SignedDuration::from_secs(20);

/// Nodes are named by one letter, and a volume by the nodes that have its disks.
struct World {
    fleet: Fleet,
    situation: Situation,
    volumes: Vec<&'static str>,
    in_use: &'static str,
    /// Nodes that DRBD on the others cannot reach.
    isolated: &'static str,
    /// What a restarted satellite becomes.
    outcome: Health,
}

impl World {
    /// Every satellite is up and due.
    fn new(nodes: &str, volumes: &[&'static str]) -> Self {
        let node = |name| Arc::new(Node { ready: true, ..from_value(json!({"metadata": {"name": name}})).unwrap() });
        let satellite = |name: char| Satellite { node: name.to_string().into(), is_due: true, ..Satellite::default() };
        let now = "2027-01-04T12:00Z".parse().unwrap();
        let controller = Controller { version: Some("1".into()), ..Controller::default() };
        let mut world = Self {
            fleet: Fleet { satellites: nodes.chars().map(satellite).collect(), controller, ..Fleet::default() },
            situation: Situation { nodes: nodes.chars().map(node).collect(), now, ..Situation::default() },
            volumes: volumes.into(),
            in_use: "",
            isolated: "",
            outcome: Health::Up,
        };
        world.read();
        world
    }

    fn satellite(&mut self, name: &str) -> &mut Satellite {
        self.fleet.satellites.iter_mut().find(|satellite| &*satellite.node == name).unwrap()
    }

    fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(self.situation.nodes.iter_mut().find(|node| node.name() == name).unwrap())
    }

    fn policy(&mut self, spec: Value) {
        self.situation.policies = vec![Policy::new("p", Some(&MaintenancePolicy::new("p", from_value(spec).unwrap())))];
    }

    fn close_window(&mut self) {
        self.policy(json!({"windows": [{"days": ["Sun"], "start": "01:00", "duration": "1h", "timeZone": "UTC"}]}));
    }

    fn declare_version(&mut self, version: &str) {
        self.fleet.controller.state = ControllerState::Due(Some(version.into()));
        self.fleet.satellites.iter_mut().for_each(|satellite| satellite.version = Some(version.into()));
    }

    fn move_controller(&mut self, version: Option<Box<str>>) {
        self.fleet.controller = Controller { version, state: ControllerState::Settled };
        for satellite in &mut self.fleet.satellites {
            satellite.health = if satellite.is_due { Health::WrongVersion } else { Health::Up };
        }
    }

    /// Lets the proof time pass, and reads storage.
    fn read(&mut self) {
        self.situation.now += PROOF;
        let is_up =
            |name: char| self.fleet.satellites.iter().any(|it| it.node.contains(name) && it.health == Health::Up);
        let replica = |volume: &str, own: char| {
            let link = |peer: char| match (is_up(own), is_up(peer)) {
                _ if own == peer => LinkState::Down,
                (true, _) if self.isolated.contains([own, peer]) => LinkState::Down,
                (true, true) => LinkState::InStep,
                _ => LinkState::OneSided,
            };
            let mut replica = Replica::new(&own.to_string(), volume.chars().map(link));
            (replica.has_disk, replica.is_online) = (true, is_up(own));
            replica.in_use = is_up(own).then(|| self.in_use.contains(own));
            replica.doubt = (!is_up(own) || self.isolated.contains(own)).then(|| "is in doubt".into());
            replica
        };
        let volume = |&name: &&str| Volume {
            name: name.into(),
            needs_quorum: name.len() > 2,
            replicas: name.chars().map(|own| replica(name, own)).collect(),
        };
        let read = |previous: Option<&Replication>, at| {
            let nodes = self.situation.nodes.iter().map(|node| node.name());
            Replication::new(nodes, self.volumes.iter().map(volume).collect(), previous, at, PROOF)
        };
        let reading = read(Some(&read(None, self.situation.now - PROOF)), self.situation.now);
        self.situation.storage = Arc::new(Storage { clusters: vec![Arc::new(reading)], ..Storage::default() });
    }

    fn step(&mut self) -> Plan {
        self.read();
        let (plan, _) = plan(&self.fleet, &self.situation);
        (self.fleet.batches, self.fleet.started) = (plan.batches.clone(), plan.started);
        plan.claims.iter().chain(&plan.releases).for_each(|edit| *self.node(edit.node().name()) = edit.outcome());
        for satellite in &mut self.fleet.satellites {
            let drain = satellite.drain.take().unwrap_or(Drain::Underway("a pod".into()));
            satellite.drain = plan.drains.contains(&satellite.node).then_some(drain);
            if plan.restart.contains(&satellite.node) {
                (satellite.is_due, satellite.health, satellite.since) =
                    (false, self.outcome.clone(), self.situation.now);
            }
            assert!(!satellite.is_due || plan.holds.contains_key(&satellite.node), "no reason for {}", satellite.node);
        }
        if let (Some(Ok(())), ControllerState::Due(version)) = (&plan.controller, self.fleet.controller.state.clone()) {
            self.move_controller(version);
        }
        plan
    }

    /// The waves until nothing more happens, separated by spaces; `*` is the controller.
    fn run(&mut self) -> String {
        let wave = |plan: Plan| plan.restart.concat() + if plan.controller == Some(Ok(())) { "*" } else { "" };
        (0..40).map(|_| wave(self.step())).filter(|wave| !wave.is_empty()).collect::<Vec<_>>().join(" ")
    }

    fn reason(&mut self, name: &str) -> &'static str {
        self.step().holds[name].reason
    }

    fn claimed(&self) -> String {
        self.situation.nodes.iter().filter(|node| claim::is_claimed(node)).map(|node| node.name()).collect()
    }

    fn preview(&mut self) -> String {
        self.read();
        waves(&self.fleet.satellites, &self.situation).iter().map(|wave| wave.concat()).collect::<Vec<_>>().join(" ")
    }
}

fn crashing() -> Health {
    Health::NotReady(Some("CrashLoopBackOff".into()))
}

#[test]
fn waves_double_and_never_share_a_volume() {
    for (volumes, expected) in [(&[][..], "a bc defg h"), (&["abc", "def"], "a bd cegh f")] {
        let mut world = World::new("abcdefgh", volumes);
        assert_eq!(world.preview(), expected);
        assert_eq!(world.run(), expected);
        assert_eq!(world.claimed(), "");
    }
}

#[test]
fn an_admins_order_comes_first_and_nodes_in_use_last() {
    let mut world = World::new("abcd", &["a", "b"]);
    world.in_use = "a";
    world.node("d").meta.annotations = [("nodeyard.dev/priority", "1")].into_iter().collect();
    assert_eq!((world.preview(), world.run()), ("d bc a".into(), "d bc a".into()));
}

#[test]
fn satellites_on_the_host_network_go_together_after_the_first() {
    let mut world = World::new("abc", &["abc"]);
    world.in_use = "a";
    world.fleet.satellites.iter_mut().for_each(|satellite| satellite.keeps_replicating = true);
    assert_eq!((world.preview(), world.run()), ("a bc".into(), "a bc".into()));
}

#[test]
fn a_policy_limits_the_waves_and_holds_starts() {
    let mut world = World::new("abcdef", &[]);
    world.close_window();
    assert_eq!((world.run().as_str(), world.reason("f")), ("", "OutsideWindow"));
    world.policy(json!({"maxUnavailable": 2}));
    assert_eq!((world.preview(), world.run()), ("a bc de f".into(), "a bc de f".into()));
}

#[test]
fn a_bad_change_stops_at_the_first_node_and_its_fix_gets_through() {
    for outcome in [crashing(), Health::NotStarted(Some("ImagePullBackOff".into())), Health::WrongVersion] {
        let mut world = World::new("abcd", &["abc"]);
        world.outcome = outcome;
        assert_eq!(world.run(), "a");
        assert_eq!((world.reason("a"), world.reason("d")), ("RestartFailed", "RolloutStopped"));

        world.close_window();
        world.outcome = Health::Up;
        world.fleet.satellites.iter_mut().for_each(|satellite| satellite.is_due = &*satellite.node == "a");
        assert_eq!((world.run().as_str(), world.claimed().as_str()), ("a", ""));
    }
}

#[test]
fn a_node_is_held_until_its_replicas_are_back() {
    let mut world = World::new("abcd", &["abc"]);
    world.step();
    world.step();
    world.isolated = "a";
    assert_eq!((world.run().as_str(), world.reason("a")), ("", "Recovering"));
    world.isolated = "";
    assert_eq!(world.run(), "bd c");
}

#[test]
fn an_old_grant_is_checked_again_and_given_up() {
    let mut world = World::new("abc", &["abc"]);
    world.step();
    assert_eq!(world.claimed(), "a");
    world.node("c").ready = false;
    assert_eq!((world.run().as_str(), world.claimed().as_str()), ("", ""));
    assert_eq!((world.reason("a"), world.reason("c")), ("WouldLoseQuorum", "NodeNotReady"));
}

#[test]
fn a_satellite_that_stays_broken_holds_only_its_peers() {
    let mut world = World::new("abcd", &["ab"]);
    (world.satellite("a").health, world.outcome) = (crashing(), crashing());
    world.close_window();
    assert_eq!(world.run(), "a");
    (world.situation.policies, world.outcome) = (Vec::new(), Health::Up);
    assert_eq!((world.run().as_str(), world.reason("b")), ("c d", "LastHealthyReplica"));
}

#[test]
fn satellites_that_are_all_broken_or_cut_off_from_the_controller_still_go_in_turn() {
    for health in [crashing(), Health::Disconnected] {
        let mut world = World::new("abcd", &["abc"]);
        world.fleet.satellites.iter_mut().for_each(|satellite| satellite.health = health.clone());
        let waves = world.run();
        assert_eq!(waves.replace(' ', "").len(), 4, "{waves}");
        assert_eq!(waves.starts_with("ad"), health == crashing(), "{waves}");
        assert!(waves.split(' ').all(|wave| wave.matches(['a', 'b', 'c']).count() <= 1), "{waves}");
    }
}

#[test]
fn a_node_in_use_is_drained_first_if_the_policy_says_so() {
    let mut world = World::new("abc", &["abc"]);
    world.in_use = "a";
    world.policy(json!({"drainBeforeSatelliteRestart": true}));
    assert_eq!((world.run().as_str(), world.reason("a")), ("b c", "Draining"));
    world.satellite("a").drain = Some(Drain::Done);
    assert_eq!(world.run(), "a");
    assert_eq!(world.satellite("a").drain, None);
}

#[test]
fn a_version_change_begins_only_while_storage_is_healthy_and_every_satellite_will_follow() {
    let mut world = World::new("abcd", &["bcd"]);
    world.declare_version("2");
    world.isolated = "d";
    let held = |world: &mut World| world.step().controller.unwrap().unwrap_err().reason;
    assert_eq!((world.run().as_str(), held(&mut world)), ("", "WouldLoseQuorum"));
    (world.isolated, world.satellite("c").version) = ("", Some("1".into()));
    assert_eq!((world.run().as_str(), held(&mut world)), ("", "VersionMismatch"));
    world.declare_version("2");
    world.close_window();
    assert_eq!((world.run().as_str(), held(&mut world)), ("", "OutsideWindow"));
}

#[test]
fn a_version_change_keeps_to_its_batches_and_keeps_everyone_else_out() {
    let mut world = World::new("abcdef", &["abc", "def"]);
    world.in_use = "a";
    world.declare_version("2");
    world.step();
    let batches = world.fleet.batches.clone().unwrap();
    world.close_window();

    let mut restarted = Batches::new();
    while world.fleet.satellites.iter().any(|satellite| satellite.is_due) {
        let situation = Situation { policies: Vec::new(), ..world.situation.clone() };
        let request = Request::new(&situation.nodes[5], Purpose::Drain);
        let other = Round::new(&situation, &Holder::new("Other", "x"), Limits::default(), []).ask(request);
        assert_eq!(other.unwrap_err().reason(), "HeldByOther");
        let wave = world.step().restart;
        assert!(wave.is_empty() || world.fleet.controller.version.as_deref() == Some("2"));
        restarted.extend((!wave.is_empty()).then_some(wave));
    }
    assert_eq!(restarted, batches);
    assert_eq!(batches.last().unwrap().concat(), "a");
    world.run();
    assert_eq!((world.claimed().as_str(), &world.fleet.batches), ("", &None));
}

#[test]
fn the_controller_never_moves_without_stored_batches() {
    let mut world = World::new("abc", &["abc"]);
    world.declare_version("2");
    world.step();
    world.fleet.batches = None;
    assert!((0..5).any(|_| world.step().controller == Some(Ok(()))));
    assert!(world.fleet.batches.is_some());
}

#[test]
fn a_version_change_waits_for_a_peer_that_dies_meanwhile() {
    let mut world = World::new("abc", &["abc"]);
    world.declare_version("2");
    (0..3).for_each(|_| drop(world.step()));
    (world.node("c").ready, world.isolated) = (false, "c");
    assert_eq!((world.run().as_str(), world.reason("b")), ("", "WouldLoseQuorum"));
    assert_eq!(world.claimed(), "a");
    (world.node("c").ready, world.isolated) = (true, "");
    assert_eq!(world.run(), "b c");
}

#[test]
fn a_version_change_keeps_a_node_whose_satellite_is_gone_until_it_has_the_next() {
    let mut world = World::new("abc", &["abc"]);
    world.declare_version("2");
    (0..3).for_each(|_| drop(world.step()));
    world.fleet.satellites.remove(0);
    assert_eq!((world.run().as_str(), world.claimed().as_str()), ("", "a"));
    world.volumes.clear();
    assert_eq!((world.run().as_str(), world.claimed().as_str()), ("b c", ""));
}

#[test]
fn a_version_change_that_fails_can_be_undone() {
    let mut world = World::new("abc", &["abc"]);
    world.declare_version("2");
    world.outcome = crashing();
    assert_eq!(world.run(), "* a");
    world.declare_version("1");
    world.outcome = Health::Up;
    world.fleet.satellites.iter_mut().for_each(|satellite| satellite.is_due = &*satellite.node == "a");
    assert_eq!(world.run(), "* a");
    assert_eq!((world.claimed().as_str(), &world.fleet.batches), ("", &None));
}

#[test]
fn an_external_controllers_new_version_is_followed_one_node_at_a_time() {
    let mut world = World::new("abcde", &["abc"]);
    world.close_window();
    world.move_controller(Some("2".into()));
    assert_eq!((world.run().as_str(), world.claimed().as_str()), ("d e a b c", ""));
}

#[test]
fn a_satellite_is_not_given_a_version_that_the_controller_would_turn_away() {
    let mut world = World::new("ab", &[]);
    world.satellite("a").version = Some("2".into());
    assert_eq!((world.run().as_str(), world.reason("a")), ("b", "VersionMismatch"));
}

#[test]
fn a_node_whose_satellite_is_gone_is_given_back() {
    let mut world = World::new("a", &[]);
    world.step();
    world.fleet.satellites.clear();
    assert_eq!(world.step().releases.iter().map(NodeEdit::outcome).filter(|node| !claim::is_claimed(node)).count(), 1);
}
