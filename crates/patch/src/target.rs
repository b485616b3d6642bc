//! Which objects a patch applies to.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use nodeyard_api::selector::Selector;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Error, Object, text};

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

/// The first five fields are regular expressions that must match the whole value. An empty field matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub label_selector: String,
    pub annotation_selector: String,
}

impl Target {
    pub fn of(kind: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    pub(crate) fn named_by(body: &Map<String, Value>) -> Result<Self, Error> {
        let field = |name| body.get(name).unwrap_or(&Value::Null);
        let (group, version) = split_api_version(field("apiVersion"));
        let target = Self {
            group: group.to_owned(),
            version: version.to_owned(),
            namespace: text(&field("metadata")["namespace"]).to_owned(),
            ..Self::of(text(field("kind")), text(&field("metadata")["name"]))
        };
        if target.kind.is_empty() || target.name.is_empty() { Err(Error::Anonymous) } else { Ok(target) }
    }

    fn patterns(&self) -> [(&'static str, &str); 5] {
        let Self { group, version, kind, name, namespace, .. } = self;
        [("group", group), ("version", version), ("kind", kind), ("name", name), ("namespace", namespace)]
    }

    fn selectors(&self) -> [(&'static str, &str); 2] {
        [("labelSelector", &self.label_selector), ("annotationSelector", &self.annotation_selector)]
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = self.patterns().into_iter().chain(self.selectors()).filter(|(_, value)| !value.is_empty());
        let fields: Vec<_> = given.map(|(field, value)| format!("{field}: {value:?}")).collect();
        write!(f, "{{{}}}", fields.join(", "))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Matcher {
    target: Target,
    /// For each of the target's patterns; `None` where comparing text does the same, as it nearly always does.
    regexes: [Option<Regex>; 5],
    selectors: [Option<Selector>; 2],
    exact: bool,
}

impl Matcher {
    pub fn patterns(target: Target) -> Result<Self, Error> {
        let mut matcher = Self::literally(target);
        for (regex, (field, pattern)) in matcher.regexes.iter_mut().zip(matcher.target.patterns()) {
            if !pattern.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                let compiled =
                    RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
                let message = || format!("{pattern:?} is not a regular expression, or is too large a one");
                *regex = Some(compiled.map_err(|_| Error::Target { field, message: message() })?);
            }
        }
        for (selector, (field, source)) in matcher.selectors.iter_mut().zip(matcher.target.selectors()) {
            if !source.is_empty() {
                let parsed = source.parse::<Selector>();
                *selector = Some(parsed.map_err(|error| Error::Target { field, message: error.to_string() })?);
            }
        }
        Ok(matcher)
    }

    pub fn literally(target: Target) -> Self {
        Self { target, regexes: Default::default(), selectors: Default::default(), exact: false }
    }

    /// Here an empty group or version is one that the object must have, too.
    pub fn exactly(target: Target) -> Self {
        Self { exact: true, ..Self::literally(target) }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn is_exact(&self) -> bool {
        self.exact
    }

    pub fn matches(&self, object: &Object) -> bool {
        let (group, version) = split_api_version(&object.value["apiVersion"]);
        if self.exact && (group, version) != (&self.target.group, &self.target.version) {
            return false;
        }
        let names = [object.name(), object.original_name()];
        let candidates: [&[&str]; 5] = [&[group], &[version], &[object.kind()], &names, &[namespace(object)]];
        let mut patterns = self.target.patterns().into_iter().zip(&self.regexes).zip(candidates);
        let mut selectors = self.selectors.iter().zip(["labels", "annotations"]);
        patterns.all(|(((_, pattern), regex), values)| match regex {
            Some(regex) => values.iter().any(|value| regex.is_match(value)),
            None => pattern.is_empty() || values.contains(&pattern),
        }) && selectors.all(|(selector, field)| selector.as_ref().is_none_or(|s| s.matches(&strings(object, field))))
    }
}

fn split_api_version(api_version: &Value) -> (&str, &str) {
    let api_version = text(api_version);
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Kustomize takes an object without a namespace to be in `default`, unless it knows that the kind has none.
fn namespace(object: &Object) -> &str {
    match (object.kind(), text(&object.value["metadata"]["namespace"])) {
        ("ClusterRole" | "ClusterRoleBinding" | "CSIDriver", _) => "",
        (_, "") => "default",
        (_, namespace) => namespace,
    }
}

fn strings(object: &Object, field: &str) -> BTreeMap<String, String> {
    let entries = object.value["metadata"][field].as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}
