//! Deletion policies, judged by where the simulator knows the data to be. Its time runs twenty times
//! as fast, to match the operator's shortened proof.

mod crashes;
mod delete;
mod evacuate;
mod workloads;

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use nodeyard_linstor_sim::{Backend, Role, Volume};
use nodeyard_testbed::{consistently, eventually};
use serde_json::{Value, json};

use crate::site::Site;

const OVERRIDE: &str = "nodeyard.dev/override-storage-check";
const CLAIMS: &str = "nodeyard.dev/claims";
const EVACUATED: &str = "SatelliteEvacuated";
/// Several times the proof.
const A_WHILE: Duration = Duration::from_secs(3);

fn spec(policy: &str) -> Value {
    json!({"deletionPolicy": policy, "storagePools": [{"name": "thin", "lvmThinPool": {"volumeGroup": "vg"}}]})
}

/// Later nodes have more room, so the last is the first choice for a new disk.
async fn with_storage(site: Site, nodes: usize, policy: &str) -> Result<Site> {
    site.linstor.set_speed(20);
    for index in 0..nodes {
        site.hosts.prepare(&site.node(index), |host| host.with_backend(Backend::ThinPool("vg/thin".into())));
        site.declare(index, spec(policy)).await?;
    }
    for index in 0..nodes {
        site.ready(index).await?;
        site.linstor.cluster().set_pool_size(&site.node(index), "thin", (index as i64 + 1) << 30);
    }
    for count in 1..=3 {
        let group = json!({"name": format!("count-{count}"), "select_filter": {"place_count": count}});
        site.linstor.cluster().admin("POST", "/v1/resource-groups", &group);
    }
    Ok(site)
}

async fn storage_site(name: &str, nodes: usize, policy: &str) -> Result<Site> {
    with_storage(Site::new(name, nodes).await?, nodes, policy).await
}

impl Site {
    fn names(&self, indices: &[usize]) -> Vec<String> {
        indices.iter().map(|&index| self.node(index)).collect()
    }

    fn add_volume(&self, name: &str, disks: &[usize]) {
        let (group, disks) = (format!("count-{}", disks.len()), self.names(disks));
        let disks: Vec<_> = disks.iter().map(String::as_str).collect();
        self.linstor.cluster().add_volume(&Volume { group: &group, ..Volume::new(name, &disks) });
    }

    fn placed(&self, volume: &str, disks: &[usize], tiebreaker: &[usize]) -> Result<()> {
        let model = self.linstor.cluster();
        let found = [
            model.nodes_with(volume, Role::Disk),
            model.current_copies(volume),
            model.nodes_with(volume, Role::Tiebreaker),
        ];
        ensure!(
            found == [disks, disks, tiebreaker].map(|it| self.names(it)),
            "{volume} has disks, data, tiebreaker: {found:?}"
        );
        Ok(())
    }

    fn knows(&self, index: usize) -> bool {
        self.linstor.cluster().has_node(&self.node(index))
    }

    fn writes_to(&self, part: &str) -> usize {
        self.linstor.writes().iter().filter(|write| write.path.contains(part)).count()
    }

    /// Fails if a property that a retirement sets is anywhere in LINSTOR, or a claim on any node.
    async fn is_clean(&self, nodes: usize) -> Result<()> {
        for path in ["/v1/nodes", "/v1/resource-definitions"] {
            let text = self.linstor.cluster().admin("GET", path, &Value::Null).to_string();
            let left =
                ["nodeyard.dev", "AutoplaceTarget", "Balance", "tiebreaker"].into_iter().find(|it| text.contains(it));
            ensure!(left.is_none(), "{left:?} is left in {text}");
        }
        for index in 0..nodes {
            ensure!(self.node_annotation(index, CLAIMS).await?.is_none(), "node {index} is claimed");
        }
        Ok(())
    }

    async fn node_annotation(&self, index: usize, key: &str) -> Result<Option<String>> {
        let node = Api::<Node>::all(self.bed.client()).get_opt(&self.node(index)).await?;
        Ok(node.and_then(|node| node.annotations().get(key).cloned()))
    }

    async fn edit(&self, index: usize, patch: Value) -> Result<()> {
        self.satellites().patch(&self.node(index), &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn retire(&self, index: usize) -> Result<()> {
        self.satellites().delete(&self.node(index), &DeleteParams::default()).await?;
        Ok(())
    }

    async fn gone(&self, index: usize) -> Result<()> {
        eventually("the satellite is gone", || async {
            let satellite = self.satellites().get_opt(&self.node(index)).await?;
            ensure!(satellite.is_none(), "{}", json!(satellite.and_then(|satellite| satellite.status)));
            Ok(())
        })
        .await
    }

    /// The satellite stays, and `volume` keeps its data on that node.
    async fn keeps(&self, index: usize, volume: &str) -> Result<()> {
        consistently(A_WHILE, "the node keeps its copy", || async {
            self.satellites().get(&self.node(index)).await?;
            ensure!(self.linstor.cluster().current_copies(volume).contains(&self.node(index)));
            Ok(())
        })
        .await
    }
}
