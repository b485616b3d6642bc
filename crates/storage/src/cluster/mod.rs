//! The `LinstorCluster` controller: the cluster's workloads, a `LinstorSatellite` for each node, and the controller's
//! properties. It also has all that the status of a `LinstorSatelliteConfiguration` needs.

mod configurations;
mod members;
mod removal;
mod topology;
mod wake;

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use kube::Resource;
use nodeyard_api::condition::{ConditionStatus, READY};
use nodeyard_api::piraeus::{LinstorCluster, LinstorClusterStatus, LinstorSatellite, LinstorSatelliteConfiguration};
use nodeyard_api::validate::Problem;
use nodeyard_linstor::properties::{MANAGED_BY, MANAGER};
use nodeyard_runtime::{Cache, Declared, Meta, Next, Queue};

use self::configurations::Ledger;
use self::members::Members;
use self::topology::DriverRestarts;
use crate::link::{Inventory, Link};
use crate::memory::Memories;
use crate::objects::{Owner, confirm_owner};
use crate::report::{APPLIED, AVAILABLE, CONFIGURED, Report, Trouble, abridged};
use crate::takeover::adoption;
use crate::usage::usage;
use crate::views::CsiNode;
use crate::{Context, render, restart};

/// Keeps a cluster, and so its controller, until its satellites are gone.
const FINALIZER: &str = "nodeyard.dev/satellites-first";

/// Without these, DRBD would give I/O errors or split where it can wait, and LINSTOR would evict offline nodes.
const DEFAULT_PROPERTIES: [(&str, &str); 6] = [
    ("DrbdOptions/Net/rr-conflict", "retry-connect"),
    ("DrbdOptions/AutoEvictAllowEviction", "false"),
    ("DrbdOptions/Resource/on-no-quorum", "suspend-io"),
    ("DrbdOptions/Resource/on-no-data-accessible", "suspend-io"),
    ("DrbdOptions/Resource/on-suspended-primary-outdated", "force-secondary"),
    (MANAGED_BY, MANAGER),
];

type Satellite = Arc<Declared<LinstorSatellite>>;

struct Controller {
    context: Arc<Context>,
    clusters: Cache<Declared<LinstorCluster>>,
    configurations: Cache<Declared<LinstorSatelliteConfiguration>>,
    csi_nodes: Cache<CsiNode>,
    ledger: Ledger,
}

/// What is remembered of a cluster between passes, to save work.
#[derive(Default)]
struct Memory {
    /// Keeps the listings going.
    link: Option<Arc<Link>>,
    members: Members,
    driver_restarts: DriverRestarts,
}

pub(crate) async fn run(context: Arc<Context>) -> ! {
    let runtime = context.runtime.clone();
    let (clusters, configurations, csi_nodes) = (runtime.cache(), runtime.cache(), runtime.cache());
    tokio::join!(clusters.settled(), configurations.settled(), csi_nodes.synced());
    let (queue, memories) = (Queue::new("cluster", 2), Memories::<Memory>::new(&clusters));
    let ledger = Ledger::new(&clusters, &configurations);
    let controller = &Controller { context, clusters, configurations, csi_nodes, ledger };
    wake::subscribe(controller, &queue);

    let (memories, queue) = (&memories, &queue);
    let reconcile = |meta: Meta, cluster: Arc<LinstorCluster>| async move {
        queue.scale_to(controller.context.nodes.count());
        controller.reconcile(&meta, &cluster, &mut memories.of(&meta)).await
    };
    tokio::select! {
        never = runtime.serve(queue, reconcile) => never,
        never = controller.ledger.serve(&runtime) => never,
    }
}

