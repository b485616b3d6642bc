//! Takes one storage check's input away from the gate, to show that the referee then objects.

use nodeyard_linstor::Name;
use nodeyard_linstor::health::Doubt;
use nodeyard_maintenance::storage::{LinkState, Volume};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Blindness {
    /// Every disk on an online node passes for a good copy
    BadCopies,
    /// Every disk seems fit to be promoted
    PromotionScore,
    /// A disk that is cut off from a writer passes for a good copy
    Writers,
    /// Every cordoned node seems to have its guard
    Cordons,
    /// Online replicas seem in step, connected or not
    CutLinks,
    /// No volume seems to need quorum
    Quorum,
    /// A link that resyncs seems in step
    Resyncs,
    /// One reading proves health
    ProofTime,
    /// A node's return is not noted
    Returns,
    /// The last reading always seems fresh
    Staleness,
    /// When LINSTOR cannot be read, no node seems to hold replicas
    FailedReadings,
}

impl Blindness {
    pub fn distort_view(self, replicas: &mut Value) {
        let replicas = replicas.as_array_mut().into_iter().flatten().filter(|_| self == Self::PromotionScore);
        replicas.filter_map(|it| it.pointer_mut("/layer_object/drbd/promotion_score")).for_each(|it| *it = 1.into());
    }

    pub fn distort(self, volume: &mut Volume) {
        volume.needs_quorum &= self != Self::Quorum;
        let online: Vec<_> = volume.replicas.iter().map(|replica| replica.is_online).collect();
        let names: Vec<_> = volume.replicas.iter().map(|replica| Name::from(&*replica.node)).collect();
        for (position, replica) in volume.replicas.iter_mut().enumerate().filter(|(_, it)| it.is_online) {
            replica.doubt.take_if(|doubt| match self {
                Self::Writers => names.iter().any(|name| **doubt == Doubt::CutOffFromWriter(name.clone()).to_string()),
                _ => self == Self::BadCopies,
            });
            for (peer, link) in replica.links.iter_mut().enumerate() {
                let is_resync = matches!(link.state, LinkState::Feeding | LinkState::Catching);
                if peer != position && online[peer] && self == if is_resync { Self::Resyncs } else { Self::CutLinks } {
                    link.state = LinkState::InStep;
                }
            }
        }
    }
}
