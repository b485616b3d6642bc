use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    Satellite,
    node::{Link, Node},
    properties::{self, Properties},
    resource::{Group, Resource},
};

/// The version that was recorded.
pub const VERSION: &str = "1.33.3";
pub(crate) const DEFAULT_GROUP: &str = "DfltRscGrp";

/// The longest stretch of time that is simulated in one go.
const STEP: Duration = Duration::from_secs(1);

/// A name as LINSTOR compares and sorts it.
pub(crate) type Key = String;

pub(crate) fn key(name: &str) -> Key {
    name.to_ascii_uppercase()
}

/// The key of a link or connection, whichever end is named first.
pub(crate) fn pair(a: &str, b: &str) -> (Key, Key) {
    let (a, b) = (key(a), key(b));
    if a <= b { (a, b) } else { (b, a) }
}

/// A controller, the satellites around it, and the data on their disks.
///
/// Methods that set a scene panic when given a name that does not exist.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The controller's; it accepts only satellites of the same.
    pub version: String,
    /// Whether the controller has a key store with which to reach satellites over TLS.
    pub satellite_tls: bool,
    /// How long a resync takes.
    pub resync_time: Duration,
    /// Whether the satellites have the tools to ship a snapshot.
    pub can_ship_snapshots: bool,
    pub(crate) now: Duration,
    pub(crate) props: Properties,
    pub(crate) nodes: BTreeMap<Key, Node>,
    pub(crate) connections: BTreeMap<(Key, Key), Properties>,
    pub(crate) groups: BTreeMap<Key, Group>,
    pub(crate) resources: BTreeMap<Key, Resource>,
    pub(crate) satellites: BTreeMap<Key, Satellite>,
    pub(crate) cut_links: BTreeSet<(Key, Key)>,
    pub(crate) balanced_at: Duration,
    /// When the controller first tries to reach its satellites.
    pub(crate) started_at: Duration,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            version: VERSION.into(),
            satellite_tls: true,
            resync_time: Duration::from_secs(30),
            can_ship_snapshots: true,
            now: Duration::ZERO,
            props: properties::of_a_new_controller(),
            nodes: BTreeMap::new(),
            connections: BTreeMap::new(),
            groups: [(key(DEFAULT_GROUP), Group::named(DEFAULT_GROUP))].into(),
            resources: BTreeMap::new(),
            satellites: BTreeMap::new(),
            cut_links: BTreeSet::new(),
            balanced_at: Duration::ZERO,
            started_at: Duration::ZERO,
        }
    }
}

impl Cluster {
    /// The time since the cluster was made.
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn advance(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.leap(STEP.min(end - self.now));
        }
    }

    /// Advances in one step, which is coarser and cheaper. A leap of no time starts the timers of a new fault.
    pub fn leap(&mut self, time: Duration) {
        self.now += time;
        self.tend_connections();
        self.run_drbd(time);
        self.run_background_tasks();
    }

    /// The database survives. Every node is `OFFLINE` at first, and evacuations are forgotten.
    pub fn restart_controller(&mut self) {
        self.started_at = self.now + Duration::from_millis(500);
        for node in self.nodes.values_mut() {
            node.link = Link::Down { retry_at: self.started_at };
        }
        for replica in self.resources.values_mut().flat_map(|resource| resource.replicas.values_mut()) {
            replica.successor = None;
        }
    }
}
