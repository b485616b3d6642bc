//! One test's corner of a shared cluster.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};

use crate::process::tail;
use crate::{Cluster, Kubelet, NodeSpec, Operator};

/// A namespace, and nodes labelled `sandbox=<its name>`. Give workloads that label as their node selector, and
/// cluster-scoped objects the sandbox's name, and tests will not meet.
pub struct Sandbox {
    name: String,
    cluster: Cluster,
    operator: Option<Arc<Operator>>,
}

impl Cluster {
    /// `name` is a DNS label that no other test of this cluster uses.
    pub async fn sandbox(&self, name: &str) -> Result<Sandbox> {
        self.create_namespace(name).await?;
        Ok(Sandbox { name: name.into(), cluster: self.clone(), operator: None })
    }
}

impl Sandbox {
    pub(crate) fn showing(mut self, operator: Arc<Operator>) -> Self {
        self.operator = Some(operator);
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client(), &self.name)
    }

    /// Applies documents in its namespace, with every `$SANDBOX` replaced by its name.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        self.cluster.apply_in(&self.name, &yaml.replace("$SANDBOX", &self.name)).await
    }

    /// The node `<name>-<index>`, to adjust and pass to [`Cluster::add_node`].
    pub fn node(&self, index: usize) -> NodeSpec {
        NodeSpec::new(format!("{}-{index}", self.name)).label("sandbox", &self.name)
    }

    /// Adds the nodes `<name>-0` and up.
    pub async fn add_nodes(&self, count: usize) -> Result<Vec<Kubelet>> {
        try_join_all((0..count).map(|index| self.cluster.add_node(self.node(index)))).await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let Some(operator) = &self.operator else { return };
        let log = operator.log();
        let relevant = |line: &&str| [&self.name, "ERROR", "Error", "panicked"].iter().any(|word| line.contains(word));
        eprintln!("--- the operator's log on {} ---\n{}", self.name, tail(log.lines().filter(relevant), 200));
        operator.assert_permissions();
    }
}
