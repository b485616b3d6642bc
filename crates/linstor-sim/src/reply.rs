use serde_json::{Value, json};

const WARNING: i64 = i64::MIN;
const ERROR: i64 = i64::MIN >> 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub body: Value,
}

/// Both sides are answers; `Err` only ends a handler early.
pub(crate) type Handled<T = Response> = Result<T, Response>;

pub(crate) fn entry(ret_code: i64, message: impl Into<String>) -> Value {
    json!({"ret_code": ret_code, "message": message.into()})
}

pub(crate) fn warning_entry(code: i64, message: impl Into<String>) -> Value {
    entry(WARNING | code, message)
}

pub(crate) fn error_entry(code: i64, message: impl Into<String>) -> Value {
    entry(ERROR | code, message)
}

pub(crate) fn ok(body: impl Into<Value>) -> Response {
    Response { status: 200, body: body.into() }
}

pub(crate) fn done(message: &str) -> Response {
    ok(vec![entry(3, message)])
}

pub(crate) fn created(message: &str) -> Response {
    ok(vec![entry(1, message)]).with_status(201)
}

pub(crate) fn nothing_to_delete(what: &str) -> Response {
    ok(vec![warning_entry(3000, format!("Deletion of '{what}' had no effect."))])
}

pub(crate) fn error(code: i64, message: impl Into<String>) -> Response {
    let status = if (300..400).contains(&code) { 404 } else { 500 };
    Response { status, body: json!([error_entry(code, message)]) }
}

/// What a call gives that waited in vain for a satellite.
pub(crate) fn satellite_timed_out() -> Response {
    error(998, "Exception thrown.")
}

impl Response {
    pub(crate) fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn and(mut self, entries: impl IntoIterator<Item = Value>) -> Self {
        if let Value::Array(all) = &mut self.body {
            all.extend(entries);
        }
        self
    }
}

/// LINSTOR leaves out fields that are null, and most empty lists and maps.
pub(crate) fn sparse(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|name, value| match value {
            Value::Null => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty() || name == "state",
            _ => true,
        });
    }
    object
}
