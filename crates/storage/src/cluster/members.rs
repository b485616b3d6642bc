//! Gives each selected node its `LinstorSatellite`. A node is rendered again only when something that goes into its
//! satellite has changed, so a pass over a settled cluster costs one comparison a node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use nodeyard_api::condition::ConditionStatus;
use nodeyard_api::piraeus::{APPLIED_CONFIGURATIONS_ANNOTATION, FIELD_MANAGER, LinstorCluster};
use nodeyard_runtime::Meta;
use nodeyard_runtime::view::Node;
use serde_json::{Value, json};

use super::{Controller, Satellite, current};
use crate::Context;
use crate::objects::{INPUTS_ANNOTATION, Owner, Wanted, confirm_owner};
use crate::render::{self, Fault, Images, Merged, NodeFacts, Placement, Satellites};
use crate::report::{APPLIED, Trouble};
use crate::takeover::adoption;

const PARALLEL_APPLIES: usize = 16;

/// The UID and generation of an object.
pub type Edition = (Box<str>, Option<i64>);

pub fn edition(meta: &Meta) -> Edition {
    (meta.uid.clone(), meta.generation)
}

#[derive(Default)]
pub struct Members {
    /// The cluster and the configurations that `nodes` were rendered from.
    editions: Vec<Edition>,
    nodes: BTreeMap<Box<str>, Member>,
    unwanted: Vec<Satellite>,
}

struct Member {
    node: Arc<Node>,
    /// As it was after the last look.
    satellite: Option<Meta>,
    is_wanted: bool,
    /// Why the satellite could not be written, and the configurations that may be at fault.
    trouble: Option<(Trouble, Vec<String>)>,
    /// Only trying again tells whether the API server has changed its mind.
    was_refused: bool,
    warnings: Vec<Fault>,
}

/// What became of each configuration in one cluster.
#[derive(Default, PartialEq)]
pub struct Tally {
    /// The configurations that were taken into account; `None` if the cluster applies none.
    pub editions: Option<Vec<Edition>>,
    pub by_name: HashMap<String, Effect>,
}

#[derive(Default, PartialEq)]
pub struct Effect {
    pub nodes: Vec<String>,
    pub troubles: Vec<Trouble>,
    pub warnings: Vec<String>,
}

enum Decision {
    Unwanted,
    /// It is as it should be, or it is not this cluster's to write now.
    Leave,
    Apply(Value, Vec<String>),
    Refuse(Trouble, Vec<String>),
}

/// Renders the satellites of one pass.
struct Renderer<'a> {
    context: &'a Context,
    owner: Owner<'a>,
    satellites: Satellites<'a>,
    /// Whether the patches of a list of configurations work, which is the same on every node.
    rehearsed: HashMap<Vec<String>, Result<Vec<Fault>, Fault>>,
}

impl Members {
    /// This cluster's satellites whose Node is gone or no longer selected, as of the last update.
    pub fn unwanted(&self) -> &[Satellite] {
        &self.unwanted
    }

    pub async fn update(
        &mut self,
        controller: &Controller,
        meta: &Meta,
        cluster: &LinstorCluster,
    ) -> anyhow::Result<(Tally, Vec<Trouble>)> {
        let context = &*controller.context;
        // A configuration that is missed would take its pools and patches off every satellite.
        controller.configurations.ensure_fresh()?;
        context.nodes.ensure_fresh()?;
        let configurations = controller.configurations.all();
        let readable = configurations.iter().map(|declared| {
            let unreadable = || format!("LinstorSatelliteConfiguration {} cannot be read", declared.meta.name);
            declared.object().map(|object| &**object).ok_or_else(unreadable)
        });
        let satellites = readable.collect::<Result<Vec<_>, _>>();
        let satellites = match satellites.and_then(|all| Satellites::new(cluster, all).map_err(|p| p.to_string())) {
            Ok(satellites) => satellites,
            Err(problem) => {
                *self = Self::default();
                return Ok((Tally::default(), vec![Trouble::stalled("InvalidSpec", problem)]));
            }
        };
        let editions: Vec<_> =
            configurations.iter().map(|declared| &declared.meta).chain([meta]).map(edition).collect();
        if self.editions != editions {
            *self = Self { editions, ..Self::default() };
        }
        let faults: Vec<_> = satellites.faults().collect();
        let owner = Owner::new::<LinstorCluster>(meta);
        self.write(controller, Renderer { context, owner, satellites, rehearsed: HashMap::new() }).await;

        let satellites = controller.satellites_of(meta);
        let is_unwanted =
            |satellite: &&Satellite| self.nodes.get(&satellite.meta.name).is_none_or(|member| !member.is_wanted);
        self.unwanted = satellites.iter().filter(is_unwanted).cloned().collect();
        let troubles = self.nodes.values().filter_map(|member| Some(member.trouble.as_ref()?.0.clone()));
        Ok((self.tally(&satellites, faults), troubles.collect()))
    }

