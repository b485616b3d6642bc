//! Trimmed views of Kubernetes objects. A view is decoded straight from the wire, so what it leaves out is never built.

mod daemon_set;
mod meta;
mod node;
mod pod;
mod secret;

use kube::Resource;
use serde::de::DeserializeOwned;

pub use daemon_set::{DaemonSet, DaemonSetStatus};
pub use meta::{Key, Meta, Owner, Version};
pub use node::Node;
pub use pod::{Phase, Pod};
pub use secret::{ALLOWED_NAMESPACES, Secret, SecretError};

/// The part of a kind that the operator needs. One that cannot be decoded stops its whole cache, so for a kind that
/// users write use [`Declared`](crate::Declared).
pub trait View: DeserializeOwned + Clone + Send + Sync + 'static {
    /// What is viewed. With `PartialObjectMeta<K>`, only metadata is listed and watched.
    type Kind: Resource<DynamicType = ()>;

    const SCOPE: Scope = Scope::Cluster;
    const LABEL_SELECTOR: Option<&str> = None;
    const FIELD_SELECTOR: Option<&str> = None;

    fn meta(&self) -> &Meta;

    /// What [`Cache::in_group`](crate::Cache::in_group) finds this object by.
    fn group(&self) -> Option<&str> {
        None
    }
}

/// Where a shared cache looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    OperatorNamespace,
}

pub fn kind<V: View>() -> String {
    V::Kind::kind(&()).into_owned()
}

/// A condition of a node or a pod.
#[derive(serde::Deserialize)]
struct WireCondition {
    #[serde(rename = "type")]
    kind: Box<str>,
    #[serde(default)]
    status: Box<str>,
}

fn is_ready(conditions: &[WireCondition]) -> bool {
    conditions.iter().any(|condition| &*condition.kind == "Ready" && &*condition.status == "True")
}
