//! The `nodeyard` command.

mod check;
mod cluster;
mod console;
mod crds;
mod drain;
mod logs;
mod manifests;
mod plan;
mod render;
mod run;
mod status;

use std::io::{ErrorKind, Write, stdout};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Show nodes, rollouts and storage: what waits, on what, and since when
    Status(status::Options),
    /// Show what would happen, in which order and what blocks it, now or after applying files. Changes nothing
    Plan(Box<plan::Options>),
    /// Take a node out of service through the gate, and wait until it is safely drained
    Drain(drain::Options),
    /// Give back a node that was drained
    Release(drain::Target),
    /// Run the operator
    Run(Box<run::Options>),
    /// Print the custom resource definitions as YAML
    Crds,
    /// Validate manifests, without a cluster
    Check(manifests::Files),
    /// Print the objects that the storage system would apply for the Piraeus resources and Nodes given
    Render(render::Options),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Cli { cluster, command } = Cli::parse();
    let outcome = match command {
        Command::Status(options) => cluster::block_on(status::status(&cluster, options)),
        Command::Plan(options) => cluster::block_on(plan::plan(&cluster, *options)),
        Command::Drain(options) => cluster::block_on(drain::drain(&cluster, options)),
        Command::Release(target) => cluster::block_on(drain::release(&cluster, target)),
        Command::Run(options) => cluster::block_on(run::run(&cluster, *options)),
        Command::Crds => crds::print(),
        Command::Check(files) => check::check(&files),
        Command::Render(options) => render::render(options),
        Command::Completions { shell } => completions(shell),
    };
    match outcome {
        Err(error) if !reader_left(&error) => {
            format!("error: {error:#}").lines().for_each(|line| eprintln!("{}", console::printable(line)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nodeyard", &mut script);
    Ok(stdout().write_all(&script)?)
}

/// As with `nodeyard crds | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
