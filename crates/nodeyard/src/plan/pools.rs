//! The pools' part of the plan.

use nodeyard_api::harvester::HarvesterBlueprint;
use nodeyard_api::pool::HarvesterPool;
use nodeyard_maintenance::Situation;
use nodeyard_maintenance::drain::Workloads;
use nodeyard_pools::preview::{Blueprint, Preview, preview};
use nodeyard_runtime::Declared;

use super::edits::Edits;
use super::report::{Rollout, Start};
use crate::console::words::counted;
use crate::console::{Session, Subject};

pub async fn rollouts(
    session: &Session,
    edits: &mut Edits,
    situation: &Situation,
    workloads: &impl Workloads,
    most_waves: usize,
) -> anyhow::Result<Vec<Rollout>> {
    let stored = session.all::<Declared<HarvesterBlueprint>>().await?;
    let edited = edits.take::<HarvesterBlueprint>(|_| true).into_iter().map(serde_json::from_value);
    let edited: Vec<HarvesterBlueprint> = edited.collect::<Result<_, _>>()?;
    let mut rollouts = Vec::new();
    for (meta, pool) in edits.over::<HarvesterPool>(session).await? {
        let Some(pool) = pool else { continue };
        let (wanted, default) = (&pool.spec.blueprint_ref, session.runtime.client.default_namespace());
        let is_named = |it: &&HarvesterBlueprint| {
            it.metadata.name.as_ref() == Some(&wanted.name)
                && it.metadata.namespace.as_deref().unwrap_or(default) == wanted.namespace
        };
        let stored = Blueprint::Stored(stored.iter().filter_map(|it| Some(&**it.object()?)).find(is_named));
        let blueprint = edited.iter().find(is_named).map_or(stored, Blueprint::Edited);
        rollouts.push(rollout(&meta.name, preview(&meta, &pool, blueprint, situation, workloads, most_waves)));
    }
    Ok(rollouts)
}

fn rollout(name: &str, Preview { nodes, current, made, hold, under_way, waves, later, blocked }: Preview) -> Rollout {
    let (kind, subject) = ("HarvesterPool", Subject::new("HarvesterPool", name));
    let start = |(node, evictions)| Start { node, evictions, ..Start::default() };
    let effects = [
        (made > 0).then(|| format!("makes {}", counted(made, "VM"))),
        (!waves.is_empty()).then(|| "each node in a wave is evacuated and drained, and its VM is deleted".into()),
    ];
    Rollout {
        kind,
        name: name.into(),
        nodes,
        current,
        holds: hold.iter().map(|wait| subject.held_by(wait)).collect(),
        under_way,
        waves: waves.into_iter().map(|wave| wave.into_iter().map(start).collect()).collect(),
        later,
        blocked: blocked.iter().map(|(node, wait)| subject.on(node).held_by(wait)).collect(),
        effects: effects.into_iter().flatten().collect(),
    }
}
