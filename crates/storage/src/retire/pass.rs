//! One pass over one satellite: read, plan, get the gate's grant, and write.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::piraeus::{DeletionPolicy, LinstorSatellite};
use nodeyard_linstor::Name;
use nodeyard_maintenance::storage::{OVERRIDE, UNKNOWN, accepted};
use nodeyard_maintenance::{NodeEdit, Purpose, claim};
use nodeyard_runtime::Meta;
use serde_json::json;

use super::linstor::Observed;
use super::machine::{HELD_MACHINE, Hooks, Machine};
use super::outcome::Progress;
use super::persistent_volumes::PersistentVolumes;
use super::plan::{self, Action, Intent, Plan, Proofs, Situation};
use super::reattach::{self, Step};
use super::slot::{Slot, is_in_maintenance};
use super::{Memory, linstor};
use crate::Context;
use crate::link::Link;
use crate::report::{Trouble, abridged};

pub(super) struct Pass<'a> {
    pub context: &'a Context,
    pub meta: &'a Meta,
    pub satellite: &'a LinstorSatellite,
    pub link: Result<&'a Arc<Link>, &'a Trouble>,
    pub intent: Intent,
    pub host_is_down: bool,
    pub machine: Option<Machine>,
    pub slot: Slot<'a>,
    pub memory: &'a mut Memory,
}

struct Decision<'a> {
    plan: Plan,
    is_granted: bool,
    /// Only for an evacuation.
    volumes: Option<PersistentVolumes<'a>>,
    reattach: reattach::Plan,
}

impl<'a> Pass<'a> {
    pub async fn advance(&mut self) -> Result<Progress, Trouble> {
        if self.satellite.spec.deletion_policy != DeletionPolicy::Evacuate {
            self.let_machine_go().await?;
        } else if self.intent == Intent::Stay {
            self.keep_hooks(Hooks::Both).await?;
        }
        if self.is_settled().await {
            return Ok(Progress::Done);
        }
        if self.memory.queued_for == Some(self.intent)
            && let Err(refusal) = self.slot.ask().await?
        {
            return Ok(Progress::Refused(refusal));
        }
        let progress = self.work().await?;
        if matches!(progress, Progress::Done) {
            self.finish().await?;
        }
        Ok(progress)
    }

    /// Whether a node that stays in LINSTOR has nothing to take back or to protect. It uses only the shared listings.
    async fn is_settled(&self) -> bool {
        if matches!(self.intent, Intent::Evacuate | Intent::Delete) || self.slot.claims().next().is_some() {
            return false;
        }
        let name = &*self.meta.name;
        let Ok(link) = self.link else { return self.intent != Intent::Retain };
        if self.intent == Intent::Retain {
            let Ok(volumes) = link.volumes.fresh().await.outcome else { return false };
            let node = volumes.nodes.iter().find(|node| node.name == name);
            // An earlier pass has stopped it, and given back the claim.
            let is_stopped =
                node.is_some_and(|node| !node.is_online()) && !self.context.objects.has_workload(self.meta);
            return !node.is_some_and(plan::is_marked) && (is_stopped || volumes.held_by(name).replicas == 0);
        }
        let Ok(inventory) = link.inventory.latest().await.outcome else { return true };
        inventory.nodes.get(name).is_none_or(|node| plan::is_marked(node) == (self.intent == Intent::Shun))
    }

