//! The storage system's part of the plan.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_maintenance::Situation;
use nodeyard_runtime::declared::Served;
use nodeyard_runtime::{Declared, Runtime};
use nodeyard_storage::preview::{Install, configures_images, images, preview};
use nodeyard_storage::render::Settings;
use nodeyard_storage::{Options, takeover};
use serde::Serialize;

use super::edits::Edits;
use super::report::Rollout;
use crate::console::Session;

pub async fn rollouts(
    session: &Session,
    edits: &mut Edits,
    situation: &Situation,
    options: &Options,
    most_waves: usize,
) -> anyhow::Result<Vec<Rollout>> {
    let maps = edits.take::<ConfigMap>(|name| configures_images(name, options));
    let (clusters, configurations) = (both(session, edits).await?, both(session, edits).await?);
    let (satellites, images) = (both(session, edits).await?, images(&session.runtime, options, maps).await?);
    let stored = session.all::<Declared<LinstorSatellite>>().await?;
    let install = |clusters, configurations, satellites, images| {
        let annotations = stored.iter().map(|it| (it.meta.name.clone(), it.meta.annotations.clone())).collect();
        Install { clusters, configurations, satellites, annotations, images }
    };
    let now = install(clusters.0, configurations.0, satellites.0, images.0);
    let then = install(clusters.1, configurations.1, satellites.1, images.1);
    let previews = preview(&now, &then, situation, &Settings::new(&*session.runtime.namespace));
    Ok(previews.into_iter().map(|(name, preview)| Rollout::of_storage(&name, preview, most_waves)).collect())
}

/// As they are, and as they would be.
async fn both<K: Served + Serialize>(
    session: &Session,
    edits: &mut Edits,
) -> anyhow::Result<(Vec<Arc<K>>, Vec<Arc<K>>)> {
    let live = session.all::<Declared<K>>().await?.iter().filter_map(|declared| declared.object().cloned()).collect();
    Ok((live, edits.over(session).await?.into_iter().filter_map(|(_, object)| object).collect()))
}

/// `None` where there is no trace of Piraeus. It reads much that no other part needs, so a failure is only noted.
pub async fn takeover(session: &Session, options: &Options, notes: &mut Vec<String>) -> Option<takeover::Preview> {
    let Runtime { client, namespace, .. } = &session.runtime;
    let preview = takeover::preview(client, namespace, options.image_config_map_name.as_deref()).await;
    let note = |error: anyhow::Error| notes.push(format!("cannot look for an install of Piraeus: {error:#}"));
    preview.map_err(note).ok().filter(|preview| !preview.is_empty())
}
