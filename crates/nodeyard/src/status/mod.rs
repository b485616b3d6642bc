//! `nodeyard status`.
//!
//! Each system has a module that turns its objects into a [`Part`] of the report. To add one, list it in [`gather`].

mod layout;
mod maintenance;
mod nodes;
mod oncall;
mod part;
mod pools;
mod report;
mod storage;
#[cfg(test)]
mod tests;
mod upgrades;

use std::io::{Write, stdout};
use std::time::Duration;

use jiff::Timestamp;
use nodeyard_api::harvester::HarvesterBlueprint;

pub use self::maintenance::maintenance_wait;
use self::part::Part;
use self::report::Report;
use crate::cluster;
use crate::console::{self, Format, Screen, Session, SessionOptions};

/// A look costs no request, since the session watches what it has once read.
const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "status")]
pub struct Options {
    /// Keep it up to date until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The form of the report
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    session: SessionOptions,
}

pub async fn status(cluster: &cluster::Options, options: Options) -> anyhow::Result<()> {
    let session = Session::open(cluster, &options.session).await?;
    let mut last = None;
    loop {
        let (report, screen) = (gather(&session).await, Screen::of_stdout());
        let content = Some(console::json(&report.content)?);
        let text = match (options.output, screen.height.filter(|_| options.watch)) {
            (Format::Text, Some(height)) => frame(&report, screen, height),
            _ if content == last => String::new(),
            (Format::Text, None) => format!("{}{}", last.map_or("", |_| "\n"), layout::page(&report, screen)),
            (Format::Json, _) => console::json(&report)?,
        };
        stdout().write_all(text.as_bytes())?;
        stdout().flush()?;
        if !options.watch {
            return Ok(());
        }
        last = content;
        tokio::time::sleep(REFRESH).await;
    }
}

pub async fn waits(session: &Session) -> Vec<console::Wait> {
    gather(session).await.content.waits
}

/// The sections are shown in this order.
async fn gather(session: &Session) -> Report {
    let now = Timestamp::now();
    let (nodes, upgrades, pools, storage, maintenance, blueprints, oncall) = tokio::join!(
        nodes::gather(session, now),
        upgrades::gather(session),
        pools::gather(session),
        storage::gather(session),
        maintenance::gather(session, now),
        Part::unready::<HarvesterBlueprint>(session, |status| &status.conditions),
        oncall::gather(session),
    );
    Report::new(now, [nodes, upgrades, pools, storage, maintenance, blueprints, oncall])
}

/// Draws over the last frame, which does not flicker, and leaves the terminal in no state that an interrupt would
/// have to undo.
fn frame(report: &Report, screen: Screen, height: usize) -> String {
    let mut page = layout::page(report, screen);
    page.cut_to(height.saturating_sub(1));
    let lines: String = page.to_string().lines().map(|line| format!("\x1b[2K{line}\n")).collect();
    format!("\x1b[H\x1b[?7l{lines}\x1b[?7h\x1b[J")
}
