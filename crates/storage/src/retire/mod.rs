//! Carrying out a satellite's deletion policy. [`plan`] and [`reattach`] decide; the rest reads and writes.

mod linstor;
mod machine;
mod outcome;
mod pass;
mod persistent_volumes;
pub mod plan;
mod reattach;
mod slot;
mod turn;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_api::condition::STALLED;
use nodeyard_api::maintenance::DEFAULT_STALLED_AFTER;
use nodeyard_api::piraeus::{DeletionPolicy, LinstorSatellite, SATELLITE_FINALIZER};
use nodeyard_maintenance::{Purpose, claim};
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Declared, Meta, Next, Runtime};

use self::linstor::Observed;
use self::machine::{HELD_MACHINE, Machine, Machines};
pub(crate) use self::outcome::Outcome;
use self::outcome::{EVACUATED, Progress, Wording};
use self::pass::Pass;
use self::plan::{Intent, Pace, Proofs};
pub use self::slot::is_in_maintenance;
use self::slot::{Claimed, Slot};
use self::turn::Turns;
use crate::link::Link;
use crate::memory::Memories;
use crate::report::{Gravity, Trouble};
use crate::{Context, Options};

pub(crate) struct Retirements {
    machines: Machines,
    pace: Pace,
    /// One lasts from reading LINSTOR to writing to it, so that two nodes never each count on the other's copy.
    turns: Turns<Observed>,
    claimed: Claimed,
    memories: Memories<Memory>,
}

/// What is kept between passes. Losing it costs a little time.
#[derive(Default)]
struct Memory {
    proofs: Option<Proofs>,
    /// As of the last reading, so that a failed one does not start the satellite again.
    is_stopped: bool,
    /// Nothing but the gate was in the way of this, so only the gate needs asking.
    queued_for: Option<Intent>,
    /// Since when something has been in the way that need not pass by itself.
    stuck_since: Option<Timestamp>,
    /// The generation of a deleted satellite that has only its finalizer left to lose. Removing that can fail, and
    /// leaves the satellite in the cache until the watch reports it gone.
    released: Option<i64>,
}

impl Memory {
    /// Makes a trouble that has lasted a matter for a person.
    fn escalate(
        &mut self,
        trouble: Option<&mut Trouble>,
        satellite: &LinstorSatellite,
        patience: impl FnOnce() -> SignedDuration,
    ) {
        let (since, now) = (self.stuck_since.take(), Timestamp::now());
        let Some(trouble) = trouble.filter(|it| matches!(it.gravity, Gravity::Blocked | Gravity::Failed)) else {
            return;
        };
        // It may have stalled under an earlier process.
        let stalled = satellite.status.as_ref().and_then(|status| status.conditions.get(STALLED));
        let since = *self.stuck_since.insert(since.unwrap_or(now));
        if stalled.is_some_and(|it| it.reason == trouble.reason) || now.duration_since(since) >= patience() {
            trouble.gravity = Gravity::Stalled;
        }
    }
}

impl Retirements {
    pub fn new(runtime: &Runtime, options: &Options) -> Self {
        Self {
            machines: Machines::new(runtime, options.cluster_api_kubeconfig.clone()),
            pace: Pace::new(options.storage_proof_time),
            turns: Turns::default(),
            claimed: Claimed::among(&runtime.cache()),
            memories: Memories::new(&runtime.cache::<Declared<LinstorSatellite>>()),
        }
    }
}

pub(crate) async fn step(
    context: &Context,
    meta: &Meta,
    satellite: &LinstorSatellite,
    node: Option<&Node>,
    link: Result<&Arc<Link>, &Trouble>,
) -> anyhow::Result<Outcome> {
    // The mark goes with the Node, and the satellite must not register again in the moment that it outlives it.
    let was_evacuated = || satellite.status.as_ref().is_some_and(|status| status.conditions.is_true(EVACUATED));
    let is_being_removed = node.map_or_else(was_evacuated, |node| claim::remover(node).is_some());
    // The finalizer goes on before the node is registered.
    if !meta.has_finalizer(SATELLITE_FINALIZER) {
        return Ok(Outcome { release: meta.is_deleting(), register: !is_being_removed, ..Outcome::staying() });
    }
    let Retirements { machines, pace, memories, .. } = &context.retirements;
    let memory = &mut *memories.of(meta);
    if memory.released.is_some() && memory.released == meta.generation {
        return Ok(Outcome { release: true, ..Outcome::staying() });
    }
    let policy = satellite.spec.deletion_policy;
    let machine = match machines.of(meta, node.map(|node| &node.meta)).await {
        Ok(machine) => machine,
        // A Machine that may still have our hooks must not be forgotten.
        Err(trouble)
            if policy == DeletionPolicy::Evacuate
                || (meta.is_deleting() && meta.annotations.contains(HELD_MACHINE)) =>
        {
            return Ok(Outcome::in_doubt(meta, satellite, trouble));
        }
        Err(trouble) => {
            tracing::debug!(trouble.message, "going on without Cluster API");
            None
        }
    };
    let machine_poll = if machine.is_some() { Next::After(pace.slow_poll * 2) } else { Next::Idle };
    let is_draining = is_being_removed || machine.as_ref().is_some_and(Machine::is_deleting);
    let intent = match policy {
        _ if is_being_removed => Intent::Evacuate,
        DeletionPolicy::Evacuate if meta.is_deleting() || is_draining => Intent::Evacuate,
        DeletionPolicy::Delete if meta.is_deleting() => Intent::Delete,
        DeletionPolicy::Retain if meta.is_deleting() => Intent::Retain,
        _ if is_draining => Intent::Shun,
        _ => Intent::Stay,
    };
    let host_is_down = node.is_none_or(|node| !node.ready);
    let slot = Slot {
        context,
        cluster: &satellite.spec.cluster_ref.name,
        node: &meta.name,
        purpose: if intent == Intent::Evacuate { Purpose::Retire } else { Purpose::Restart },
        is_out: host_is_down || (intent != Intent::Evacuate && context.pod_of(meta).is_none_or(|pod| !pod.ready)),
    };
    let mut pass = Pass { context, meta, satellite, link, intent, host_is_down, machine, slot, memory };
    // Boxed, or each of the many passes that wait for LINSTOR would carry room for it.
    let progress = Box::pin(pass.advance()).await.unwrap_or_else(Progress::Failed);

    let is_stopped = memory.is_stopped;
    memory.queued_for = matches!(progress, Progress::Refused(_)).then_some(intent);
    let is_done = matches!(progress, Progress::Done);
    if is_done {
        // One that still runs in LINSTOR may yet be given a replica, so it is looked at again.
        let is_final = meta.is_deleting() && (is_stopped || intent != Intent::Retain);
        *memory = Memory { released: meta.generation.filter(|_| is_final), ..Memory::default() };
    }
    let wording = Wording { intent, is_draining, has_node: node.is_some() };
    let evacuation = progress.evacuation(satellite.status.as_ref().and_then(|status| status.evacuation));
    let mut outcome = progress.outcome(&wording, pace);
    let patience = || node.map_or(DEFAULT_STALLED_AFTER, |node| context.gate.stalled_after(node));
    memory.escalate(outcome.trouble.as_mut(), satellite, patience);
    Ok(Outcome {
        release: is_done && meta.is_deleting(),
        is_leaving: intent != Intent::Stay,
        evacuation: evacuation.filter(|_| intent == Intent::Evacuate),
        stop_workload: is_stopped,
        register: outcome.register && !is_stopped,
        next: outcome.next.sooner(machine_poll),
        ..outcome
    })
}
