//! Why a blueprint or a pool cannot be acted on.

use nodeyard_runtime::view::SecretError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
    /// Whether it lasts until someone acts.
    pub needs_person: bool,
}

impl Fault {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), needs_person: true }
    }

    /// One that may well go by itself.
    pub fn passing(reason: &'static str, message: impl Into<String>) -> Self {
        Self { needs_person: false, ..Self::new(reason, message) }
    }
}

impl From<SecretError> for Fault {
    fn from(error: SecretError) -> Self {
        Self::new(error.reason(), error.to_string())
    }
}
