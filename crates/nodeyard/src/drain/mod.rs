//! `nodeyard drain` and `nodeyard release`. Both only file a wish, and watch the operator carry it out.

mod release;
mod take;

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use nodeyard_api::labels::is_dns_subdomain;
use nodeyard_api::maintenance::NodeMaintenance;
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Cache, Declared, Key, Remote};
use tokio::sync::Notify;
use tokio::time::timeout;

pub use self::release::release;
pub use self::take::{Options, drain};
use crate::cluster;
use crate::console::{Page, Screen, Tone};

/// After this long without a sign of the operator, the user is told so.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "target")]
pub struct Target {
    /// The name of the node
    node: String,
    /// Return at once, without waiting for the operator
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long, such as 10m, and fail; the operator goes on. 0 waits without end
    #[arg(long, default_value = "0", value_parser = duration, value_name = "DURATION", conflicts_with = "no_wait")]
    timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        text.parse::<kube::core::Duration>().map_err(|error| format!("{error}; write it like 90s or 1h30m"))?;
    if parsed.is_negative() { Err("must not be negative".into()) } else { Ok(parsed.into()) }
}

/// The node, and the `NodeMaintenance` of the same name.
struct Desk {
    key: Key,
    nodes: Remote<Node>,
    maintenances: Cache<Declared<NodeMaintenance>>,
    changed: Arc<Notify>,
}

impl Desk {
    async fn open(cluster: &cluster::Options, node: &str) -> anyhow::Result<Self> {
        ensure!(is_dns_subdomain(node), "{node:?} is not the name of a node");
        let client = cluster.writing_client().await?;
        let (maintenances, changed) = (Cache::start(client.clone(), None), Arc::new(Notify::new()));
        maintenances.loaded().await?;
        let listener = changed.clone();
        maintenances.on_change(move |_| listener.notify_one());
        Ok(Self { key: node.into(), nodes: Remote::new(client), maintenances, changed })
    }

    /// Fails if the name is taken by one for another node.
    fn maintenance(&self) -> anyhow::Result<Option<Arc<Declared<NodeMaintenance>>>> {
        let (name, found) = (&self.key, self.maintenances.get(&self.key));
        if let Some(declared) = &found {
            let node =
                &declared.object().with_context(|| format!("cannot decode NodeMaintenance {name}"))?.spec.node_name;
            ensure!(**node == **name, "NodeMaintenance {name} is about another node, {node:?}");
        }
        Ok(found)
    }

    async fn node(&self) -> anyhow::Result<Option<Node>> {
        self.nodes.get(&self.key).await.with_context(|| format!("cannot read node {}", self.key))
    }

    /// Returns at the next change, or with `false` if there is none for a while.
    async fn changes(&self) -> bool {
        timeout(PATIENCE, self.changed.notified()).await.is_ok()
    }
}

impl Target {
    /// `None` if the time runs out first.
    async fn within_timeout<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.timeout.is_zero() { Some(work.await) } else { timeout(self.timeout, work).await.ok() }
    }
}

/// The exit code says whether the node may be switched off, so a reader that has left must not end the wait.
fn show(fill: impl FnOnce(&mut Page)) {
    let mut page = Page::new(Screen::of_stdout());
    fill(&mut page);
    let _ = write!(stdout(), "{page}");
}

fn say(tone: Tone, text: &str) {
    show(|page| page.text(0, tone, text));
}

fn mention_silence() {
    say(Tone::Warning, "The operator has not answered yet; `nodeyard status` tells whether it runs");
}
