use std::sync::Arc;

use jiff::SignedDuration;

use super::{LinkState, OVERRIDE, Replica, Replication, Storage, Volume};
use crate::gate::tests::situation;
use crate::{Holder, Purpose, Situation, Terms, claim, guard};

const PROOF: SignedDuration = SignedDuration::from_secs(20);

/// A healthy volume with a disk on each node in upper case, and a diskless replica on each in lower case.
fn volume(nodes: &str) -> Volume {
    let replica = |own: char| {
        let links = nodes.chars().map(|peer| if peer == own { LinkState::Down } else { LinkState::InStep });
        let mut replica = Replica::new(&own.to_lowercase().to_string(), links);
        replica.has_disk = own.is_uppercase();
        replica
    };
    Volume { name: nodes.into(), needs_quorum: nodes.len() > 2, replicas: nodes.chars().map(replica).collect() }
}

impl Volume {
    fn link(mut self, a: usize, b: usize, states: (LinkState, LinkState)) -> Self {
        (self.replicas[a].links[b].state, self.replicas[b].links[a].state) = states;
        self
    }

    fn with(mut self, position: usize, change: impl FnOnce(&mut Replica)) -> Self {
        change(&mut self.replicas[position]);
        self
    }

    fn dead(self, position: usize) -> Self {
        let cut = (0..self.replicas.len())
            .fold(self, |volume, peer| volume.link(position, peer, (LinkState::Down, LinkState::Down)));
        cut.with(position, |replica| (replica.is_online, replica.doubt) = (false, Some("is offline".into())))
    }
}

impl Situation {
    /// A reading after `seconds` more have passed.
    fn read(&mut self, seconds: i64, volumes: &[Volume]) {
        self.now += SignedDuration::from_secs(seconds);
        let previous = self.storage.clusters.first().map(|cluster| &**cluster);
        let reading =
            Replication::new(self.nodes.iter().map(|node| node.name()), volumes.into(), previous, self.now, PROOF);
        self.storage = Arc::new(Storage { clusters: vec![Arc::new(reading)], ..Storage::default() });
    }

    /// The answer for each node, were it the only one asked for.
    fn answers(&self) -> Vec<&'static str> {
        self.nodes.iter().map(|node| self.clone().drain("test", node.name())).collect()
    }
}

/// Four nodes whose volumes have been like this for the proof time.
fn proven(volumes: &[Volume]) -> Situation {
    let mut situation = situation("abcd");
    situation.read(0, volumes);
    situation.read(20, volumes);
    situation
}

const GRANTED: &str = "Granted";
const LAST: &str = "LastHealthyReplica";
const QUORUM: &str = "WouldLoseQuorum";

#[test]
fn one_node_of_a_volume_goes_at_a_time_and_nodes_that_share_none_go_together() {
    let mut situation = proven(&[volume("ABc")]);
    assert_eq!(situation.answers(), [GRANTED; 4]);
    situation.drain("test", "a");
    assert_eq!(situation.answers()[1..], [LAST, QUORUM, GRANTED]);

    let mut situation = proven(&[volume("ABCd")]);
    situation.drain("test", "a");
    assert_eq!(situation.answers()[1..], [QUORUM, QUORUM, GRANTED], "beside three disks a client has no vote");
}

#[test]
fn health_counts_only_once_it_has_held_for_the_proof_time() {
    let (healthy, doubted) =
        ([volume("AB")], [volume("AB").with(1, |replica| replica.doubt = Some("is stale".into()))]);
    let mut situation = proven(&doubted);
    assert_eq!(situation.answers()[..2], [LAST, GRANTED]);
    situation.read(1, &healthy);
    situation.read(19, &healthy);
    assert_eq!(situation.answers()[0], LAST);
    situation.read(1, &healthy);
    assert_eq!(situation.answers()[0], GRANTED);
}

#[test]
fn a_copy_that_looks_good_counts_only_while_it_is_proven_in_step() {
    let mut situation = proven(&[volume("AB").link(0, 1, (LinkState::Down, LinkState::OneSided))]);
    assert_eq!(situation.answers()[..2], [LAST, LAST]);
    situation.read(1, &[volume("AB")]);
    assert_eq!(situation.answers()[..2], [LAST, LAST]);
}

#[test]
fn a_node_that_has_returned_is_proven_on_readings_taken_since() {
    let mut situation = proven(&[volume("AB")]);
    situation.returned.insert("b".into(), situation.now);
    situation.read(19, &[volume("AB")]);
    assert_eq!(situation.answers()[0], LAST);
    situation.read(1, &[volume("AB")]);
    assert_eq!(situation.answers()[0], GRANTED);
}

