//! Takes one storage check's input away from the gate, to show that the referee then objects.

use nodeyard_maintenance::storage::{LinkState, Volume};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Blindness {
    /// Every disk on an online node passes for a good copy
    BadCopies,
    /// Every disk seems fit to be promoted
    PromotionScore,
    /// Every replica says that it follows whoever writes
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
    pub fn distort_view(self, view: &mut [Value]) {
        let writers = view.iter().filter(|replica| self == Self::Writers && replica["state"]["in_use"] == true);
        let writers: Vec<_> = writers.map(|it| (it["name"].clone(), it["node_name"].clone())).collect();
        for replica in view {
            if let Some(score) = replica.pointer_mut("/layer_object/drbd/promotion_score")
                && self == Self::PromotionScore
            {
                *score = 1.into();
            }
            // Two writers would pass for being in step, which is another check's input.
            let is_idle = replica["state"]["in_use"] == false;
            for (volume, writer) in writers.iter().filter(|_| is_idle) {
                if let Some(writer) = writer.as_str().filter(|_| replica["name"] == *volume) {
                    let link = &mut replica["volumes"][0]["state"]["replication_states"][writer];
                    if link.is_null() {
                        *link = json!({"replication_state": "Established"});
                    }
                }
            }
        }
    }

    pub fn distort(self, volume: &mut Volume) {
        volume.needs_quorum &= self != Self::Quorum;
        let online: Vec<_> = volume.replicas.iter().map(|replica| replica.is_online).collect();
        for (position, replica) in volume.replicas.iter_mut().enumerate().filter(|(_, it)| it.is_online) {
            replica.doubt.take_if(|_| self == Self::BadCopies);
            for (peer, link) in replica.links.iter_mut().enumerate() {
                let is_resync = matches!(link.state, LinkState::Feeding | LinkState::Catching);
                if peer != position && online[peer] && self == if is_resync { Self::Resyncs } else { Self::CutLinks } {
                    link.state = LinkState::InStep;
                }
            }
        }
    }
}
