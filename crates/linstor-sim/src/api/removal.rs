//! The calls that take a node away. None of them asks where the data is.

use std::time::Duration;

use serde::Deserialize;

use super::nodes::not_connected;
use crate::{
    Cluster, Role,
    cluster::{Key, key},
    reply::{Handled, done, error, error_entry, nothing_to_delete, ok, warning_entry},
    resource::Filter,
};

/// How long `evacuate` waits for a new replica to connect.
const EVACUATION_PATIENCE: Duration = Duration::from_secs(40);

#[derive(Default, Deserialize)]
pub(super) struct Evacuation {
    target: Option<Vec<String>>,
}

impl Cluster {
    pub(super) fn delete_node(&mut self, name: &str) -> Handled {
        let id = self.node(name).map_err(|_| nothing_to_delete(name))?;
        if self.nodes[&id].evicted {
            return Ok(ok(vec![warning_entry(1017, "The node is evicted; restore it or declare it lost.")]));
        }
        let mut warnings = Vec::new();
        for resource in self.resources_on(&id) {
            if let Err(refusal) = self.check_deletable(&resource, &id) {
                return Err(refusal.and([error_entry(233, "The node has resources that are in use.")]));
            }
            let peers = self.resources[&resource].replicas.keys();
            warnings.extend(peers.filter(|peer| !self.is_online(peer)).map(|peer| not_connected(peer)));
        }
        self.forget_node(&id);
        Ok(done("Node deleted.").and(warnings))
    }

    /// Only a replica in use, or a last disk that has clients, is protected.
    pub(super) fn check_deletable(&self, id: &Key, node: &Key) -> Handled<()> {
        let resource = &self.resources[id];
        let replica = &resource.replicas[node];
        let is_last = replica.role == Role::Disk && resource.disks().count() == 1;
        if (replica.primary && self.is_online(node)) || (is_last && resource.with_role(Role::Client).next().is_some()) {
            return Err(error(997, format!("Resource '{}' is still in use.", resource.name)));
        }
        Ok(())
    }

    pub(super) fn lose_node(&mut self, name: &str) -> Handled {
        let id = self.node(name).map_err(|_| nothing_to_delete(name))?;
        if self.is_online(name) {
            return Err(error(506, format!("Node '{name}' is still connected, please use the 'node delete' command.")));
        }
        self.forget_node(&id);
        Ok(done("Node deleted."))
    }

    /// No tiebreaker is replaced.
    fn forget_node(&mut self, id: &Key) {
        for resource in self.resources.values_mut() {
            resource.remove(id);
            resource.snapshots.retain(|_, copies| {
                copies.remove(id);
                !copies.is_empty()
            });
        }
        self.connections.retain(|(a, b), _| a != id && b != id);
        self.nodes.remove(id);
    }

    pub(super) fn evacuate(&mut self, name: &str, request: Evacuation) -> Handled {
        self.node_mut(name)?.evacuating = true;
        let node = key(name);
        let mut warnings = Vec::new();
        for id in self.resources_on(&node) {
            let resource = &self.resources[&id];
            let (role, in_use) = (resource.replicas[&node].role, resource.replicas[&node].primary);
            let filter = Filter { node_name_list: request.target.clone(), ..Filter::default() };
            let target = self.choose_pool(resource, &filter.over(&self.groups[&resource.group].filter));
            let target = target.filter(|_| resource.drbd && role == Role::Disk);
            if let Some(replica) = self.resources.get_mut(&id).and_then(|resource| resource.replicas.get_mut(&node)) {
                replica.evacuating = true;
                replica.props.insert("MigrateFrom".into(), node.clone());
                replica.successor = target.clone().map(|(target, _)| (target, self.now + EVACUATION_PATIENCE));
            }
            if let Some((target, pool)) = target {
                self.add_disk(&id, &target, &pool);
                warnings.extend(self.manage_quorum(&id));
            } else if role == Role::Disk || in_use {
                warnings.push(warning_entry(1020, format!("Resource '{id}' cannot be evacuated.")));
            } else {
                warnings.extend(self.delete_replica(&id, &node));
            }
        }
        Ok(ok(warnings))
    }

    /// Assumed: nothing is placed anew, which the real call does for DRBD resources.
    pub(super) fn evict(&mut self, name: &str) -> Handled {
        if self.is_online(name) {
            return Err(error(997, "Eviction of an online node is not possible."));
        }
        self.node_mut(name)?.evicted = true;
        Ok(ok(Vec::<serde_json::Value>::new()))
    }

    pub(super) fn restore(&mut self, name: &str) -> Handled {
        let node = self.node_mut(name)?;
        let was_evicted = node.evicted;
        if !node.evicted && !node.evacuating {
            return Err(error(0, "The node is neither evicted nor evacuating."));
        }
        (node.evicted, node.evacuating) = (false, false);
        for replica in self.resources.values_mut().filter_map(|resource| resource.replicas.get_mut(&key(name))) {
            (replica.evacuating, replica.successor) = (false, None);
        }
        if was_evicted {
            self.connect(&key(name), Duration::ZERO);
        }
        Ok(done("Successfully restored node."))
    }

    fn resources_on(&self, node: &Key) -> Vec<Key> {
        self.resources.iter().filter(|(_, it)| it.replicas.contains_key(node)).map(|(id, _)| id.clone()).collect()
    }
}
