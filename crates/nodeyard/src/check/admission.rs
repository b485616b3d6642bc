//! Checks each object by itself, as the API server and then its reconciler would.

use std::collections::HashMap;

use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeyard_api::labels::{is_dns_subdomain, is_valid_key, is_valid_value};
use nodeyard_api::piraeus::CSI_DRIVER;
use nodeyard_api::validate::{Kind, Problem};
use nodeyard_storage::render::storage_class_problems;
use serde_json::{Value, json};

use super::schema::{self, Validator};
use crate::manifests::{Findings, Manifest, Severity};

/// API groups in which every kind is one of ours, so that an unknown one is a mistake.
const WHOLE_GROUPS: [&str; 2] = ["nodeyard.dev", "piraeus.io"];

struct Known {
    api_version: String,
    kind: String,
    is_namespaced: bool,
    schema: Value,
    problems: fn(Value) -> serde_json::Result<Vec<Problem>>,
}

impl Known {
    fn all() -> impl Iterator<Item = Self> {
        let storage_class = Self {
            api_version: "storage.k8s.io/v1".to_owned(),
            kind: "StorageClass".to_owned(),
            is_namespaced: false,
            schema: schema::of::<StorageClass>(),
            problems: |class| Ok(storage_class_problems(&serde_json::from_value(class)?)),
        };
        nodeyard_api::KINDS.iter().flat_map(Self::versions).chain([storage_class])
    }

    fn versions(kind: &Kind) -> impl Iterator<Item = Self> {
        let (crd, problems) = ((kind.crd)().spec, kind.problems);
        crd.versions.into_iter().map(move |version| {
            let mut schema = json!(version.schema)["openAPIV3Schema"].take();
            let fields = &mut schema["properties"];
            (fields["apiVersion"], fields["kind"], fields["metadata"]) =
                (json!({}), json!({}), schema::of::<ObjectMeta>());
            let api_version = format!("{}/{}", crd.group, version.name);
            Self {
                api_version,
                kind: crd.names.kind.clone(),
                is_namespaced: crd.scope == "Namespaced",
                schema,
                problems,
            }
        })
    }
}

pub struct Admitted {
    /// Valid objects of the kinds that we know, as the API server would store them, and all of other kinds.
    /// Of several valid ones with the same name, only the last is here.
    pub manifests: Vec<Manifest>,
    pub checked: usize,
    pub skipped: usize,
}

pub fn admit(manifests: Vec<Manifest>, findings: &mut Findings) -> Admitted {
    let kinds: Vec<_> = Known::all().collect();
    let mut validator = Validator::default();
    let mut admitted = Admitted { manifests: Vec::new(), checked: 0, skipped: 0 };
    let mut positions = HashMap::new();
    for mut manifest in manifests {
        let is_foreign_class = manifest.kind() == "StorageClass" && manifest.object["provisioner"] != CSI_DRIVER;
        let known =
            kinds.iter().find(|known| known.api_version == manifest.api_version() && known.kind == manifest.kind());
        let Some(known) = known.filter(|_| !is_foreign_class) else {
            if let Some((severity, problem)) = misnamed(&manifest, &kinds).filter(|_| !is_foreign_class) {
                findings.add(manifest.finding(severity, &problem));
            }
            admitted.skipped += 1;
            admitted.manifests.push(manifest);
            continue;
        };
        admitted.checked += 1;
        let problems = problems(&mut manifest.object, known, &mut validator);
        problems.iter().for_each(|problem| findings.add(manifest.finding(Severity::Error, problem)));
        if !problems.is_empty() || manifest.name().is_empty() {
            continue;
        }
        let namespace = known.is_namespaced.then(|| manifest.object["metadata"]["namespace"].to_string());
        let position =
            *positions.entry((&known.kind, namespace, manifest.name().to_owned())).or_insert(admitted.manifests.len());
        match admitted.manifests.get_mut(position) {
            Some(earlier) => {
                let problem =
                    Problem::new("metadata.name", "is used again later, and the later object replaces this one");
                findings.add(std::mem::replace(earlier, manifest).finding(Severity::Warning, &problem));
            }
            None => admitted.manifests.push(manifest),
        }
    }
    admitted
}

fn problems(object: &mut Value, known: &Known, validator: &mut Validator) -> Vec<Problem> {
    // The API server ignores a status that is applied.
    object.as_object_mut().map(|fields| fields.remove("status"));
    let mut problems = validator.run(object, &known.schema, "");
    // The rules assume the schema's types, but an unknown field does not get in their way.
    if problems.iter().all(|problem| problem.message.starts_with(schema::UNKNOWN_FIELD)) {
        problems.extend((known.problems)(object.clone()).unwrap_or_else(|error| vec![Problem::new("", error)]));
    }
    problems.extend(metadata_problems(&object["metadata"]));
    problems
}

fn metadata_problems(metadata: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    if metadata["name"].is_null() && metadata["generateName"].is_null() {
        problems.push(Problem::new("metadata.name", "is required"));
    } else if metadata["name"].as_str().is_some_and(|name| !is_dns_subdomain(name)) {
        problems.push(Problem::new("metadata.name", "must be a DNS name: lower-case letters, digits, '-' and '.'"));
    }
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        if !is_valid_key(key) || !value.as_str().is_none_or(is_valid_value) {
            problems.push(Problem::new(format!("metadata.labels.{key}"), "is not a valid label"));
        }
    }
    problems
}

/// What is wrong with a document that is of no kind that we know, if it looks as if it was meant to be.
fn misnamed(manifest: &Manifest, kinds: &[Known]) -> Option<(Severity, Problem)> {
    let (api_version, kind) = (manifest.api_version(), manifest.kind());
    let group = api_version.split('/').next().unwrap_or_default();
    let is_our_group = WHOLE_GROUPS.contains(&group);
    let error = |field, message: &str| Some((Severity::Error, Problem::new(field, message)));
    match kinds.iter().find(|known| known.kind == kind) {
        Some(known) => {
            let is_certain =
                api_version.is_empty() || known.api_version.split('/').next() == Some(group) || is_our_group;
            let severity = if is_certain { Severity::Error } else { Severity::Warning };
            Some((severity, Problem::new("apiVersion", format!("Nodeyard knows {kind} only as {}", known.api_version))))
        }
        None if is_our_group && !kind.is_empty() => error("kind", &format!("{group} has no such kind")),
        None if !is_our_group && !manifest.file_was_named() => None,
        None if !manifest.object.is_object() => {
            error("", "not a Kubernetes object; put several in a List, or part them with ---")
        }
        None if kind.is_empty() => error("kind", "is required"),
        None if api_version.is_empty() => error("apiVersion", "is required"),
        None => None,
    }
}
