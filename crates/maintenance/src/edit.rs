//! A change to one node, written as a single conditional patch.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Taint;
use nodeyard_api::labels::Labels;
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Cache, Result};
use serde_json::json;

/// Holds only what differs from the node as it was seen, so asking for what is already so costs no write.
#[derive(Clone, Debug)]
pub struct NodeEdit {
    seen: Arc<Node>,
    labels: Changes,
    annotations: Changes,
    cordoned: Option<bool>,
    taints: Option<Vec<Taint>>,
}

/// `None` removes the key.
type Changes = BTreeMap<String, Option<String>>;

impl NodeEdit {
    pub fn new(seen: &Arc<Node>) -> Self {
        Self { seen: seen.clone(), labels: Changes::new(), annotations: Changes::new(), cordoned: None, taints: None }
    }

    /// The node as it was seen.
    pub fn node(&self) -> &Arc<Node> {
        &self.seen
    }

    pub fn label(&mut self, key: &str, value: Option<&str>) {
        change(&mut self.labels, &self.seen.meta.labels, key, value);
    }

    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        change(&mut self.annotations, &self.seen.meta.annotations, key, value);
    }

    /// Adds or removes a taint that makes the scheduler prefer other nodes.
    pub fn discourage_pods(&mut self, key: &str, wanted: bool) {
        let taints = self.taints.as_ref().unwrap_or(&self.seen.taints);
        if taints.iter().any(|taint| taint.key == key) != wanted {
            let added =
                wanted.then(|| Taint { key: key.into(), effect: "PreferNoSchedule".into(), ..Taint::default() });
            self.taints = Some(taints.iter().filter(|taint| taint.key != key).cloned().chain(added).collect());
        }
    }

    pub fn set_taints(&mut self, taints: Vec<Taint>) {
        self.taints = (taints != self.seen.taints).then_some(taints);
    }

    pub(crate) fn cordon(&mut self, cordoned: bool) {
        self.cordoned = (cordoned != self.seen.cordoned).then_some(cordoned);
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty() && self.cordoned.is_none() && self.taints.is_none()
    }

    /// The node as it will be.
    pub fn outcome(&self) -> Node {
        let mut node = Node::clone(&self.seen);
        node.meta.labels = changed(&node.meta.labels, &self.labels);
        node.meta.annotations = changed(&node.meta.annotations, &self.annotations);
        node.cordoned = self.cordoned.unwrap_or(node.cordoned);
        node.taints = self.taints.clone().unwrap_or(node.taints);
        node
    }

    /// Fails with a conflict if the node has changed since it was seen.
    pub async fn write(&self, nodes: &Cache<Node>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut patch = json!({"metadata": {"labels": self.labels, "annotations": self.annotations}});
        if let Some(cordoned) = self.cordoned {
            patch["spec"]["unschedulable"] = cordoned.into();
        }
        if let Some(taints) = &self.taints {
            patch["spec"]["taints"] = json!(taints);
        }
        nodes.update(&self.seen.meta, patch).await.map(drop)
    }
}

fn change(changes: &mut Changes, seen: &Labels, key: &str, value: Option<&str>) {
    if seen.get(key) == value {
        changes.remove(key);
    } else {
        changes.insert(key.into(), value.map(Into::into));
    }
}

fn changed(seen: &Labels, changes: &Changes) -> Labels {
    let kept = seen.iter().filter(|(key, _)| !changes.contains_key(*key));
    kept.chain(changes.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))).collect()
}
