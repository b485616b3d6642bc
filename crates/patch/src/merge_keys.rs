//! The lists that merge entry by entry, and the fields that identify their entries.
//!
//! `tests/kustomize/merge_keys.rs` generates the data from an API server's OpenAPI documents.

use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Default)]
pub(crate) struct Schema {
    /// Set on a list that merges. It is empty where the entries are scalars, and so their own key.
    pub keys: Option<Vec<String>>,
    /// The fields of a map, or of a list's entries, that lead to a list that merges.
    pub fields: BTreeMap<String, Schema>,
}

static NOTHING_MERGES: Schema = Schema { keys: None, fields: BTreeMap::new() };

static KINDS: LazyLock<Schema> = LazyLock::new(|| {
    let lists: BTreeMap<String, BTreeMap<String, Vec<String>>> =
        serde_json::from_str(include_str!("../data/merge-keys.json")).expect("the merge keys are generated as JSON");
    let mut kinds = Schema::default();
    for (kind, lists) in lists {
        for (path, keys) in lists {
            let steps = [kind.as_str()].into_iter().chain(path.split('.'));
            steps.fold(&mut kinds, |schema, step| schema.fields.entry(step.to_owned()).or_default()).keys = Some(keys);
        }
    }
    kinds
});

impl Schema {
    pub fn of_kind(kind: &str) -> &'static Self {
        KINDS.field(kind)
    }

    pub fn field(&self, name: &str) -> &Self {
        self.fields.get(name).unwrap_or(&NOTHING_MERGES)
    }
}
