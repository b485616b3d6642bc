//! A site whose satellites have a pool, and volumes on it.

use anyhow::Result;
use kube::api::DeleteParams;
use nodeyard_linstor_sim::{Backend, Volume};
use serde_json::{Value, json};

use crate::site::Site;

pub fn spec(policy: &str) -> Value {
    json!({"deletionPolicy": policy, "storagePools": [{"name": "thin", "lvmThinPool": {"volumeGroup": "vg"}}]})
}

/// Later nodes have more room, so the last is the first choice for a new disk.
pub async fn with_storage(site: Site, nodes: usize, policy: &str) -> Result<Site> {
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

impl Site {
    pub fn names(&self, indices: &[usize]) -> Vec<String> {
        indices.iter().map(|&index| self.node(index)).collect()
    }

    pub fn add_volume(&self, name: &str, disks: &[usize]) {
        let (group, disks) = (format!("count-{}", disks.len()), self.names(disks));
        let disks: Vec<_> = disks.iter().map(String::as_str).collect();
        self.linstor.cluster().add_volume(&Volume { group: &group, ..Volume::new(name, &disks) });
    }

    pub async fn retire(&self, index: usize) -> Result<()> {
        self.satellites().delete(&self.node(index), &DeleteParams::default()).await?;
        Ok(())
    }
}
