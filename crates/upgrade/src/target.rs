//! What one driver DaemonSet wants on its nodes.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::{NodeAffinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodeyard_api::placement::{self, NodeMatcher};
use nodeyard_runtime::view::{Node, Owner, Pod};
use nodeyard_runtime::{Meta, View};
use serde::Deserialize;
use serde_json::{Value, json};

const REVISION_HASH: &str = "controller-revision-hash";
/// Kubernetes counts a DaemonSet's templates in this annotation, and gives each pod the count in this label.
const TEMPLATE_COUNT: (&str, &str) = ("deprecated.daemonset.template.generation", "pod-template-generation");
/// The GPU Operator's hash of all that the loaded driver depends on.
const DIGEST: &str = "DRIVER_CONFIG_DIGEST";
const DRIVER_MANAGER: &str = "k8s-driver-manager";
/// Each is on unless it is set to false.
const DRIVER_MANAGER_SWITCHES: [&str; 2] = ["ENABLE_GPU_POD_EVICTION", "ENABLE_AUTO_DRAIN"];

#[derive(Debug, Default)]
pub struct Target {
    pub uid: Box<str>,
    pub generation: Option<i64>,
    /// The hash of the newest template.
    pub revision: String,
    /// Why it must not be rolled at all.
    pub objection: Option<Objection>,
    template_count: Option<u64>,
    created: Option<Timestamp>,
    /// Older templates that load the very same driver.
    equivalent_revisions: HashSet<String>,
    nodes: NodeMatcher,
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Objection {
    pub reason: &'static str,
    pub message: String,
}

/// A DaemonSet as read live, once per edit.
#[derive(Clone, Deserialize)]
pub struct Template {
    pub metadata: Meta,
    pub spec: TemplateSpec,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    #[serde(default)]
    pub selector: LabelSelector,
    #[serde(default)]
    update_strategy: apps::DaemonSetUpdateStrategy,
    template: PodTemplate,
}

#[derive(Clone, Deserialize)]
struct PodTemplate {
    spec: PodSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Clone, Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Revision {
    metadata: Meta,
    revision: i64,
    /// A patch on the DaemonSet. Revisions of other kinds' objects hold anything.
    #[serde(default)]
    data: Value,
}

impl Target {
    /// `None` while Kubernetes has recorded no revision for the DaemonSet.
    pub fn new(daemon_set: &Template, revisions: &[Revision]) -> Option<Self> {
        let (meta, pod) = (&daemon_set.metadata, &daemon_set.spec.template.spec);
        let own = || revisions.iter().filter(|revision| revision.metadata.controller_uid() == Some(&meta.uid));
        // Going back to an old template reuses its revision under a higher number, so age says nothing.
        let newest = own().max_by_key(|revision| revision.revision)?;
        let wanted_digest = newest.digest();
        let affinity = pod.affinity.node_affinity.as_ref();
        let required = affinity.and_then(|nodes| nodes.required_during_scheduling_ignored_during_execution.as_ref());
        Some(Self {
            uid: meta.uid.clone(),
            generation: meta.generation,
            revision: newest.hash()?,
            objection: objection(daemon_set),
            template_count: meta.annotations.get(TEMPLATE_COUNT.0).and_then(|count| count.parse().ok()),
            created: meta.created,
            equivalent_revisions: own()
                .filter(|revision| wanted_digest.is_some() && revision.digest() == wanted_digest)
                .filter_map(Revision::hash)
                .collect(),
            nodes: NodeMatcher::new([&pod.node_selector], required).unwrap_or_default(),
            tolerations: pod.tolerations.clone(),
        })
    }

    /// As it will be once the edited DaemonSet is stored. `template` is its `spec.template`, defaults included.
    pub fn after_edit(daemon_set: &Template, template: &Value, mut revisions: Vec<Revision>) -> Option<Self> {
        let uid = &daemon_set.metadata.uid;
        revisions.retain(|revision| revision.metadata.controller_uid() == Some(uid));
        let reused = revisions.iter().find(|revision| revision.records(template)).and_then(Revision::hash);
        let metadata = Meta {
            labels: [(REVISION_HASH, reused.as_deref().unwrap_or("planned"))].into_iter().collect(),
            controller: Some(Owner { uid: uid.clone(), ..Owner::default() }.into()),
            ..Meta::default()
        };
        revisions.push(Revision { metadata, revision: i64::MAX, data: json!({"spec": {"template": template}}) });
        Self::new(daemon_set, &revisions)
    }

    /// The pod that will run in place of `old` once its node is done.
    pub fn successor(&self, old: &Pod) -> Pod {
        let labels = old.meta.labels.iter().chain([(REVISION_HASH, self.revision.as_str())]).collect();
        Pod { meta: Meta { labels, deleted: None, ..old.meta.clone() }, ready: true, restarts: 0, ..old.clone() }
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        pod.meta.controller_uid() == Some(&self.uid)
    }

