//! From the board, the caches and LINSTOR's list of nodes to a [`Fleet`].

use std::time::Instant;

use jiff::Timestamp;
use nodeyard_linstor::ConnectionStatus;
use nodeyard_maintenance::{Holder, claim};
use nodeyard_runtime::Meta;

use super::board::{Desk, Entry};
use super::stored::Stored;
use super::{Controller, ControllerState, Fleet, Health, Satellite, holder};
use crate::Context;
use crate::link::{Inventory, Reading};
use crate::objects::Content;

/// How a satellite's pod was last seen.
pub(super) struct Sighting {
    pod: Option<Box<str>>,
    health: Health,
    since: Timestamp,
    /// When the pod of a restart was first seen ready. An older listing may speak of the pod before it.
    pub ready: Option<Instant>,
}

pub(super) struct Observer<'a> {
    pub context: &'a Context,
    pub stored: &'a Stored,
    pub cluster: &'a str,
    pub is_external: bool,
    pub listing: Option<Reading<Inventory>>,
}

impl Observer<'_> {
    pub fn fleet(&self, desk: &mut Desk) -> Fleet {
        let (holder, mut satellites) = (holder(self.cluster), Vec::new());
        for (name, entry) in desk.satellites.iter_mut().filter(|(_, entry)| !entry.is_stopped) {
            let declared = self.context.satellites.get(name);
            satellites.extend(declared.map(|declared| self.satellite(&declared.meta, entry, &holder)));
        }
        let batches = self.stored.batches(self.cluster);
        let version = self.inventory().map(|inventory| inventory.version.as_str().into());
        let controller = Controller { version, state: self.controller_state(desk) };
        Fleet { cluster: self.cluster.into(), satellites, controller, batches, started: desk.started }
    }

    fn satellite(&self, meta: &Meta, entry: &mut Entry, holder: &Holder) -> Satellite {
        let pod = self.context.pod_of(meta);
        let (uid, is_due) = (pod.as_ref().map(|pod| pod.meta.uid.clone()), entry.wish.is_some() && !entry.is_writing);
        let before = entry.sighting.take().filter(|sighting| sighting.pod == uid);
        let is_claimed =
            self.context.nodes.get(&meta.name).is_some_and(|node| claim::claim_of(&node, holder).is_some());
        let mut ready = None;
        let health = match pod.as_deref() {
            _ if entry.is_writing => Health::Replacing,
            None => Health::NotStarted(None),
            Some(pod) if is_claimed && !is_due && !self.context.objects.is_current(pod) => Health::Replacing,
            Some(pod) if !pod.has_run => Health::NotStarted(pod.failure().map(Into::into)),
            Some(pod) if !pod.ready => Health::NotReady(pod.failure().map(Into::into)),
            Some(_) => {
                let since = || before.as_ref().and_then(|sighting| sighting.ready).unwrap_or_else(Instant::now);
                ready = (is_claimed && !is_due).then(since);
                self.connection(&meta.name, ready)
            }
        };
        let since = before.filter(|sighting| sighting.health == health).map_or_else(Timestamp::now, |it| it.since);
        entry.sighting = Some(Sighting { pod: uid, health: health.clone(), since, ready });
        Satellite {
            node: meta.name.clone(),
            is_due,
            version: entry.version.clone(),
            keeps_replicating: entry.keeps_replicating,
            health,
            since,
            drain: self.stored.drain(&meta.name),
        }
    }

    fn connection(&self, name: &str, ready: Option<Instant>) -> Health {
        let is_recent = self.listing.as_ref().is_some_and(|listing| Some(listing.begun) >= ready);
        let node = self.inventory().filter(|_| is_recent).and_then(|inventory| inventory.nodes.get(name));
        match node.map(|node| &node.connection_status) {
            Some(ConnectionStatus::Online) => Health::Up,
            Some(ConnectionStatus::VersionMismatch) => Health::WrongVersion,
            _ => Health::Disconnected,
        }
    }

    fn controller_state(&self, desk: &Desk) -> ControllerState {
        let Entry { wish, version, is_writing, .. } = &desk.controller;
        let deployment = desk.deployment.as_ref().and_then(|key| self.context.objects.get("Deployment", key));
        match deployment.map(|deployment| deployment.content) {
            _ if self.is_external || desk.is_abandoned => ControllerState::Settled,
            _ if *is_writing => ControllerState::Starting,
            _ if wish.is_some() => ControllerState::Due(version.clone()),
            Some(Content::Workload { is_serving: true, .. }) => ControllerState::Settled,
            _ => ControllerState::Starting,
        }
    }

    fn inventory(&self) -> Option<&Inventory> {
        self.listing.as_ref()?.outcome.as_deref().ok()
    }
}
