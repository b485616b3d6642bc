//! One satellite, with what the gate knows of its node.

use std::sync::Arc;

use nodeyard_maintenance::storage::{LinkState, Volume};
use nodeyard_maintenance::{Claim, Holder, Purpose, Request, Situation, Terms, claim};
use nodeyard_runtime::view::Node;

use super::{Health, Hold, Satellite};

pub(super) struct Member<'a> {
    pub satellite: &'a Satellite,
    pub node: &'a Arc<Node>,
    pub claim: Option<Claim>,
    /// Why a node that is claimed, and has no change due, cannot be given back yet.
    pub recovery: Option<Hold>,
}

impl<'a> Member<'a> {
    pub fn new(satellite: &'a Satellite, holder: &Holder, situation: &'a Situation) -> Option<Self> {
        let node = situation.node(&satellite.node)?;
        let claim = claim::claim_of(node, holder);
        let recovery = claim.as_ref().filter(|_| !satellite.is_due).and_then(|_| recovery(satellite, situation));
        Some(Self { satellite, node, claim, recovery })
    }

    pub fn name(&self) -> &'a str {
        &self.satellite.node
    }

    pub fn is_up(&self) -> bool {
        self.satellite.health == Health::Up
    }

    pub fn is_held_for(&self, purpose: Purpose) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.purpose == purpose)
    }

    pub fn has_recovered(&self) -> bool {
        self.claim.is_some() && !self.satellite.is_due && self.recovery.is_none()
    }

    /// Whether DRBD may be running there unreported, and will be until the satellite is restarted.
    pub fn is_silent(&self, situation: &Situation) -> bool {
        let stays_so = match self.satellite.health {
            Health::NotReady(_) | Health::WrongVersion => true,
            // Every satellite looks like this while the controller starts.
            Health::Disconnected => self.has_lasted(situation),
            _ => false,
        };
        stays_so && self.satellite.is_due && self.node.ready
    }

    /// Whether the satellite's health has been the same for the proof time.
    pub fn has_lasted(&self, situation: &Situation) -> bool {
        let mut readings = situation.storage.clusters.iter().filter(|reading| reading.has_node(self.name()));
        readings.all(|reading| reading.proves(self.satellite.since))
    }

    pub fn request(&self, purpose: Purpose) -> Request<'a> {
        let terms = if self.is_up() { Terms::Ordinary } else { Terms::Repair };
        let terms = if self.satellite.keeps_replicating { Terms::KeepsReplicating } else { terms };
        Request::new(self.node, purpose).on(terms)
    }
}

fn recovery(satellite: &Satellite, situation: &Situation) -> Option<Hold> {
    let (node, storage) = (&*satellite.node, &situation.storage);
    if let Some(hold) = Hold::of(&satellite.health) {
        return Some(hold);
    }
    if let Some(cause) = storage.unread.get(node) {
        return Some(Hold::new("StorageUnknown", format!("the satellite has restarted, and {cause}")));
    }
    let mut readings = storage.clusters.iter().filter(|reading| reading.volumes_on(node).next().is_some());
    let reading = readings.find(|reading| !reading.is_back(node, satellite.since))?;
    let flaw = reading.volumes_on(node).find_map(|(volume, own)| flaw(volume, own));
    let flaw = flaw.unwrap_or_else(|| format!("its replicas have yet to stay healthy for {:#}", reading.proof_time));
    Some(Hold::new("Recovering", format!("the satellite has restarted, and {flaw}")))
}

fn flaw(volume: &Volume, own: usize) -> Option<String> {
    let (name, replica) = (&volume.name, &volume.replicas[own]);
    let peers = volume.replicas.iter().zip(&replica.links);
    let mut partners = peers.filter(|(peer, _)| peer.node != replica.node && (peer.has_disk || replica.has_disk));
    let apart = partners.find(|(_, link)| !matches!(link.state, LinkState::InStep | LinkState::OneSided));
    match (replica.resync_percent, apart, &replica.doubt) {
        (Some(percent), ..) => Some(format!("its copy of volume {name} is resyncing ({}% done)", percent / 10 * 10)),
        (_, Some((peer, _)), _) if peer.is_online => {
            Some(format!("its replica of volume {name} is not in step with {}", peer.node))
        }
        (_, Some((peer, _)), Some(_)) => Some(format!(
            "its replica of volume {name} is not connected to {}, whose satellite is offline and so cannot be told a \
             new pod's address",
            peer.node
        )),
        (.., doubt) => doubt.as_ref().map(|doubt| format!("its copy of volume {name} {doubt}")),
    }
}