    async fn work(&mut self) -> Result<Progress, Trouble> {
        let context = self.context;
        let turn = context.retirements.turns.take().await;
        if let Some(inherited) = &turn.inherited
            && let Some(progress) = self.queue(inherited).await?
        {
            return Ok(progress);
        }
        let observed = async { turn.read(linstor::observe(self.link.map_err(Trouble::clone)?)).await };
        let observed = match observed.await {
            Ok(observed) => observed,
            Err(trouble) => {
                self.memory.proofs = None;
                return Ok(if self.may_leave_unseen() { Progress::Done } else { Progress::Unknown(trouble) });
            }
        };
        let Decision { plan, is_granted, volumes, reattach } = self.decide(&observed).await?;
        if plan.is_done() {
            return Ok(Progress::Done);
        }
        if plan.stop_satellite
            && !self.memory.is_stopped
            && let Err(refusal) = self.slot.recheck()
        {
            return Ok(Progress::Refused(refusal));
        }
        self.memory.is_stopped = plan.stop_satellite;

        let is_held = plan.is_held();
        if plan.needs_grant && !is_granted {
            // Any claim here is from before the policy was changed.
            self.give_back(&[Purpose::Retire, Purpose::Restart]).await?;
            if is_held {
                return Ok(Progress::NotStarted(plan.waits));
            } else if let Err(refusal) = self.slot.take().await? {
                return Ok(Progress::Refused(refusal));
            }
        } else if is_held {
            // A satellite that will not be stopped must not keep its peers from their maintenance.
            self.give_back(&[Purpose::Restart]).await?;
        }
        if let Some(volumes) = volumes.filter(|_| plan.needs_grant) {
            if reattach.steps.iter().any(|(_, step)| *step == Step::Delete) {
                self.confirm().await?;
            }
            volumes.carry_out(&reattach.steps).await?;
            self.keep_hooks(Hooks::BeforeTermination).await?;
        }
        if plan.actions.iter().any(Action::is_destructive) {
            self.confirm().await?;
        }
        self.carry_out(plan, &observed).await
    }

    /// An evacuation that has not begun may be marked, or told why it waits, on another pass's reading: no other pass
    /// writes that mark. `None` if it would do more, which takes a reading of its own.
    async fn queue(&mut self, inherited: &Observed) -> Result<Option<Progress>, Trouble> {
        let has_begun = self.slot.is_granted() || self.slot.claims().next().is_some() || self.memory.is_stopped;
        if self.intent != Intent::Evacuate || has_begun || !self.link.is_ok_and(|it| Arc::ptr_eq(it, &inherited.link)) {
            return Ok(None);
        }
        let plan = self.decide(inherited).await?.plan;
        Ok(match plan.actions[..] {
            [Action::ModifyNode(_)] if !plan.needs_grant => Some(self.carry_out(plan, inherited).await?),
            _ if !plan.needs_grant => None,
            _ if plan.is_held() => Some(Progress::NotStarted(plan.waits)),
            _ => self.slot.ask().await?.err().map(Progress::Refused),
        })
    }

