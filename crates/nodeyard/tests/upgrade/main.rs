//! Driver upgrades and the gate, on the real control plane, with the real binary.

mod cordons;
mod eviction;
mod failure;
mod fleet;
mod gate;
mod install;
mod limits;
mod nvidia;
mod process;
mod rollout;
