//! Strategic merge.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::mem;

use serde_json::{Map, Value};

use crate::merge_keys::Schema;
use crate::{Error, Object, Options, Refusal, make_values_text, text};

const DIRECTIVE: &str = "$patch";

/// Directives of kubectl's, of which kustomize knows only the first.
const DIRECTIVE_PREFIXES: [&str; 4] = [DIRECTIVE, "$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"];

/// Merges `patch` into `object`, which becomes null if the patch deletes it.
pub(crate) fn apply(object: &mut Object, patch: &Map<String, Value>, options: Options) -> Result<(), Error> {
    let Object { value: object, may_repeat_keys, .. } = object;
    let schema = Schema::of_kind(text(&object["kind"]));
    let identity = [
        ("", "apiVersion", false),
        ("", "kind", options.allow_kind_change),
        ("/metadata", "name", options.allow_name_change),
        ("/metadata", "namespace", false),
    ];
    let kept = identity.into_iter().filter(|(.., may_change)| !may_change);
    let kept: Vec<_> =
        kept.map(|(parent, field, _)| (parent, field, object.pointer(&format!("{parent}/{field}")).cloned())).collect();

    *object = merge_map(object.take(), patch, schema, &Path::Root)?;
    if mem::take(may_repeat_keys) {
        drop_repeated_entries(object, schema);
    }

    for (parent, field, value) in kept {
        match (object.pointer_mut(parent), value) {
            (Some(Value::Object(parent)), Some(value)) => parent.insert(field.to_owned(), value),
            (Some(Value::Object(parent)), None) => parent.remove(field),
            _ => None,
        };
    }
    Ok(())
}

/// On its way to a target, a patch's labels and annotations pass through maps of plain text.
pub(crate) fn for_target(patch: &Map<String, Value>) -> Result<Cow<'_, Map<String, Value>>, Error> {
    let mut patch = Cow::Borrowed(patch);
    for field in ["labels", "annotations"] {
        let Some(given) = patch.get("metadata").and_then(|metadata| metadata.get(field)) else { continue };
        let mut entries = given.as_object().cloned().unwrap_or_default();
        if let Some((key, _)) = entries.iter().find(|(_, value)| value.is_null()) {
            return Err(Error::Refused { path: format!("metadata.{field}[{key}]"), reason: Refusal::NullAsText });
        }
        make_values_text(&mut entries);
        if let Some(Value::Object(metadata)) = patch.to_mut().get_mut("metadata") {
            metadata.remove(field);
            metadata.extend((!entries.is_empty()).then(|| (field.to_owned(), entries.into())));
        }
    }
    Ok(patch)
}

/// Null stands for a field that is absent, in `current` and in the result.
fn merge(current: Value, patch: &Value, schema: &Schema, path: &Path) -> Result<Value, Error> {
    if !current.is_null() && !patch.is_null() && shape(&current) != shape(patch) {
        return Err(path.error(format!("this is {}, but the patch has {}", shape(&current), shape(patch))));
    }
    match (patch, &schema.keys) {
        (Value::Object(fields), _) => merge_map(current, fields, schema, path),
        (Value::Array(entries), Some(keys)) => merge_list(current, entries, keys, schema, path),
        (Value::Array(_), None) => match find_directive(patch) {
            Some(directive) => Err(path.refuse(Refusal::StrayDirective(directive.to_owned()))),
            None => Ok(patch.clone()),
        },
        // Kustomize keeps the quotes of the value that it overwrites: `false` over `"true"` gives `"false"`.
        (Value::Bool(_) | Value::Number(_), _) if current.as_str().is_some_and(needs_quotes) => {
            Ok(patch.to_string().into())
        }
        _ => Ok(patch.clone()),
    }
}

fn merge_map(current: Value, patch: &Map<String, Value>, schema: &Schema, path: &Path) -> Result<Value, Error> {
    let mut merged = match (Directive::of(patch.get(DIRECTIVE), path)?, current) {
        (Directive::Delete, _) => return Ok(Value::Null),
        (Directive::Merge, Value::Object(current)) => current,
        _ => Map::new(),
    };
    for (name, value) in patch.iter().filter(|(name, _)| *name != DIRECTIVE) {
        if is_directive(name) {
            return Err(path.refuse(Refusal::StrayDirective(name.clone())));
        }
        let current = merged.remove(name).unwrap_or_default();
        let value = merge(current, value, schema.field(name), &Path::Field(path, name))?;
        if !value.is_null() {
            merged.insert(name.clone(), value);
        }
    }
    Ok(merged.into())
}

