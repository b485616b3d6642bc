//! `nodeyard plan`: asks the controllers' own planners, and carries out nothing.

mod edits;
mod layout;
mod maintenance;
mod pools;
mod report;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use nodeyard_api::maintenance::MaintenancePolicy;
use nodeyard_api::upgrade::DriverUpgrade;
use nodeyard_maintenance::drain::DisruptionBudget;
use nodeyard_maintenance::storage::Storage;
use nodeyard_maintenance::{Gate, Policy};
use nodeyard_runtime::Declared;
use nodeyard_runtime::view::{DaemonSet, Pod};
use nodeyard_storage::replication::read_once;
use nodeyard_upgrade::preview::Previewer;

use self::edits::Edits;
use self::report::{Report, Rollout, StorageBasis, Unchecked};
use crate::cluster;
use crate::console::{self, Format, Screen, Session, SessionOptions};

#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Options {
    /// Plan as if these were applied: YAML or JSON files, directories of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    paths: Vec<PathBuf>,
    /// How many waves of each rollout to play
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..), value_name = "COUNT")]
    waves: u16,
    /// The form of the report
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    session: SessionOptions,
    #[command(flatten)]
    storage: nodeyard_storage::Options,
}

pub async fn plan(cluster: &cluster::Options, options: Options) -> anyhow::Result<()> {
    let mut edits = Edits::read(&options.paths)?;
    let session = Session::open(cluster, &options.session).await?;
    let (runtime, most_waves) = (&session.runtime, options.waves.into());
    let gate = Gate::new(runtime);
    tokio::try_join!(
        session.all::<Pod>(),
        session.all::<DisruptionBudget>(),
        session.all::<DaemonSet>(),
        session.all::<Declared<MaintenancePolicy>>(),
    )?;
    let daemon_sets = edits.daemon_sets(cluster, &session).await?;
    let policies = edits.over::<MaintenancePolicy>(&session).await?;
    let (maintenances, upgrades) = (edits.over(&session).await?, edits.over::<DriverUpgrade>(&session).await?);

    // Last, since the gate takes only a fresh reading.
    let mut storage = read_once(runtime, &gate, &options.storage).await?;
    let basis = set_aside_unread(&mut storage);
    gate.publish(storage);
    let mut situation = gate.situation()?;
    situation.now = situation.storage.clusters.iter().map(|cluster| cluster.read_at).min().unwrap_or(situation.now);
    situation.policies = policies.iter().map(|(meta, policy)| Policy::new(&meta.name, policy.as_deref())).collect();

    // A maintenance keeps its node until a person ends it, so the rollouts have to do without those.
    let maintenances = maintenance::play(&maintenances, &mut situation, gate.workloads());
    let previewer = Previewer { runtime, gate: &gate, situation: &situation, edited: &daemon_sets, most_waves };
    let mut rollouts = Vec::new();
    for (meta, upgrade) in &upgrades {
        if let Some(upgrade) = upgrade {
            rollouts.push(Rollout::of_driver(&meta.name, previewer.preview(meta, upgrade).await?));
        }
    }
    rollouts.extend(storage::rollouts(&session, &mut edits, &situation, &options.storage, most_waves).await?);
    rollouts.extend(pools::rollouts(&session, &mut edits, &situation, gate.workloads(), most_waves).await?);

    let mut notes = edits.into_notes();
    let takeover = storage::takeover(&session, &options.storage, &mut notes).await;
    let report = Report { time: situation.now, storage: basis, maintenances, rollouts, takeover, notes };
    let text = match options.output {
        Format::Text => layout::page(&report, Screen::of_stdout()).to_string(),
        Format::Json => console::json(&report)?,
    };
    Ok(stdout().write_all(text.as_bytes())?)
}

/// That LINSTOR is out of this machine's reach says nothing of the operator's, so it blocks no node here.
fn set_aside_unread(storage: &mut Storage) -> StorageBasis {
    let mut causes = BTreeMap::<Arc<str>, usize>::new();
    storage.unread.drain().for_each(|(_, cause)| *causes.entry(cause).or_default() += 1);
    let volumes = storage.clusters.iter().map(|cluster| cluster.volumes().len());
    StorageBasis {
        volumes_read: volumes.reduce(|a, b| a + b),
        unchecked: causes.into_iter().map(|(cause, nodes)| Unchecked { nodes, cause: cause.to_string() }).collect(),
    }
}
