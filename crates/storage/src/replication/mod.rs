//! Tells the gate about replicas. It only reads, and runs whoever manages the storage.

mod once;
mod translate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use nodeyard_api::piraeus::{ClusterReference, ExternalController, LinstorSatellite};
use nodeyard_linstor::health;
use nodeyard_maintenance::storage::{Replication, Storage};
use nodeyard_maintenance::{Demand, Gate};
use nodeyard_runtime::{Cache, Declared, Runtime};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::once::read_once;
pub use self::translate::volumes;
use crate::Options;
use crate::link::{Link, SharedLinks, Volumes};
use crate::views::CsiNode;

const REST: Duration = Duration::from_millis(100);
/// A burst of new satellites costs one pass over all of them. A reading does not wait for this.
const REST_PER_NODE: Duration = Duration::from_micros(500);
const NO_CONTROLLER: &str = "no LinstorSatellite says where its LINSTOR controller is (see --linstor-controller-url)";

/// The controller to ask, or why there is none.
type Source = Result<ClusterReference, &'static str>;
type Outcome = Result<Arc<Replication>, Arc<str>>;

/// Keeps reading one LINSTOR controller until it is dropped.
struct Follower {
    link: Arc<Link>,
    latest: Arc<Mutex<Outcome>>,
    _task: AbortOnDropHandle<()>,
}

struct Reader {
    gate: Gate,
    links: SharedLinks,
    options: Options,
    satellites: Cache<Declared<LinstorSatellite>>,
    csi_nodes: Cache<CsiNode>,
    followers: Vec<Follower>,
    changed: Arc<Notify>,
}

pub(crate) async fn run(runtime: Runtime, gate: Gate, links: SharedLinks, options: Options) -> ! {
    let mut reader = Reader::new(&runtime, gate, links, options);
    tokio::join!(reader.satellites.settled(), reader.csi_nodes.settled());

    let members = Arc::new(Notify::new());
    let changed = members.clone();
    reader.satellites.on_change(move |change| {
        if change.matters(|before, after| before.meta.generation == after.meta.generation) {
            changed.notify_one();
        }
    });
    let changed = members.clone();
    reader.csi_nodes.on_change(move |change| {
        if change.matters(|before, after| before.has_linstor() == after.has_linstor()) {
            changed.notify_one();
        }
    });
    loop {
        let storage = reader.storage().await;
        // A controller's Service or credentials may yet appear or change.
        let is_in_use = !storage.clusters.is_empty() || !storage.unread.is_empty();
        reader.gate.publish(storage);
        sleep(REST).await;
        let patience = if is_in_use { reader.options.linstor_node_cache_duration } else { Duration::MAX };
        let rest = REST_PER_NODE.mul_f64(reader.satellites.count().max(reader.csi_nodes.count()) as f64);
        tokio::select! {
            _ = timeout(patience, reader.changed.notified()) => {}
            () = sleep(rest.saturating_sub(REST)).then(|()| members.notified()) => {}
        }
    }
}

impl Reader {
    fn new(runtime: &Runtime, gate: Gate, links: SharedLinks, options: Options) -> Self {
        let (satellites, csi_nodes, changed) = (runtime.cache(), runtime.cache(), Arc::default());
        Self { gate, links, options, satellites, csi_nodes, followers: Vec::new(), changed }
    }

    async fn storage(&mut self) -> Storage {
        let mut storage = Storage::default();
        let mut retained = Vec::new();
        for (cluster, nodes) in self.nodes_by_cluster() {
            let outcome = match cluster {
                Ok(cluster) => self.outcome(&cluster, &mut retained).await,
                Err(cause) => Err(cause.into()),
            };
            match outcome {
                Ok(reading) => storage.add(reading, nodes),
                Err(cause) => storage.unread.extend(nodes.into_iter().map(|node| (node, cause.clone()))),
            }
        }
        self.followers = retained;
        without_covered(storage)
    }