    async fn write(&mut self, controller: &Controller, mut renderer: Renderer<'_>) {
        let (context, cluster) = (renderer.context, renderer.owner.meta);
        let mut known = std::mem::take(&mut self.nodes);
        let updates = context.nodes.all().into_iter().map(|node| {
            let satellite = context.satellites.get(node.name());
            let (member, object) =
                match known.remove(node.name()).filter(|member| member.still_holds(&node, satellite.as_ref())) {
                    Some(member) => (Member { node, ..member }, None),
                    None => renderer.member(node, satellite.as_ref()),
                };
            member.apply(controller, cluster, object)
        });
        let members = stream::iter(updates).buffer_unordered(PARALLEL_APPLIES);
        self.nodes = members.map(|member| (member.node.meta.name.clone(), member)).collect().await;
    }

    fn tally(&self, satellites: &[Satellite], faults: Vec<Fault>) -> Tally {
        let mut by_name = HashMap::<String, Effect>::new();
        for (trouble, names) in
            faults.into_iter().map(blame).chain(self.nodes.values().filter_map(|m| m.trouble.clone()))
        {
            names.into_iter().for_each(|name| by_name.entry(name).or_default().troubles.push(trouble.clone()));
        }
        for Fault { configuration, problem } in self.nodes.values().flat_map(|member| &member.warnings) {
            if let Some(name) = configuration {
                let (warnings, warning) = (&mut by_name.entry(name.clone()).or_default().warnings, problem.to_string());
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        for satellite in satellites {
            // Only the API server can tell that a patch which renders gives an invalid object.
            let refusal = current(satellite, APPLIED).filter(|applied| applied.status == ConditionStatus::False);
            for name in applied_configurations(&satellite.meta).split_terminator(',') {
                let (effect, node) = (by_name.entry(name.into()).or_default(), &satellite.meta.name);
                effect.nodes.push(node.to_string());
                let trouble =
                    |message| Trouble::blocked("SatelliteNotApplied", format!("LinstorSatellite {node}: {message}"));
                effect.troubles.extend(
                    refusal.filter(|applied| applied.reason == "Error").map(|applied| trouble(&applied.message)),
                );
            }
        }
        Tally { editions: Some(self.editions.clone()), by_name }
    }
}

impl Member {
    fn still_holds(&self, node: &Node, satellite: Option<&Satellite>) -> bool {
        let same_satellite = match (&self.satellite, satellite) {
            (Some(before), Some(now)) => before.same_as(&now.meta),
            (before, now) => before.is_none() && now.is_none(),
        };
        same_satellite
            && (&self.node.meta.labels, &self.node.taints) == (&node.meta.labels, &node.taints)
            && !self.was_refused
    }

    async fn apply(mut self, controller: &Controller, cluster: &Meta, object: Option<(Value, Vec<String>)>) -> Self {
        let Some((object, configurations)) = object else { return self };
        let key = self.node.meta.key();
        let write = async {
            if self.satellite.as_ref().is_some_and(|present| present.controller.is_none()) {
                confirm_owner(&controller.clusters, cluster).await?;
            }
            Ok::<_, Trouble>(controller.context.satellites.apply(&key, FIELD_MANAGER, &object).await?)
        };
        match write.await {
            Ok(applied) => self.satellite = Some(applied.meta.clone()),
            Err(trouble) => {
                self.trouble = Some((trouble.about(format!("LinstorSatellite {key}")), configurations));
                self.was_refused = true;
            }
        }
        self
    }
}

impl Renderer<'_> {
    /// With what to apply, if anything.
    fn member(&mut self, node: Arc<Node>, present: Option<&Satellite>) -> (Member, Option<(Value, Vec<String>)>) {
        let mut warnings = Vec::new();
        let decision = self.decide(&node, present, &mut warnings);
        let (satellite, is_wanted) =
            (present.map(|present| present.meta.clone()), !matches!(decision, Decision::Unwanted));
        let member = Member { node, satellite, is_wanted, trouble: None, was_refused: false, warnings };
        match decision {
            Decision::Unwanted | Decision::Leave => (member, None),
            Decision::Apply(object, configurations) => (member, Some((object, configurations))),
            Decision::Refuse(trouble, blamed) => (Member { trouble: Some((trouble, blamed)), ..member }, None),
        }
    }

    fn decide(&mut self, node: &Node, present: Option<&Satellite>, warnings: &mut Vec<Fault>) -> Decision {
        let facts = NodeFacts { name: node.name(), labels: &node.meta.labels, taints: &node.taints };
        match (self.satellites.placement(&facts), present) {
            (Placement::Unwanted, _) | (Placement::KeepIfPresent, None) => return Decision::Unwanted,
            (_, Some(present)) if present.meta.is_deleting() => return Decision::Leave,
            _ => {}
        }
        let controller = present.and_then(|present| present.meta.controller.as_ref());
        if let Some(other) = controller.filter(|other| other.uid != self.owner.meta.uid) {
            let message = format!("LinstorSatellite {} belongs to another {} {}", facts.name, other.kind, other.name);
            return Decision::Refuse(Trouble::blocked("OwnedByOther", message), Vec::new());
        }

        let merged =
            self.satellites.render(&facts, present.map_or("", |present| applied_configurations(&present.meta)));
        let mut merged = match merged.and_then(|merged| self.rehearse(&merged).map(|found| (merged, found))) {
            Ok((merged, found)) => {
                *warnings = found;
                merged
            }
            Err(fault) => {
                let (trouble, blamed) = blame(fault);
                return Decision::Refuse(trouble, blamed);
            }
        };
        if let Some(present) = present.and_then(|present| present.object()) {
            adoption::keep_patches(&mut merged, present, &self.context.settings);
        }
        let Wanted { mut object, hash } = Wanted::new(merged.object, &Value::Null, &self.owner);
        if let Some(present) = present {
            if controller.is_some()
                && present.meta.annotations.get(INPUTS_ANNOTATION) == Some(&hash)
                && present.object().is_some_and(|present| present.spec == merged.satellite.spec)
            {
                return Decision::Leave;
            }
            // If it is deleted meanwhile, the apply fails and does not make a new one.
            object["metadata"]["uid"] = json!(present.meta.uid);
        }
        Decision::Apply(object, merged.configurations)
    }

    /// Renders the satellite's own objects, so that a patch that does not apply is told of where it was written.
    fn rehearse(&mut self, merged: &Merged) -> Result<Vec<Fault>, Fault> {
        let render = || {
            let mut satellite = merged.satellite.clone();
            satellite.metadata.uid = Some("rehearsal".into());
            let rendered = render::satellite(&satellite, "", &Images::builtin(), &self.context.settings);
            let warnings = rendered.map_err(|problem| merged.trace(problem))?.warnings;
            Ok(warnings.into_iter().map(|problem| merged.trace(problem)).collect())
        };
        self.rehearsed.entry(merged.configurations.clone()).or_insert_with(render).clone()
    }
}

fn blame(fault: Fault) -> (Trouble, Vec<String>) {
    (Trouble::stalled("InvalidSpec", &fault), Vec::from_iter(fault.configuration))
}

fn applied_configurations(satellite: &Meta) -> &str {
    satellite.annotations.get(APPLIED_CONFIGURATIONS_ANNOTATION).unwrap_or_default()
}
