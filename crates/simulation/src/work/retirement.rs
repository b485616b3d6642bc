//! A satellite that is deleted, under the policy `Evacuate` or `Delete`.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::ops::ControlFlow;
use std::time::Instant;

use jiff::Timestamp;
use nodeyard_linstor::health::PROOF_TIME;
use nodeyard_linstor_sim::{Cluster, Role};
use nodeyard_maintenance::{Holder, Limits, NodeEdit, Purpose, Request, Round, Terms, claim};
use nodeyard_storage::retire::is_in_maintenance;
use nodeyard_storage::retire::plan::{Action, Intent, Pace, Plan, Proofs, Situation, Storage, plan};
use serde_json::{Value, json};

use super::{CLUSTER, Work};
use crate::operator::get;
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::World;

/// `maxConcurrentEvacuations`, as it is by default.
const MOST_EVACUATIONS: u32 = 1;

pub struct Retirement {
    node: NodeName,
    intent: Intent,
    purpose: Purpose,
    holder: Holder,
    epoch: Instant,
    /// With the start of the operator that gathered them.
    proofs: Option<(Timestamp, Proofs)>,
    is_stopped: bool,
    waits: Vec<String>,
}

impl Retirement {
    /// `Delete` waits for ever, by design, on a node that has a volume's only disk.
    pub fn new(world: &mut World, node: NodeName, may_delete: bool) -> Self {
        let has_only_disk = world.linstor.volumes().iter().any(|it| world.linstor.nodes_with(it, Role::Disk) == [node]);
        let (intent, purpose, kind) = match may_delete && !has_only_disk && world.rng.u8(..4) == 0 {
            true => (Intent::Delete, Purpose::Restart, "SatelliteRemoval"),
            false => (Intent::Evacuate, Purpose::Retire, "Evacuation"),
        };
        let (holder, epoch) = (Holder::new(kind, CLUSTER), Instant::now());
        Self { node, intent, purpose, holder, epoch, proofs: None, is_stopped: false, waits: Vec::new() }
    }

    /// `None` unless LINSTOR was read just now.
    fn plan(&mut self, world: &mut World) -> Option<Plan> {
        let operator = world.operator.as_ref()?;
        self.proofs.take_if(|(by, _)| *by != operator.started || operator.storage.clusters.is_empty());
        let (listing, linstor) = (operator.listing.as_ref()?, &mut world.linstor);
        let storage = Storage {
            pools: get(linstor, "/v1/view/storage-pools?cached=true")?,
            ..Storage::new(listing.reading.clone(), listing.definitions.clone(), get(linstor, "/v1/resource-groups")?)
        };
        let (time, none) = (self.epoch + linstor.now(), &BTreeSet::new());
        let held = world.kubernetes.nodes.iter().filter(|node| is_in_maintenance(node));
        let situation = Situation {
            storage: &storage,
            node: &self.node.into(),
            host_is_down: !world.kubernetes.node(self.node).ready,
            is_granted: self.is_granted(world),
            in_maintenance: &held.map(|node| node.name().into()).collect(),
            accepted: none,
            reattaching: none,
            doomed: none,
            now: world.now(),
            pace: Pace::new(PROOF_TIME),
        };
        let proofs = Proofs::after(self.proofs.take().map(|(_, proofs)| proofs), time..time);
        Some(plan(self.intent, &situation, &mut self.proofs.insert((operator.started, proofs)).1))
    }

    fn is_granted(&self, world: &World) -> bool {
        claim::claim_of(world.kubernetes.node(self.node), &self.holder).is_some()
    }

    fn is_out(&self, world: &World) -> bool {
        let is_stopped = self.intent == Intent::Delete && world.outages.has(&Outage::SatelliteStopped(self.node));
        is_stopped || !world.kubernetes.node(self.node).ready
    }

    fn take(&mut self, world: &mut World) -> bool {
        let Some(situation) = &world.situation() else { return false };
        let limits =
            Limits { held: (self.purpose == Purpose::Retire).then_some(MOST_EVACUATIONS), ..Limits::default() };
        let mut round = Round::new(situation, &self.holder, limits, situation.nodes.iter().map(|node| &**node));
        let node = world.kubernetes.node(self.node);
        let terms = if self.is_out(world) { Terms::Repair } else { Terms::Ordinary };
        let answer = round.ask(Request::new(node, self.purpose).on(terms));
        let others = situation.nodes.iter().filter(|node| claim::claim_of(node, &self.holder).is_some()).count();
        if answer.is_ok() && terms == Terms::Ordinary && others >= MOST_EVACUATIONS as usize {
            world.referee.breach(format!("{} is evacuated along with {others} more", self.node));
        }
        world.record(round.close());
        answer.map_err(|refusal| self.waits.push(refusal.to_string())).is_ok_and(|grant| world.write(&grant))
    }

