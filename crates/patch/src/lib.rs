//! Patches for Kubernetes objects, as kustomize applies them.
//!
//! A [`Patch`] is a strategic merge or a JSON 6902 patch, with the [`Target`] that picks its objects. Where kustomize
//! would silently drop or destroy something, applying gives [`Error::Refused`] instead.

mod error;
mod json6902;
mod merge;
mod merge_keys;
mod target;
pub mod yaml;

use std::borrow::Cow;

use json_patch::PatchOperation;
use serde_json::{Map, Value, json};

pub use crate::error::{Error, Refusal};
use crate::target::Matcher;
pub use crate::target::Target;

/// An object being patched. It still answers to the name that it started with after a patch renames it.
#[derive(Clone, Debug)]
pub struct Object {
    pub value: Value,
    original_name: String,
    /// Only a JSON patch can give two entries of a list the same key, which the next merge undoes.
    may_repeat_keys: bool,
}

impl Object {
    pub fn new(value: Value) -> Self {
        Self { original_name: text(&value["metadata"]["name"]).to_owned(), value, may_repeat_keys: false }
    }

    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    pub fn original_name(&self) -> &str {
        &self.original_name
    }
}

/// Whether a strategic merge may give its own name or kind to the objects that it targets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub allow_name_change: bool,
    pub allow_kind_change: bool,
}

#[derive(Clone, Debug)]
pub struct Patch {
    body: Body,
    matcher: Matcher,
    options: Options,
}

#[derive(Clone, Debug)]
enum Body {
    Merge(Map<String, Value>),
    Operations(Vec<PatchOperation>),
}

impl Patch {
    /// Reads YAML or JSON: a map is a strategic merge, a list is JSON 6902.
    pub fn parse(source: &str, target: Option<Target>, options: Options) -> Result<Self, Error> {
        // To kustomize an unquoted `yes` is text in a merge, and true in a list of operations.
        let body = match only_document(source, yaml::Booleans::TrueAndFalse)? {
            Value::Object(body) => Body::Merge(body),
            Value::Array(_) => Body::Operations(json6902::parse(only_document(source, yaml::Booleans::Yaml11)?)?),
            _ => return Err(Error::NotAPatch),
        };
        let own_target = match &body {
            Body::Merge(body) => Some(Target::named_by(body)?),
            Body::Operations(_) => None,
        };
        let matcher = match (target, own_target) {
            (Some(target), _) => Matcher::patterns(target)?,
            (None, Some(own)) => Matcher::exactly(own),
            (None, None) => return Err(Error::NoTarget),
        };
        Ok(Self { body, matcher, options })
    }

    /// Changes nothing. It matches what `target` does or, if that is missing or invalid, everything.
    pub fn empty(target: Option<Target>) -> Self {
        let matcher = target.and_then(|target| Matcher::patterns(target).ok());
        let matcher = matcher.unwrap_or_else(|| Matcher::literally(Target::default()));
        Self { body: Body::Operations(Vec::new()), matcher, options: Options::default() }
    }

    /// A strategic merge of `template` into the pod template of a workload.
    pub fn pod_template(kind: &str, name: &str, template: Value) -> Self {
        Self {
            body: Body::Merge(Map::from_iter([("spec".to_owned(), json!({"template": template}))])),
            matcher: Matcher::literally(Target::of(kind, name)),
            options: Options::default(),
        }
    }

    /// Turns a patch written for a Pod into one on the pod template of a workload.
    pub fn into_pod_template(self, kind: &str, name: &str) -> Self {
        let body = match self.body {
            Body::Merge(mut pod) => {
                pod.retain(|field, _| field == "metadata" || field == "spec");
                if let Some(Value::Object(metadata)) = pod.get_mut("metadata") {
                    metadata.remove("name");
                }
                return Self::pod_template(kind, name, pod.into());
            }
            Body::Operations(operations) => Body::Operations(json6902::under(&["spec", "template"], operations)),
        };
        Self { body, matcher: Matcher::literally(Target::of(kind, name)), options: Options::default() }
    }

    /// The target as it was given or, without one, as the body names it.
    pub fn target(&self) -> &Target {
        self.matcher.target()
    }

    /// Whether the body names its own object. Kustomize fails if that object does not exist.
    pub fn is_untargeted(&self) -> bool {
        self.matcher.is_exact()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.matcher.matches(object)
    }

    /// Patches or removes every object that matches, and returns how many did. After an error, discard `objects`.
    pub fn apply(&self, objects: &mut Vec<Object>) -> Result<usize, Error> {
        let mut matched = 0;
        for object in objects.iter_mut().filter(|object| self.matches(object)) {
            matched += 1;
            match &self.body {
                Body::Merge(body) => {
                    let body = if self.is_untargeted() { Cow::Borrowed(body) } else { merge::for_target(body)? };
                    merge::apply(object, &body, self.options)?;
                }
                Body::Operations(operations) => {
                    json6902::apply(&mut object.value, operations)?;
                    object.may_repeat_keys = true;
                }
            }
            if !object.value.is_null() && (object.kind().is_empty() || object.name().is_empty()) {
                return Err(Error::IdentityRemoved);
            }
            tidy_annotations(&mut object.value);
        }
        objects.retain(|object| !object.value.is_null());
        for (index, object) in objects.iter().enumerate() {
            if objects[..index].iter().any(|other| (other.kind(), other.name()) == (object.kind(), object.name())) {
                return Err(Error::NameTaken { kind: object.kind().to_owned(), name: object.name().to_owned() });
            }
        }
        Ok(matched)
    }
}

fn only_document(source: &str, booleans: yaml::Booleans) -> Result<Value, Error> {
    let mut documents = yaml::values(source, &yaml::Limits::PATCH, booleans)?;
    match documents.len() {
        0 | 1 => documents.pop().ok_or(Error::NotAPatch),
        count => Err(Error::SeveralDocuments(count)),
    }
}

/// Kustomize keeps notes of its own among the annotations, and writes them all back as text.
fn tidy_annotations(object: &mut Value) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let Some(Value::Object(annotations)) = metadata.get_mut("annotations") else { return };
    make_values_text(annotations);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
}

fn make_values_text(map: &mut Map<String, Value>) {
    for value in map.values_mut().filter(|value| value.is_boolean() || value.is_number()) {
        *value = value.to_string().into();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
