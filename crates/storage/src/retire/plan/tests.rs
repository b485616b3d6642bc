//! The planner against the simulator's model, judged by where the data really is.

mod evacuation;
mod faults;
mod removal;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodeyard_linstor::Name;
use nodeyard_linstor::health::{PROOF_TIME, Reading};
use nodeyard_linstor_sim::{Cluster, Role, Volume};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const A: &str = "node-a";
const B: &str = "node-b";
const C: &str = "node-c";
const D: &str = "node-d";

struct World {
    cluster: Cluster,
    epoch: Instant,
    proofs: BTreeMap<&'static str, Proofs>,
    down: BTreeSet<&'static str>,
    accepted: BTreeSet<Name>,
    in_maintenance: BTreeSet<Name>,
    /// What was sent, as `METHOD path`.
    sent: Vec<String>,
}

/// A volume in the group that wants as many disks as it has.
fn volume<'a>(name: &'a str, disks: &'a [&'a str]) -> Volume<'a> {
    Volume { group: ["", "one", "two", "three"][disks.len()], ..Volume::new(name, disks) }
}

impl World {
    /// Later nodes have more room, so the last is the first choice.
    fn new(nodes: &[&str], volumes: &[Volume]) -> Self {
        let mut cluster = Cluster::default();
        for (last, node) in (1..).zip(nodes) {
            cluster.add_storage_node(node, [127, 0, 0, last].into());
            cluster.set_pool_size(node, "thin", i64::from(last) << 30);
        }
        let mut world = Self {
            cluster,
            epoch: Instant::now(),
            proofs: BTreeMap::new(),
            down: BTreeSet::new(),
            accepted: BTreeSet::new(),
            in_maintenance: BTreeSet::new(),
            sent: Vec::new(),
        };
        for (count, group) in (1..).zip(["one", "two", "three"]) {
            world.add_group(group, &json!({"place_count": count}));
        }
        volumes.iter().for_each(|volume| world.cluster.add_volume(volume));
        world
    }

    fn add_group(&mut self, name: &str, rules: &Value) {
        self.cluster.admin("POST", "/v1/resource-groups", &json!({"name": name, "select_filter": rules}));
    }

    fn set(&mut self, object: &str, key: &str, value: &str) {
        let method = if object == "controller/properties" { "POST" } else { "PUT" };
        self.cluster.admin(method, &format!("/v1/{object}"), &json!({"override_props": {key: value}}));
    }

    fn power_off(&mut self, node: &'static str) {
        self.cluster.power_off(node);
        self.down.insert(node);
    }

    fn power_on(&mut self, node: &'static str) {
        self.cluster.power_on(node);
        self.down.remove(node);
    }

    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Option<T> {
        let response = self.cluster.handle("GET", &format!("/v1/{path}"), &[]);
        (response.status == 200).then(|| serde_json::from_value(response.body).unwrap())
    }

    fn read(&mut self) -> Option<Storage> {
        let reading = Reading::new(self.get("nodes")?, self.get("view/resources")?);
        let volumes = self.get("resource-definitions?with_volume_definitions=true")?;
        Some(Storage {
            pools: self.get("view/storage-pools?cached=true")?,
            snapshots: self.get("view/snapshots")?,
            controller: self.get("controller/properties")?,
            ..Storage::new(reading, volumes, self.get("resource-groups")?)
        })
    }

    /// `None` if LINSTOR could not be read.
    fn plan(&mut self, intent: Intent, node: &'static str) -> Option<Plan> {
        let earlier = self.proofs.remove(node);
        let situation = Situation {
            storage: &self.read()?,
            node: &node.into(),
            host_is_down: self.down.contains(node),
            is_granted: true,
            in_maintenance: &self.in_maintenance,
            accepted: &self.accepted,
            reattaching: &BTreeSet::new(),
            doomed: &BTreeSet::new(),
            now: Timestamp::UNIX_EPOCH + self.cluster.now(),
            pace: Pace::new(PROOF_TIME),
        };
        let time = self.epoch + self.cluster.now();
        Some(plan(intent, &situation, self.proofs.entry(node).or_insert(Proofs::after(earlier, time..time))))
    }

