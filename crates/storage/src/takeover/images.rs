//! Where the image configuration comes from, and the copy of it that outlives Piraeus's chart.
//!
//! Without that copy, uninstalling the chart would move every pod to the built-in images, and LINSTOR's database
//! cannot be migrated back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use nodeyard_runtime::view::Version;
use nodeyard_runtime::{Key, Next, OPERATOR, Queue};
use serde_json::json;

use super::workloads::{Containers, Workload};
use crate::Context;
use crate::render::{Images, SHIPPED_KEY};
use crate::views::ConfigMap;

/// The copy. It has no owner and none of Piraeus's labels, so nothing prunes it.
pub const KEPT: &str = "nodeyard-kept-image-config";
/// On the copy: the name of the original.
const COPIED_FROM: &str = "nodeyard.dev/copied-from";
const DEFAULT: &str = "piraeus-operator-image-config";

type Documents = BTreeMap<String, String>;

/// Whether a ConfigMap of this name may configure images. Helm puts the release's name first.
pub fn may_configure(name: &str, flag: Option<&str>) -> bool {
    name.ends_with("-image-config") || flag == Some(name)
}

pub struct Sources<'a> {
    flag: Option<&'a str>,
    /// The one that came with Piraeus.
    original: Option<&'a ConfigMap>,
    kept: Option<&'a ConfigMap>,
    /// The one that the flag names, which may be either of the others.
    named: Option<&'a ConfigMap>,
}

impl<'a> Sources<'a> {
    /// `maps` are those of the operator's namespace, in the order of their names.
    pub fn among(maps: &'a [Arc<ConfigMap>], flag: Option<&'a str>) -> Self {
        let maps = || maps.iter().map(|map| &**map);
        let by_name = |name: &str| maps().find(|map| *map.meta.name == *name);
        let named = by_name(flag.unwrap_or(DEFAULT));
        let original = named.into_iter().chain(maps()).find(|map| {
            *map.meta.name != *KEPT && may_configure(&map.meta.name, flag) && map.data.contains_key(SHIPPED_KEY)
        });
        Self { flag, original, kept: by_name(KEPT), named }
    }

    /// Changes whenever [`Self::read`] may.
    pub fn versions(&self) -> Vec<Version> {
        self.layers().map(|map| map.meta.version.clone()).collect()
    }

    /// The error names the ConfigMap.
    pub fn read(&self, namespace: &str) -> Result<Images, String> {
        let was_copied = |name| self.kept.is_some_and(|kept| kept.meta.annotations.get(COPIED_FROM) == Some(name));
        if let Some(name) = self.flag.filter(|&name| self.named.is_none() && !was_copied(name)) {
            return Err(format!("ConfigMap {namespace}/{name}: it does not exist"));
        }
        self.layers().try_fold(Images::builtin(), |images, map| {
            images.with_config(&map.data).map_err(|error| format!("ConfigMap {}: {error}", map.meta.key()))
        })
    }

    /// The name of the ConfigMap that has the install's images.
    pub(super) fn install(&self) -> Option<&str> {
        self.original.or(self.kept).map(|map| &*map.meta.name)
    }

    fn layers(&self) -> impl Iterator<Item = &ConfigMap> {
        let install = self.original.or(self.kept);
        install.into_iter().chain(self.named.filter(|named| Some(&*named.meta.name) != self.install()))
    }

    /// The content and origin that the copy should have, if it does not have them.
    pub(super) fn to_keep<'w>(
        &self,
        unadopted: impl IntoIterator<Item = &'w Containers>,
    ) -> Option<(Documents, Option<&str>)> {
        match (self.original, self.kept) {
            (Some(original), Some(kept)) if original.data == kept.data => None,
            (Some(original), _) => Some((original.data.clone(), Some(&original.meta.name))),
            (None, Some(_)) => None,
            (None, None) => Some((inferred(unadopted)?, None)),
        }
    }
}

/// For an install whose ConfigMap is already gone: the image that most containers of each name run.
fn inferred<'a>(templates: impl IntoIterator<Item = &'a Containers>) -> Option<Documents> {
    let mut counts = BTreeMap::<_, usize>::new();
    templates.into_iter().flat_map(Containers::images).for_each(|running| *counts.entry(running).or_default() += 1);
    let mut running: Vec<_> = counts.into_iter().collect();
    running.sort_by_key(|&((container, _), count)| (container, Reverse(count)));
    running.dedup_by_key(|((container, _), _)| *container);

    let documents = running.into_iter().filter_map(|((container, reference), _)| {
        let key = if container == "csi-health-monitor" { "csi-external-health-monitor-controller" } else { container };
        Some(format!("---\n{:#}\n", Images::document_for(key, reference)?))
    });
    let documents: String = documents.collect();
    (!documents.is_empty()).then(|| [(SHIPPED_KEY.into(), documents)].into())
}

