//! The parts of LINSTOR's objects that Nodeyard uses. Replies leave out what is empty.

/// An enum for words that LINSTOR spells in varying case, and adds to between versions.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
        #[serde(from = "String")]
        pub enum $name {
            $($variant,)*
            Other(String),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other(text) => text,
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                $(if text.eq_ignore_ascii_case($text) {
                    return Self::$variant;
                })*
                Self::Other(text)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

mod node;
mod pool;
mod replica;
mod resource;

pub use node::*;
pub use pool::*;
pub use replica::*;
pub use resource::*;

words! {
    /// A flag of a node, replica, definition or snapshot.
    Flag {
        Delete = "DELETE",
        DrbdDelete = "DRBD_DELETE",
        Evacuate = "EVACUATE",
        Evicted = "EVICTED",
        Inactive = "INACTIVE",
        Diskless = "DISKLESS",
        TieBreaker = "TIE_BREAKER",
        DiskAddRequested = "DISK_ADD_REQUESTED",
        DiskAdding = "DISK_ADDING",
        DiskRemoveRequested = "DISK_REMOVE_REQUESTED",
        DiskRemoving = "DISK_REMOVING",
        Successful = "SUCCESSFUL",
    }
}
