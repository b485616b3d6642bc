//! The `LinstorSatellite` controller: a pod, a LINSTOR node that points at it, and that node's pools.

mod configure;
mod newcomers;
mod pools;
mod probe;
mod properties;
mod registration;
mod replicas;
mod wake;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeyard_api::piraeus::{LinstorSatellite, LinstorSatelliteStatus, SATELLITE_FINALIZER, StoragePool};
use nodeyard_api::shared_list::SharedList;
use nodeyard_api::validate::{Problem, Validate};
use nodeyard_runtime::view::{Node, Pod};
use nodeyard_runtime::{Meta, Next, Queue};

use self::configure::Session;
use self::newcomers::Newcomers;
use self::registration::Intent;
use crate::link::{Holdings, Inventory, Link};
use crate::memory::Memories;
use crate::objects::{Owner, confirm_owner, key_of};
use crate::report::{AVAILABLE, CONFIGURED, Gravity, Report, Trouble};
use crate::usage::usage;
use crate::{Context, render, restart, retire};

/// Most of a pass is spent waiting for a listing, and the more passes wait together, the fewer listings are made.
const CONCURRENCY: usize = 256;

/// What is remembered of a satellite between passes. All of it can be learnt again from LINSTOR.
#[derive(Default)]
struct Memory {
    /// Keeps the listings going.
    link: Option<Arc<Link>>,
    /// The controller's version, so that rendering can go on while the controller is away.
    version: Option<String>,
    /// File pools that are no longer declared, and still hold volumes.
    still_mounted: Vec<StoragePool>,
    /// The UID of the ready pod that LINSTOR has been pointed at.
    introduced: Option<Box<str>>,
}

pub(crate) async fn run(context: Arc<Context>) -> ! {
    let (context, queue) = (&*context, Queue::new("satellite", CONCURRENCY));
    let (memories, newcomers) = (&Memories::new(&context.satellites), &Newcomers::among(&context.satellites));
    wake::subscribe(context, &queue);
    let reconcile = |meta: Meta, satellite: Arc<LinstorSatellite>| async move {
        reconcile(context, &meta, &satellite, &mut memories.of(&meta), newcomers).await
    };
    tokio::select! {
        never = context.runtime.serve(&queue, reconcile) => never,
        never = replicas::follow_readings(context, &queue) => never,
    }
}

async fn reconcile(
    context: &Context,
    meta: &Meta,
    satellite: &LinstorSatellite,
    memory: &mut Memory,
    newcomers: &Newcomers,
) -> anyhow::Result<Next> {
    let node = context.nodes.get(&meta.name);
    let link = context.links.connect(&satellite.spec.cluster_ref);
    memory.link = link.clone().ok();

    let retirement = retire::step(context, meta, satellite, node.as_deref(), link.as_ref()).await?;
    if retirement.release {
        context.satellites.set_finalizer(meta, SATELLITE_FINALIZER, false).await?;
        return Ok(Next::Idle);
    }

    let session = match &link {
        Ok(link) => Session::open(context, meta, satellite, link).await,
        Err(trouble) => Err(trouble.clone()),
    };
    if let Ok(session) = &session {
        memory.version = Some(session.inventory.version.clone());
        if let Some(pools) = session.still_mounted() {
            memory.still_mounted = pools;
        }
        // Only now, so that a satellite that LINSTOR never knew can always be deleted.
        if !meta.is_deleting() {
            let _turn = context.turn().await;
            context.satellites.set_finalizer(meta, SATELLITE_FINALIZER, true).await?;
        }
    }

    let mut pass = Pass::new(context, meta, satellite, node.as_deref());
    let applied = if retirement.stop_workload { pass.stop().await } else { pass.apply(memory).await };
    context.restarts.conclude_satellite(satellite, applied.as_ref().err(), retirement.stop_workload);
    pass.report.applied(applied.as_deref().unwrap_or_default(), applied.clone().err());
    match session {
        Ok(session) => pass.configure(session, &retirement, applied.is_ok(), memory).await,
        Err(trouble) => pass.unavailable(trouble),
    }
    pass.status.evacuation = retirement.evacuation;
    pass.report.extend(retirement.findings);
    pass.report.weigh(retirement.trouble);
    replicas::report(context, &meta.name, &mut pass.status);
    let Some(stalls) = restart::report(context, satellite, &mut pass.status, &mut pass.report) else {
        return Ok(Next::After(Duration::from_secs(1)));
    };
    Ok(pass.finish(newcomers.quiet_time()).await?.sooner(retirement.next).sooner(stalls))
}

