//! Why a blueprint cannot be used.

#[derive(Clone, Debug, PartialEq, Eq)]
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
