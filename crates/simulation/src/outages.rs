//! What is out of order, be it by a fault or by maintenance. Outages may overlap.

use std::collections::BTreeSet;
use std::time::Duration;

use nodeyard_linstor_sim::Cluster;

use crate::scene::NodeName;
use crate::world::Seconds;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    PowerOff(NodeName),
    SatelliteStopped(NodeName),
    SatelliteFrozen(NodeName),
    LinkCut(NodeName, NodeName),
    /// All its replication links are cut.
    Isolated(NodeName),
    DiskFailing {
        volume: String,
        node: NodeName,
    },
    /// It was demoted by force and is still open, so it looks as if it could not be promoted.
    HeldOpen {
        volume: String,
        node: NodeName,
    },
    /// Its guard does not run, so another tool's drain is not asked about.
    GuardDown(NodeName),
    SlowResyncs,
    /// LINSTOR's answers do not arrive.
    SlowReadings,
    OperatorDown,
}

#[derive(Default)]
pub struct Outages {
    /// Each with its end.
    current: Vec<(Outage, Seconds)>,
    /// What the model has been told.
    applied: BTreeSet<Outage>,
}

impl Outages {
    pub fn begin(&mut self, outage: Outage, end: Seconds) {
        self.current.push((outage, end));
    }

    pub fn has(&self, outage: &Outage) -> bool {
        self.iter().any(|current| current == outage)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Outage> {
        self.current.iter().map(|(outage, _)| outage)
    }

    /// Ends those that are over, and brings the model in line with the rest.
    pub fn apply(&mut self, now: Seconds, nodes: &[NodeName], linstor: &mut Cluster) {
        self.current.retain(|&(_, end)| now < end);
        let wanted = self.effects(nodes);
        for outage in self.applied.difference(&wanted) {
            match *outage {
                Outage::PowerOff(node) => linstor.power_on(node),
                Outage::SatelliteStopped(node) | Outage::SatelliteFrozen(node) => {
                    let satellite = linstor.satellite(node).filter(|_| !wanted.contains(&Outage::PowerOff(node)));
                    satellite.cloned().into_iter().for_each(|satellite| linstor.start_satellite(satellite));
                }
                Outage::LinkCut(a, b) => linstor.mend_link(a, b),
                Outage::DiskFailing { ref volume, node } => linstor.mend_disk(volume, node),
                Outage::HeldOpen { ref volume, node } => linstor.hold_open(volume, node, false),
                _ => {}
            }
        }
        for outage in wanted.difference(&self.applied) {
            match *outage {
                Outage::PowerOff(node) => linstor.power_off(node),
                Outage::SatelliteStopped(node) => linstor.stop_satellite(node),
                Outage::SatelliteFrozen(node) => linstor.freeze_satellite(node),
                Outage::LinkCut(a, b) => linstor.cut_link(a, b),
                Outage::DiskFailing { ref volume, node } => linstor.fail_disk(volume, node),
                Outage::HeldOpen { ref volume, node } => linstor.hold_open(volume, node, true),
                _ => {}
            }
        }
        if wanted != self.applied {
            linstor.resync_time = Duration::from_secs(if wanted.contains(&Outage::SlowResyncs) { 300 } else { 20 });
            linstor.leap(Duration::ZERO);
            self.applied = wanted;
        }
    }

    /// Each link once, and of each host only the worst.
    fn effects(&self, nodes: &[NodeName]) -> BTreeSet<Outage> {
        let cut = |a: NodeName, b: NodeName| Outage::LinkCut(a.min(b), a.max(b));
        let mut effects = BTreeSet::new();
        for outage in self.iter() {
            match *outage {
                Outage::LinkCut(a, b) => effects.extend([cut(a, b)]),
                Outage::Isolated(node) => effects.extend(nodes.iter().map(|peer| cut(node, peer))),
                Outage::SatelliteStopped(node) | Outage::SatelliteFrozen(node) if self.has(&Outage::PowerOff(node)) => {
                }
                Outage::SatelliteFrozen(node) if self.has(&Outage::SatelliteStopped(node)) => {}
                _ => effects.extend([outage.clone()]),
            }
        }
        effects
    }
}