fn merge_list(current: Value, patch: &[Value], keys: &[String], schema: &Schema, path: &Path) -> Result<Value, Error> {
    let is_list_directive =
        |entry: &&Value| entry.as_object().is_some_and(|e| e.len() == 1 && e.contains_key(DIRECTIVE));
    let (directives, entries): (Vec<_>, Vec<_>) = patch.iter().partition(is_list_directive);
    let is_plain = !current.is_null() && entries.iter().all(|entry| entry.get(DIRECTIVE).is_none());
    if !directives.is_empty() && !is_plain {
        return Err(path.refuse(Refusal::ListDirective));
    }
    let mut existing = match (Directive::of(directives.first().map(|entry| &entry[DIRECTIVE]), path)?, current) {
        (Directive::Delete, _) => return Ok(Value::Null),
        (Directive::Merge, Value::Array(existing)) => existing,

        _ => Vec::new(),
    };
    let mut positions: HashMap<Key, Vec<usize>> = HashMap::new();
    for (position, entry) in existing.iter().enumerate() {
        positions.entry(Key::of(entry, keys)).or_default().push(position);
    }
    let mut all_keys: HashSet<Key> = positions.keys().cloned().collect();
    all_keys.extend(entries.iter().map(|entry| Key::of(entry, keys)));
    let qualified: HashSet<&str> = all_keys.iter().filter(|key| key.second.is_some()).map(|key| &*key.first).collect();

    let mut front = Vec::new();
    let mut seen = HashMap::new();
    for entry in entries {
        if let Some(key) = keys.first().filter(|key| entry[key].is_null() || entry[key] == "") {
            return Err(path.refuse(Refusal::MissingKey(key.clone())));
        }
        let key = Key::of(entry, keys);
        let path = Path::Entry(path, &key.first);
        let is_ambiguous = qualified.contains(&*key.first) && all_keys.contains(&Key { second: None, ..key.clone() });
        let deletes_vaguely = entry[DIRECTIVE] == "delete" && key.second.is_none() && !qualified.is_empty();
        if let [_, second] = keys
            && (is_ambiguous || deletes_vaguely)
        {
            return Err(path.refuse(Refusal::PartialKey(second.clone())));
        }
        match (seen.insert(key.clone(), entry), positions.get(&key).map(Vec::as_slice)) {
            (Some(earlier), _) if earlier == entry && key.second.is_none() => {}
            (None, None) => front.push(merge(Value::Null, entry, schema, &path)?),
            (None, Some(_)) if entry[DIRECTIVE] == "replace" => return Err(path.refuse(Refusal::ReplaceInEntry)),
            (None, Some(&[position])) => {
                let merged = merge(existing[position].take(), entry, schema, &path)?;
                // An entry that the patch names moves to the front, unless it takes two fields to name it.
                if key.second.is_some() {
                    existing[position] = merged;
                } else {
                    front.push(merged);
                }
            }
            (None, Some(repeats)) if entry[DIRECTIVE] == "delete" => {
                repeats.iter().for_each(|&position| existing[position] = Value::Null);
            }
            _ => return Err(path.refuse(Refusal::RepeatedEntry)),
        }
    }
    Ok(front.into_iter().chain(existing).filter(|entry| !entry.is_null()).collect())
}

/// Of two entries with one key, which a JSON patch can add, any later merge keeps the last in the place of the first.
fn drop_repeated_entries(value: &mut Value, schema: &Schema) {
    match (value, &schema.keys) {
        (Value::Array(entries), Some(keys)) => {
            let mut positions = HashMap::new();
            for mut entry in mem::take(entries) {
                drop_repeated_entries(&mut entry, schema);
                match positions.entry(Key::of(&entry, keys)) {
                    Entry::Occupied(first) => entries[*first.get()] = entry,
                    Entry::Vacant(position) => {
                        position.insert(entries.len());
                        entries.push(entry);
                    }
                }
            }
        }
        (Value::Object(fields), _) => {
            for (name, schema) in &schema.fields {
                fields.get_mut(name).into_iter().for_each(|field| drop_repeated_entries(field, schema));
            }
        }
        _ => {}
    }
}

/// What identifies an entry of a list: a name, or a port's number and protocol.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    first: String,
    second: Option<String>,
}

impl Key {
    fn of(entry: &Value, keys: &[String]) -> Self {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Self {
            first: plain(keys.first().and_then(|key| entry.get(key)).unwrap_or(entry)),
            second: keys.get(1).and_then(|key| entry.get(key)).map(plain),
        }
    }
}

enum Directive {
    Merge,
    Replace,
    Delete,
}

impl Directive {
    fn of(value: Option<&Value>, path: &Path) -> Result<Self, Error> {
        let Some(value) = value else { return Ok(Self::Merge) };
        match text(value) {
            "merge" => Ok(Self::Merge),
            "replace" => Ok(Self::Replace),
            "delete" => Ok(Self::Delete),
            _ => Err(path.error(format!("`$patch` is delete, replace or merge, not {value}"))),
        }
    }
}

fn is_directive(field: &str) -> bool {
    DIRECTIVE_PREFIXES.iter().any(|prefix| field.starts_with(prefix))
}

fn find_directive(value: &Value) -> Option<&str> {
    match value {
        Value::Array(items) => items.iter().find_map(find_directive),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, value)| if is_directive(name) { Some(name.as_str()) } else { find_directive(value) }),
        _ => None,
    }
}

fn needs_quotes(text: &str) -> bool {
    matches!(text, "" | "true" | "false" | "yes" | "no") || text.parse::<f64>().is_ok()
}

fn shape(value: &Value) -> &'static str {
    match value {
        Value::Object(_) => "a map",
        Value::Array(_) => "a list",
        _ => "a single value",
    }
}

/// Where in the object the merge is, such as `spec.containers[app].env`.
enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Entry(&'a Path<'a>, &'a str),
}

impl Path<'_> {
    fn error(&self, message: String) -> Error {
        Error::Merge { path: self.to_string(), message }
    }

    fn refuse(&self, reason: Refusal) -> Error {
        Error::Refused { path: self.to_string(), reason }
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("the top level"),
            Self::Field(Self::Root, name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Entry(parent, key) => write!(f, "{parent}[{key}]"),
        }
    }
}
