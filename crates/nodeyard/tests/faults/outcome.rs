//! What a trial is judged by, with all that differs by chance left out.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use json_patch::PatchOperation;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

/// Marks an object that a fault made in place of another.
pub const STAND_IN: &str = "testbed.nodeyard.dev/stand-in";

const LONGEST_REPORT: usize = 12;

/// Fields that tell of the way to a state, or that are a digest of something random.
const INCIDENTAL: [&str; 9] = [
    "managedFields",
    "resourceVersion",
    "generation",
    "observedGeneration",
    "controller-revision-hash",
    "pod-template-generation",
    "deprecated.daemonset.template.generation",
    "nodeyard.dev/inputs",
    STAND_IN,
];

/// Kubernetes' copy of `spec.unschedulable`. If it fails to update it, it tries again only when the node next changes.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

static RANDOM: LazyLock<[(Regex, &str); 9]> = LazyLock::new(|| {
    [
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uid>"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"),
        (r"127(\.\d+){3}(:\d+)?", "<address>"),
        // A trial's pool, one of its machines, a hash that covers its name, and where a VM was put.
        (r"pool\d+", "<pool>"),
        (r"<pool>-\w{8}\b", "<machine>"),
        (r"^[bcdfghjklmnpqrstvwxz2456789]{8}$", "<revision>"),
        (r"host-[abc]\b", "<host>"),
        // The start of a UID, in a name.
        (r"-[0-9a-f]{8}\b", "-<uid>"),
        // What Kubernetes appends to a `generateName`.
        (r"-[bcdfghjklmnpqrstvwxz2456789]{5}\b", "-*"),
    ]
    .map(|(pattern, placeholder)| (Regex::new(pattern).expect("the pattern is valid"), placeholder))
});

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Count {
    pub created: i32,
    pub deleted: i32,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    /// By kind and name. Names that differ only by chance share an entry.
    state: BTreeMap<String, Vec<Value>>,
    counts: BTreeMap<String, Count>,
}

impl Outcome {
    pub fn add_state(&mut self, name: &str, mut content: Value) {
        scrub(&mut content);
        let namesakes = self.state.entry(steady(name)).or_default();
        namesakes.push(content);
        namesakes.sort_by_cached_key(Value::to_string);
    }

    pub fn count(&mut self, name: &str) -> &mut Count {
        self.counts.entry(steady(name)).or_default()
    }

    /// One line for each of the first places where it is not as `expected`.
    pub fn differences(&self, expected: &Self, uncounted: &[String]) -> Vec<String> {
        let [found, expected] = [self, expected].map(|outcome| {
            let mut outcome = json!(outcome);
            uncounted.iter().for_each(|name| outcome["counts"][steady(name)] = Value::Null);
            outcome
        });
        let describe = |change: &PatchOperation| {
            let at = |whole: &Value| whole.pointer(change.path().as_str()).map_or("absent".into(), Value::to_string);
            format!("{} is {:.300}, not {:.300}", change.path().as_str().replace("~1", "/"), at(&found), at(&expected))
        };
        json_patch::diff(&expected, &found).iter().take(LONGEST_REPORT).map(describe).collect()
    }
}

/// `text` with a placeholder for each random part.
pub fn steady(text: &str) -> String {
    RANDOM.iter().fold(text.into(), |text, (pattern, placeholder)| pattern.replace_all(&text, *placeholder).into())
}

fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = steady(text),
        Value::Array(items) => {
            items.retain(|item| item["key"] != CORDON_TAINT || item["timeAdded"].is_null());
            items.iter_mut().for_each(scrub);
        }
        Value::Object(fields) => {
            fields.values_mut().for_each(scrub);
            let is_emptied = |key: &str, value: &Value| {
                (key == "annotations" && *value == json!({})) || (key == "taints" && *value == json!([]))
            };
            fields.retain(|key, value| !INCIDENTAL.contains(&key.as_str()) && !is_emptied(key, value));
        }
        _ => {}
    }
}
