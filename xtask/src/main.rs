//! The project's chores. Each builds what it needs and then becomes that program, so Ctrl-C reaches it directly.

mod assets;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

const USAGE: &str = "\
Usage: cargo xtask <COMMAND>

Commands:
  test [ARGS]    Run the tests on a real control plane; ARGS go to `cargo test`
  faults [ARGS]  Run the whole fault matrix, or a part; see `cargo xtask faults --help`
  demo [--keep]  Watch Nodeyard at work on a local cluster
  bench <NAME>   Measure Nodeyard against its peers; see `cargo xtask bench --help`
  manifests      Generate the chart's CRDs and deploy/ anew
  assets         Print the directory with the control plane's programs, for KUBEBUILDER_ASSETS";

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let task = match args[..] {
        ["test", ..] => test,
        ["faults", ..] => faults,
        ["demo", ..] => demo,
        ["bench", ..] => bench,
        ["manifests"] => manifests,
        ["assets"] => return assets::gather().map(|dir| say(dir.display())),
        ["help" | "--help" | "-h"] => return Ok(say(USAGE)),
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    };
    let assets = assets::gather()?;
    let mut command = task(&args[1..])?;
    Err(command.env("KUBEBUILDER_ASSETS", assets).exec()).with_context(|| format!("running {command:?}"))
}

fn say(text: impl std::fmt::Display) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn test(args: &[&str]) -> Result<Command> {
    let picks_packages = args.iter().any(|arg| arg.starts_with("-p") || arg.starts_with("--package"));
    let mut command = cargo("test");
    command.args((!picks_packages).then_some("--workspace")).args(args);
    Ok(command)
}

fn faults(args: &[&str]) -> Result<Command> {
    let mut command = test(&["--test=faults", "--", "--nocapture"])?;
    command.env("NODEYARD_FAULTS", args.join("\n"));
    Ok(command)
}

/// The test that finds them stale can also write them.
fn manifests(_: &[&str]) -> Result<Command> {
    let mut command = test(&["--quiet", "--test=offline", "generated_manifests"])?;
    command.env("UPDATE_MANIFESTS", "1");
    Ok(command)
}

fn demo(args: &[&str]) -> Result<Command> {
    // For an example of the whole workspace Cargo picks the features that it picks for the tests, so the two share
    // every compiled dependency.
    run(cargo("build").args(["--workspace", "--bin=nodeyard", "--example=demo"]))?;
    let built = target_dir()?.join("debug");
    let mut command = Command::new(built.join("examples/demo"));
    command.arg("--nodeyard").arg(built.join("nodeyard")).args(args);
    Ok(command)
}

fn bench(args: &[&str]) -> Result<Command> {
    let (profile, selection) = if args.contains(&"--dev") {
        ("debug", ["--workspace", "--bins", "--examples"])
    } else {
        ("release", ["--release", "--package=nodeyard", "--package=nodeyard-bench"])
    };
    run(cargo("build").args(selection))?;
    let mut command = Command::new(target_dir()?.join(profile).join("nodeyard-bench"));
    command.args(args);
    Ok(command)
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand);
    // `cargo run` describes this package in the environment, and build scripts rerun when such variables change.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("running {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
}

/// This program is `<target>/debug/xtask`.
fn target_dir() -> Result<PathBuf> {
    env::current_exe()?.ancestors().nth(2).map(Path::to_owned).context("xtask is not in a target directory")
}
