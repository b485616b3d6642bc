//! Judges decisions by the model's truth. It uses none of the gate's reasoning.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};

use nodeyard_linstor_sim::{Cluster, Role};
use nodeyard_maintenance::{Claim, Purpose, claim};
use nodeyard_runtime::view::Node;

use crate::kubernetes::{Kubernetes, ZONE};
use crate::outages::{Outage, Outages};
use crate::scene::NodeName;
use crate::world::Seconds;

/// For how long the gate uses a reading.
const READING_AGE: Seconds = 10;
/// How long a fault can stay unseen: DRBD takes 15 s to notice a cut link.
const WINDOW: Seconds = 15 + READING_AGE;

#[derive(Default)]
pub struct Verdict {
    pub breaches: Vec<String>,
    /// Volumes whose last readable copy was removed, be that excused or not.
    pub losses: Vec<String>,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts(BTreeMap<String, u64>);

#[derive(Default)]
pub struct Referee {
    pub verdict: Verdict,
    /// Nodes that a restart's claim will not take down: they keep replicating, or have been restarted already.
    pub spared: HashSet<NodeName>,
    /// When each volume was last opened.
    pub opened: BTreeMap<String, Seconds>,
    most_unavailable: Option<usize>,
    one_zone_at_a_time: bool,
    unseen: Vec<Unseen>,
    /// When a disk, by volume and node, last had no satellite to report on it.
    unwitnessed: BTreeMap<(String, String), Seconds>,
    /// Since when each running resync has had satellites to report on both its ends, by volume, source and target.
    resyncs: BTreeMap<(String, [String; 2]), Seconds>,
}

/// A fault that may not show yet, with the cluster as it was without it.
struct Unseen {
    at: Seconds,
    is_idle_disk: bool,
    before: Cluster,
}

impl Referee {
    pub fn new(most_unavailable: Option<usize>, one_zone_at_a_time: bool) -> Self {
        Self { most_unavailable, one_zone_at_a_time, ..Self::default() }
    }

    pub fn count(&mut self, what: &str) {
        self.count_by(what, 1);
    }

    pub fn count_by(&mut self, what: &str, number: u64) {
        *self.verdict.counts.0.entry(what.into()).or_default() += number;
    }

    pub fn breach(&mut self, what: String) {
        self.verdict.breaches.push(what);
    }

    pub fn before_fault(&mut self, linstor: &Cluster, outages: &Outages, at: Seconds) {
        let mut before = linstor.clone();
        hidden_failures(linstor, outages).for_each(|(volume, node)| before.mend_disk(volume, node));
        self.unseen.push(Unseen { at, is_idle_disk: false, before });
    }

    pub fn observe(&mut self, linstor: &Cluster, outages: &Outages, now: Seconds) {
        self.unseen.retain(|fault| !fault.is_idle_disk || now - fault.at <= WINDOW);
        // A failing disk stays unseen for as long as nothing uses it.
        if hidden_failures(linstor, outages).next().is_some() {
            self.before_fault(linstor, outages, now);
            self.unseen.last_mut().into_iter().for_each(|fault| fault.is_idle_disk = true);
        }
        let earlier = std::mem::take(&mut self.resyncs);
        for volume in linstor.volumes() {
            for resync in linstor.resyncs(&volume).into_iter().map(|ends| (volume.clone(), ends)) {
                let [source, target] = &resync.1;
                let is_witnessed =
                    linstor.is_witnessed(&volume, source) && linstor.is_resync_witnessed(&volume, target);
                let since = earlier.get(&resync).copied().filter(|_| is_witnessed).unwrap_or(now);
                self.resyncs.insert(resync, since);
            }
            let disks = linstor.nodes_with(&volume, Role::Disk).into_iter();
            let unwitnessed = disks.filter(|node| !linstor.is_witnessed(&volume, node));
            self.unwitnessed.extend(unwitnessed.map(|node| ((volume.clone(), node), now)));
        }
    }