    fn give_back(&self, world: &mut World) -> bool {
        let mut edit = NodeEdit::new(world.kubernetes.node(self.node));
        claim::release(&mut edit, &self.holder);
        world.write(&edit)
    }

    /// Returns whether the retirement is over.
    fn pass(&mut self, world: &mut World) -> bool {
        let Some(plan) = self.plan(world) else { return false };
        if plan.is_done() {
            return self.give_back(world);
        }
        if plan.stop_satellite && !self.is_stopped && self.is_granted(world) && !self.is_out(world) {
            let node = world.kubernetes.node(self.node);
            if let Some(Err(refusal)) = world.situation().map(|situation| situation.recheck(node, &self.holder)) {
                self.waits = vec![refusal.to_string()];
                return false;
            }
            world.go_ahead(self.node, self.purpose);
        }
        (self.is_stopped, self.waits) = (plan.stop_satellite, plan.waits.iter().map(ToString::to_string).collect());
        let is_held = plan.waits.iter().any(|wait| wait.cause.forbids_start());
        if plan.needs_grant && !self.is_granted(world) {
            if is_held || !self.take(world) {
                return false;
            }
        } else if is_held && self.purpose == Purpose::Restart {
            self.give_back(world);
        }
        for action in &plan.actions {
            let now = world.now();
            let Some(operator) = &mut world.operator else { break };
            operator.rearranged = Some(now);
            world.note(format_args!("retiring {}: {action:?}", self.node));
            if action.is_destructive() {
                let call = |linstor: &mut Cluster| send(linstor, self.node, action);
                world.referee.removal(call, &world.kubernetes, &mut world.linstor, world.time);
            } else {
                send(&mut world.linstor, self.node, action);
            }
            world.maybe_crash();
        }
        false
    }
}

impl Work for Retirement {
    fn advance(&mut self, world: &mut World) -> ControlFlow<()> {
        world.leaving.insert(self.node);
        // Sooner or later a person drains the node, as the status asks.
        if world.rng.u8(..20) == 0 {
            world.evict(&world.kubernetes.apps_on(self.node));
        }
        let is_done = self.pass(world);
        if self.is_stopped {
            world.suffer(Outage::SatelliteStopped(self.node), 10..11);
            world.suffer(Outage::Isolated(self.node), 10..11);
        }
        // A lost node can leave two disks with no tiebreaker. A person then does as the gate's refusal says.
        for volume in world.linstor.volumes().iter().filter(|_| is_done && self.intent == Intent::Delete) {
            let rethink = json!({"delete_props": ["DrbdOptions/auto-add-quorum-tiebreaker"]});
            world.linstor.admin("PUT", &format!("/v1/resource-definitions/{volume}"), &rethink);
        }
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Display for Retirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} says {:?}", self.intent, self.node, self.waits)
    }
}

/// Returns whether LINSTOR accepted it.
fn send(linstor: &mut Cluster, leaving: &str, action: &Action) -> bool {
    let (method, path, body) = match action {
        Action::ModifyNode(change) => ("PUT", format!("nodes/{leaving}"), json!(change)),
        Action::DeleteNode => ("DELETE", format!("nodes/{leaving}"), Value::Null),
        Action::DeclareLost => ("DELETE", format!("nodes/{leaving}/lost"), Value::Null),
        Action::ModifyVolume { volume, change } => ("PUT", format!("resource-definitions/{volume}"), json!(change)),
        Action::AddReplica { volume, placement, .. } => {
            ("POST", format!("resource-definitions/{volume}/autoplace"), placement.body())
        }
        Action::DeleteReplica { volume, node } => {
            ("DELETE", format!("resource-definitions/{volume}/resources/{node}"), Value::Null)
        }
        Action::RemoveDisk { volume, node } => {
            ("PUT", format!("resource-definitions/{volume}/resources/{node}/toggle-disk/diskless"), Value::Null)
        }
    };
    let is_accepted = linstor.handle(method, &format!("/v1/{path}"), body.to_string().as_bytes()).status < 300;
    if let (false, Action::AddReplica { volume, if_refused, .. }) = (is_accepted, action) {
        send(linstor, leaving, &Action::ModifyVolume { volume: volume.clone(), change: if_refused.clone() });
    }
    is_accepted
}