#[test]
fn both_ends_of_a_resync_are_held() {
    let resyncing = volume("ABCD").link(0, 1, (LinkState::Feeding, LinkState::Catching));
    let resyncing = Volume { needs_quorum: false, ..resyncing.with(1, |it| it.doubt = Some("is behind".into())) };
    assert_eq!(proven(&[resyncing]).answers(), ["Resyncing", "Resyncing", GRANTED, GRANTED]);
}

#[test]
fn a_single_copy_holds_its_node_only_while_another_node_may_be_using_it() {
    let answer = |in_use| proven(&[volume("Ab").with(1, |client| client.in_use = in_use)]).answers();
    assert_eq!(answer(Some(false)), [GRANTED; 4]);
    assert_eq!(answer(Some(true))[..2], [LAST, GRANTED]);
    assert_eq!(answer(None)[0], LAST);

    let mut unreachable = proven(&[volume("Ab").dead(1).with(1, |client| client.in_use = None)]);
    assert_eq!(unreachable.answers()[0], LAST);
    Arc::make_mut(&mut unreachable.nodes[1]).ready = false;
    assert_eq!(unreachable.answers()[0], GRANTED);
}

#[test]
fn a_repair_is_judged_by_what_the_peers_see() {
    let repair = |volume| proven(&[volume]).take("test", "a", Purpose::Restart, Terms::Repair);
    assert_eq!(repair(volume("ABc").dead(0).dead(2)), GRANTED);
    assert_eq!(repair(volume("ABc").dead(0).dead(2).link(0, 1, (LinkState::Down, LinkState::OneSided))), QUORUM);
    assert_eq!(proven(&[volume("AB").dead(0).dead(1)]).answers()[..2], [LAST, LAST]);
}

#[test]
fn without_quorum_a_silent_node_that_is_cut_off_may_be_the_only_writer() {
    assert_eq!(proven(&[volume("AB").dead(0)]).answers()[0], LAST);
    assert_eq!(proven(&[volume("AB").dead(0).with(1, |it| it.in_use = Some(true))]).answers()[0], GRANTED);
    assert_eq!(
        proven(&[volume("AB").dead(0).link(0, 1, (LinkState::Down, LinkState::OneSided))]).answers()[0],
        GRANTED
    );
    assert_eq!(proven(&[volume("ABc").dead(0)]).answers()[0], GRANTED);
}

#[test]
fn two_disks_with_quorum_are_told_to_get_a_tiebreaker() {
    let situation = proven(&[Volume { needs_quorum: true, ..volume("AB") }]);
    let mut round = crate::Round::new(&situation, &Holder::new("Test", "test"), crate::Limits::default(), []);
    let refusal = round.ask(crate::Request::new(&situation.nodes[0], Purpose::Drain)).unwrap_err();
    assert!(refusal.to_string().contains("no tiebreaker"), "{refusal}");
}

#[test]
fn retiring_is_held_only_by_another_holders_work_on_the_same_volume() {
    let retire = |mut situation: Situation| situation.take("retire", "a", Purpose::Retire, Terms::Ordinary);
    assert_eq!(retire(proven(&[volume("ABc").dead(1)])), GRANTED);
    let mut situation = proven(&[volume("ABc")]);
    situation.drain("test", "b");
    assert_eq!(retire(situation), LAST);
}

#[test]
fn a_held_node_that_an_evacuation_has_given_a_disk_does_not_wait_for_that_evacuation() {
    let mut situation = proven(&[volume("A")]);
    assert_eq!(situation.take("retire", "a", Purpose::Retire, Terms::Ordinary), GRANTED);
    assert_eq!(situation.drain("test", "b"), GRANTED);
    situation.read(1, &[volume("ABc")]);
    situation.read(20, &[volume("ABc")]);
    assert_eq!(situation.recheck(&situation.nodes[1], &Holder::new("Test", "test")), Ok(()));
}

#[test]
fn a_reading_from_before_an_evacuations_change_permits_nothing() {
    let mut situation = proven(&[volume("ABc")]);
    situation.rearranged = Some(situation.now);
    assert_eq!(situation.answers(), ["StorageUnknown"; 4]);
    situation.read(1, &[volume("ABc")]);
    assert_eq!(situation.answers(), [GRANTED; 4]);
}

#[test]
fn a_drain_does_not_go_ahead_while_its_nodes_satellite_is_being_restarted() {
    let mut situation = proven(&[volume("ABc")]);
    situation.drain("test", "a");
    situation.take("restart", "a", Purpose::Restart, Terms::Ordinary);
    let refusal = situation.recheck(&situation.nodes[0], &Holder::new("Test", "test")).unwrap_err();
    assert_eq!(refusal.reason(), "HeldByOther");
}

