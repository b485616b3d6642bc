//! The `nodeyard` command.

mod check;
mod cluster;
mod crds;
mod logs;
mod manifests;
mod render;
mod run;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// One Kubernetes operator for the whole life of a node.
#[derive(Parser)]
#[command(name = "nodeyard", version)]
struct Cli {
    #[command(flatten)]
    cluster: cluster::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Options>),
    /// Print the custom resource definitions as YAML
    Crds,
    /// Validate manifests, without a cluster
    Check(manifests::Files),
    /// Print the objects that the storage system would apply for the Piraeus resources and Nodes given
    Render(render::Options),
}

fn main() -> ExitCode {
    let Cli { cluster, command } = Cli::parse();
    let outcome = match command {
        Command::Run(options) => cluster::block_on(run::run(&cluster, *options)),
        Command::Crds => crds::print(),
        Command::Check(files) => check::check(&files),
        Command::Render(options) => render::render(options),
    };
    match outcome {
        Err(error) if !reader_left(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// As with `nodeyard crds | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
