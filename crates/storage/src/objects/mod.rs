//! Applying rendered objects and pruning the rest, with no write unless something differs.

mod decide;
mod live;
mod template;

use futures::future::join_all;
use nodeyard_runtime::cache::Health;
use nodeyard_runtime::view::Pod;
use nodeyard_runtime::{Cache, Key, Meta, Queue, Runtime, View};
use serde_json::{Value, json};

pub use self::decide::{INPUTS_ANNOTATION, Owner, Step, Wanted, key_of};
pub use self::live::{Content, Live};
use self::live::{Shelf, Write, is_workload};
pub use self::template::{CERTIFICATES_ANNOTATION, Template};
use crate::render::Rendered;
use crate::report::Trouble;

pub struct Objects {
    shelves: Vec<Box<dyn Shelf>>,
}

/// The writes that one group of rendered objects needs, its workload last unless that is only adopted.
pub struct Plan<'a> {
    writes: Vec<Planned<'a>>,
}

struct Planned<'a> {
    shelf: &'a dyn Shelf,
    wanted: Wanted,
    live: Option<Live>,
    step: Step,
}

impl Objects {
    pub async fn start(runtime: &Runtime) -> Self {
        let shelves = live::shelves(runtime);
        join_all(shelves.iter().map(|shelf| shelf.settled())).await;
        Self { shelves }
    }

    /// Adds the controlling owner to `queue` whenever one of its objects changes.
    pub fn wake_owners(&self, kind: &str, queue: &Queue) {
        for shelf in &self.shelves {
            let (queue, kind) = (queue.clone(), kind.to_owned());
            shelf.on_change(Box::new(move |meta| {
                if let Some(owner) = meta.controller.as_ref().filter(|owner| *owner.kind == *kind) {
                    queue.add(&*owner.name);
                }
            }));
        }
    }

    /// Fails if any object cannot be applied, so that a group changes together or not at all.
    pub fn plan(&self, owner: &Owner, rendered: &Rendered) -> Result<Plan<'_>, Trouble> {
        let mut writes = Vec::new();
        for object in &rendered.objects {
            let wanted = Wanted::new(object.clone(), &rendered.inputs, owner);
            let shelf = self.shelf_for(object).map_err(|trouble| trouble.about(describe(&wanted)))?;
            let live = shelf.get(&wanted.key());
            match wanted.step(live.as_ref(), owner) {
                Step::Keep => {}
                Step::Yield(other) => {
                    let message = format!("{} still belongs to another {other}", describe(&wanted));
                    return Err(Trouble::failed("OwnedByOther", message));
                }
                step => writes.push(Planned { shelf, wanted, live, step }),
            }
        }
        writes.sort_by_key(|write| is_workload(write.wanted.kind()));
        adopt_first(&mut writes, rendered.objects.len());
        Ok(Plan { writes })
    }

    /// Deletes what `owner` controls and `kept` does not have.
    pub async fn prune(&self, owner: &Meta, kept: &[&Value]) -> Result<(), Trouble> {
        // Without its CSIDriver object, the volumes that are in use would be attached and mounted differently.
        for shelf in self.shelves.iter().filter(|shelf| shelf.kind() != "CSIDriver") {
            let kept: Vec<Key> =
                kept.iter().filter(|kept| kept["kind"] == *shelf.kind()).map(|kept| key_of(kept)).collect();
            for Live { meta, .. } in shelf.owned_by(&owner.uid) {
                if !kept.contains(&meta.key()) && !meta.is_deleting() {
                    tracing::info!(kind = &*shelf.kind(), name = &*meta.name, "deleting what is no longer rendered");
                    shelf.write(Write::Delete(&meta)).await?;
                }
            }
        }
        Ok(())
    }

    /// Whether `pod` was made from the present template of its DaemonSet, which must have only that pod.
    pub fn is_current(&self, pod: &Pod) -> bool {
        let key = Key::new(pod.meta.namespace(), pod.daemon_set().unwrap_or_default());
        self.get("DaemonSet", &key).is_some_and(|Live { meta, content }| {
            // The generations tell at once, but not after a template was changed and changed back.
            let generation = meta.annotations.get("deprecated.daemonset.template.generation");
            (generation.is_some() && generation == pod.meta.labels.get("pod-template-generation"))
                || matches!(content, Content::Workload { rolled_out: true, .. })
        })
    }

    pub fn has_workload(&self, owner: &Meta) -> bool {
        self.shelves.iter().any(|shelf| is_workload(&shelf.kind()) && !shelf.owned_by(&owner.uid).is_empty())
    }

    pub fn get(&self, kind: &str, key: &Key) -> Option<Live> {
        self.shelves.iter().find(|shelf| shelf.kind() == kind)?.get(key)
    }

    pub fn template(&self, kind: &str, key: &Key) -> Option<Template> {
        match self.get(kind, key)?.content {
            Content::Workload { template, .. } => Some(template),
            Content::Body(_) => None,
        }
    }

    fn shelf_for(&self, object: &Value) -> Result<&dyn Shelf, Trouble> {
        let mut shelves = self.shelves.iter();
        let shelf = shelves
            .find(|shelf| object["kind"] == *shelf.kind() && object["apiVersion"] == *shelf.api_version())
            .ok_or_else(|| Trouble::stalled("InvalidSpec", "a patch made a kind that the operator does not manage"))?;
        match shelf.health() {
            Health::Fresh => Ok(&**shelf),
            Health::Stale => Err(Trouble::failed("RequestFailed", "the watch on this kind is not up to date")),
            Health::NotServed => {
                Err(Trouble::failed("KindNotServed", format!("{} is not installed", shelf.api_version())))
            }
        }
    }
}

