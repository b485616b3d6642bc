//! The labels and taints that a pool keeps on its nodes. It removes only those that it set.

use k8s_openapi::api::core::v1::Taint;
use nodeyard_api::labels::is_valid_value;
use nodeyard_api::pool::{HOST_LABEL, NodeTaint, NodeTemplate, POOL_LABEL};
use nodeyard_maintenance::NodeEdit;

use super::{Planner, Sighting, let_go};
use crate::identity::MARKS;
use crate::template::marks;

impl<W> Planner<'_, W> {
    pub(super) fn mark_nodes(&mut self) {
        for member in &mut self.members {
            let Some(mut edit) = member.edit.take() else { continue };
            if !member.is_leaving() {
                let_go(&mut edit, &self.holder);
                edit.label(POOL_LABEL, Some(&self.facts.meta.name));
                mark(&mut edit, &self.facts.pool.spec.node, member.sighting);
            }
            self.plan.edits.extend((!edit.is_empty()).then_some(edit));
        }
    }
}

fn mark(edit: &mut NodeEdit, wanted: &NodeTemplate, sighting: Option<&Sighting>) {
    let node = edit.node().clone();
    let recorded = node.meta.annotations.get(MARKS).or_else(|| sighting?.vm.meta.annotations.get(MARKS));
    let ours: Vec<_> = recorded.unwrap_or_default().split_terminator(',').collect();
    edit.annotate(MARKS, Some(&marks(wanted)));

    ours.iter().for_each(|key| edit.label(key, None));
    wanted.labels.iter().for_each(|(key, value)| edit.label(key, Some(value)));
    if let Some(host) = sighting.and_then(|sighting| sighting.host.as_deref()).filter(|host| is_valid_value(host)) {
        edit.label(HOST_LABEL, Some(host));
    }

    let is_like = |taint: &Taint, wanted: &NodeTaint| (&taint.key, &taint.effect) == (&wanted.key, &wanted.effect);
    let mut taints = node.taints.clone();
    taints.retain(|taint| match wanted.taints.iter().find(|wanted| is_like(taint, wanted)) {
        Some(wanted) => taint.value.as_deref().unwrap_or_default() == wanted.value,
        None => !ours.contains(&format!("{}:{}", taint.key, taint.effect).as_str()),
    });
    for wanted in &wanted.taints {
        if !taints.iter().any(|taint| is_like(taint, wanted)) {
            let NodeTaint { key, value, effect } = wanted.clone();
            taints.push(Taint { key, value: Some(value).filter(|value| !value.is_empty()), effect, time_added: None });
        }
    }
    edit.set_taints(taints);
}
