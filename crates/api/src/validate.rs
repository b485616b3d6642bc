//! What a schema cannot check. The reconcilers and `nodeyard check` run the same rules.

use std::fmt::{self, Display};

pub trait Validate {
    /// Everything that is wrong with this object; empty when it is valid.
    fn problems(&self) -> Vec<Problem>;
}

/// One mistake in an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The path from the object's root, such as `spec.storagePools[1].name`.
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Display) -> Self {
        Self { field: field.into(), message: message.to_string() }
    }

    /// All of `problems` on one line, for a condition.
    pub fn join(problems: &[Self]) -> String {
        problems.iter().map(Self::to_string).collect::<Vec<_>>().join("; ")
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

impl std::error::Error for Problem {}
