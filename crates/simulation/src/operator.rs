//! What the operator keeps in memory, all of which a restart loses.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_linstor::ResourceDefinition;
use nodeyard_linstor::health::{PROOF_TIME, Reading};
use nodeyard_linstor_sim::Cluster;
use nodeyard_maintenance::Waitlist;
use nodeyard_maintenance::storage::{Replication, Storage};
use nodeyard_storage::replication;
use serde::de::DeserializeOwned;

use crate::blindness::Blindness;
use crate::decode;
use crate::scene::NodeName;

pub struct Operator {
    /// Tells one process from the next.
    pub started: Timestamp,
    pub storage: Arc<Storage>,
    /// The reading of this very moment, if one was taken and succeeded.
    pub listing: Option<Listing>,
    pub returned: HashMap<Box<str>, Timestamp>,
    pub rearranged: Option<Timestamp>,
    pub waitlist: Waitlist,
}

pub struct Listing {
    pub reading: Reading,
    pub definitions: Vec<ResourceDefinition>,
}

impl Operator {
    pub fn new(nodes: &[NodeName], started: Timestamp) -> Self {
        Self {
            started,
            storage: unread(nodes),
            listing: None,
            returned: HashMap::new(),
            rearranged: None,
            waitlist: Waitlist::default(),
        }
    }

    pub fn read(&mut self, linstor: &mut Cluster, nodes: &[NodeName], now: Timestamp, blindness: Option<Blindness>) {
        self.listing = Listing::of(linstor, blindness);
        match &self.listing {
            Some(Listing { reading, definitions }) => {
                let mut volumes = replication::volumes(reading, definitions);
                blindness.into_iter().for_each(|blindness| volumes.iter_mut().for_each(|it| blindness.distort(it)));
                let proof_time = match blindness {
                    Some(Blindness::ProofTime) => SignedDuration::ZERO,
                    _ => PROOF_TIME.try_into().unwrap_or(SignedDuration::MAX),
                };
                let (nodes, previous) = (reading.nodes().map(|node| &*node.name), self.storage.clusters.first());
                let cluster = Replication::new(nodes, volumes, previous.map(Arc::as_ref), now, proof_time);
                self.storage = Arc::new(Storage { clusters: vec![cluster.into()], ..Storage::default() });
            }
            None if blindness == Some(Blindness::FailedReadings) => self.storage = Arc::default(),
            None => self.storage = unread(nodes),
        }
    }

    /// Gives the last reading a new date.
    pub fn redate(&mut self, now: Timestamp) {
        for cluster in &mut Arc::make_mut(&mut self.storage).clusters {
            let volumes = cluster.volumes().to_vec();
            *cluster = Replication::new(cluster.nodes(), volumes, Some(cluster), now, cluster.proof_time).into();
        }
    }
}

impl Listing {
    fn of(linstor: &mut Cluster, blindness: Option<Blindness>) -> Option<Self> {
        let mut replicas: Vec<_> = get(linstor, "/v1/view/resources")?;
        blindness.into_iter().for_each(|blindness| blindness.distort_view(&mut replicas));
        let definitions = get(linstor, "/v1/resource-definitions?with_volume_definitions=true")?;
        Some(Self { reading: Reading::new(get(linstor, "/v1/nodes")?, decode(replicas.into())), definitions })
    }
}

pub fn get<T: DeserializeOwned>(linstor: &mut Cluster, path: &str) -> Option<T> {
    let response = linstor.handle("GET", path, &[]);
    (response.status == 200).then(|| decode(response.body))
}

fn unread(nodes: &[NodeName]) -> Arc<Storage> {
    let unread = nodes.iter().map(|&node| (node.into(), "LINSTOR cannot be read".into())).collect();
    Arc::new(Storage { unread, ..Storage::default() })
}
