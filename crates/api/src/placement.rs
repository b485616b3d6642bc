//! Which nodes a pod may be placed on: node selectors, required affinity and tolerations.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, Taint, Toleration};

use crate::labels::LabelLookup;
use crate::selector::{Requirement, Selector, SelectorError};

/// A `nodeSelector` and a required node affinity, which must both hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMatcher {
    labels: Selector,
    any_of: Option<Vec<Term>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Term {
    labels: Selector,
    names: Vec<NodeSelectorRequirement>,
}

impl NodeMatcher {
    pub fn new<'a>(
        node_selector: impl IntoIterator<Item = &'a BTreeMap<String, String>>,
        affinity: Option<&NodeSelector>,
    ) -> Result<Self, SelectorError> {
        let labels = Selector::from_labels(node_selector.into_iter().flatten())?;
        Ok(Self { labels, any_of: affinity.map(terms).transpose()? })
    }

    pub fn matches(&self, name: &str, labels: &impl LabelLookup) -> bool {
        let has_name = |field: &NodeSelectorRequirement| {
            field.values.iter().flatten().any(|value| value == name) == (field.operator == "In")
        };
        let holds = |term: &Term| term.labels.matches(labels) && term.names.iter().all(has_name);
        self.labels.matches(labels) && self.any_of.as_ref().is_none_or(|terms| terms.iter().any(holds))
    }
}

fn terms(affinity: &NodeSelector) -> Result<Vec<Term>, SelectorError> {
    let mut terms = Vec::new();
    for term in &affinity.node_selector_terms {
        let expressions = term.match_expressions.as_deref().unwrap_or_default();
        let names = term.match_fields.clone().unwrap_or_default();
        for field in &names {
            if field.key != "metadata.name" {
                return Err(SelectorError::Key(field.key.clone()));
            }
            if !matches!(field.operator.as_str(), "In" | "NotIn") {
                return Err(SelectorError::Operator(field.operator.clone()));
            }
        }
        // To the scheduler an empty term matches no node.
        if !(expressions.is_empty() && names.is_empty()) {
            let labels = expressions
                .iter()
                .map(|e| Requirement::new(&e.key, &e.operator, e.values.as_deref().unwrap_or_default()))
                .collect::<Result<_, _>>()?;
            terms.push(Term { labels, names });
        }
    }
    Ok(terms)
}

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let is_any_or = |field: &Option<String>, value: &str| field.as_deref().is_none_or(|f| f.is_empty() || f == value);
    is_any_or(&toleration.effect, &taint.effect)
        && is_any_or(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists") || text(&toleration.value) == text(&taint.value))
}

/// Whether `taint` lets a DaemonSet with these tolerations start a pod, counting those that Kubernetes adds to it.
pub fn daemon_set_tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    let built_in = matches!(
        (taint.key.strip_prefix("node.kubernetes.io/"), taint.effect.as_str()),
        (_, "PreferNoSchedule")
            | (Some("not-ready" | "unreachable"), "NoExecute")
            | (
                Some("disk-pressure" | "memory-pressure" | "pid-pressure" | "unschedulable" | "network-unavailable"),
                "NoSchedule"
            )
    );
    built_in || tolerations.iter().any(|toleration| tolerates(toleration, taint))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::labels::Labels;

    #[test]
    fn terms_are_alternatives_and_an_empty_one_matches_nothing() {
        let affinity = from_value(json!({"nodeSelectorTerms": [
            {},
            {"matchExpressions": [{"key": "disk", "operator": "Exists"}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]},
        ]}));
        let matcher = NodeMatcher::new(None, Some(&affinity.unwrap())).unwrap();
        assert!(matcher.matches("a", &Labels::from_iter([("disk", "ssd")])));
        assert!(matcher.matches("b", &Labels::default()));
        assert!(!matcher.matches("a", &Labels::default()));
    }

    #[test]
    fn a_daemon_set_tolerates_a_cordon_and_what_it_names() {
        let taint = |key: &str| from_value(json!({"key": key, "value": "x", "effect": "NoSchedule"})).unwrap();
        let tolerations: Vec<Toleration> =
            from_value(json!([{"key": "gpu", "operator": "Exists"}, {"key": "team", "value": "y"}])).unwrap();
        assert!(daemon_set_tolerates(&tolerations, &taint("node.kubernetes.io/unschedulable")));
        assert!(daemon_set_tolerates(&tolerations, &taint("gpu")));
        assert!(!daemon_set_tolerates(&tolerations, &taint("team")));
    }
}
