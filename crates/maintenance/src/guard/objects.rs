//! A guard: one idle pod on the node, and a disruption budget that lets nobody evict it.

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::core::PartialObjectMeta;
use nodeyard_runtime::view::{Node, Pod};
use nodeyard_runtime::{Meta, Scope, View};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::drain::{Caches, Workloads};

/// On every part of a guard, with the node's UID as its value.
pub const GUARD: &str = "nodeyard.dev/guard";
/// On its ReplicaSet and budget.
const NODE: &str = "nodeyard.dev/node";
const IMAGE: &str = "nodeyard.dev/image";

/// It has the node's name, since that is what a person sees in kubectl's complaint, and its UID, to be unique.
pub fn name(node: &Node) -> String {
    let (name, uid) = (node.name(), &node.meta.uid);
    let stem = name[..name.floor_char_boundary(32)].trim_end_matches(['-', '.']);
    format!("nodeyard-guard-{stem}-{}", &uid[..uid.floor_char_boundary(8)])
}

pub fn is_guard(pod: &Pod) -> bool {
    pod.meta.labels.contains(GUARD)
}

/// Whether a drain of the node would be stopped. The API server lets a pod that does not run be evicted regardless.
pub fn stands(node: &Node, namespace: &str, workloads: &Caches) -> bool {
    let runs = |pod: &Pod| pod.meta.labels.get(GUARD) == Some(&node.meta.uid) && pod.is_serving();
    workloads.budgets.get_in(namespace, &name(node)).is_some()
        && workloads.pods_on(node.name()).iter().any(|pod| runs(pod))
}

/// The node that a guard's ReplicaSet or budget is for.
pub fn node_of(part: &Meta) -> Option<&str> {
    part.annotations.get(NODE).filter(|_| part.labels.contains(GUARD))
}

pub fn has_image(replica_set: &Meta, image: &str) -> bool {
    replica_set.annotations.get(IMAGE) == Some(image)
}

/// The pod is bound directly and tolerates everything, so that it also starts on a node that is already cordoned.
pub fn replica_set(node: &Node, image: &str, owner: Option<&Value>) -> Value {
    let labels = json!({GUARD: node.meta.uid});
    let mut metadata = metadata(node, owner);
    metadata["annotations"][IMAGE] = image.into();
    json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata,
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "nodeName": node.name(),
                    "tolerations": [{"operator": "Exists"}],
                    "priorityClassName": "system-node-critical",
                    "terminationGracePeriodSeconds": 1,
                    "automountServiceAccountToken": false,
                    "enableServiceLinks": false,
                    "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
                    "containers": [{
                        "name": "guard",
                        "image": image,
                        "securityContext": {
                            "allowPrivilegeEscalation": false,
                            "readOnlyRootFilesystem": true,
                            "capabilities": {"drop": ["ALL"]},
                        },
                    }],
                },
            },
        },
    })
}

pub fn budget(node: &Node, owner: Option<&Value>) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata(node, owner),
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {GUARD: node.meta.uid}}},
    })
}

fn metadata(node: &Node, owner: Option<&Value>) -> Value {
    json!({
        "name": name(node),
        "labels": {GUARD: node.meta.uid},
        "annotations": {NODE: node.name()},
        "ownerReferences": owner.as_slice(),
    })
}

/// Grouped by node.
#[derive(Clone, Deserialize)]
pub struct GuardSet {
    #[serde(rename = "metadata")]
    pub meta: Meta,
}

impl View for GuardSet {
    type Kind = PartialObjectMeta<ReplicaSet>;

    const SCOPE: Scope = Scope::OperatorNamespace;
    const LABEL_SELECTOR: Option<&str> = Some(GUARD);

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn group(&self) -> Option<&str> {
        node_of(&self.meta)
    }
}
