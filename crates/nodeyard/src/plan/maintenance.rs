//! What becomes of the `NodeMaintenance`s that are not ready.

use std::sync::Arc;

use nodeyard_api::maintenance::NodeMaintenance;
use nodeyard_maintenance::drain::Workloads;
use nodeyard_maintenance::node_maintenance::{Case, DRAINED, holder};
use nodeyard_maintenance::{Limits, Round, Situation, Wait, claim};

use super::edits::Planned;
use super::report::Drain;
use crate::console::Subject;

/// Oldest first. The nodes that they get are held in `situation` afterwards.
pub fn play(all: &[Planned<NodeMaintenance>], situation: &mut Situation, workloads: &impl Workloads) -> Vec<Drain> {
    let mut all: Vec<_> = all.iter().filter(|(meta, _)| !meta.is_deleting()).collect();
    all.sort_by_key(|(meta, _)| (meta.created.is_none(), meta.created));
    let drain = |(meta, maintenance): &Planned<NodeMaintenance>| {
        let (name, maintenance) = (&*meta.name, maintenance.as_deref()?);
        let node = &maintenance.spec.node_name;
        let (evictions, wait) = outcome(name, maintenance, situation, workloads)?;
        let blocked = wait.map(|wait| Subject::new("NodeMaintenance", name).on(node).held_by(&wait));
        Some(Drain { name: name.into(), node: node.clone(), evictions, blocked })
    };
    all.into_iter().filter_map(drain).collect()
}

/// How many pods have to go, and what is in the way. `None` if it is drained already.
fn outcome(
    name: &str,
    maintenance: &NodeMaintenance,
    situation: &mut Situation,
    workloads: &impl Workloads,
) -> Option<(Option<usize>, Option<Wait>)> {
    let blocked = |wait| Some((None, Some(wait)));
    let Some(index) = situation.nodes.iter().position(|node| node.name() == maintenance.spec.node_name) else {
        return blocked(Wait::new("NodeNotFound", "there is no such node"));
    };
    let rules = match maintenance.rules() {
        Ok(rules) => rules,
        Err(problem) => return blocked(Wait::new("InvalidSpec", problem)),
    };
    let (holder, previous) = (&holder(name), &maintenance.status.clone().unwrap_or_default());
    let was_held = claim::claim_of(&situation.nodes[index], holder).is_some();
    if !was_held {
        let case = Case { holder, rules: &rules, node: &situation.nodes[index], previous, situation, workloads };
        let step = case.ask(&mut Round::new(situation, holder, Limits::default(), []));
        if step.edit.is_empty() {
            return blocked(step.wait);
        }
        situation.nodes[index] = Arc::new(step.edit.outcome());
    }
    let node = &situation.nodes[index];
    let case = Case { holder, rules: &rules, node, previous, situation, workloads };
    let step = case.advance(&claim::claim_of(node, holder)?, || situation.recheck(node, holder));
    match step.wait.reason.as_str() {
        DRAINED if was_held => None,
        DRAINED | "Evicting" => Some((step.pods_left, None)),
        _ => Some((step.pods_left, Some(step.wait))),
    }
}
