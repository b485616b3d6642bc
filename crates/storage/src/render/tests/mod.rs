mod cluster;
mod nodes;
mod satellite;

use nodeyard_patch::yaml::{self, Booleans, Limits};
use serde::de::DeserializeOwned;
use serde_json::Value;

fn parse<T: DeserializeOwned>(source: &str) -> T {
    serde_json::from_value(yaml::values(source, &Limits::PATCH, Booleans::Yaml11).unwrap().remove(0)).unwrap()
}

fn value(source: &str) -> Value {
    parse(source)
}

#[track_caller]
fn object<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

/// The entry of `list` with this name, or null.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|entry| entry["name"] == name).unwrap_or(&Value::Null)
}

/// One field of each entry of `list`.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap_or_default()).collect()
}