impl Controller {
    async fn reconcile(&self, meta: &Meta, cluster: &LinstorCluster, memory: &mut Memory) -> anyhow::Result<Next> {
        let (context, mut report) = (&*self.context, Report::default());
        context.satellites.ensure_fresh()?;
        let link = context.links.connect(&cluster.reference());
        memory.link = link.clone().ok();

        if meta.is_deleting() {
            context.restarts.conclude_controller(meta);
            self.ledger.record(meta, members::Tally::default());
            let Some(remaining) = self.tear_down(meta).await? else {
                self.clusters.set_finalizer(meta, FINALIZER, false).await?;
                return Ok(Next::Idle);
            };
            report.set(APPLIED, "", [remaining]);
        } else {
            self.clusters.set_finalizer(meta, FINALIZER, true).await?;
            let (warnings, mut troubles) = self.apply(meta, cluster).await;
            context.restarts.conclude_controller(meta);
            let (tally, more) = memory.members.update(self, meta, cluster).await?;
            self.ledger.record(meta, tally);
            troubles.extend(more);
            troubles.extend(removal::remove(context, meta, cluster, memory.members.unwanted(), link.as_deref()).await?);
            report.applied(&warnings, troubles);
        }

        let mut status = cluster.status.clone().unwrap_or_default();
        let satellites = self.satellites_of(meta);
        match self.configure(cluster, link.as_deref(), &mut status).await {
            Ok((inventory, mut troubles)) => {
                troubles.extend(memory.driver_restarts.sync(self, meta, &satellites, &inventory).await);
                report.set(AVAILABLE, format_args!("LINSTOR {} answers", inventory.version), None);
                report.set(CONFIGURED, "properties and CSI topology are as declared", troubles);
            }
            Err(trouble) => {
                report.set(AVAILABLE, "", [trouble]);
                report.set(CONFIGURED, "", [Trouble::unobserved("the controller is not available")]);
            }
        }
        count(&satellites, &mut status);
        report.weigh(unready(&satellites).map(|list| Trouble::waiting("SatellitesNotReady", list)));
        status.conditions = status.conditions.updated(report.findings(), meta.generation, Timestamp::now());
        self.clusters.report(meta, &status).await?;
        report.next(context.options.requeue_interval)
    }

    /// Each group is applied on its own, so that a patch that breaks one leaves the others working.
    async fn apply(&self, meta: &Meta, cluster: &LinstorCluster) -> (Vec<Problem>, Vec<Trouble>) {
        let (context, owner) = (&*self.context, Owner::new::<LinstorCluster>(meta));
        let rendered = match context.images() {
            Ok(images) => render::cluster(cluster, &images, &context.settings),
            Err(trouble) => return (Vec::new(), vec![trouble]),
        };
        let apply = async |group: &render::Group| {
            let mut rendered = group.result.clone().map_err(|problem| Trouble::stalled("InvalidSpec", problem))?;
            restart::stamp_certificates(&mut rendered, &context.runtime, &context.objects)?;
            let plan = context.objects.plan(&owner, &rendered)?;
            if plan.takes_orphan() {
                confirm_owner(&self.clusters, meta).await?;
            }
            restart::admit_controller(context, meta, &rendered, &plan).await?;
            plan.carry_out().await
        };
        let outcomes = join_all(rendered.groups.iter().map(apply)).await;
        let mut troubles: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        if troubles.is_empty() {
            let groups = rendered.groups.iter().flat_map(|group| &group.result);
            let kept: Vec<_> = groups.flat_map(|group| &group.objects).collect();
            troubles.extend(context.objects.prune(meta, &kept).await.err());
        }
        troubles.extend(rendered.errors.iter().map(|problem| Trouble::stalled("InvalidSpec", problem)));
        (rendered.warnings, troubles)
    }

