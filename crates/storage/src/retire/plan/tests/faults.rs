use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn is_connecting(cause: &Cause) -> bool {
    matches!(cause, Cause::Connecting(_))
}

fn balance_often(world: &mut World) {
    world.set("controller/properties", "BalanceResourcesInterval", "15");
    world.set("controller/properties", "BalanceResourcesGracePeriod", "10");
}

#[test]
fn a_target_that_cannot_be_reached_is_backed_out_and_another_is_tried() {
    let mut world = World::new(&[A, B, C, D], &[volume("solo", &[A])]);
    world.cluster.cut_link(A, D);
    world.finish(Intent::Evacuate);
    world.assert_placed("solo", &[C], &[]);
}

#[test]
fn a_target_that_failed_is_tried_again_later() {
    let mut world = World::new(&[A, B], &[Volume { in_use_on: Some(A), ..volume("solo", &[A]) }]);
    world.cluster.cut_link(A, B);
    world.evacuate_until(|cause| *cause == Cause::TargetsFailed(vec![B.into()]));
    world.assert_placed("solo", &[A], &[]);
    world.cluster.mend_link(A, B);
    world.cluster.set_in_use("solo", None);
    world.finish(Intent::Evacuate);
    world.assert_placed("solo", &[B], &[]);
}

#[test]
fn balancing_cannot_take_the_real_copy_while_the_target_is_down() {
    let mut world = World::new(&[A, B, C, D], &[volume("solo", &[A])]);
    balance_often(&mut world);
    world.cluster.cut_link(A, D);
    world.evacuate_until(is_connecting);
    world.cluster.stop_satellite(D);
    for intent in [Intent::Evacuate, Intent::Stay] {
        assert_eq!(world.held(intent), [format!("solo {}", Cause::CannotBackOut(D.into()))]);
        assert_eq!(world.cluster.current_copies("solo"), [A]);
    }
}

/// With two nodes there is no quorum, so the empty disk passes every test of a good copy.
#[test]
fn an_empty_disk_never_stands_in_for_a_source_that_dies() {
    let mut world = World::new(&[A, B], &[volume("solo", &[A])]);
    world.cluster.cut_link(A, B);
    world.evacuate_until(is_connecting);
    world.power_off(A);
    for intent in [Intent::Evacuate, Intent::Delete] {
        assert_eq!(world.held(intent).len(), 1);
        assert_eq!(world.cluster.current_copies("solo"), [A]);
    }
}

#[test]
fn a_new_disk_that_was_written_alone_is_not_backed_out() {
    let mut world = World::new(&[A, B], &[volume("solo", &[A])]);
    world.evacuate_until(|cause| *cause == Cause::Proving);
    world.cluster.cut_link(A, B);
    world.cluster.set_in_use("solo", Some(B));
    world.cluster.advance(Duration::from_secs(30));
    world.cluster.set_in_use("solo", None);
    assert_eq!(world.held(Intent::Evacuate), [format!("solo {}", Cause::CannotBackOut(B.into()))]);
    assert_eq!(world.cluster.current_copies("solo"), [B]);
}

#[test]
fn a_volume_keeps_a_majority_of_good_copies() {
    let mut world = World::new(&[A, B, C, D], &[volume("double", &[A, B]), volume("tied", &[B, C])]);
    world.power_off(B);
    world.cluster.advance(Duration::from_secs(20));
    assert_eq!(
        world.held(Intent::Evacuate),
        ["double", "tied"].map(|name| format!("{name} {}", Cause::WouldLoseQuorum))
    );
    assert_eq!(world.count_sent("autoplace"), 0);

    let mut world = World::new(&[A, B, C, D], &[volume("double", &[A, B])]);
    world.evacuate_until(|cause| *cause == Cause::Proving);
    world.power_off(B);
    assert_eq!(world.held(Intent::Evacuate), [format!("double {}", Cause::WouldLoseQuorum)]);
}

#[test]
fn no_disk_is_removed_while_its_successor_may_be_taken_down() {
    let mut world = World::new(&[A, B], &[volume("solo", &[A])]);
    world.in_maintenance = [B.into()].into();
    assert_eq!(world.held(Intent::Evacuate), [format!("solo {}", Cause::PeerInMaintenance(B.into()))]);

    let mut world = World::new(&[A, B, C], &[volume("solo", &[A])]);
    world.in_maintenance = [C.into()].into();
    world.finish(Intent::Evacuate);
    world.assert_placed("solo", &[B], &[]);
}

#[test]
fn a_target_that_died_can_itself_be_retired() {
    let mut world = World::new(&[A, B, C, D], &[volume("solo", &[A])]);
    world.evacuate_until(|cause| matches!(cause, Cause::Copying { .. }));
    world.power_off(D);
    (0..20).for_each(|_| drop(world.pass(Intent::Evacuate, D)));
    world.finish(Intent::Evacuate);
    world.assert_placed("solo", &[C], &[]);
}

#[test]
fn a_peer_that_died_during_a_move_can_itself_be_retired() {
    let mut world = World::new(&[A, B, C, D], &[volume("double", &[A, B])]);
    world.evacuate_until(|cause| *cause == Cause::Proving);
    world.power_off(B);
    for _ in 0..240 {
        world.pass(Intent::Evacuate, A);
        world.pass(Intent::Evacuate, B);
    }
    assert!(!world.cluster.has_node(A) && !world.cluster.has_node(B), "{:#?}", world.sent);
    world.assert_placed("double", &[C, D], &[]);
}