    /// The nodes that may hold replicas.
    fn nodes_by_cluster(&self) -> Vec<(Source, Vec<Box<str>>)> {
        let mut groups = Vec::<(Source, Vec<_>)>::new();
        let mut add = |cluster: Result<&ClusterReference, _>, node: &str| match groups
            .iter_mut()
            .find(|(known, _)| known.as_ref().map_err(|cause| *cause) == cluster)
        {
            Some((_, nodes)) => nodes.push(node.into()),
            None => groups.push((cluster.cloned(), vec![node.into()])),
        };
        for satellite in self.satellites.all() {
            let cluster =
                satellite.object().map(|it| &it.spec.cluster_ref).ok_or("its LinstorSatellite cannot be read");
            add(cluster, &satellite.meta.name);
        }
        let external =
            self.options.linstor_controller_url.as_ref().map(|url| ExternalController { url: url.to_string() });
        let fallback =
            external.map(|it| ClusterReference { external_controller: Some(it), ..ClusterReference::default() });
        for node in
            self.csi_nodes.all().iter().filter(|it| it.has_linstor() && self.satellites.get(&it.meta.name).is_none())
        {
            add(fallback.as_ref().ok_or(NO_CONTROLLER), &node.meta.name);
        }
        groups
    }

    async fn outcome(&mut self, cluster: &ClusterReference, retained: &mut Vec<Follower>) -> Outcome {
        let link = self.links.get().await.connect(cluster).map_err(|trouble| trouble.message)?;
        let follows = |follower: &Follower| Arc::ptr_eq(&follower.link, &link);
        retained.extend(self.followers.extract_if(.., |follower| follows(follower)));
        if let Some(follower) = retained.iter().find(|follower| follows(follower)) {
            return follower.latest.lock().clone();
        }
        let pending = Err(Arc::from("LINSTOR has not answered yet"));
        let latest = Arc::new(Mutex::new(pending.clone()));
        let (gate, changed) = (self.gate.clone(), self.changed.clone());
        let task = tokio::spawn(follow(link.clone(), gate, self.options.storage_proof_time, latest.clone(), changed));
        retained.push(Follower { link, latest, _task: AbortOnDropHandle::new(task) });
        pending
    }
}

/// A node without a satellite of its own may still be in the reading of another's controller.
fn without_covered(mut storage: Storage) -> Storage {
    let Storage { clusters, unread, .. } = &mut storage;
    unread.retain(|node, cause| &**cause != NO_CONTROLLER || !clusters.iter().any(|cluster| cluster.has_node(node)));
    storage
}

/// Takes in every reading, whoever asked for it, and asks for more as the gate needs them.
async fn follow(link: Arc<Link>, gate: Gate, proof_time: Duration, latest: Arc<Mutex<Outcome>>, changed: Arc<Notify>) {
    let mut readings = link.volumes.subscribe();
    loop {
        if let Some(reading) = readings.borrow_and_update().clone() {
            let previous = latest.lock().clone().ok();
            let outcome = reading.outcome.map_err(|error| format!("LINSTOR cannot be read: {error}").into());
            *latest.lock() = outcome.map(|volumes| prove(&volumes, previous.as_deref(), reading.begun, proof_time));
            changed.notify_one();
        }
        let is_due = async {
            match gate.demand() {
                Demand::Waiting => sleep(proof_time / 10).await,
                Demand::Watching => drop(timeout(proof_time / 2, gate.storage_wanted()).await),
                Demand::Idle => gate.storage_wanted().await,
            }
        };
        tokio::select! {
            () = is_due => drop(link.volumes.fresh().await),
            _ = readings.changed() => {}
        }
    }
}

fn prove(listed: &Volumes, previous: Option<&Replication>, begun: Instant, proof_time: Duration) -> Arc<Replication> {
    let nodes: Vec<_> = listed.nodes.iter().map(|node| node.name.to_lowercase()).collect();
    let volumes = volumes(&health::Reading::new(listed.nodes.clone(), listed.replicas.clone()), &listed.definitions);
    let proof_time = proof_time.try_into().unwrap_or(SignedDuration::MAX);
    let read_at = Timestamp::now() - begun.elapsed();
    Arc::new(Replication::new(nodes.iter().map(String::as_str), volumes, previous, read_at, proof_time))
}
