//! A change that reaches some satellites by restarting them, or a new version of LINSTOR for all.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::ControlFlow;

use jiff::Timestamp;
use nodeyard_linstor_sim::VERSION;
use nodeyard_maintenance::{Purpose, claim};
use nodeyard_storage::restart::{self, Controller, ControllerState, Fleet, Health, Hold, Satellite};

use super::{CLUSTER, Work, some_nodes};
use crate::outages::Outage;
use crate::scene::NodeName;
use crate::world::{Seconds, World};

pub struct Restarts {
    fleet: Fleet,
    version: &'static str,
    /// When each new pod runs.
    starting: BTreeMap<NodeName, Seconds>,
    /// The start of the operator that last looked.
    seen_by: Option<Timestamp>,
    holds: BTreeMap<Box<str>, Hold>,
}

impl Restarts {
    pub fn new(world: &mut World) -> Self {
        let (changes_version, on_host_network) = (world.rng.u8(..5) == 0, world.rng.u8(..5) == 0);
        let (version, due) =
            if changes_version { ("1.34.0", world.nodes.into()) } else { (VERSION, some_nodes(world, 3)) };
        let satellite = |node: &NodeName| Satellite {
            node: (*node).into(),
            is_due: due.contains(node),
            version: Some(version.into()),
            keeps_replicating: on_host_network,
            ..Satellite::default()
        };
        let satellites = world.nodes.iter().map(satellite).collect();
        world.referee.spared.extend(world.nodes.iter().filter(|_| on_host_network));
        let fleet = Fleet { cluster: CLUSTER.into(), satellites, ..Fleet::default() };
        Self { fleet, version, starting: BTreeMap::new(), seen_by: None, holds: BTreeMap::new() }
    }

    fn observe(&mut self, world: &World, is_first_look: bool) {
        let linstor = &world.linstor;
        self.fleet.satellites.retain(|satellite| linstor.has_node(&satellite.node));
        for satellite in &mut self.fleet.satellites {
            let node = world.name(&satellite.node);
            let health = if self.starting.contains_key(node) {
                Health::NotStarted(None)
            } else if world.outages.has(&Outage::SatelliteStopped(node)) || !world.kubernetes.node(node).ready {
                Health::NotReady(None)
            } else if linstor.is_online(node) {
                Health::Up
            } else if linstor.satellite(node).is_some_and(|it| it.is_running() && it.version != linstor.version) {
                Health::WrongVersion
            } else {
                Health::Disconnected
            };
            if is_first_look || health != satellite.health {
                (satellite.health, satellite.since) = (health, world.now());
            }
        }
        let is_due = linstor.version != self.version;
        let state = if is_due { ControllerState::Due(Some(self.version.into())) } else { ControllerState::Settled };
        self.fleet.controller = Controller { version: Some(linstor.version.as_str().into()), state };
        if is_first_look {
            self.fleet.started = 0;
        }
    }

    fn restart(&mut self, world: &mut World, node: NodeName) {
        let keeps_replicating = world.referee.spared.contains(node);
        if !keeps_replicating {
            world.go_ahead(node, Purpose::Restart);
        }
        let end = world.suffer(Outage::SatelliteStopped(node), 5..30);
        if !keeps_replicating {
            world.suffer(Outage::Isolated(node), end - world.time..end - world.time + 1);
        }
        self.starting.insert(node, end);
        world.linstor.satellite_mut(node).into_iter().for_each(|satellite| satellite.version = self.version.into());
        self.fleet.satellites.iter_mut().filter(|it| &*it.node == node).for_each(|it| it.is_due = false);
    }
}

impl Work for Restarts {
    fn advance(&mut self, world: &mut World) -> ControlFlow<()> {
        let running = self.starting.extract_if(.., |_, end| *end <= world.time);
        world.referee.spared.extend(running.map(|(node, _)| node));
        let Some((situation, operator)) = world.situation().zip(world.operator.as_ref()) else {
            return ControlFlow::Continue(());
        };
        let is_first_look = self.seen_by.replace(operator.started) != Some(operator.started);
        self.observe(world, is_first_look);

        let (plan, tally) = restart::plan(&self.fleet, &situation);
        world.record(tally);
        (self.fleet.batches, self.fleet.started, self.holds) = (plan.batches, plan.started, plan.holds);
        if !plan.claims.iter().chain(&plan.releases).all(|edit| world.write(edit)) {
            return ControlFlow::Continue(());
        }
        plan.restart.iter().for_each(|node| self.restart(world, world.name(node)));
        if plan.controller == Some(Ok(())) {
            world.note(format_args!("the controller moves to {}", self.version));
            world.referee.count("changes of version");
            world.linstor.version = self.version.into();
            world.linstor.restart_controller();
        } else if let Some(Err(hold)) = plan.controller {
            self.holds = [("the controller".into(), hold)].into();
        }
        let holds_a_node =
            world.kubernetes.nodes.iter().any(|it| claim::claim_of(it, &restart::holder(CLUSTER)).is_some());
        let is_busy = holds_a_node || self.fleet.batches.is_some() || self.fleet.satellites.iter().any(|it| it.is_due);
        if is_busy { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

impl Display for Restarts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds: Vec<_> = self.holds.iter().map(|(node, hold)| format!("{node}: {}", hold.message)).collect();
        write!(f, "the restarts say {holds:?}")
    }
}
