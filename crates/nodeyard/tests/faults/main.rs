//! The fault matrix: each workflow runs undisturbed, and then with faults at its writes, and must end the same.
//! See `docs/fault-matrix.md`.

mod fault;
mod lane;
mod ledger;
mod matrix;
mod namesake;
mod outcome;
mod saboteur;
mod trial;
mod witness;
mod workflows;

// The other test binaries' fixtures, of which this one needs a part.
#[expect(dead_code)]
#[path = "../upgrade/fleet.rs"]
mod fleet;
#[path = "../storage/replicas.rs"]
mod replicas;
#[expect(dead_code)]
#[path = "../storage/site.rs"]
mod site;

use clap::Parser;

use crate::matrix::Options;

/// One workflow of each system, since each needs an undisturbed run first.
const SAMPLE: &str = "--sample=1\n--lanes=2\n--workflow=rollout,evacuation,growth";

/// A seeded sample, unless `cargo xtask faults` has put its arguments in `NODEYARD_FAULTS`, one a line.
#[tokio::test(flavor = "multi_thread")]
async fn every_workflow_ends_as_if_undisturbed() -> anyhow::Result<()> {
    let arguments = std::env::var("NODEYARD_FAULTS").unwrap_or_else(|_| SAMPLE.into());
    matrix::run(&Options::parse_from(["cargo xtask faults"].into_iter().chain(arguments.lines()))).await
}