    /// A claim that is about to be written on `node`.
    pub fn grant(&mut self, claim: &Claim, node: &Node, kubernetes: &Kubernetes, linstor: &Cluster, now: Seconds) {
        self.count(&format!("grants: {:?}", claim.purpose));
        // Once begun, a change of version has to be finished.
        let continues = claim.purpose == Purpose::VersionChange
            && kubernetes.nodes.iter().any(|it| claim::claim_of(it, &claim.holder).is_some());
        if claim.purpose != Purpose::Foreign && !continues && !claim.is_repair && !claim.is_heir {
            self.check_policy(claim, node, kubernetes);
        }
        if self.takes_down(claim, node) && !claim.is_heir {
            self.departure(claim.purpose, node.name(), kubernetes, linstor, now);
            let is_cut_short = |((volume, ends), since): (&(String, [String; 2]), &Seconds)| {
                let still_runs = || linstor.volumes().contains(volume) && linstor.resyncs(volume).contains(ends);
                (now - since > WINDOW && ends.iter().any(|end| end == node.name()) && still_runs())
                    .then(|| format!("{}, from {} to {}", describe(linstor, volume), ends[0], ends[1]))
            };
            if let Some(volume) = self.resyncs.iter().find_map(is_cut_short) {
                self.breach(format!("at {now} s, the grant of {} interrupts a resync of {volume}", node.name()));
            }
        }
    }

    /// `node` may go down from now on. No volume may be the worse for it, even with every other node down
    /// that is held, or that another tool is free to drain.
    pub fn departure(
        &mut self,
        purpose: Purpose,
        node: &str,
        kubernetes: &Kubernetes,
        linstor: &Cluster,
        now: Seconds,
    ) {
        self.count("decisions judged");
        let going = self.held(kubernetes).into_iter().chain(kubernetes.unguarded_drains());
        let others: Vec<_> = going.filter(|&other| other != node).collect();
        let all = [&others[..], &[node]].concat();
        let is_restart = matches!(purpose, Purpose::Restart | Purpose::VersionChange);
        for volume in &linstor.volumes() {
            let outlook = linstor.outlook(volume, &all);
            // A volume with one disk is meant to go down with it, unless another node is using it.
            let is_single = linstor.nodes_with(volume, Role::Disk).len() == 1;
            let is_used_elsewhere = kubernetes.pods.get(volume).is_some_and(|pod| &*pod.node != node);
            if outlook >= linstor.outlook(volume, &others) || (is_single && !is_used_elsewhere) {
                continue;
            }
            let was_safe = |before: &Cluster| before.outlook(volume, &all) > outlook;
            let is_recent = |at: Option<&Seconds>| at.is_some_and(|at| now - at <= WINDOW);
            let is_silent = |node: &str| !linstor.is_online(node) && kubernetes.node(node).ready;
            let has_silent = |role| linstor.nodes_with(volume, role).iter().any(|it| it != node && is_silent(it));
            let is_among_the_silent = match is_single {
                true => has_silent(Role::Client),
                false => has_silent(Role::Disk) && self.unseen.iter().any(|fault| was_safe(&fault.before)),
            };
            let is_unwitnessed =
                !linstor.is_witnessed(volume, node) || is_recent(self.unwitnessed.get(&(volume.clone(), node.into())));
            if is_single && is_recent(self.opened.get(volume)) {
                self.count("unseen: a single copy was opened elsewhere within the window");
            } else if self.excuse(now, was_safe) {
                continue;
            } else if is_restart && is_silent(node) && (is_unwitnessed || is_among_the_silent) {
                self.count("unseen: a satellite was restarted on which nothing could report");
            } else {
                let state = describe(linstor, volume);
                self.breach(format!(
                    "at {now} s, {purpose:?} of {node} means {outlook:?} for {state}, with {others:?} held"
                ));
            }
        }
    }

