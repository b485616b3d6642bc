//! Paced satellite restarts: a change reaches the satellites through the gate, and stops at the first that does not
//! recover.

mod plan;

pub use self::plan::{
    Batches, Controller, ControllerState, Drain, Fleet, Health, Hold, Plan, Satellite, holder, pauses_io, plan, waves,
};
