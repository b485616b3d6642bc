//! What is set after users' patches: the namespace, names, labels and images.

use nodeyard_patch::Object;
use serde_json::{Map, Value};

const CLUSTER_SCOPED: [&str; 4] = ["ClusterRole", "ClusterRoleBinding", "CSIDriver", "LinstorSatellite"];

pub const VERSION_LABEL: &str = "app.kubernetes.io/version";

/// Users' selectors and dashboards know the objects by Piraeus's name, and a takeover changes nothing that they see.
const METADATA_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/managed-by", "piraeus-operator"), (VERSION_LABEL, env!("CARGO_PKG_VERSION"))];

/// Where a Deployment's pods select other pods. As in kustomize, a DaemonSet's are left alone.
const PEER_SELECTORS: [&str; 3] = [
    "affinity/podAffinity|podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/labelSelector/matchLabels",
    "affinity/podAffinity|podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution/podAffinityTerm/labelSelector/matchLabels",
    "topologySpreadConstraints/labelSelector/matchLabels",
];

/// Where objects of a kind are named, by other objects of their group.
const REFERENCES: [(&str, &str); 6] = [
    ("ConfigMap", "spec/template/spec/volumes/configMap/name"),
    ("ConfigMap", "spec/template/spec/volumes/projected/sources/configMap/name"),
    ("ConfigMap", "spec/template/spec/containers|initContainers/env/valueFrom/configMapKeyRef/name"),
    ("ConfigMap", "spec/template/spec/containers|initContainers/envFrom/configMapRef/name"),
    ("ConfigMap", "rules/resourceNames"),
    ("ServiceAccount", "spec/template/spec/serviceAccountName"),
];

pub struct Finish<'a> {
    pub namespace: &'a str,
    pub name_suffix: &'a str,
    pub cluster_name: &'a str,
    /// A label for selectors too, besides those that name the cluster.
    pub extra_label: Option<(&'a str, &'a str)>,
    /// The full reference for an image key.
    pub image: &'a dyn Fn(&str) -> Option<String>,
}

impl Finish<'_> {
    pub fn apply(&self, mut objects: Vec<Object>) -> Vec<Value> {
        self.rename(&mut objects);
        let mut objects: Vec<_> = objects.into_iter().map(|object| object.value).collect();
        for object in &mut objects {
            self.set_namespace(object);
            self.set_labels(object);
            self.set_images(object);
        }
        objects
    }

    fn rename(&self, objects: &mut [Object]) {
        for index in 0..objects.len() {
            let renamed = &mut objects[index];
            let name = format!("{}{}", renamed.name(), self.name_suffix);
            if name != renamed.original_name() {
                let kind = renamed.kind().to_owned();
                let old_names = [renamed.name().to_owned(), renamed.original_name().to_owned()];
                renamed.value["metadata"]["name"] = name.as_str().into();
                objects.iter_mut().for_each(|object| follow_rename(&mut object.value, &kind, &old_names, &name));
            }
        }
    }

    fn set_namespace(&self, object: &mut Value) {
        if !CLUSTER_SCOPED.iter().any(|kind| object["kind"] == *kind) {
            object["metadata"]["namespace"] = self.namespace.into();
        }
        visit(object, "subjects", &mut |subject| {
            if subject["kind"] == "ServiceAccount" && subject["namespace"].is_null() {
                subject["namespace"] = self.namespace.into();
            }
        });
    }

    fn set_labels(&self, object: &mut Value) {
        let common =
            [("app.kubernetes.io/name", "piraeus-datastore"), ("app.kubernetes.io/instance", self.cluster_name)];
        let common = common.into_iter().chain(self.extra_label);
        let mut label = |labels: &mut Value| insert(labels, common.clone());
        insert(&mut object["metadata"]["labels"], common.clone().chain(METADATA_LABELS));
        let selector = if object["kind"] == "Service" { "spec/selector" } else { "spec/selector/matchLabels" };
        visit(object, selector, &mut label);
        visit(object, "spec/template/metadata/labels", &mut label);
        if object["kind"] == "Deployment" {
            visit(object, "spec/template/spec", &mut |pod| {
                PEER_SELECTORS.iter().for_each(|path| visit(pod, path, &mut label));
            });
        }
    }

    fn set_images(&self, object: &mut Value) {
        visit(object, "spec/template/spec/containers|initContainers/image", &mut |image| {
            // A registry's port would be cut off too, but no key has a slash.
            let key = image.as_str().filter(|image| !image.contains('/')).and_then(|i| i.split([':', '@']).next());
            if let Some(reference) = key.and_then(self.image) {
                *image = reference.into();
            }
        });
    }
}

fn follow_rename(object: &mut Value, kind: &str, old_names: &[String], name: &str) {
    let mut follow = |reference: &mut Value| {
        if old_names.iter().any(|old| reference == old) {
            *reference = name.into();
        }
    };
    for (_, path) in REFERENCES.iter().filter(|(referenced, _)| *referenced == kind) {
        visit(object, path, &mut follow);
    }
    visit(object, "subjects|roleRef", &mut |reference| {
        if reference["kind"] == kind {
            visit(reference, "name", &mut follow);
        }
    });
}

fn insert<'a>(labels: &mut Value, entries: impl IntoIterator<Item = (&'a str, &'a str)>) {
    if labels.is_null() {
        *labels = Map::new().into();
    }
    if let Value::Object(labels) = labels {
        labels.extend(entries.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
    }
}

/// Calls `found` on what exists at `path`, whose steps are `a/b` or `a|b`. A list stands for each of its entries.
fn visit(value: &mut Value, path: &str, found: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(|entry| visit(entry, path, found)),
        _ if path.is_empty() => found(value),
        _ => {
            let (step, rest) = path.split_once('/').unwrap_or((path, ""));
            for field in step.split('|') {
                value.get_mut(field).into_iter().for_each(|child| visit(child, rest, found));
            }
        }
    }
}