#[test]
fn a_stale_or_missing_reading_permits_nothing() {
    let mut situation = proven(&[volume("ABc")]);
    situation.now += SignedDuration::from_secs(11);
    assert_eq!(situation.answers(), ["StorageUnknown"; 4]);
    situation.storage = Arc::new(Storage { unread: [("a".into(), "it is down".into())].into(), ..Storage::default() });
    assert_eq!(situation.answers()[..2], ["StorageUnknown", GRANTED]);
    situation.edit("a", |edit| edit.annotate(OVERRIDE, Some("unknown")));
    assert_eq!(situation.answers()[0], GRANTED);
}

#[test]
fn only_a_fresh_reading_shows_that_a_member_is_not_in_linstor() {
    let mut situation = situation("ab");
    let reading = Replication::new([], Vec::new(), None, situation.now, PROOF);
    Arc::make_mut(&mut situation.storage).add(reading.into(), ["a".into()]);
    assert_eq!(situation.answers(), [GRANTED; 2]);
    situation.now += SignedDuration::from_secs(11);
    assert_eq!(situation.answers(), ["StorageUnknown", GRANTED]);
}

#[test]
fn an_override_covers_the_volumes_that_it_names_for_one_claim() {
    let mut situation = proven(&[volume("AB").dead(1), volume("AC").dead(1)]);
    situation.edit("a", |edit| edit.annotate(OVERRIDE, Some("ab")));
    assert_eq!(situation.answers()[0], LAST);
    situation.edit("a", |edit| edit.annotate(OVERRIDE, Some("ab, ac")));
    assert_eq!(situation.drain("test", "a"), GRANTED);
    assert!(!situation.nodes[0].meta.annotations.contains(OVERRIDE));
    assert_eq!(situation.recheck(&situation.nodes[0], &Holder::new("Test", "test")), Ok(()));
}

#[test]
fn of_two_cordoned_peers_one_passes_if_their_guards_stand_and_none_if_not() {
    let mut situation = proven(&[volume("ABc")]);
    for node in ["a", "b"] {
        situation.change(node, |node| node.cordoned = true);
    }
    assert!(guard::plan(&situation, true).grants.is_empty());

    situation.guarded = ["a".into(), "b".into()].into();
    let held = r#"{"reason":"","message":"","since":"2027-01-01T00:00:00Z"}"#;
    situation.edit("b", |edit| edit.annotate(guard::DRAIN_HELD, Some(held)));
    let plan = guard::plan(&situation, true);
    assert_eq!(plan.grants.iter().map(|grant| grant.node().name()).collect::<Vec<_>>(), ["b"], "the older cordon");
    assert_eq!(guard::HeldDrain::on(&plan.marks[0].outcome()).unwrap().reason, LAST);
}

#[test]
fn an_override_also_counts_on_a_node_that_is_held_and_goes_with_the_claim() {
    let (mut situation, holder) = (proven(&[volume("AB")]), Holder::new("Test", "test"));
    situation.drain("test", "a");
    situation.read(1, &[volume("AB").dead(1)]);
    assert_eq!(situation.recheck(&situation.nodes[0], &holder).unwrap_err().reason(), LAST);
    situation.edit("a", |edit| edit.annotate(OVERRIDE, Some("AB")));
    assert!(situation.recheck(&situation.nodes[0], &holder).is_ok());
    situation.edit("a", |edit| claim::release(edit, &holder));
    assert_eq!(situation.answers()[0], LAST);
}

#[test]
fn a_cordon_whose_claim_was_removed_by_hand_is_no_longer_ours() {
    let mut situation = proven(&[volume("AB")]);
    situation.drain("test", "a");
    situation.edit("a", |edit| edit.annotate(claim::CLAIMS, None));
    let node = guard::plan(&situation, true).marks[0].outcome();
    assert!(node.cordoned && node.meta.annotations.iter().next().is_none(), "{node:?}");
}

#[test]
fn a_node_that_was_abandoned_stays_cordoned_when_its_heir_lets_go() {
    let mut situation = proven(&[]);
    situation.drain("test", "a");
    situation.take("heir", "a", Purpose::Drain, Terms::Inherit);
    situation.edit("a", |edit| claim::abandon(edit, &Holder::new("Test", "test")));
    situation.edit("a", |edit| claim::release(edit, &Holder::new("Test", "heir")));
    assert!(situation.nodes[0].cordoned && !claim::is_claimed(&situation.nodes[0]));
}
