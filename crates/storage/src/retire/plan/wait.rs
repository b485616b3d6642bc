//! Why a retirement waits, in words for the person on call.

use std::fmt::{self, Display};

use nodeyard_linstor::health::Doubt;
use nodeyard_linstor::{ConnectionStatus, Name};

use super::record::MOVE;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// `None` if it is the node that waits.
    pub volume: Option<Name>,
    pub cause: Cause,
}

/// Reads on from the name of the volume, or from "the node".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("is {0} in LINSTOR; its satellite has to come online, or the node has to be down")]
    NodeNotOnline(ConnectionStatus),
    #[error("is being evacuated by LINSTOR itself, which is left alone; `linstor node restore` hands it to Nodeyard")]
    EvacuatedByAdmin,
    #[error("waits for LINSTOR to see its satellite go offline")]
    StillConnected,

    #[error("has no other pool to go to that has room and keeps its placement rules")]
    Nowhere,
    #[error("could not be placed on, or replicated to, {}; that will be tried again", .0.iter().map(Name::as_str).collect::<Vec<_>>().join(", "))]
    TargetsFailed(Vec<Name>),
    #[error("does not use DRBD, so it cannot be copied")]
    NoDrbd,
    #[error("has the only whole copy of snapshot {0} here, and LINSTOR cannot copy it now")]
    LastSnapshot(Name),
    #[error("has its last good copy here")]
    LastGoodCopy,
    #[error("has no proven copy elsewhere, and the one here {0}")]
    NoGoodCopy(Doubt),
    #[error("would be left without a majority of good copies")]
    WouldLoseQuorum,
    #[error("is in use here; drain the node")]
    InUse,
    #[error(
        "has a new replica on {0} that cannot safely be kept or removed; bring its node or link back, or delete it"
    )]
    CannotBackOut(Name),
    #[error("has a property {MOVE} that cannot be read; delete it")]
    RecordUnreadable,

    #[error("is being moved off {0} first")]
    MovingElsewhere(Name),
    #[error("waits for {0}, which has another copy, to come out of maintenance")]
    PeerInMaintenance(Name),
    #[error("waits to be attached on another node")]
    Reattaching,
    #[error("waits for its turn")]
    Queued,
    #[error("waits for its new replica on {0} to connect")]
    Connecting(Name),
    /// In steps of ten, so that status is not rewritten on every reading.
    #[error("is being copied to {to} ({percent}%)")]
    Copying { to: Name, percent: u8 },
    #[error("waits for its snapshots to be copied")]
    CopyingSnapshots,
    #[error("waits for a second reading to confirm its other copies")]
    Proving,
    #[error("is being deleted here")]
    Deleting,
}

impl Cause {
    /// The word for it in a status, if it will not pass by itself.
    pub fn obstacle(&self) -> Option<&'static str> {
        match self {
            Self::NodeNotOnline(_) | Self::RecordUnreadable => Some("StorageUnknown"),
            Self::EvacuatedByAdmin => Some("HeldByOther"),
            Self::Nowhere | Self::TargetsFailed(_) | Self::NoDrbd | Self::LastSnapshot(_) => Some("NowhereToEvacuate"),
            Self::LastGoodCopy | Self::NoGoodCopy(_) | Self::CannotBackOut(_) => Some("LastHealthyReplica"),
            Self::WouldLoseQuorum => Some("WouldLoseQuorum"),
            Self::InUse => Some("VolumeInUse"),
            _ => None,
        }
    }

    /// Whether an evacuation should not even begin. A volume in use waits for the drain that follows.
    pub fn forbids_start(&self) -> bool {
        self.obstacle().is_some() && *self != Self::InUse
    }
}

impl Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.volume.as_deref().unwrap_or("the node"), self.cause)
    }
}