/// Brings the copy up to date.
pub(super) async fn keep(context: &Context, workloads: &[Workload<Containers>]) -> anyhow::Result<()> {
    let cache = context.runtime.cache::<ConfigMap>();
    cache.ensure_fresh()?;
    let maps = cache.all();
    let sources = Sources::among(&maps, context.options.image_config_map_name.as_deref());
    let unadopted = workloads.iter().filter(|it| !it.is_adopted()).map(|it| &it.template);
    if let Some((data, origin)) = sources.to_keep(unadopted) {
        tracing::info!(from = origin.unwrap_or("the running workloads"), "keeping the images in ConfigMap {KEPT}");
        let metadata = json!({"name": KEPT, "annotations": {COPIED_FROM: origin.unwrap_or_default()}});
        let copy = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        match sources.kept {
            // An apply would leave the keys that somebody else has added.
            Some(kept) => {
                let mut patch = copy;
                kept.data
                    .keys()
                    .filter(|key| !data.contains_key(*key))
                    .for_each(|key| patch["data"][key] = json!(null));
                cache.update(&kept.meta, patch).await?
            }
            None => cache.apply(&Key::new(Some(&context.runtime.namespace), KEPT), OPERATOR, &copy).await?,
        };
    }
    Ok(())
}

/// Follows the original for as long as it exists, also while Piraeus still runs: its chart may go at any time.
pub(super) async fn keep_up(context: &Context) -> Infallible {
    let queue = Queue::new("image-config", 1);
    let wake = queue.clone();
    context.on_input_change(move |_, holds_images| {
        if holds_images {
            wake.add(KEPT);
        }
    });
    queue.run(&context.runtime.metrics, |_| async { keep(context, &[]).await.map(|()| Next::Idle) }).await
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn map(name: &str, key: &str, tag: &str) -> Arc<ConfigMap> {
        let document = format!("components: {{linstor-csi: {{image: csi, tag: {tag}}}}}");
        let metadata = json!({"name": name, "annotations": {COPIED_FROM: "old-image-config"}});
        Arc::new(ConfigMap::deserialize(json!({"metadata": metadata, "data": {key: document}})).unwrap())
    }

    fn csi(maps: &[Arc<ConfigMap>], flag: Option<&str>) -> Result<String, String> {
        Ok(Sources::among(maps, flag).read("ns")?.reference("linstor-csi", "", "").unwrap())
    }

    #[test]
    fn the_copy_stands_in_for_the_original_and_the_flag_overrides_both() {
        let (original, kept) = (map("old-image-config", SHIPPED_KEY, "original"), map(KEPT, SHIPPED_KEY, "kept"));
        let own = map("own", "1.yaml", "own");
        assert_eq!(csi(&[kept.clone(), original.clone(), own.clone()], None).unwrap(), "csi:original");
        assert_eq!(csi(&[kept.clone(), original, own], Some("own")).unwrap(), "csi:own");
        let only_kept = [kept];
        assert_eq!(csi(&only_kept, Some("old-image-config")).unwrap(), "csi:kept");
        assert_eq!(csi(&only_kept, Some("typo")).unwrap_err(), "ConfigMap ns/typo: it does not exist");
    }

    #[test]
    fn an_admins_own_overrides_are_not_copied() {
        assert_eq!(Sources::among(&[map(DEFAULT, "1.yaml", "own")], None).to_keep([]), None);
    }

    #[test]
    fn without_a_config_map_the_running_images_are_kept() {
        let satellite = |server: &str| {
            let loader = json!({"name": "drbd-module-loader", "image": "mirror:5000/p/drbd9-noble:v9.2.11"});
            let containers = json!([{"name": "linstor-satellite", "image": server}, {"name": "own", "image": "own"}]);
            Containers::deserialize(json!({"spec": {"initContainers": [loader], "containers": containers}})).unwrap()
        };
        let running = ["p/canary:v2", "p/server@sha256:ab", "p/server@sha256:ab"].map(satellite);
        let images = Images::builtin().with_config(&inferred(&running).unwrap()).unwrap();
        assert_eq!(images.reference("linstor-satellite", "", "").unwrap(), "p/server@sha256:ab");
        let loader = images.reference("drbd-module-loader", "Ubuntu 22.04", "");
        assert_eq!(loader.unwrap(), "mirror:5000/p/drbd9-jammy:v9.2.11");
        assert_eq!(images.reference("own", "", ""), None);
    }
}