    /// Sets the controller's properties and takes its figures. Fails if it does not answer.
    async fn configure(
        &self,
        cluster: &LinstorCluster,
        link: Result<&Link, &Trouble>,
        status: &mut LinstorClusterStatus,
    ) -> Result<(Arc<Inventory>, Vec<Trouble>), Trouble> {
        let link = link.map_err(Trouble::clone)?;
        let mut inventory = link.inventory.latest().await.content()?;
        let declared = cluster.spec.properties.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        let defaults = DEFAULT_PROPERTIES.map(|(key, value)| (key.into(), value.into())).into();
        let change = adoption::controller_change(inventory.controller_properties(), &defaults, &declared);
        let mut troubles = Vec::new();
        if !change.is_empty() {
            tracing::info!(?change, "changing the controller's properties");
            let outcome = link.client.modify_controller(&change).await;
            troubles.extend(outcome.err().map(|error| Trouble::from(error).about("spec.properties")));
            inventory = link.inventory.fresh().await.content()?;
        }
        let totals = link.volumes.latest().await.outcome.ok().map(|volumes| volumes.totals());
        status.usage = usage(&status.usage, inventory.pools(), totals);
        status.version.clone_from(&inventory.version);
        Ok((inventory, troubles))
    }

    /// Deletes the satellites, whose deletion policies need the controller. `None` once nothing is left to wait for.
    async fn tear_down(&self, meta: &Meta) -> anyhow::Result<Option<Trouble>> {
        if meta.has_finalizer("orphan") {
            return Ok(None);
        }
        let cache = &self.context.satellites;
        for satellite in self.satellites_of(meta).iter().filter(|satellite| !satellite.meta.is_deleting()) {
            // After `kubectl delete --cascade=orphan`, the cache may not yet show that it was let go.
            let live = cache.refresh(&satellite.meta.key()).await?;
            if let Some(live) = live.filter(|live| live.meta.controller_uid() == Some(&meta.uid)) {
                cache.delete(&live.meta).await?;
            }
        }
        let remaining = self.satellites_of(meta);
        let message = || format!("the controller stays until the satellites are gone: {}", described(remaining.iter()));
        Ok((!remaining.is_empty()).then(|| Trouble::waiting("Deleting", message())))
    }

    fn satellites_of(&self, cluster: &Meta) -> Vec<Satellite> {
        let mut all = self.context.satellites.all();
        all.retain(|satellite| satellite.meta.controller_uid() == Some(&cluster.uid));
        all
    }

    fn kind() -> String {
        LinstorCluster::kind(&()).into_owned()
    }
}

/// The condition `kind` of a satellite, if it was observed for the present spec.
fn current<'a>(satellite: &'a Satellite, kind: &str) -> Option<&'a nodeyard_api::condition::Condition> {
    let found = satellite.object()?.status.as_ref()?.conditions.get(kind)?;
    (found.observed_generation == satellite.meta.generation).then_some(found)
}

fn holds(satellite: &Satellite, kind: &str) -> bool {
    current(satellite, kind).is_some_and(|found| found.status == ConditionStatus::True)
}

fn count(satellites: &[Satellite], status: &mut LinstorClusterStatus) {
    let is_running = |satellite: &&Satellite| {
        satellite.object().and_then(|object| object.status.as_ref()).is_some_and(|s| s.conditions.is_true(AVAILABLE))
    };
    let scheduled = satellites.iter().filter(|satellite| !satellite.meta.is_deleting());
    let (running, scheduled) = (scheduled.clone().filter(is_running).count(), scheduled.count());
    (status.running_satellites, status.scheduled_satellites) = (running.try_into().ok(), scheduled.try_into().ok());
    status.satellites = format!("{running}/{scheduled}");
}

fn unready(satellites: &[Satellite]) -> Option<String> {
    let unready: Vec<_> = satellites.iter().filter(|satellite| !holds(satellite, READY)).collect();
    (!unready.is_empty()).then(|| format!("satellites that are not ready: {}", described(unready.into_iter())))
}

/// Their names, each with its reason for not being ready.
fn described<'a>(satellites: impl Iterator<Item = &'a Satellite>) -> String {
    let describe = |satellite: &Satellite| match current(satellite, READY).filter(|_| !holds(satellite, READY)) {
        Some(ready) => format!("{} ({})", satellite.meta.name, ready.reason),
        None => satellite.meta.name.to_string(),
    };
    abridged(satellites.map(describe), ", ")
}
