//! What restarts keep in the cluster besides claims: the batches of a version change, and NodeMaintenances.

use std::collections::HashSet;

use anyhow::Context;
use nodeyard_api::condition::READY;
use nodeyard_api::maintenance::NodeMaintenance;
use nodeyard_runtime::{Cache, Declared, Key, Meta, OPERATOR, Queue, Runtime};
use serde_json::json;

use super::{Batches, Drain};
use crate::views::ConfigMap;

/// On both: the name of the LinstorCluster.
const LABEL: &str = "nodeyard.dev/satellite-restart";
const BATCHES: &str = "batches";

pub(super) struct Stored {
    runtime: Runtime,
    maps: Cache<ConfigMap>,
    maintenances: Cache<Declared<NodeMaintenance>>,
}

impl Stored {
    /// Adds a cluster to `queue` whenever something of its changes.
    pub async fn start(runtime: &Runtime, queue: &Queue) -> Self {
        let stored = Self { runtime: runtime.clone(), maps: runtime.cache(), maintenances: runtime.cache() };
        tokio::join!(stored.maps.synced(), stored.maintenances.settled());
        let queue = queue.clone();
        let wake = move |meta: &Meta| meta.labels.get(LABEL).into_iter().for_each(|cluster| queue.add_soon(cluster));
        let for_maps = wake.clone();
        stored.maps.on_change(move |change| for_maps(&change.object().meta));
        stored.maintenances.on_change(move |change| wake(&change.object().meta));
        stored
    }

    pub fn ensure_fresh(&self) -> nodeyard_runtime::Result<()> {
        self.maps.ensure_fresh()
    }

    /// Whether anything is left to clear away.
    pub fn has_any(&self, cluster: &str) -> bool {
        self.maps.get(&self.map_key(cluster)).is_some() || self.maintenances_of(cluster).next().is_some()
    }

    /// One line for each batch. Without them, a version change goes on one node at a time.
    pub fn batches(&self, cluster: &str) -> Option<Batches> {
        let map = self.maps.get(&self.map_key(cluster))?;
        Some(map.data.get(BATCHES)?.lines().map(|line| line.split_whitespace().map(Into::into).collect()).collect())
    }

    pub async fn set_batches(&self, cluster: &str, batches: Option<&Batches>) -> anyhow::Result<()> {
        let key = self.map_key(cluster);
        match (batches, self.maps.get(&key)) {
            (None, Some(map)) => self.maps.delete(&map.meta).await?,
            (Some(batches), _) if self.batches(cluster).as_ref() != Some(batches) => {
                let lines: String = batches.iter().map(|batch| batch.join(" ") + "\n").collect();
                let metadata = json!({"name": key.name(), "labels": {LABEL: cluster}});
                let map =
                    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {BATCHES: lines}});
                self.maps.apply(&key, OPERATOR, &map).await?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn drain(&self, node: &str) -> Option<Drain> {
        let declared = self.maintenances.get(&maintenance_name(node)).filter(|it| it.meta.labels.contains(LABEL))?;
        let (meta, status) = (&declared.meta, declared.object().and_then(|it| it.status.as_ref()));
        let status = status.filter(|status| status.observed_generation == meta.generation && !meta.is_deleting());
        let wait = status.and_then(|status| status.conditions.get(READY)).map_or("it has not begun", |it| &it.message);
        Some(match status {
            Some(status) if status.conditions.is_true(READY) => Drain::Done,
            _ => Drain::Underway(format!("NodeMaintenance {}: {wait}", meta.name)),
        })
    }

    /// One that exists is left as it is, so an admin may give it other rules.
    pub async fn set_drains(&self, cluster: &str, nodes: &[Box<str>]) -> anyhow::Result<()> {
        for node in nodes.iter().filter(|node| self.drain(node).is_none()) {
            let name = maintenance_name(node);
            let maintenance = json!({
                "apiVersion": "nodeyard.dev/v1alpha1",
                "kind": "NodeMaintenance",
                "metadata": {"name": name, "labels": {LABEL: cluster}},
                "spec": {"nodeName": node, "reason": "its LINSTOR satellite is to restart"},
            });
            let created = self.maintenances.remote().create(None, &maintenance).await;
            self.maintenances.remember(created.with_context(|| format!("cannot create NodeMaintenance {name}"))?);
        }
        let wanted: HashSet<_> = nodes.iter().map(|node| maintenance_name(node)).collect();
        for meta in self.maintenances_of(cluster).filter(|meta| !wanted.contains(&*meta.name) && !meta.is_deleting()) {
            self.maintenances.delete(&meta).await?;
        }
        Ok(())
    }

    fn maintenances_of(&self, cluster: &str) -> impl Iterator<Item = Meta> {
        let all = self.maintenances.all().into_iter();
        all.filter(move |it| it.meta.labels.get(LABEL) == Some(cluster)).map(|it| it.meta.clone())
    }

    fn map_key(&self, cluster: &str) -> Key {
        Key::new(Some(&self.runtime.namespace), format!("linstor-version-change.{cluster}").trim_end_matches('.'))
    }
}

fn maintenance_name(node: &str) -> String {
    format!("satellite-restart.{node}")
}
