//! Why the gate holds a node back.

use crate::Holder;
use crate::claim::CLAIMS;
use crate::drain::Obstacle;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} holds the node")]
    HeldByOther(Holder),
    #[error("the node's annotation {CLAIMS} cannot be read; remove it if nothing holds the node")]
    ClaimsUnreadable,
    #[error("{field} allows {limit} at a time, and no slot is free")]
    NoSlot { field: &'static str, limit: u32 },
    #[error("maxUnavailable allows {limit} to be cordoned or not ready, and that is used up")]
    TooManyUnavailable { limit: u32 },
    #[error(transparent)]
    Pod(#[from] Obstacle),
}

impl Refusal {
    /// The word for it in a status.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::HeldByOther(_) | Self::ClaimsUnreadable => "HeldByOther",
            Self::NoSlot { .. } | Self::TooManyUnavailable { .. } => "BudgetExhausted",
            Self::Pod(obstacle) => obstacle.reason(),
        }
    }

    /// Whether the node only waits for others to finish.
    pub fn is_queueing(&self) -> bool {
        matches!(self, Self::NoSlot { .. } | Self::TooManyUnavailable { .. })
    }
}
