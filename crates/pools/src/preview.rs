//! What a pool would do, by playing its planner in a world where every VM joins and every granted node leaves.
//! Harvester is not asked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use nodeyard_api::condition::stored_time;
use nodeyard_api::harvester::HarvesterBlueprint;
use nodeyard_api::pool::{HOST_LABEL, HarvesterPool, HarvesterPoolStatus, Machine, Phase};
use nodeyard_api::validate::Problem;
use nodeyard_maintenance::drain::{self, Fate, Workloads};
use nodeyard_maintenance::{Situation, Wait};
use nodeyard_runtime::Meta;
use nodeyard_runtime::view::Node;

use crate::plan::{self, Facts, Sighting};
use crate::template::Template;
use crate::{blueprint, identity};

#[derive(Default)]
pub struct Preview {
    /// The machines that there are now.
    pub nodes: usize,
    pub current: usize,
    /// How many VMs are still to be made.
    pub made: usize,
    /// What holds back the whole.
    pub hold: Option<Wait>,
    pub under_way: Vec<String>,
    /// The nodes that leave together, each with how many pods it evicts.
    pub waves: Vec<Vec<(String, usize)>>,
    /// How many more leave after those waves.
    pub later: usize,
    pub blocked: Vec<(String, Wait)>,
}

/// The blueprint that a pool names.
pub enum Blueprint<'a> {
    Stored(Option<&'a HarvesterBlueprint>),
    /// It has yet to be applied, and is taken to be usable.
    Edited(&'a HarvesterBlueprint),
}

pub fn preview(
    meta: &Meta,
    pool: &HarvesterPool,
    blueprint: Blueprint,
    situation: &Situation,
    workloads: &impl Workloads,
    most_waves: usize,
) -> Preview {
    let (mut meta, mut pool, mut situation) = (meta.clone(), pool.clone(), situation.clone());
    let (spec, mut status) = (pool.spec.clone(), pool.status.take().unwrap_or_default());
    let preview =
        Preview { nodes: status.machines.len(), current: status.updated_replicas as usize, ..Preview::default() };
    let (blueprint, fault) = match blueprint {
        Blueprint::Stored(stored) => (stored, blueprint::unusable(&spec.blueprint_ref, stored)),
        Blueprint::Edited(edited) => (Some(edited), None),
    };
    let revise = |rules| Ok((Template::new(&meta, &spec, &rules, blueprint.ok_or(Vec::new())?)?.revision(), rules));
    let (revision, rules) = match (fault, pool.rules().map_err(|problem| vec![problem]).and_then(revise)) {
        (None, Ok(valid)) => valid,
        (Some(fault), _) => return Preview { hold: Some(Wait::new(fault.reason, fault.message)), ..preview },
        (None, Err(problems)) => {
            return Preview { hold: Some(Wait::new("InvalidSpec", Problem::join(&problems))), ..preview };
        }
    };
    let is_current = |machine: &Machine| machine.revision == revision.name;
    let (under_way, wanted) =
        (finish_leaving(&mut status, &mut situation), if meta.is_deleting() { 0 } else { spec.replicas as usize });
    let current = status.machines.iter().filter(|machine| is_current(machine)).count();
    let mut preview = Preview { under_way, current, ..preview };

    for step in 0.. {
        finish_joining(&mut status, &mut situation, is_current);
        let sight = |machine: &Machine| {
            let host = situation.node(&machine.name).and_then(|node| node.meta.labels.get(HOST_LABEL));
            let sighting = Sighting { vm: Arc::default(), site: revision.site.clone(), host: host.map(Into::into) };
            (machine.name.as_str().into(), sighting)
        };
        let vms: BTreeMap<_, _> = status.machines.iter().map(sight).collect();
        (meta.version, pool.status) = (format!("preview {step}").into(), Some(status));
        let (plan, _) = plan::plan(&Facts {
            meta: &meta,
            pool: &pool,
            rules: &rules,
            revision: Some(revision.clone()),
            halt: None,
            join_secret: Ok(""),
            vms: &vms,
            notes: &HashMap::new(),
            satellites: &|_| None,
            pinned: &[],
            situation: &situation,
            workloads,
        });
        status = plan.status;
        preview.made += plan.make.len();
        let evictions = |node: String| {
            let pods = workloads.pods_on(&node);
            (node, pods.iter().filter(|pod| drain::fate(pod, &rules.drain, workloads) == Ok(Fate::Goes)).count())
        };
        let wave = Vec::from_iter(finish_leaving(&mut status, &mut situation).into_iter().map(evictions));
        if wave.is_empty() && plan.make.is_empty() {
            let wait = |machine: Machine| {
                machine.wait.map(|it| {
                    (machine.name, Wait { pod: it.pod.as_deref().map(Into::into), ..Wait::new(&it.reason, it.message) })
                })
            };
            preview.blocked = status.machines.into_iter().filter_map(wait).collect();
            break;
        }
        preview.waves.extend((!wave.is_empty()).then_some(wave));
        if preview.waves.len() >= most_waves {
            let kept = status.machines.iter().filter(|machine| is_current(machine)).count().min(wanted);
            (preview.later, preview.made) = (status.machines.len() - kept, preview.made + wanted - kept);
            break;
        }
    }
    preview
}

/// Returns the names of the machines that were leaving.
fn finish_leaving(status: &mut HarvesterPoolStatus, situation: &mut Situation) -> Vec<String> {
    let leaving = status.machines.extract_if(.., |machine| matches!(machine.phase, Phase::Retiring | Phase::Deleting));
    let names: Vec<_> = leaving.map(|machine| machine.name).collect();
    situation.nodes.retain(|node| !names.iter().any(|name| name == node.name()));
    names
}

/// They have all been there for long, so nothing waits for their storage.
fn finish_joining(status: &mut HarvesterPoolStatus, situation: &mut Situation, is_current: impl Fn(&Machine) -> bool) {
    status.failed_joins = None;
    for machine in status.machines.iter_mut().filter(|machine| is_current(machine)) {
        if matches!(machine.phase, Phase::Creating | Phase::Joining) {
            let meta = Meta { name: machine.name.as_str().into(), ..Meta::default() };
            let system_uuid = identity::firmware_uuid(&machine.name).into();
            situation.nodes.retain(|node| node.name() != machine.name);
            situation.nodes.push(Arc::new(Node { meta, system_uuid, ready: true, ..Node::default() }));
            (machine.phase, machine.since) = (Phase::Running, stored_time(Timestamp::UNIX_EPOCH));
        }
    }
    situation.nodes.sort_by(|a, b| a.name().cmp(b.name()));
}
