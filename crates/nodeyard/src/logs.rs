//! The operator's log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(id = "logs")]
pub struct Options {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
    /// [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

impl Options {
    pub fn install(&self) {
        // Libraries stay silent: kube logs whole replies that it cannot decode, and those may be Secrets.
        let ours = Targets::new().with_target("nodeyard", self.log_level);
        let (lines, on_terminal) = (tracing_subscriber::fmt::layer().with_writer(stderr), stderr().is_terminal());
        let lines = match self.log_format.unwrap_or(if on_terminal { Format::Text } else { Format::Json }) {
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            Format::Text => lines.with_ansi(on_terminal).boxed(),
        };
        tracing_subscriber::registry().with(ours).with(lines).init();
    }
}
