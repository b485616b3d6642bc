//! Measures Nodeyard on the test bed, beside a peer and beside the floor: a script that makes only the necessary
//! calls. Each contender is a process of its own, on a fresh cluster.

mod meter;
mod report;
mod upgrade;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Build without optimization, to try the benchmark out; the figures then mean nothing
    #[arg(long, global = true)]
    dev: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Roll a driver across nodes that have 4 workload pods each, draining every one
    Upgrade(upgrade::Options),
    #[command(hide = true)]
    UpgradeFloor(upgrade::floor::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Cli::parse().command {
        Command::Upgrade(options) => upgrade::run(&options).await,
        Command::UpgradeFloor(options) => upgrade::floor::run(options).await,
    }
}

/// A program that was built along with this one.
fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}
