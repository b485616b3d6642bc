//! How a running pod template differs from a rendered one, leaving out what the API server fills in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::Value;

/// Fields that the API server sets when a template leaves them out, and their values.
const DEFAULTS: [(&str, &str); 18] = [
    ("apiVersion", "v1"),
    ("defaultMode", "420"),
    ("divisor", "0"),
    ("dnsPolicy", "ClusterFirst"),
    ("failureThreshold", "3"),
    ("imagePullPolicy", "IfNotPresent"),
    ("periodSeconds", "10"),
    ("protocol", "TCP"),
    ("restartPolicy", "Always"),
    ("schedulerName", "default-scheduler"),
    ("scheme", "HTTP"),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
    ("timeoutSeconds", "1"),
    ("resources", "{}"),
    ("securityContext", "{}"),
];
/// A copy of `serviceAccountName`.
const ALIAS: &str = "serviceAccount";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Within the pod template, such as `spec.containers[linstor-csi].image`.
    pub path: String,
    pub running: Option<Value>,
    pub rendered: Option<Value>,
}

pub fn between(running: &Value, rendered: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", running, rendered, &mut found);
    found
}

fn compare(path: &str, running: &Value, rendered: &Value, found: &mut Vec<Difference>) {
    if let (Value::Object(a), Value::Object(b)) = (running, rendered) {
        for field in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
            if b.contains_key(field) || !is_filled_in(field, &running[field]) {
                let path = if path.is_empty() { field.clone() } else { format!("{path}.{field}") };
                compare(&path, &running[field], &rendered[field], found);
            }
        }
    } else if let Some((a, b)) = entries(path, running).zip(entries(path, rendered)) {
        for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
            let [running, rendered] = [&a, &b].map(|side| side.get(key).copied().unwrap_or(&Value::Null));
            compare(&format!("{path}[{key}]"), running, rendered, found);
        }
    } else if !is_same(running, rendered) {
        let [running, rendered] = [running, rendered].map(|side| Some(side.clone()).filter(|side| !side.is_null()));
        found.push(Difference { path: path.into(), running, rendered });
    }
}

/// A list of objects by their keys, or by position if they have none.
fn entries<'a>(path: &str, list: &'a Value) -> Option<BTreeMap<String, &'a Value>> {
    let list = list.as_array().filter(|list| list.iter().all(Value::is_object))?;
    let key = match path.rsplit('.').next() {
        Some("volumeMounts") => "mountPath",
        Some("ports") => "containerPort",
        Some("tolerations") => "key",
        _ => "name",
    };
    let keyed: BTreeMap<_, _> = list.iter().map(|entry| (text(&entry[key]), entry)).collect();
    let by_position = || list.iter().enumerate().map(|(index, entry)| (index.to_string(), entry)).collect();
    Some(if keyed.len() == list.len() { keyed } else { by_position() })
}

fn is_filled_in(field: &str, value: &Value) -> bool {
    field == ALIAS || DEFAULTS.contains(&(field, &text(value)))
}

/// The API server drops what is empty, and stores a quantity as text.
fn is_same(running: &Value, rendered: &Value) -> bool {
    text(running) == text(rendered) || (running.is_null() && matches!(&*text(rendered), "[]" | "{}"))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.running, &self.rendered) {
            (Some(running), Some(rendered)) => write!(f, "{}: {running} -> {rendered}", self.path),
            (None, Some(rendered)) => write!(f, "{}: add {rendered}", self.path),
            (_, None) => write!(f, "{}: remove", self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_and_order_are_no_difference() {
        let running = json!({"dnsPolicy": "ClusterFirst", "hostIPC": true, "containers": [
            {"name": "b", "image": "old", "imagePullPolicy": "Always", "resources": {"limits": {"cpu": "1"}}},
            {"name": "a", "resources": {}},
        ]});
        let rendered = json!({"tolerations": [], "containers": [
            {"name": "a", "args": ["x"]},
            {"name": "b", "image": "new", "resources": {"limits": {"cpu": 1}}},
        ]});
        let lines: Vec<_> = between(&running, &rendered).iter().map(ToString::to_string).collect();
        let expected = [
            r#"containers[a].args: add ["x"]"#,
            r#"containers[b].image: "old" -> "new""#,
            "containers[b].imagePullPolicy: remove",
            "hostIPC: remove",
        ];
        assert_eq!(lines, expected);
    }
}
