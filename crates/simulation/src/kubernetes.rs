//! The nodes and pods, as the operator's caches would show them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use nodeyard_maintenance::drain::{DisruptionBudget, Workloads};
use nodeyard_runtime::view::{Node, Pod};
use serde_json::json;

use crate::decode;
use crate::scene::NodeName;

pub const ZONE: &str = "zone";

pub struct Kubernetes {
    /// In order of name.
    pub nodes: Vec<Arc<Node>>,
    /// By name.
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// The nodes that have a guard.
    pub guards: HashSet<NodeName>,
    /// The nodes that another tool has cordoned and has yet to reboot.
    pub draining: BTreeSet<NodeName>,
    pods_made: u32,
}

impl Kubernetes {
    pub fn new(names: &[NodeName]) -> Self {
        let node = |(index, name): (usize, _)| {
            let metadata = json!({"name": name, "labels": {ZONE: (index % 2).to_string()}});
            Arc::new(Node { ready: true, ..decode(json!({"metadata": metadata})) })
        };
        let (nodes, guards) = (names.iter().enumerate().map(node).collect(), names.iter().copied().collect());
        Self { nodes, pods: BTreeMap::new(), guards, draining: BTreeSet::new(), pods_made: 0 }
    }

    pub fn node(&self, name: &str) -> &Arc<Node> {
        &self.nodes[self.position(name)]
    }

    pub fn position(&self, node: &str) -> usize {
        self.nodes.partition_point(|other| other.name() < node)
    }

    /// Replaces any pod of that name. One that no DaemonSet owns uses the driver.
    pub fn add_pod(&mut self, name: &str, node: &str, owner: &str, revision: &str) -> &mut Pod {
        self.pods_made += 1;
        let limits = if owner == "DaemonSet" { json!({}) } else { json!({"nvidia.com/gpu": "1"}) };
        let metadata = json!({
            "namespace": "default", "name": name, "uid": self.pods_made.to_string(),
            "labels": {"controller-revision-hash": revision},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": owner, "uid": owner, "controller": true}],
        });
        let spec = json!({"nodeName": node, "containers": [{"resources": {"limits": limits}}]});
        let pod = decode(json!({"metadata": metadata, "spec": spec}));
        Arc::make_mut(self.pods.entry(name.into()).insert_entry(pod).into_mut())
    }

    /// The nodes that nothing keeps another tool from rebooting.
    pub fn unguarded_drains(&self) -> impl Iterator<Item = &str> {
        self.draining.iter().copied().filter(|node| !self.guards.contains(node) && self.node(node).cordoned)
    }

    pub fn apps_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.pods_on(node).into_iter().filter(|pod| pod.daemon_set().is_none()).collect()
    }
}

impl Workloads for Kubernetes {
    fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.pods.values().filter(|pod| &*pod.node == node).cloned().collect()
    }

    fn budgets_in(&self, _: &str) -> Vec<Arc<DisruptionBudget>> {
        Vec::new()
    }

    fn has_daemon_set(&self, _: &str, _: &str) -> bool {
        true
    }

    fn eviction_refusal(&self, _: &Pod) -> Option<String> {
        None
    }
}
