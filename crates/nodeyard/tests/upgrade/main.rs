//! Driver upgrades on the real control plane, with the real binary.

mod cordons;
mod eviction;
mod failure;
mod fleet;
mod limits;
mod nvidia;
mod process;
mod rollout;