    async fn decide(&mut self, Observed { storage, time, .. }: &Observed) -> Result<Decision<'a>, Trouble> {
        let (context, name, earlier) = (self.context, Name::from(&*self.meta.name), self.memory.proofs.take());
        let now = Timestamp::now();
        let volumes = match self.intent {
            Intent::Evacuate => Some(PersistentVolumes::follow(context, &self.meta.name).await?),
            _ => None,
        };
        let strategy = self.satellite.spec.evacuation_strategy.clone().unwrap_or_default();
        let reattach = volumes.as_ref().map_or_default(|volumes| volumes.plan(storage, &strategy, now));
        let (nodes, is_granted) = (context.nodes.all(), self.slot.is_granted());
        let situation = Situation {
            storage,
            node: &name,
            host_is_down: self.host_is_down,
            is_granted,
            in_maintenance: &nodes
                .iter()
                .filter(|node| is_in_maintenance(node))
                .map(|node| node.name().into())
                .collect(),
            accepted: &self.accepted(),
            reattaching: &reattach.waiting,
            doomed: &reattach.doomed,
            now,
            pace: context.retirements.pace,
        };
        let plan = plan::plan(self.intent, &situation, self.memory.proofs.insert(Proofs::after(earlier, time.clone())));
        Ok(Decision { plan, is_granted, volumes, reattach })
    }

    async fn carry_out(&self, plan: Plan, Observed { link, storage, .. }: &Observed) -> Result<Progress, Trouble> {
        let name = Name::from(&*self.meta.name);
        if !plan.actions.is_empty() {
            self.context.gate.rearrange(linstor::carry_out(link, &name, &plan.actions)).await?;
        }
        Ok(Progress::Working { plan, replicas: storage.reading.replicas_on(&name).count() })
    }

    /// Whether the finalizer may go although LINSTOR cannot be asked. Under `Retain` it only keeps a satellite with
    /// replicas running.
    fn may_leave_unseen(&self) -> bool {
        let replicas = self.satellite.status.as_ref().and_then(|status| status.usage.number_of_volumes);
        let protects_nothing = (replicas == Some(0) || self.host_is_down) && self.slot.claims().next().is_none();
        self.meta.is_deleting()
            && (self.accepted().contains(&UNKNOWN.into()) || (self.intent == Intent::Retain && protects_nothing))
    }

    /// Reads live that the satellite, its policy and its override are as this pass saw them.
    async fn confirm(&self) -> Result<(), Trouble> {
        let live = self.context.satellites.refresh(&self.meta.key()).await?;
        if live.is_some_and(|live| live.meta.same_as(self.meta)) {
            return Ok(());
        }
        Err(Trouble::waiting("Retiring", "nothing was removed, as the satellite has just changed"))
    }

    async fn finish(&mut self) -> Result<(), Trouble> {
        let context = self.context;
        if self.intent == Intent::Evacuate {
            PersistentVolumes::follow(context, &self.meta.name).await?.unmark().await?;
            self.keep_hooks(Hooks::None).await?;
        }
        self.spend_override().await?;
        self.give_back(&[Purpose::Retire, Purpose::Restart]).await
    }

    /// It may be meant for what follows: a drain under `Shun`, or the removal of the machine.
    async fn spend_override(&self) -> Result<(), Trouble> {
        let (context, accepted) = (self.context, self.accepted());
        let node = context.nodes.get(&self.meta.name);
        let is_being_removed = node.as_deref().and_then(claim::remover).is_some();
        let is_reported = is_being_removed && self.slot.claims().next().is_none();
        if accepted.is_empty() || self.intent == Intent::Shun || is_reported {
            return Ok(());
        }
        if let Some(node) = node.filter(|_| !is_being_removed) {
            let mut edit = NodeEdit::new(&node);
            edit.annotate(OVERRIDE, None);
            edit.write(&context.nodes).await?;
        }
        let note = format!("the retirement ended with these risks accepted: {}", abridged(accepted, ", "));
        context.runtime.events.warning::<LinstorSatellite>(self.meta, "StorageCheckOverridden", &note);
        Ok(())
    }

    /// Releases the claims for `purposes`. The claim goes after what was done under it, so a crash forgets nothing.
    async fn give_back(&self, purposes: &[Purpose]) -> Result<(), Trouble> {
        let context = self.context;
        let held: Vec<_> = self.slot.claims().map(|claim| claim.purpose).filter(|it| purposes.contains(it)).collect();
        for purpose in held {
            if purpose == Purpose::Retire {
                PersistentVolumes::follow(context, &self.meta.name).await?.unmark().await?;
            }
            if let Some(node) = context.nodes.get(&self.meta.name) {
                let mut edit = NodeEdit::new(&node);
                self.slot.release(&mut edit, purpose);
                edit.write(&context.nodes).await?;
            }
        }
        Ok(())
    }

    /// The satellite remembers a Machine that it holds, since the Node that names it may go first.
    async fn keep_hooks(&mut self, hooks: Hooks) -> Result<(), Trouble> {
        let Some(machine) = &mut self.machine else { return Ok(()) };
        let name = machine.key();
        if hooks == Hooks::Both && self.meta.annotations.get(HELD_MACHINE) != Some(&name) {
            self.context
                .satellites
                .update(self.meta, json!({"metadata": {"annotations": {HELD_MACHINE: name}}}))
                .await?;
        }
        machine.keep(hooks).await
    }

    /// The hooks go first, so that a crash cannot leave them on a Machine that nobody remembers.
    async fn let_machine_go(&mut self) -> Result<(), Trouble> {
        self.keep_hooks(Hooks::None).await?;
        let held = self.meta.annotations.get(HELD_MACHINE);
        if self.machine.as_ref().is_some_and(|machine| held == Some(machine.key().as_str())) {
            self.context
                .satellites
                .update(self.meta, json!({"metadata": {"annotations": {HELD_MACHINE: null}}}))
                .await?;
        }
        Ok(())
    }

    /// The override is on the Node, or on the satellite of a Node that is gone. A grant moves it into the claim.
    fn accepted(&self) -> BTreeSet<Name> {
        let node = self.context.nodes.get(&self.meta.name);
        let listed = accepted(node.as_ref().map_or(self.meta, |node| &node.meta)).into_iter();
        listed.chain(self.slot.claims().flat_map(|claim| claim.accepted)).map(Name::from).collect()
    }
}