    /// Carries out a call that removes a replica or a node. No volume may be the worse for it.
    pub fn removal(
        &mut self,
        call: impl Fn(&mut Cluster) -> bool,
        kubernetes: &Kubernetes,
        linstor: &mut Cluster,
        now: Seconds,
    ) {
        self.count("removals");
        let (before, held) = (linstor.clone(), self.held(kubernetes));
        call(linstor);
        for volume in before.volumes() {
            let state =
                |linstor: &Cluster| (!linstor.current_copies(&volume).is_empty(), linstor.outlook(&volume, &held));
            let after @ (has_data, outlook) = state(linstor);
            let was_safe = |before: &Cluster| {
                let mut otherwise = before.clone();
                call(&mut otherwise) && state(&otherwise) > after
            };
            if after < state(&before) && !self.excuse(now, was_safe) {
                let state = describe(&before, &volume);
                self.breach(format!("at {now} s, a removal means {outlook:?} for {state}, with {held:?} held"));
            }
            if !has_data {
                self.count("volumes lost");
                self.verdict.losses.push(format!("at {now} s, a removal loses {}", describe(&before, &volume)));
                linstor.handle("DELETE", &format!("/v1/resource-definitions/{volume}"), &[]);
            }
        }
        // Later decisions are compared with what would have been without a fault, and the removal is part of that.
        for fault in self.unseen.iter_mut().filter(|fault| now - fault.at <= WINDOW) {
            call(&mut fault.before);
        }
    }

    /// Harm is excused only if it would not have come about just before a fault that could not be seen yet.
    fn excuse(&mut self, now: Seconds, was_safe: impl Fn(&Cluster) -> bool) -> bool {
        match self.unseen.iter().rev().find(|fault| now - fault.at <= WINDOW && was_safe(&fault.before)) {
            Some(Unseen { is_idle_disk: true, .. }) => self.count("unseen: a disk failed while idle"),
            Some(Unseen { at, .. }) => {
                let age = (now - at).max(1).next_multiple_of(5);
                self.count(&format!("unseen: a fault struck up to {age:>2} s before"));
            }
            None => return false,
        }
        true
    }

    /// The nodes that a holder may take down at any moment.
    fn held<'k>(&self, kubernetes: &'k Kubernetes) -> Vec<&'k str> {
        let is_held = |node: &Node| claim::claims(node).into_iter().flatten().any(|it| self.takes_down(&it, node));
        kubernetes.nodes.iter().filter(|node| is_held(node)).map(|node| node.name()).collect()
    }

    /// An evacuation leaves its node running; it is judged by what it removes.
    fn takes_down(&self, claim: &Claim, node: &Node) -> bool {
        let is_spared = claim.holder.name_if("SatelliteRestart").is_some() && self.spared.contains(node.name());
        claim.purpose != Purpose::Retire && !is_spared
    }

    fn check_policy(&mut self, claim: &Claim, node: &Node, kubernetes: &Kubernetes) {
        let is_out = |node: &Node| node.cordoned || !node.ready || claim::is_claimed(node);
        let out = kubernetes.nodes.iter().filter(|node| is_out(node)).count();
        if !is_out(node) && self.most_unavailable.is_some_and(|most| out >= most) {
            self.breach(format!("{} took {} with {out} nodes out already", claim.holder, node.name()));
        }
        let is_worked_on =
            |node: &Node| claim::claims(node).into_iter().flatten().any(|it| it.purpose != Purpose::Foreign);
        let zones: Vec<_> =
            kubernetes.nodes.iter().filter(|it| is_worked_on(it)).map(|it| it.meta.labels.get(ZONE)).collect();
        if self.one_zone_at_a_time && !zones.is_empty() && !zones.contains(&node.meta.labels.get(ZONE)) {
            self.breach(format!("{} took {} in a second zone", claim.holder, node.name()));
        }
    }
}

fn describe(linstor: &Cluster, volume: &str) -> String {
    let [disks, clients, tiebreakers] =
        [Role::Disk, Role::Client, Role::Tiebreaker].map(|role| linstor.nodes_with(volume, role));
    format!(
        "volume {volume} (disks {disks:?}, diskless {:?}, current {:?})",
        [clients, tiebreakers].concat(),
        linstor.current_copies(volume)
    )
}

fn hidden_failures<'a>(linstor: &'a Cluster, outages: &'a Outages) -> impl Iterator<Item = (&'a str, &'a str)> {
    outages.iter().filter_map(|outage| match outage {
        Outage::DiskFailing { volume, node } if linstor.hides_failure(volume, node) => Some((&**volume, *node)),
        _ => None,
    })
}

impl Counts {
    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, number)| *self.0.entry(what).or_default() += number);
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, number)| writeln!(f, "{number:>9}  {what}"))
    }
}
