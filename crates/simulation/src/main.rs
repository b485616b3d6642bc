//! Runs the real planners through random histories, and judges them by where the data really is.
//!
//! ```text
//! faults --> outages --> model of LINSTOR and DRBD --view--> operator --> planners (work/) --> claims, outages
//!                                 +--------------truth--------------> referee <------------------+
//! ```
//!
//! Only the controllers' I/O is imitated. A history depends on nothing but its seed.

mod apps;
mod blindness;
mod faults;
mod history;
mod kubernetes;
mod operator;
mod outages;
#[cfg(test)]
mod recordings;
mod referee;
mod scene;
mod work;
mod world;

use std::process::ExitCode;

use clap::Parser;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::blindness::Blindness;
use crate::referee::Counts;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// How many histories to run
    #[arg(long, default_value_t = 10_000)]
    histories: u64,
    /// The seed of the first; the others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Hide something from the gate, to see histories fail
    #[arg(long)]
    blind_to: Option<Blindness>,
    /// Print every event
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let Options { histories, seed, blind_to, trace } = Options::parse();
    let (mut total, mut failed) = (Counts::default(), 0);
    for seed in (seed..).take(histories.try_into().unwrap_or(usize::MAX)) {
        let verdict = history::run(seed, blind_to, trace);
        verdict.breaches.iter().chain(&verdict.losses).for_each(|event| println!("seed {seed}: {event}"));
        failed += u64::from(!verdict.breaches.is_empty());
        total.absorb(verdict.counts);
    }
    println!("{total}{failed} of {histories} histories failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the simulation makes only valid objects")
}