struct Pass<'a> {
    context: &'a Context,
    meta: &'a Meta,
    satellite: &'a LinstorSatellite,
    /// The Node, or why nothing that the spec says may be acted on.
    node: Result<&'a Node, Trouble>,
    report: Report,
    status: LinstorSatelliteStatus,
}

impl<'a> Pass<'a> {
    fn new(context: &'a Context, meta: &'a Meta, satellite: &'a LinstorSatellite, node: Option<&'a Node>) -> Self {
        let problems = satellite.problems();
        let node = if problems.is_empty() {
            node.ok_or_else(|| Trouble::blocked("NodeMissing", format!("there is no Node named {}", meta.name)))
        } else {
            Err(Trouble::stalled("InvalidSpec", Problem::join(&problems)))
        };
        let status = satellite.status.clone().unwrap_or_default();
        Self { context, meta, satellite, node, report: Report::default(), status }
    }

    /// On success, the warnings.
    async fn apply(&self, memory: &Memory) -> Result<Vec<Problem>, Trouble> {
        let (context, node) = (self.context, self.node.clone()?);
        if self.meta.has_finalizer("foregroundDeletion") || self.meta.has_finalizer("orphan") {
            return Err(Trouble::unobserved("Kubernetes is deleting or orphaning the satellite's objects"));
        }
        let mut images = context.images()?;
        if self.satellite.spec.cluster_ref.external_controller.is_some() {
            let unknown =
                || Trouble::unobserved("the satellite's image follows the version of the external controller");
            images = images.with_satellite_version(memory.version.as_deref().ok_or_else(unknown)?);
        }
        let _turn = context.turn().await;
        let mut satellite = Cow::Borrowed(self.satellite);
        if !memory.still_mounted.is_empty() {
            let pools = self.satellite.spec.storage_pools.iter().chain(&memory.still_mounted);
            satellite.to_mut().spec.storage_pools = pools.cloned().collect();
        }
        let render = |satellite: &LinstorSatellite| {
            render::satellite(satellite, &node.os_image, &images, &context.settings)
                .map_err(|error| Trouble::stalled("InvalidSpec", error))
        };
        let mut rendered = render(&satellite)?;
        // A DaemonSet left by an earlier satellite of this name selects by that one's UID, and a selector cannot change.
        let selected = rendered.workload().and_then(|workload| context.selected_uid(self.meta, &key_of(workload)));
        if selected.is_some() && selected != satellite.metadata.uid {
            satellite.to_mut().metadata.uid = selected;
            rendered = render(&satellite)?;
        }
        restart::stamp_certificates(&mut rendered, &context.runtime, &context.objects)?;
        let plan = context.objects.plan(&Owner::new::<LinstorSatellite>(self.meta), &rendered)?;
        if plan.takes_orphan() {
            confirm_owner(&context.satellites, self.meta).await?;
        }
        restart::admit_satellite(context, self.meta, self.satellite, &rendered, &plan).await?;
        plan.carry_out().await?;
        context.objects.prune(self.meta, &Vec::from_iter(&rendered.objects)).await?;
        Ok(rendered.warnings)
    }

    async fn stop(&self) -> Result<Vec<Problem>, Trouble> {
        self.context.objects.prune(self.meta, &[]).await?;
        Err(Trouble::unobserved("the satellite is stopped"))
    }