#[test]
fn a_good_new_disk_is_kept_while_the_old_one_catches_up() {
    let mut world = World::new(&[A, B, C, D], &[Volume { in_use_on: Some(B), ..volume("double", &[A, B]) }]);
    world.evacuate_until(|cause| *cause == Cause::Proving);
    world.power_off(A);
    world.cluster.advance(Duration::from_mins(1));
    world.cluster.resync_time = Duration::from_hours(1000);
    world.power_on(A);
    world.held(Intent::Evacuate);
    assert_eq!(world.cluster.current_copies("double"), [B, D]);
}

const NODES: [&str; 5] = [A, B, C, D, "node-e"];
const VOLUMES: [(&str, &[&str]); 5] =
    [("single", &[A]), ("double", &[A, B]), ("triple", &[A, B, C]), ("tied", &[B, C]), ("other", &[B])];

#[derive(Clone, Debug)]
enum Event {
    Cut(usize, usize),
    PowerOff(usize),
    StopSatellite(usize),
    Mend,
    RestartController,
    /// The operator dies after this many of its next actions.
    Crash(usize),
    Use(usize, Option<usize>),
    Cancel,
    Resume,
}

fn event() -> impl Strategy<Value = Event> {
    let node = || 0..NODES.len();
    prop_oneof![
        3 => (node(), node()).prop_map(|(a, b)| Event::Cut(a, b)),
        1 => node().prop_map(Event::PowerOff),
        1 => node().prop_map(Event::StopSatellite),
        2 => Just(Event::Mend),
        1 => Just(Event::RestartController),
        2 => (0..3_usize).prop_map(Event::Crash),
        2 => (0..VOLUMES.len(), proptest::option::of(node())).prop_map(|(volume, node)| Event::Use(volume, node)),
        1 => Just(Event::Cancel),
        1 => Just(Event::Resume),
    ]
}

impl World {
    fn mend(&mut self) {
        for (index, node) in (1..).zip(NODES) {
            NODES.iter().for_each(|peer| self.cluster.mend_link(node, peer));
            if self.down.contains(node) {
                self.power_on(node);
            } else if !self.cluster.satellite(node).unwrap().is_running() {
                self.cluster.restart_satellite(node, [127, 0, 0, index].into());
            }
        }
    }

    fn suffer(&mut self, event: &Event, intent: &mut Intent) {
        match *event {
            Event::Cut(a, b) => self.cluster.cut_link(NODES[a], NODES[b]),
            Event::PowerOff(node) => self.power_off(NODES[node]),
            Event::StopSatellite(node) if !self.down.contains(NODES[node]) => self.cluster.stop_satellite(NODES[node]),
            Event::StopSatellite(_) => {}
            Event::Mend => self.mend(),
            Event::RestartController => self.cluster.restart_controller(),
            Event::Crash(after) => {
                let actions = self.plan(*intent, A).map_or_default(|plan| plan.actions);
                actions.iter().take(after).for_each(|action| self.send(A, action));
                self.proofs.clear();
            }
            Event::Use(volume, node) => {
                let node = node.map(|node| NODES[node]).filter(|node| self.cluster.is_online(node));
                self.cluster.set_in_use(VOLUMES[volume].0, node);
            }
            Event::Cancel => *intent = Intent::Stay,
            Event::Resume => *intent = Intent::Evacuate,
        }
    }

    fn assert_nothing_lost_or_piled_up(&self) {
        for (name, disks) in VOLUMES {
            assert!(!self.cluster.current_copies(name).is_empty(), "{name} is lost, after {:#?}", self.sent);
            let count = self.cluster.nodes_with(name, Role::Disk).len();
            assert!(
                (disks.len()..=disks.len() + 1).contains(&count),
                "{name} has {count} disks, after {:#?}",
                self.sent
            );
        }
    }
}

fn histories() -> ProptestConfig {
    let cases = if std::env::var_os("NODEYARD_EXHAUSTIVE").is_some() { 500 } else { 24 };
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(histories())]

    /// Two nodes leave at once, with balancing at its most eager.
    #[test]
    fn no_history_loses_data_and_each_ends_once_the_faults_do(history in proptest::collection::vec((event(), 0..8), 0..12)) {
        let mut world = World::new(&NODES, &VOLUMES.map(|(name, disks)| volume(name, disks)));
        balance_often(&mut world);
        let mut intent = Intent::Evacuate;
        let round = |world: &mut World, intent| {
            let plans = [world.pass(intent, A), world.pass(Intent::Evacuate, B)];
            world.assert_nothing_lost_or_piled_up();
            plans
        };
        for (event, passes) in &history {
            world.suffer(event, &mut intent);
            (0..*passes).for_each(|_| drop(round(&mut world, intent)));
        }
        world.mend();
        VOLUMES.iter().for_each(|(name, _)| world.cluster.set_in_use(name, None));
        let is_done = |plans: &[Option<Plan>]| plans.iter().all(|plan| plan.as_ref().is_some_and(Plan::is_done));
        let ended = (0..500).any(|_| is_done(&round(&mut world, Intent::Evacuate)));
        prop_assert!(ended, "{:?}", round(&mut world, Intent::Evacuate));
        for (name, disks) in VOLUMES {
            prop_assert_eq!(world.cluster.nodes_with(name, Role::Disk).len(), disks.len(), "{}", name);
            prop_assert_eq!(&world.properties()[name], &json!({}), "{}", name);
        }
    }
}
