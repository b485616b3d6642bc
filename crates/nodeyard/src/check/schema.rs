//! What the API server does with an object and its OpenAPI schema: drop nulls, fill in defaults, validate.

use std::collections::{HashMap, HashSet};

use nodeyard_api::validate::Problem;
use regex::Regex;
use serde_json::{Map, Value};

pub const UNKNOWN_FIELD: &str = "unknown field";

#[derive(Default)]
pub struct Validator {
    patterns: HashMap<String, Option<Regex>>,
    problems: Vec<Problem>,
}

impl Validator {
    /// `path` says where `value` is in its object.
    pub fn run(&mut self, value: &mut Value, schema: &Value, path: &str) -> Vec<Problem> {
        let outer = std::mem::take(&mut self.problems);
        self.value(value, schema, path);
        std::mem::replace(&mut self.problems, outer)
    }

    fn report(&mut self, path: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(path, message.into()));
    }

    fn value(&mut self, value: &mut Value, schema: &Value, path: &str) {
        if let Some(message) = wrong_type(value, schema) {
            return self.report(path, message);
        }
        if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
            let allowed: Vec<_> = allowed.iter().filter(|one| !one.is_null()).map(Value::to_string).collect();
            self.report(path, format!("must be one of {}, not {value}", allowed.join(", ")));
        }
        match value {
            Value::Object(fields) => self.map(fields, schema, path),
            Value::Array(entries) => self.list(entries, schema, path),
            Value::String(text) => self.text(text, schema, path),
            Value::Number(number) => self.number(number.as_f64().unwrap_or_default(), schema, path),
            _ => {}
        }
    }

    fn map(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str) {
        let child = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let known = schema["properties"].as_object();
        let schema_of = |name: &str| known.and_then(|known| known.get(name)).or(schema.get("additionalProperties"));
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true || known.is_none();

        fields.retain(|name, value| !value.is_null() || schema_of(name).is_none());
        for (name, field) in known.into_iter().flatten().filter(|(_, field)| !field["default"].is_null()) {
            fields.entry(name).or_insert_with(|| field["default"].clone());
        }
        for name in strings(&schema["required"]).filter(|name| !fields.contains_key(*name)) {
            self.report(&child(name), "is required");
        }
        self.bounds(fields.len() as f64, [&schema["minProperties"], &schema["maxProperties"]], path, " entries");
        for (name, value) in fields {
            match schema_of(name) {
                Some(schema) => self.value(value, schema, &child(name)),
                None if is_open => {}
                None => self.report(&child(name), unknown_field(name, known)),
            }
        }
    }

    fn list(&mut self, entries: &mut [Value], schema: &Value, path: &str) {
        self.bounds(entries.len() as f64, [&schema["minItems"], &schema["maxItems"]], path, " entries");
        let mut seen = HashSet::new();
        for (index, entry) in entries.iter_mut().enumerate() {
            let path = format!("{path}[{index}]");
            self.value(entry, &schema["items"], &path);
            let identity = match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => entry.to_string(),
                Some("map") => {
                    let keys =
                        strings(&schema["x-kubernetes-list-map-keys"]).map(|key| format!("{key} {}", entry[key]));
                    keys.collect::<Vec<_>>().join(", ")
                }
                _ => continue,
            };
            if let Some(identity) = seen.replace(identity) {
                self.report(&path, format!("{identity} is listed twice"));
            }
        }
    }

    fn text(&mut self, text: &str, schema: &Value, path: &str) {
        self.bounds(text.chars().count() as f64, [&schema["minLength"], &schema["maxLength"]], path, " characters");
        if let Some(pattern) = schema["pattern"].as_str() {
            let regex = self.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
            if regex.as_ref().is_some_and(|regex| !regex.is_match(text)) {
                self.report(path, format!("must match {pattern}"));
            }
        }
    }

    fn number(&mut self, number: f64, schema: &Value, path: &str) {
        self.bounds(number, [&schema["minimum"], &schema["maximum"]], path, "");
        if schema["format"] == "int32" {
            self.bounds(number, [&i32::MIN.into(), &i32::MAX.into()], path, "");
        }
    }

    fn bounds(&mut self, amount: f64, [least, most]: [&Value; 2], path: &str, unit: &str) {
        let verb = if unit.is_empty() { "be" } else { "have" };
        if let Some(least) = least.as_f64().filter(|least| amount < *least) {
            self.report(path, format!("must {verb} at least {least}{unit}"));
        }
        if let Some(most) = most.as_f64().filter(|most| amount > *most) {
            self.report(path, format!("must {verb} at most {most}{unit}"));
        }
    }
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let (fits, expected) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_number() || value.is_string(), "a number or text")
        }
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    let found = match value {
        _ if fits => return None,
        Value::Object(_) => "a map".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Bool(_) | Value::Number(_) if expected == "text" => format!("{value}; put the value in quotes"),
        _ => value.to_string(),
    };
    Some(format!("must be {expected}, but YAML reads it as {found}"))
}

fn unknown_field(name: &str, known: Option<&Map<String, Value>>) -> String {
    let likeness = |known: &String| strsim::jaro(&known.to_lowercase(), &name.to_lowercase());
    let candidates = known.into_iter().flat_map(Map::keys).map(|known| (likeness(known), known));
    match candidates.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.8.., known)) => format!("{UNKNOWN_FIELD}; did you mean {known}?"),
        _ => UNKNOWN_FIELD.to_owned(),
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The schema of one of Kubernetes' own types.
pub fn of<T: schemars::JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
