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
use nodeyard_linstor_sim::Role;
use nodeyard_testbed::{consistently, eventually};
use serde_json::{Value, json};

use crate::replicas::{spec, with_storage};
use crate::site::Site;

const OVERRIDE: &str = "nodeyard.dev/override-storage-check";
const CLAIMS: &str = "nodeyard.dev/claims";
const EVACUATED: &str = "SatelliteEvacuated";
/// Several times the proof.
const A_WHILE: Duration = Duration::from_secs(3);

async fn storage_site(name: &str, nodes: usize, policy: &str) -> Result<Site> {
    with_storage(Site::new(name, nodes).await?, nodes, policy).await
}

impl Site {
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
