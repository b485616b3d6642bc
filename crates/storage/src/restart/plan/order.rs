//! The order of a rollout.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};

use nodeyard_maintenance::{Budget, Situation, priority};
use nodeyard_runtime::view::Node;

use super::{Batches, Satellite};

/// Lower goes first, and a wave holds nodes of one rank.
pub(super) type Rank = (Reverse<i64>, bool);

pub(super) fn rank(satellite: &Satellite, node: &Node, situation: &Situation) -> Rank {
    (Reverse(priority(node)), pauses_io(satellite, situation))
}

/// Whether a restart would pause the I/O of volumes that are, or may be, in use on the node. Such nodes go last.
pub fn pauses_io(satellite: &Satellite, situation: &Situation) -> bool {
    let mut volumes = situation.storage.volumes_on(&satellite.node);
    !satellite.keeps_replicating && volumes.any(|(volume, own)| volume.replicas[own].in_use != Some(false))
}

/// The waves in which `satellites` restart if nothing goes wrong. Those of a wave share no volume, unless they keep
/// replicating, and fit the policies' budgets and zones. No wave is larger than all before it together, plus one.
pub fn waves<'a>(satellites: impl IntoIterator<Item = &'a Satellite>, situation: &Situation) -> Batches {
    let budgets: Vec<_> = situation.policies.iter().map(|policy| Budget::new(policy, situation)).collect();
    let mut groups = BTreeMap::<_, (usize, Vec<_>)>::new();
    for satellite in satellites {
        let Some(node) = situation.node(&satellite.node) else { continue };
        let keys = situation.rules_for(node).filter_map(|rules| rules.topology_key.as_ref());
        let zones: Vec<_> = keys.map(|key| node.meta.labels.get(key)).collect();
        let (room, group) = groups.entry((rank(satellite, node, situation), zones)).or_insert((usize::MAX, Vec::new()));
        for budget in budgets.iter().filter(|budget| budget.policy.selects(node)) {
            let left = budget.limit().map(|limit| limit.saturating_sub(budget.unavailable).max(1) as usize);
            *room = left.map_or(*room, |left| left.min(*room));
        }
        group.push(satellite);
    }

    let mut all = Batches::new();
    let mut started = 0;
    for (room, mut group) in groups.into_values() {
        group.sort_by_key(|satellite| &satellite.node);
        let mut left = VecDeque::from(group);
        while !left.is_empty() {
            let wave = take_wave(&mut left, room.min(started + 1), situation);
            started += wave.len();
            all.push(wave);
        }
    }
    all
}

/// Takes out the first `size` satellites that share no volume.
fn take_wave(left: &mut VecDeque<&Satellite>, size: usize, situation: &Situation) -> Vec<Box<str>> {
    let (mut wave, mut peers, mut passed_over) = (Vec::new(), HashSet::new(), Vec::new());
    while wave.len() < size
        && let Some(satellite) = left.pop_front()
    {
        if !satellite.keeps_replicating && peers.contains(&satellite.node) {
            passed_over.push(satellite);
        } else {
            let replicas = situation.storage.volumes_on(&satellite.node).flat_map(|(volume, _)| &volume.replicas);
            peers.extend(replicas.map(|replica| &replica.node));
            wave.push(satellite.node.clone());
        }
    }
    passed_over.into_iter().rev().for_each(|satellite| left.push_front(satellite));
    wave
}
