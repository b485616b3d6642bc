//! The values of node and pool properties on one Kubernetes Node.

use nodeyard_api::piraeus::{ExpandFrom, MetadataMap, NodeField, NodeProperty};
use nodeyard_linstor::Properties;
use nodeyard_runtime::Meta;

/// Where two give the same key, the later wins. A field path that `Validate` refuses gives nothing.
pub fn resolve(properties: &[NodeProperty], node: &Meta) -> Properties {
    let mut resolved = Properties::new();
    for property @ NodeProperty { name, value, .. } in properties {
        if !value.is_empty() {
            resolved.insert(name.clone(), value.clone());
        } else if let Some(from) = &property.value_from {
            let found = field(&from.node_field_ref, node).or((!property.optional).then_some(""));
            resolved.extend(found.map(|value| (name.clone(), value.to_owned())));
        } else if let Some(from) = &property.expand_from {
            resolved.extend(expand(name, from, node));
        }
    }
    resolved
}

fn field<'a>(path: &str, node: &'a Meta) -> Option<&'a str> {
    match NodeField::parse(path)? {
        NodeField::Name => Some(&node.name),
        NodeField::Namespace => Some(""),
        NodeField::Uid => Some(&node.uid),
        NodeField::Entry(MetadataMap::Labels, key) => node.labels.get(key),
        NodeField::Entry(MetadataMap::Annotations, key) => node.annotations.get(key),
        NodeField::Entries(..) => None,
    }
}

fn expand(name: &str, from: &ExpandFrom, node: &Meta) -> Vec<(String, String)> {
    let (entries, prefix) = match NodeField::parse(&from.node_field_ref) {
        Some(NodeField::Entries(MetadataMap::Labels, prefix)) => (&node.labels, prefix),
        Some(NodeField::Entries(MetadataMap::Annotations, prefix)) => (&node.annotations, prefix),
        _ => return Vec::new(),
    };
    let matches = entries.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
    let fill = |template: &str, (key, value): (&str, &str)| template.replace("$1", key).replace("$2", value);
    if from.name_template.is_empty() {
        let values: Vec<_> = matches.map(|entry| fill(&from.value_template, entry)).collect();
        return vec![(name.to_owned(), values.join(&from.delimiter))];
    }
    matches
        .map(|entry| (format!("{name}{}", fill(&from.name_template, entry)), fill(&from.value_template, entry)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn missing_empty_and_unmatched_keys_differ() {
        let node: Meta = from_value(json!({"labels": {"empty": "", "role/b": "$1", "role/a": "x"}})).unwrap();
        let label = |key| json!({"nodeFieldRef": format!("metadata.labels['{key}']")});
        let all =
            |prefix| json!({"nodeFieldRef": label(prefix)["nodeFieldRef"], "valueTemplate": "$1=$2", "delimiter": ","});
        let properties: Vec<_> = from_value(json!([
            {"name": "missing", "valueFrom": label("other")},
            {"name": "skipped", "valueFrom": label("other"), "optional": true},
            {"name": "empty", "valueFrom": label("empty"), "optional": true},
            {"name": "joined", "expandFrom": all("role/*")},
            {"name": "unmatched", "expandFrom": all("other/*"), "optional": true},
        ]))
        .unwrap();
        let expected = json!({"missing": "", "empty": "", "joined": "a=x,b=$1", "unmatched": ""});
        assert_eq!(json!(resolve(&properties, &node)), expected);
    }
}
