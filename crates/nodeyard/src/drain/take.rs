//! `nodeyard drain`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::ArgAction;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use nodeyard_api::condition::READY;
use nodeyard_api::eviction::WaitForCompletion;
use nodeyard_api::maintenance::{NodeMaintenance, NodeMaintenanceSpec};
use nodeyard_maintenance::{claim, node_maintenance};
use nodeyard_runtime::Meta;
use nodeyard_runtime::cache::Health;
use serde_json::json;

use super::{Desk, Target, duration, mention_silence, say, show};
use crate::cluster;
use crate::console::words::counted;
use crate::console::{Page, Tone, Urgency, Wait, print_waits};
use crate::status::maintenance_wait;

#[derive(clap::Args)]
#[group(id = "drain")]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Why, for whoever finds the node cordoned
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Also evict pods that no controller would replace
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_missing_value = "true")]
    force: Option<bool>,
    /// Also evict pods with an emptyDir volume, whose content is lost
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_missing_value = "true")]
    delete_emptydir_data: Option<bool>,
    /// Evict only the pods that match this label selector
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<String>,
    /// Let the pods that match this label selector finish before anything is evicted
    #[arg(long, value_name = "SELECTOR")]
    wait_for_jobs: Option<String>,
    /// How long those may take before they are evicted too; 0 waits without end
    #[arg(long, value_parser = duration, value_name = "DURATION", requires = "wait_for_jobs")]
    job_timeout: Option<Duration>,
}

impl Options {
    /// What no flag speaks of stays as it is, so the bare command only follows a drain that is under way.
    fn applied_to(&self, mut spec: NodeMaintenanceSpec) -> NodeMaintenanceSpec {
        let drain = &mut spec.drain;
        spec.reason = self.reason.clone().or(spec.reason);
        drain.force = self.force.unwrap_or(drain.force);
        drain.delete_empty_dir = self.delete_emptydir_data.unwrap_or(drain.delete_empty_dir);
        drain.pod_selector = self.pod_selector.clone().or(drain.pod_selector.take());
        if let Some(jobs) = &self.wait_for_jobs {
            // Rounded up, since 0 would wait without end.
            let seconds = self.job_timeout.map(|it| it.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX));
            let timeout_seconds = seconds.or(spec.wait_for_completion.map(|wait| wait.timeout_seconds)).unwrap_or(0);
            spec.wait_for_completion = Some(WaitForCompletion { pod_selector: Some(jobs.clone()), timeout_seconds });
        }
        spec
    }
}

pub async fn drain(cluster: &cluster::Options, options: Options) -> anyhow::Result<()> {
    let (target, node) = (&options.target, &options.target.node);
    let desk = Desk::open(cluster, node).await?;
    ensure!(
        desk.maintenances.health() != Health::NotServed,
        "the cluster does not serve NodeMaintenance; install Nodeyard's CRDs and operator first"
    );
    desk.node().await?.with_context(|| format!("there is no node {node}"))?;
    let filed = file(&desk, &options).await?;
    if target.no_wait {
        say(Tone::Warning, &format!("Node {node} may not be drained yet; `nodeyard drain {node}` waits for that"));
        return Ok(());
    }
    let unfinished = || format!("node {node} is not drained yet; the operator goes on with it");
    target.within_timeout(follow(&desk, &filed)).await.with_context(unfinished)??;
    say(Tone::Good, &format!("Node {node} is drained. `nodeyard release {node}` gives it back"));
    Ok(())
}

/// Creates the maintenance, or brings it in line with the flags.
async fn file(desk: &Desk, options: &Options) -> anyhow::Result<Meta> {
    let (name, existing, remote) = (&desk.key, desk.maintenance()?, desk.maintenances.remote());
    let before = existing.as_ref().and_then(|it| it.object()).map(|it| it.spec.clone());
    let blank = || NodeMaintenanceSpec { node_name: name.to_string(), ..NodeMaintenanceSpec::default() };
    let wanted = NodeMaintenance::new(name, options.applied_to(before.clone().unwrap_or_else(blank)));
    wanted.rules().map_err(|problem| anyhow::anyhow!("{problem}"))?;
    let (stored, what) = match existing {
        Some(old) if old.meta.is_deleting() => bail!("node {name} is being released; try again when that is done"),
        Some(old) if before.as_ref() == Some(&wanted.spec) => (Ok((*old).clone()), "exists"),
        Some(old) => {
            let patch = json!({"metadata": {"uid": old.meta.uid}, "spec": wanted.spec});
            (remote.patch(name, &PatchParams::default(), &Patch::Merge(&patch)).await, "updated")
        }
        None => (remote.create(None, &wanted).await, "created"),
    };
    let stored = desk.maintenances.remember(stored.with_context(|| format!("cannot write NodeMaintenance {name}"))?);
    say(Tone::Plain, &format!("NodeMaintenance {name} {what}; it stays if you interrupt this"));
    Ok(stored.meta.clone())
}

async fn follow(desk: &Desk, filed: &Meta) -> anyhow::Result<()> {
    let (name, mut shown, mut most_pods, mut has_warned) = (&desk.key, None, 0, false);
    loop {
        let declared = desk.maintenance()?.filter(|it| it.meta.uid == filed.uid && !it.meta.is_deleting());
        let maintenance = declared.as_ref().and_then(|it| it.object());
        let maintenance = maintenance.with_context(|| format!("node {name} was released before it was drained"))?;
        let status = maintenance.status.as_ref().filter(|it| it.observed_generation == maintenance.metadata.generation);
        if status.is_some_and(|status| status.conditions.is_true(READY)) && is_held(desk).await? {
            return Ok(());
        }
        let wait = status.and_then(|_| maintenance_wait(maintenance));
        if let Some(wait) = &wait {
            ensure!(!matches!(wait.reason.as_str(), "InvalidSpec" | "NodeNotFound"), "{}", wait.message);
            let news = Some((wait.urgency, wait.message.clone()));
            if news != shown {
                let pods_left = status.and_then(|status| status.pods_left).unwrap_or(0);
                most_pods = most_pods.max(pods_left);
                show(|page| progress(page, wait, pods_left, most_pods));
                shown = news;
            }
        }
        if !desk.changes().await && wait.is_none() && !std::mem::replace(&mut has_warned, true) {
            mention_silence();
        }
    }
}

/// A status outlives the operator that wrote it, so the node itself has the last word.
async fn is_held(desk: &Desk) -> anyhow::Result<bool> {
    let node = desk.node().await?.with_context(|| format!("node {} is gone", desk.key))?;
    Ok(node.cordoned && claim::claim_of(&node, &node_maintenance::holder(&desk.key)).is_some())
}

fn progress(page: &mut Page, wait: &Wait, pods_left: u32, most_pods: u32) {
    match (wait.urgency, wait.reason.as_str()) {
        (Urgency::Working, "Cordoning") => page.text(2, Tone::Plain, &wait.message),
        (Urgency::Working, "Evicting") => {
            let (bar, left) = (Page::bar(most_pods - pods_left, most_pods), counted(pods_left, "pod") + " left");
            page.row(
                2,
                &[(Tone::Good, &bar), (Tone::Plain, &left), (Tone::Faint, wait.pod.as_deref().unwrap_or_default())],
            );
        }
        _ => print_waits(page, [wait], Timestamp::now()),
    }
}