    pub fn is_current(&self, pod: &Pod) -> bool {
        pod.meta.labels.get(REVISION_HASH) == Some(&self.revision) || self.is_overtaken_by(pod)
    }

    /// Whether the pod is from a later template, which the watch on DaemonSets has yet to deliver. One that was
    /// adopted has the count of an earlier DaemonSet.
    fn is_overtaken_by(&self, pod: &Pod) -> bool {
        let count = pod.meta.labels.get(TEMPLATE_COUNT.1).and_then(|count| count.parse().ok());
        pod.meta.created > self.created && self.template_count.is_some_and(|known| count > Some(known))
    }

    /// Whether replacing the pod leaves the loaded driver as it is.
    pub fn is_equivalent(&self, pod: &Pod) -> bool {
        pod.meta.labels.get(REVISION_HASH).is_some_and(|hash| self.equivalent_revisions.contains(hash))
    }

    /// Whether the DaemonSet's selector and affinity pick the node.
    pub fn selects(&self, node: &Node) -> bool {
        self.nodes.matches(node.name(), &node.meta.labels)
    }

    /// Whether Kubernetes would start a pod on the node.
    pub fn wants(&self, node: &Node) -> bool {
        self.selects(node) && node.taints.iter().all(|taint| placement::daemon_set_tolerates(&self.tolerations, taint))
    }
}

impl Revision {
    fn hash(&self) -> Option<String> {
        self.metadata.labels.get(REVISION_HASH).map(Into::into)
    }

    fn records(&self, template: &Value) -> bool {
        // The rest is the patch's own directive, and a null time that only older API servers write.
        let parts = ["/metadata/labels", "/metadata/annotations", "/spec"];
        parts.iter().all(|part| template.pointer(part) == self.data["spec"]["template"].pointer(part))
    }

    fn digest(&self) -> Option<String> {
        let pod = PodSpec::deserialize(self.data.pointer("/spec/template/spec")?).ok()?;
        containers(&pod)
            .find_map(|container| env(container, DIGEST))
            .filter(|digest| !digest.is_empty())
            .map(Into::into)
    }
}

fn objection(daemon_set: &Template) -> Option<Objection> {
    let key = daemon_set.metadata.key();
    if daemon_set.spec.update_strategy.type_.as_deref() != Some("OnDelete") {
        let message = format!(
            "Kubernetes itself replaces the pods of DaemonSet {key}, with no cordon or eviction; \
             set its spec.updateStrategy.type to OnDelete"
        );
        return Some(Objection { reason: "NotOnDelete", message });
    }
    let manager = containers(&daemon_set.spec.template.spec).find(|container| container.name == DRIVER_MANAGER)?;
    let is_on = |switch: &&str| !matches!(env(manager, switch), Some("0" | "f" | "F" | "false" | "False" | "FALSE"));
    let on: Vec<_> = DRIVER_MANAGER_SWITCHES.into_iter().filter(is_on).collect();
    let message = format!(
        "container {DRIVER_MANAGER} of DaemonSet {key} would evict pods and uncordon nodes by itself; \
         set {} to \"false\" (in the GPU Operator: driver.manager.env)",
        on.join(" and ")
    );
    (!on.is_empty()).then_some(Objection { reason: "DriverManagerEvicts", message })
}

fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.init_containers.iter().chain(&pod.containers)
}

/// Of two entries with one name, the kubelet takes the last.
fn env<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    container.env.iter().rfind(|variable| variable.name == name)?.value.as_deref()
}

impl View for Template {
    type Kind = apps::DaemonSet;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl View for Revision {
    type Kind = apps::ControllerRevision;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn the_newest_revision_is_found_by_owner_and_number() {
        let revision = |owner: &str, number: i64, hash: &str| {
            let owners = json!([{"uid": owner, "controller": true}]);
            let metadata = json!({"labels": {REVISION_HASH: hash}, "ownerReferences": owners});
            from_value(json!({"metadata": metadata, "revision": number})).unwrap()
        };
        let daemon_set = json!({"metadata": {"uid": "drv"}, "spec": {"template": {"spec": {"containers": []}}}});
        let revisions = [revision("drv", 3, "reverted-to"), revision("drv", 2, "later"), revision("drv-b", 9, "other")];
        assert_eq!(Target::new(&from_value(daemon_set).unwrap(), &revisions).unwrap().revision, "reverted-to");
    }

    #[test]
    fn a_pod_of_a_later_template_is_not_outdated() {
        let at = |second| Timestamp::from_second(second).ok();
        let target = Target { revision: "known".into(), template_count: Some(9), created: at(5), ..Target::default() };
        for (count, created, is_current) in [("10", 6, true), ("9", 6, false), ("8", 6, false), ("10", 4, false)] {
            let labels = json!({REVISION_HASH: "other", TEMPLATE_COUNT.1: count});
            let pod = from_value(json!({"metadata": {"labels": labels, "creationTimestamp": at(created)}})).unwrap();
            assert_eq!(target.is_current(&pod), is_current, "{count} at {created}");
        }
    }
}