impl Plan<'_> {
    /// Whether carrying it out may replace running pods.
    pub fn restarts(&self) -> bool {
        self.writes.last().is_some_and(|last| last.step == Step::Update && is_workload(last.wanted.kind()))
    }

    /// Whether it takes over an object that has no owner. See [`confirm_owner`].
    pub fn takes_orphan(&self) -> bool {
        self.writes.iter().flat_map(|write| &write.live).any(|live| live.meta.controller.is_none())
    }

    /// The workload, if it is to be created or changed. To get an owner is no change.
    pub fn workload(&self) -> Option<&Wanted> {
        let last = self.writes.last().filter(|last| matches!(last.step, Step::Create | Step::Update))?;
        let hash = last.live.as_ref().and_then(|live| live.meta.annotations.get(INPUTS_ANNOTATION));
        (is_workload(last.wanted.kind()) && hash != Some(&last.wanted.hash)).then_some(&last.wanted)
    }

    /// Fails if the API server would refuse the workload's new template.
    pub async fn rehearse(&self) -> Result<(), Trouble> {
        match self.writes.last().filter(|_| self.restarts()) {
            Some(workload) => workload.send(Write::Rehearse(&workload.wanted.key(), &workload.wanted.object)).await,
            None => Ok(()),
        }
    }

    pub async fn carry_out(self) -> Result<(), Trouble> {
        // Pods that stay, because their new template is refused, must not be left with the new configuration.
        if self.writes.len() > 1 {
            self.rehearse().await?;
        }
        for planned @ Planned { wanted, live, step, .. } in &self.writes {
            tracing::info!(?step, "writing {}", describe(wanted));
            match live.as_ref().filter(|_| *step == Step::Adopt) {
                Some(live) => {
                    let record = json!({"metadata": {"annotations": {INPUTS_ANNOTATION: wanted.hash}}});
                    planned.send(Write::Merge(&live.meta, record)).await?;
                }
                None => planned.send(Write::Apply(&wanted.key(), &wanted.object)).await?,
            }
        }
        Ok(())
    }
}

impl Planned<'_> {
    async fn send(&self, write: Write<'_>) -> Result<(), Trouble> {
        self.shelf.write(write).await.map_err(|error| Trouble::from(error).about(describe(&self.wanted)))
    }
}

/// Reads live that `owner` has not been deleted since it was seen. Ask after finding an object without an owner: the
/// deletion may be what set it free, and would take it along if it were owned again.
pub async fn confirm_owner<V: View>(cache: &Cache<V>, owner: &Meta) -> Result<(), Trouble> {
    let is_as_seen = |live: &Meta| (&live.uid, live.deleted) == (&owner.uid, owner.deleted);
    if cache.refresh(&owner.key()).await?.is_some_and(|live| is_as_seen(live.meta())) {
        return Ok(());
    }
    Err(Trouble::unobserved("nothing is adopted, as its owner has just been deleted"))
}

/// When Piraeus applies a group, our hash goes from every object but a workload that was only adopted. That one is
/// adopted again, and first, since writing the others hides the sign.
fn adopt_first(writes: &mut [Planned], rendered: usize) {
    let is_all = writes.len() == rendered;
    let Some((workload, others)) = writes.split_last_mut() else { return };
    let mut others = others.iter().filter_map(|other| other.live.as_ref()).peekable();
    let by_piraeus = others.peek().is_some() && others.all(|live| !live.meta.annotations.contains(INPUTS_ANNOTATION));
    let is_owned = workload.live.as_ref().is_some_and(|live| live.meta.controller.is_some());
    if workload.step == Step::Adopt || (is_all && by_piraeus && is_owned && is_workload(workload.wanted.kind())) {
        workload.step = Step::Adopt;
        writes.rotate_right(1);
    }
}

fn describe(wanted: &Wanted) -> String {
    format!("{} {}", wanted.kind(), wanted.key().name())
}
