//! What a schema cannot check. The reconcilers and `nodeyard check` run the same rules.

use std::fmt::{self, Display};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub trait Validate {
    /// Everything that is wrong with this object; empty when it is valid.
    fn problems(&self) -> Vec<Problem>;
}

/// A kind's schema and rules, for code that handles all kinds alike.
pub struct Kind {
    pub crd: fn() -> CustomResourceDefinition,
    pub problems: fn(Value) -> serde_json::Result<Vec<Problem>>,
}

impl Kind {
    pub const fn of<K: CustomResourceExt + DeserializeOwned + Validate>() -> Self {
        Self { crd: K::crd, problems: |object| serde_json::from_value::<K>(object).map(|object| object.problems()) }
    }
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

    /// Blames `field` for an error in `result`.
    pub fn at<T>(field: impl Into<String>, result: Result<T, impl Display>) -> Result<T, Self> {
        result.map_err(|error| Self::new(field, error))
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
