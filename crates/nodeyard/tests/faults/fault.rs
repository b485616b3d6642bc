//! What can go wrong, and where.

use std::fmt::{self, Display};

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// The write is made, and the operator is killed before it hears of that
    Kill,
    /// The write is made, and the connection closes with no reply
    LostReply,
    /// The write and the next two requests to its server get a 429
    Throttled,
    /// The same with a 500
    ServerError,
    /// Each watch falls behind by its own time, and lists are as old as they may be
    StaleReads,
    /// The watches go silent, break, and cannot be resumed
    DroppedWatches,
    /// The API server cannot be reached for a while
    ApiDown,
    /// LINSTOR or Harvester cannot be reached for a while
    BackendDown,
    /// The workflow's resource is replaced by a copy with a new UID
    Recreated,
    /// What is about to be deleted is replaced by a stranger of the same name
    Namesake,
    /// The API server is killed and started again
    ApiRestart,
    /// The leader is frozen, and woken once its successor has finished
    Frozen,
}

impl Fault {
    /// Whether it takes a quarter of a minute.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::ApiRestart | Self::Frozen)
    }

    pub fn can_strike(self, write: &Write) -> bool {
        self != Self::Namesake || (write.server != Server::Linstor && write.deleted().is_some())
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Kubernetes,
    Linstor,
    Harvester,
}

/// One write, told in a way that holds from run to run, however it interleaves with writes to other objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub server: Server,
    pub method: String,
    /// Without the random parts of names.
    pub path: String,
    /// It is 1 until such a write has succeeded.
    pub number: usize,
}

impl Write {
    /// How much of the end of the path is not the deleted object's.
    pub fn deleted(&self) -> Option<&'static str> {
        if self.method == "DELETE" { Some("") } else { Some("/eviction").filter(|end| self.path.ends_with(end)) }
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}#{}", self.method, self.path, self.number)
    }
}