    fn send(&mut self, leaving: &str, action: &Action) {
        let of = |volume: &Name, rest: &str| format!("resource-definitions/{volume}{rest}");
        let (method, path, body) = match action {
            Action::ModifyNode(change) => ("PUT", format!("nodes/{leaving}"), json!(change)),
            Action::ModifyVolume { volume, change } => ("PUT", of(volume, ""), json!(change)),
            Action::AddReplica { volume, placement, .. } => ("POST", of(volume, "/autoplace"), placement.body()),
            Action::DeleteReplica { volume, node } => {
                ("DELETE", of(volume, &format!("/resources/{node}")), Value::Null)
            }
            Action::RemoveDisk { volume, node } => {
                ("PUT", of(volume, &format!("/resources/{node}/toggle-disk/diskless")), Value::Null)
            }
            Action::DeleteNode => ("DELETE", format!("nodes/{leaving}"), Value::Null),
            Action::DeclareLost => ("DELETE", format!("nodes/{leaving}/lost"), Value::Null),
        };
        let response = self.cluster.handle(method, &format!("/v1/{path}"), body.to_string().as_bytes());
        self.sent.push(format!("{method} {path}"));
        if let Action::AddReplica { volume, if_refused, .. } = action
            && response.status != 201
        {
            self.send(leaving, &Action::ModifyVolume { volume: volume.clone(), change: if_refused.clone() });
        }
    }

    /// One pass, and the five seconds after it.
    fn pass(&mut self, intent: Intent, node: &'static str) -> Option<Plan> {
        let plan = self.plan(intent, node);
        for action in plan.iter().flat_map(|plan| &plan.actions) {
            self.send(node, action);
        }
        if plan.as_ref().is_some_and(|plan| plan.stop_satellite) && !self.down.contains(node) {
            self.cluster.stop_satellite(node);
        }
        self.cluster.advance(Duration::from_secs(5));
        plan
    }

    /// Passes over node-a until `enough`, and fails if that takes an hour.
    #[track_caller]
    fn run_until(&mut self, intent: Intent, enough: impl Fn(&Self, &Plan) -> bool) {
        let mut last = None;
        for _ in 0..720 {
            last = self.pass(intent, A);
            if last.as_ref().is_some_and(|plan| enough(self, plan)) {
                return;
            }
        }
        panic!("still at {last:?}, after {:#?}", self.sent);
    }

    #[track_caller]
    fn finish(&mut self, intent: Intent) {
        self.run_until(intent, |_, plan| plan.is_done());
    }

    #[track_caller]
    fn evacuate_until(&mut self, cause: impl Fn(&Cause) -> bool) {
        self.run_until(Intent::Evacuate, |_, plan| plan.waits.iter().any(|wait| cause(&wait.cause)));
    }

    /// What holds node-a after ten minutes.
    #[track_caller]
    fn held(&mut self, intent: Intent) -> Vec<String> {
        let plan = (0..120).map(|_| self.pass(intent, A)).last().flatten().unwrap();
        assert!(plan.actions.is_empty() && !plan.stop_satellite && self.cluster.has_node(A), "{plan:?}");
        plan.waits.iter().map(Wait::to_string).collect()
    }

    fn count_sent(&self, part: &str) -> usize {
        self.sent.iter().filter(|call| call.contains(part)).count()
    }

    /// The properties of every node and volume, but for those that LINSTOR manages.
    fn properties(&mut self) -> BTreeMap<String, Value> {
        let objects = ["nodes", "resource-definitions"].map(|path| self.get::<Vec<Value>>(path).unwrap()).concat();
        let own = |mut object: Value| {
            object["props"].as_object_mut().unwrap().remove("DrbdOptions/Resource/quorum");
            (object["name"].as_str().unwrap().to_owned(), object["props"].take())
        };
        objects.into_iter().map(own).collect()
    }

    #[track_caller]
    fn assert_placed(&self, volume: &str, disks: &[&str], tiebreaker: &[&str]) {
        assert_eq!(self.cluster.nodes_with(volume, Role::Disk), disks, "disks of {volume}");
        assert_eq!(self.cluster.current_copies(volume), disks, "current copies of {volume}");
        assert_eq!(self.cluster.nodes_with(volume, Role::Tiebreaker), tiebreaker, "tiebreaker of {volume}");
    }
}
