//! YAML and JSON as Kubernetes' tools read them, within limits.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Maps and lists nest at most this deep.
pub const MAX_DEPTH: usize = 64;

/// What aliases may add to a document's scalars, in bytes.
const ALIASED_BYTES: usize = 16 << 20;

pub struct Limits {
    /// Of the text, and again of all scalars once aliases are expanded.
    pub bytes: usize,
    /// Maps, lists, keys and scalars, once aliases are expanded.
    pub nodes: usize,
    /// Nodes that aliases may add.
    pub aliased_nodes: usize,
}

impl Limits {
    /// etcd stores no object above 1.5 MiB.
    pub const PATCH: Self = Self { bytes: 2 << 20, nodes: 100_000, aliased_nodes: 50_000 };

    pub fn check_size(&self, bytes: usize) -> Result<(), Error> {
        let too_large = || Error { line: 1, message: format!("larger than the limit of {} MiB", self.bytes >> 20) };
        if bytes > self.bytes { Err(too_large()) } else { Ok(()) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Booleans {
    TrueAndFalse,
    /// Also `yes`, `no`, `on`, `off`, `y` and `n`, as kubectl reads them.
    Yaml11,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: u64,
    pub message: String,
}

/// The documents of `source` that are not empty.
pub fn values(source: &str, limits: &Limits, booleans: Booleans) -> Result<Vec<Value>, Error> {
    let mut values = documents(source, limits, booleans)?;
    values.iter_mut().for_each(make_whole_numbers_integers);
    Ok(values)
}

/// The documents of `source` that are not empty, as any type.
pub fn documents<T: DeserializeOwned>(source: &str, limits: &Limits, booleans: Booleans) -> Result<Vec<T>, Error> {
    limits.check_size(source.len())?;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: limits.nodes,
            max_events: 4 * limits.nodes,
            max_documents: limits.nodes,
            max_total_scalar_bytes: limits.bytes.min(source.len() + ALIASED_BYTES),
            max_merge_keys: limits.aliased_nodes,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: limits.aliased_nodes },
        legacy_octal_numbers: true,
        strict_booleans: booleans == Booleans::TrueAndFalse,
        emit_comments: false,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(source, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line().max(1));
        Error { line, message: error.render_with_formatter(&serde_saphyr::UserMessageFormatter) + hint(source, line) }
    })
}

/// Text from a web page often has no-break spaces, which cannot be seen. The parser may stumble only a line later.
fn hint(source: &str, line: u64) -> &'static str {
    let mut nearby = (1..).zip(source.lines()).filter(|(number, _)| (line - 1..=line).contains(number));
    if nearby.any(|(_, text)| text.contains('\u{a0}')) {
        "; replace the no-break space (U+00A0) there with a space"
    } else {
        ""
    }
}

/// Go writes `1.0` and `1e3` to JSON as integers, so the API server accepts them as such.
fn make_whole_numbers_integers(value: &mut Value) {
    const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers_integers),
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < LARGEST_EXACT) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}