    /// The address is kept up even while the spec is refused, or a restarted pod would stay offline.
    async fn configure(
        &mut self,
        mut session: Session<'_>,
        retirement: &retire::Outcome,
        is_applied: bool,
        memory: &mut Memory,
    ) {
        let (context, name, spec) = (self.context, &*self.meta.name, &self.satellite.spec);
        let pod = context.pod_of(self.meta);
        let ready_pod = pod.as_deref().filter(|pod| pod.ready);
        let declared_for = self.node.as_ref().ok().filter(|_| !retirement.is_leaving).map(|node| &node.meta);
        let addresses = pod.as_ref().map(|pod| registration::usable_addresses(&pod.addresses, &spec.ip_families));
        let intent = Intent {
            name,
            addresses: addresses.unwrap_or_default(),
            tls: spec.internal_tls.is_some(),
            pod_is_current: is_applied && pod.as_ref().is_some_and(|pod| context.objects.is_current(pod)),
            pod_is_ready: ready_pod.is_some(),
            properties: declared_for.map(|node| properties::resolve(&spec.properties, node)),
            introduced: ready_pod.is_some_and(|pod| memory.introduced.as_ref() == Some(&pod.meta.uid)),
        };
        let mut troubles = Vec::new();
        if retirement.register {
            troubles.extend(session.register(&intent).await.err());
            memory.introduced = ready_pod.map(|pod| pod.meta.uid.clone());
        }

        let inventory = session.inventory.clone();
        let running = running(pod.as_deref(), &intent);
        let available = running.and_then(|pod| registration::connected(name, &inventory.nodes).map(|_| pod));

        match (&available, declared_for) {
            (Ok(pod), Some(node)) => {
                troubles.extend(session.configure_pools(node, pod, intent.pod_is_current).await);
            }
            _ if !troubles.is_empty() => {}
            (Ok(_), None) => troubles.push(Trouble::unobserved("properties and pools are left as they are")),
            (Err(_), _) => troubles.push(not_available()),
        }
        self.report.set(AVAILABLE, "LINSTOR is connected to the satellite", available.err());
        self.report.set(CONFIGURED, "properties and pools are as declared", troubles);
        self.count(&session.inventory, session.held);
    }

    fn unavailable(&mut self, cause: Trouble) {
        self.report.set(AVAILABLE, "", [cause]);
        self.report.set(CONFIGURED, "", [not_available()]);
    }

    /// LINSTOR knows no figures for a node that is offline, so the last ones stand.
    fn count(&mut self, inventory: &Inventory, held: Option<Holdings>) {
        let Some(node) = inventory.nodes.get(&self.meta.name).filter(|node| node.is_online()) else { return };
        let status = &mut self.status;
        status.usage =
            usage(&status.usage, inventory.pools_of(&node.name), held.map(|held| (held.replicas, held.snapshots)));
        status.storage_providers = sorted(&node.storage_providers);
        status.device_layers = sorted(&node.resource_layers);
    }

    async fn finish(mut self, quiet_time: Duration) -> anyhow::Result<Next> {
        let now = Timestamp::now();
        let quiet_until = self.meta.created.map(|created| created + quiet_time).filter(|&until| now < until);
        if self.satellite.status.is_none() && self.report.gravity() == Some(Gravity::Waiting) && quiet_until.is_some() {
            return Ok(Next::at(quiet_until, now));
        }
        self.status.conditions = self.status.conditions.updated(self.report.findings(), self.meta.generation, now);
        let _turn = self.context.turn().await;
        self.context.satellites.report(self.meta, &self.status).await?;
        self.report.next(self.context.options.requeue_interval)
    }
}

fn sorted(words: &[impl ToString]) -> SharedList<String> {
    let mut words: Vec<_> = words.iter().map(ToString::to_string).collect();
    words.sort();
    words.into()
}

fn not_available() -> Trouble {
    Trouble::unobserved("the satellite is not available")
}

fn running<'a>(pod: Option<&'a Pod>, intent: &Intent) -> Result<&'a Pod, Trouble> {
    let pod = pod.ok_or_else(|| Trouble::waiting("PodNotReady", "the satellite has no pod"))?;
    let name = &pod.meta.name;
    match pod.failure() {
        _ if pod.ready && intent.addresses.is_empty() => {
            Err(Trouble::stalled("NoAddress", format!("pod {name} has no address of a family in spec.ipFamilies")))
        }
        _ if pod.ready => Ok(pod),
        None => Err(Trouble::waiting("PodNotReady", format!("pod {name} is not ready"))),
        Some(cause) => Err(Trouble::blocked("PodNotReady", format!("pod {name} is not ready: {cause}"))),
    }
}
