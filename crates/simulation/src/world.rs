//! The simulated cluster, its clock, and the operator's writes to it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use nodeyard_api::maintenance::MaintenancePolicy;
use nodeyard_linstor_sim::Cluster;
use nodeyard_maintenance::{NodeEdit, Policy, Purpose, Situation, Tally, claim, has_returned};
use nodeyard_runtime::view::{Node, Pod};
use serde_json::json;

use crate::blindness::Blindness;
use crate::decode;
use crate::history::STORM;
use crate::kubernetes::{Kubernetes, ZONE};
use crate::operator::Operator;
use crate::outages::{Outage, Outages};
use crate::referee::Referee;
use crate::scene::{self, NodeName};

pub type Seconds = u64;

/// Uneven, so that decisions fall at every point of a delay.
const TICK: Range<Seconds> = 2..9;
/// How long Kubernetes takes to call a dead node not ready.
const NODE_GRACE: Seconds = 40;
const WRITES_PER_CRASH: u8 = 25;

pub struct World {
    pub rng: Rng,
    pub time: Seconds,
    pub nodes: &'static [NodeName],
    pub linstor: Cluster,
    pub kubernetes: Kubernetes,
    pub outages: Outages,
    /// `None` while it is down.
    pub operator: Option<Operator>,
    pub referee: Referee,
    /// Nodes that are being retired, where no pod is started.
    pub leaving: HashSet<NodeName>,
    policy: Policy,
    last_heartbeats: HashMap<NodeName, Seconds>,
    cordoned_again: HashSet<String>,
    blindness: Option<Blindness>,
    trace: bool,
}

