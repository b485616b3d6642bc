//! JSON 6902 patches, with the liberties that kustomize takes.

use std::slice;

use json_patch::jsonptr::{Pointer, PointerBuf};
use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Error;
use crate::yaml::{Limits, MAX_DEPTH};

pub(crate) fn parse(operations: Value) -> Result<Vec<PatchOperation>, Error> {
    let read = |(index, operation): (usize, &Value)| {
        PatchOperation::deserialize(operation).map_err(|error| Error::Operation { index, message: error.to_string() })
    };
    operations.as_array().into_iter().flatten().enumerate().map(read).collect()
}

/// The same operations, on the value at `prefix`.
pub(crate) fn under(prefix: &[&str], mut operations: Vec<PatchOperation>) -> Vec<PatchOperation> {
    let prefix = PointerBuf::from_tokens(prefix.iter().copied());
    for operation in &mut operations {
        let (path, from) = pointers(operation);
        for pointer in from.into_iter().chain([path]) {
            *pointer = prefix.concat(pointer);
        }
    }
    operations
}

pub(crate) fn apply(object: &mut Value, operations: &[PatchOperation]) -> Result<(), Error> {
    // Kustomize keeps notes of its own there, so users count on being able to add an annotation to any object.
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.entry("annotations").or_insert_with(|| Map::new().into());
    }
    let mut size = Extent::of(object).bytes;
    for (index, operation) in operations.iter().enumerate() {
        apply_one(object, operation.clone(), &mut size).map_err(|message| Error::Operation { index, message })?;
    }
    if object.is_object() { Ok(()) } else { Err(Error::IdentityRemoved) }
}

fn apply_one(object: &mut Value, mut operation: PatchOperation, size: &mut usize) -> Result<(), String> {
    let written_path = operation.path().to_string();
    let inserts = matches!(operation, PatchOperation::Add(_) | PatchOperation::Copy(_));
    let (path, from) = pointers(&mut operation);
    *path = with_indexes_from_the_front(object, path, inserts);
    if let Some(from) = from {
        *from = with_indexes_from_the_front(object, from, false);
    }

    let placed = match &operation {
        PatchOperation::Add(add) => Some(&add.value),
        PatchOperation::Replace(replace) => Some(&replace.value),
        PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
            Some(from.resolve(&*object).map_err(|_| format!("{from} does not exist"))?)
        }
        PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
    };
    if let Some(extent) = placed.map(Extent::of) {
        *size += extent.bytes;
        if *size > Limits::PATCH.bytes || operation.path().count() + extent.depth > MAX_DEPTH {
            return Err(format!("{written_path}: the object would become too large or too deeply nested"));
        }
    }

    let in_map = operation.path().parent().is_some_and(|parent| parent.resolve(&*object).is_ok_and(Value::is_object));
    let operation = match operation {
        PatchOperation::Replace(r) if in_map => PatchOperation::Add(AddOperation { path: r.path, value: r.value }),
        PatchOperation::Test(test) if in_map && test.value.is_null() && test.path.resolve(&*object).is_err() => {
            return Ok(());
        }
        other => other,
    };
    json_patch::patch_unsafe(object, slice::from_ref(&operation)).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::InvalidPointer if in_map || !inserts => format!("{written_path} does not exist"),
        json_patch::PatchErrorKind::InvalidPointer => format!("{written_path}: its parent or position does not exist"),
        kind => format!("{written_path}: {kind}"),
    })
}

/// `path`, and `from` where there is one.
fn pointers(operation: &mut PatchOperation) -> (&mut PointerBuf, Option<&mut PointerBuf>) {
    match operation {
        PatchOperation::Add(add) => (&mut add.path, None),
        PatchOperation::Remove(remove) => (&mut remove.path, None),
        PatchOperation::Replace(replace) => (&mut replace.path, None),
        PatchOperation::Test(test) => (&mut test.path, None),
        PatchOperation::Move(MoveOperation { path, from }) | PatchOperation::Copy(CopyOperation { path, from }) => {
            (path, Some(from))
        }
    }
}

/// Index -1 is a list's last entry or, where an entry is inserted, the place after it.
fn with_indexes_from_the_front(object: &Value, pointer: &Pointer, inserts: bool) -> PointerBuf {
    let mut resolved = PointerBuf::new();
    for (step, token) in pointer.tokens().enumerate() {
        let from_the_back = token.encoded().strip_prefix('-').and_then(|digits| digits.parse::<usize>().ok());
        let index = from_the_back.and_then(|from_the_back| {
            let length = resolved.resolve(object).ok()?.as_array()?.len();
            (length + usize::from(inserts && step + 1 == pointer.count())).checked_sub(from_the_back)
        });
        resolved.push_back(index.map_or(token, |index| index.into()));
    }
    resolved
}

/// About how large a value is as JSON, and how deep. Copies can double either with each operation.
struct Extent {
    bytes: usize,
    depth: usize,
}

impl Extent {
    fn of(value: &Value) -> Self {
        let empty = Self { bytes: 8, depth: 0 };
        let add = |parent: Self, name: &str, child| {
            let child = Self::of(child);
            Self { bytes: parent.bytes + name.len() + child.bytes, depth: parent.depth.max(child.depth + 1) }
        };
        match value {
            Value::Object(fields) => fields.iter().fold(empty, |parent, (name, child)| add(parent, name, child)),
            Value::Array(items) => items.iter().fold(empty, |parent, child| add(parent, "", child)),
            _ => Self { bytes: empty.bytes + crate::text(value).len(), depth: 0 },
        }
    }
}
