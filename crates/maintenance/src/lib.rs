//! The gate in front of every action that takes a node out of service, and the draining that follows a grant.
//!
//! A system takes a [`Turn`] at the [`Gate`], asks a [`Round`] for each node that it wants, and has the turn write the
//! granted claims. It gives a node back with [`claim::release`].

pub mod claim;
pub mod drain;
mod edit;
mod gate;

pub use claim::{Claim, Holder, Purpose};
pub use edit::NodeEdit;
pub use gate::{Gate, Limits, Refusal, Request, Round, Turn};
