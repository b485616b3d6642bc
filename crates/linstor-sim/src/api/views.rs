use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Query;
use crate::{
    Cluster, Response, Role,
    cluster::Key,
    reply::{Handled, ok, satellite_timed_out, sparse},
    resource::{Disk, Resource},
};

/// Before it is up, a disk that is being attached shows as `Diskless`.
const ATTACH_TIME: Duration = Duration::from_secs(3);

impl Cluster {
    pub(super) fn list_groups(&self) -> Response {
        let groups = self.groups.values();
        ok(groups
            .map(|it| sparse(json!({"name": it.name, "props": it.props, "select_filter": sparse(json!(it.filter))})))
            .collect::<Value>())
    }

    pub(super) fn list_definitions(&self, query: &Query) -> Response {
        let show = |resource: &Resource| {
            let size = resource.size_kib.filter(|_| query.is_set("with_volume_definitions"));
            sparse(json!({
                "name": resource.name,
                "props": resource.props,
                "resource_group_name": self.groups[&resource.group].name,
                "volume_definitions": size.map(|size| json!([{"volume_number": 0, "size_kib": size}])),
            }))
        };
        ok(self.resources.values().map(show).collect::<Value>())
    }

    /// From source: a copy is listed while it is still being received, which only a property tells.
    pub(super) fn list_snapshots(&self, query: &Query) -> Response {
        let mut listed = Vec::new();
        for resource in self.resources.values().filter(|resource| query.admits("resources", &resource.name)) {
            for (name, copies) in &resource.snapshots {
                if copies.keys().any(|node| query.admits("nodes", node)) {
                    let receiving = copies.values().any(|complete_at| self.now < *complete_at);
                    let nodes: Vec<_> = copies.keys().map(|node| &self.nodes[node].name).collect();
                    listed.push(sparse(json!({
                        "name": name,
                        "resource_name": resource.name,
                        "nodes": nodes,
                        "flags": ["SUCCESSFUL"],
                        "snapshot_definition_props": receiving.then(|| json!({"BackupShipping/Target/ShippingStatus": "Shipping"})),
                    })));
                }
            }
        }
        ok(listed)
    }

    pub(super) fn list_replicas(&self, query: &Query) -> Handled {
        query.all("nodes").try_for_each(|node| self.node(node).map(drop))?;
        let mut listed = Vec::new();
        for resource in self.resources.values().filter(|resource| query.admits("resources", &resource.name)) {
            for (id, replica) in resource.replicas.iter().filter(|(node, _)| query.admits("nodes", node)) {
                // Only thin pools are asked how much is allocated.
                let node = &self.nodes[id];
                if self.hangs(node) && node.pools[&replica.pool].is_thin() {
                    return Err(satellite_timed_out());
                }
                listed.push(self.show_replica(resource, id));
            }
        }
        Ok(ok(listed))
    }

    fn show_replica(&self, resource: &Resource, id: &Key) -> Value {
        let (node, replica) = (&self.nodes[id], &resource.replicas[id]);
        let pool = &node.pools[&replica.pool];
        let mut flags = match replica.role {
            Role::Disk => vec![],
            Role::Client => vec!["DISKLESS", "DRBD_DISKLESS"],
            Role::Tiebreaker => vec!["DISKLESS", "DRBD_DISKLESS", "TIE_BREAKER"],
        };
        flags.extend(replica.evacuating.then_some("EVACUATE"));
        let mut props = replica.props.clone();
        props.insert("StorPoolName".into(), pool.name.clone());
        let allocated = resource.size_kib.filter(|_| replica.role == Role::Disk);
        let mut shown = json!({
            "name": resource.name,
            "node_name": node.name,
            "flags": flags,
            "props": props,
            "layer_object": if resource.drbd { json!({"type": "DRBD", "drbd": {}}) } else { json!({"type": "STORAGE"}) },
            "volumes": [sparse(json!({
                "volume_number": 0,
                "storage_pool_name": pool.name,
                "provider_kind": pool.kind,
                "allocated_size_kib": allocated,
            }))],
        });
        let is_heard = self.satellite_of(node).is_some();
        let is_attaching = replica.up_at > self.now;
        if is_heard && !resource.drbd {
            shown["state"] = json!({});
        } else if is_heard && replica.up_at <= self.now + ATTACH_TIME {
            let peers = resource.replicas.keys().filter(|peer| *peer != id);
            let connections = peers.clone().map(|peer| {
                let connected = resource.connected(id, peer);
                let message = if connected { "Connected" } else { "Connecting" };
                (self.nodes[peer].name.clone(), json!({"connected": connected, "message": message}))
            });
            let replication = peers.filter(|peer| resource.connected(id, peer)).map(|peer| {
                (self.nodes[peer].name.clone(), json!({"replication_state": replication(resource, id, peer)}))
            });
            let score = resource.promotion_score(id);
            shown["state"] = json!({"in_use": replica.primary});
            shown["layer_object"]["drbd"] = sparse(json!({
                "connections": connections.collect::<Map<_, _>>(),
                "promotion_score": score,
                "may_promote": score > 0 && !resource.reach(id).any(|(_, peer)| peer.primary),
            }));
            shown["volumes"][0]["state"] = sparse(json!({
                // While the node is only `CONNECTED`, its states are partial.
                "disk_state": self.is_online(id).then(|| disk_state(if is_attaching { &Disk::None } else { &replica.disk })),
                "replication_states": replication.collect::<Map<_, _>>(),
            }));
        }
        sparse(shown)
    }
}

/// The text of a resync stays after its source is gone.
fn disk_state(disk: &Disk) -> String {
    match disk {
        Disk::None => "Diskless".into(),
        Disk::UpToDate => "UpToDate".into(),
        Disk::Outdated => "Outdated".into(),
        Disk::Inconsistent => "Inconsistent".into(),
        Disk::Syncing { done, .. } => format!("SyncTarget({:.2}%)", done * 100.0),
    }
}

fn replication(resource: &Resource, node: &Key, peer: &Key) -> &'static str {
    match (&resource.replicas[node].disk, &resource.replicas[peer].disk) {
        (Disk::Syncing { source, .. }, _) if source == peer => "SyncTarget",
        (_, Disk::Syncing { source, .. }) if source == node => "SyncSource",
        (Disk::Syncing { .. }, Disk::UpToDate) => "PausedSyncT",
        (Disk::UpToDate, Disk::Syncing { .. }) => "PausedSyncS",
        _ => "Established",
    }
}
