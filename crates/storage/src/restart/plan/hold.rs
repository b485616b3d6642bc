//! Why a restart waits, or is not over.

use std::fmt::Display;

use nodeyard_maintenance::Refusal;

use super::Health;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// One word, for programs.
    pub reason: &'static str,
    pub message: String,
    /// Whether a person is called once it has lasted too long. A queue and a closed window call nobody.
    pub can_stall: bool,
}

impl Hold {
    pub fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string(), can_stall: true }
    }

    /// It names nobody, or every wave would rewrite the status of every satellite that is left.
    pub fn queued() -> Self {
        Self::new("RestartQueued", "the restart waits for its turn").calm()
    }

    pub fn restarting() -> Self {
        Self::new("Restarting", "the satellite's new pod has yet to be ready and connected to LINSTOR")
    }

    /// What is wrong with a satellite that was restarted. `None` if it is up.
    pub(super) fn of(health: &Health) -> Option<Self> {
        Some(match health {
            Health::Up => return None,
            Health::Replacing | Health::NotStarted(None) | Health::NotReady(None) | Health::Disconnected => {
                Self::restarting()
            }
            Health::NotStarted(Some(cause)) | Health::NotReady(Some(cause)) => Self::failed(cause),
            Health::WrongVersion => Self::failed("its version is not exactly the controller's"),
        })
    }

    fn failed(cause: &str) -> Self {
        Self::new(
            FAILED,
            format!("the satellite does not recover from its restart: {cause}; correct or undo the change"),
        )
    }

    pub(super) fn is_failure(&self) -> bool {
        self.reason == FAILED
    }

    #[must_use]
    pub(super) fn calm(self) -> Self {
        Self { can_stall: false, ..self }
    }

    #[must_use]
    pub(super) fn about(self, node: &str) -> Self {
        Self { message: format!("node {node}: {}", self.message), ..self }
    }
}

const FAILED: &str = "RestartFailed";

impl From<Refusal> for Hold {
    fn from(refusal: Refusal) -> Self {
        Self { can_stall: !refusal.is_intended(), ..Self::new(refusal.reason(), refusal) }
    }
}