impl World {
    pub fn new(mut rng: Rng, blindness: Option<Blindness>, trace: bool) -> Self {
        let nodes = scene::nodes(&mut rng);
        let (most_unavailable, by_zone) = (rng.bool().then(|| rng.usize(1..=3)), rng.u8(..4) == 0);
        let spec = json!({"maxUnavailable": most_unavailable, "topologyKey": by_zone.then_some(ZONE)});
        Self {
            linstor: scene::storage(&mut rng, nodes),
            kubernetes: Kubernetes::new(nodes),
            outages: Outages::default(),
            operator: None,
            referee: Referee::new(most_unavailable, by_zone),
            leaving: HashSet::new(),
            policy: Policy::new("default", Some(&MaintenancePolicy::new("default", decode(spec)))),
            last_heartbeats: HashMap::new(),
            cordoned_again: HashSet::new(),
            time: 0,
            rng,
            nodes,
            blindness,
            trace,
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(self.time)
    }

    pub fn name(&self, node: &str) -> NodeName {
        self.nodes[self.kubernetes.position(node)]
    }

    pub fn any_node(&mut self) -> NodeName {
        self.nodes[self.rng.usize(..self.nodes.len())]
    }

    pub fn note(&self, event: fmt::Arguments) {
        if self.trace {
            println!("{:>5} s  {event}", self.time);
        }
    }

    pub fn tick(&mut self) {
        self.referee.observe(&self.linstor, &self.outages, self.time);
        let elapsed = self.rng.u64(TICK);
        self.time += elapsed;
        self.linstor.leap(Duration::from_secs(elapsed));
        self.outages.apply(self.time, self.nodes, &mut self.linstor);
        if self.operator.is_none() && !self.outages.has(&Outage::OperatorDown) {
            self.operator = Some(Operator::new(self.nodes, self.now()));
        }
        for &node in self.nodes {
            if !self.outages.has(&Outage::PowerOff(node)) {
                self.last_heartbeats.insert(node, self.time);
            }
            let is_drained = |node| claim::claims(node).into_iter().flatten().any(|it| it.purpose == Purpose::Drain);
            if self.cordoned_again.contains(node) && !is_drained(self.kubernetes.node(node)) {
                self.cordoned_again.remove(node);
                self.cordon(node, false);
            }
            let ready = self.time - self.last_heartbeats.get(node).unwrap_or(&0) < NODE_GRACE;
            if ready != self.kubernetes.node(node).ready {
                self.replace(Node { ready, ..Node::clone(self.kubernetes.node(node)) });
            }
        }
    }

    /// Begins an outage, and returns when it will end.
    pub fn suffer(&mut self, outage: Outage, duration: Range<Seconds>) -> Seconds {
        let end = self.time + self.rng.u64(duration);
        self.note(format_args!("{outage:?} until {end} s"));
        self.operator.take_if(|_| outage == Outage::OperatorDown);
        self.outages.begin(outage, end);
        self.outages.apply(self.time, self.nodes, &mut self.linstor);
        end
    }

    /// Some ticks pass without a reading, so that the gate also decides on older ones.
    pub fn read_storage(&mut self) {
        let now = self.now();
        let Some(operator) = &mut self.operator else { return };
        operator.listing = None;
        if self.rng.u8(..3) > 0 && !self.outages.has(&Outage::SlowReadings) {
            operator.read(&mut self.linstor, self.nodes, now, self.blindness);
        } else if self.blindness == Some(Blindness::Staleness) {
            operator.redate(now);
        }
    }

    /// What the gate would decide on; `None` while the operator is down.
    pub fn situation(&self) -> Option<Situation> {
        let (operator, nodes) = (self.operator.as_ref()?, &self.kubernetes.nodes);
        let is_guarded = |node: &&Arc<Node>| {
            node.cordoned
                && (self.kubernetes.guards.contains(node.name()) || self.blindness == Some(Blindness::Cordons))
        };
        Some(Situation {
            nodes: nodes.clone(),
            policies: vec![self.policy.clone()],
            storage: operator.storage.clone(),
            returned: operator.returned.clone(),
            rearranged: operator.rearranged,
            guarded: nodes.iter().filter(is_guarded).map(|node| node.meta.name.clone()).collect(),
            waitlist: operator.waitlist.clone(),
            now: self.now(),
        })
    }

    pub fn record(&mut self, tally: Tally) {
        let now = self.now();
        if let Some(operator) = &mut self.operator {
            operator.waitlist.record(tally, now);
        }
    }

    /// A conditional write by the operator, whose new claims are judged. Returns whether it may act on it.
    pub fn write(&mut self, edit: &NodeEdit) -> bool {
        let before = edit.node();
        if self.operator.is_none() || !Arc::ptr_eq(before, self.kubernetes.node(before.name())) {
            return false;
        }
        if !edit.is_empty() {
            let after = edit.outcome();
            for claim in claim::claims(&after).into_iter().flatten() {
                if claim::claim_of(before, &claim.holder).is_none() {
                    self.note(format_args!("{} is granted to {}", after.name(), claim.holder));
                    self.referee.grant(&claim, before, &self.kubernetes, &self.linstor, self.time);
                }
            }
            self.replace(after);
            self.maybe_crash();
        }
        self.operator.is_some()
    }

    /// Call it after each write.
    pub fn maybe_crash(&mut self) {
        if self.time < STORM && self.rng.u8(..WRITES_PER_CRASH) == 0 {
            self.referee.count("faults: operator dies after a write");
            self.suffer(Outage::OperatorDown, 1..60);
        }
    }

    /// By a person or another tool.
    pub fn cordon(&mut self, node: &str, cordoned: bool) {
        self.note(format_args!("someone sets {node} to cordoned: {cordoned}"));
        self.replace(Node { cordoned, ..Node::clone(self.kubernetes.node(node)) });
    }

    /// A person does as a holder's status says, after another tool has lifted the cordon.
    pub fn cordon_again(&mut self, node: &str) {
        self.cordoned_again.insert(node.into());
        self.cordon(node, true);
    }

    fn replace(&mut self, node: Node) {
        let (now, position) = (self.now(), self.kubernetes.position(node.name()));
        if has_returned(&self.kubernetes.nodes[position], &node) {
            self.note(format_args!("{} returns", node.name()));
            if let Some(operator) = self.operator.as_mut().filter(|_| self.blindness != Some(Blindness::Returns)) {
                operator.returned.insert(node.meta.name.clone(), now);
            }
        }
        self.kubernetes.nodes[position] = Arc::new(node);
    }

    /// Each takes a while to end.
    pub fn evict(&mut self, pods: &[Arc<Pod>]) {
        for pod in pods {
            let end = self.now() + Duration::from_secs(self.rng.u64(..45));
            if let Some(pod) = self.kubernetes.pods.get_mut(&*pod.meta.name) {
                Arc::make_mut(pod).meta.deleted.get_or_insert(end);
            }
        }
    }

    /// Has the referee judge the operator's last word before a node is taken down.
    pub fn go_ahead(&mut self, node: &str, purpose: Purpose) {
        self.note(format_args!("{purpose:?} of {node} goes ahead"));
        self.referee.departure(purpose, node, &self.kubernetes, &self.linstor, self.time);
    }
}
