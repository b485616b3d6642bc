//! How long the gate takes to decide on a large cluster. It needs no control plane, as a decision is a pure function.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nodeyard_api::maintenance::MaintenancePolicy;
use nodeyard_maintenance::storage::{LinkState, Replica, Replication, Storage, Volume};
use nodeyard_maintenance::{Holder, Limits, Policy, Purpose, Request, Round, Situation};
use nodeyard_runtime::view::Node;
use serde_json::{from_value, json};

use crate::report;

const PROOF_TIME: SignedDuration = SignedDuration::from_secs(20);
const TARGET: Duration = Duration::from_millis(10);
const RUNS: usize = 101;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(10..))]
    nodes: u32,
    /// Three to a volume
    #[arg(long, default_value_t = 30_000)]
    replicas: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let mut situation = situation(options)?;
    let all = situation.nodes.clone();
    // A rollout is under way on one node in a hundred.
    let claims = grants(&situation, all.iter().step_by(100));
    for claimed in claims {
        let position = all.partition_point(|node| node.name() < claimed.name());
        situation.nodes[position] = Arc::new(claimed);
    }
    let granted = grants(&situation, &situation.nodes);
    ensure!(!granted.is_empty() && granted.len() < all.len(), "the cluster should get both grants and refusals");
    let one = situation.node(granted[0].name());

    let (reading, count) = (&situation.storage.clusters[0], all.len());
    println!("{count} nodes, {} replicas; {} nodes can go together", reading.volumes().len() * 3, granted.len());
    println!("{:<26}{:>10}{:>12}", "", "median ms", "slowest ms");
    let decision = measure("one decision", || grants(&situation, one).len());
    measure("a decision for every node", || grants(&situation, &situation.nodes).len());
    measure("taking in a reading", || {
        Replication::new(reading.nodes(), reading.volumes().to_vec(), Some(reading), situation.now, PROOF_TIME)
    });
    println!();
    report::verdict("one decision", &format!("{decision:.2?}"), &format!("{TARGET:?}"), decision <= TARGET);
    Ok(())
}

/// A whole round, from nothing but the situation. Returns the granted nodes, with their claims.
fn grants<'a>(situation: &Situation, wanted: impl IntoIterator<Item = &'a Arc<Node>>) -> Vec<Node> {
    let (holder, own_nodes) = (Holder::new("DriverUpgrade", "gpu"), situation.nodes.iter().map(Arc::as_ref));
    let mut round = Round::new(situation, &holder, Limits::default(), own_nodes);
    let answers = wanted.into_iter().map(|node| round.ask(Request::new(node, Purpose::Drain)));
    answers.flatten().map(|grant| grant.outcome()).collect()
}

/// Returns the median.
fn measure<T>(what: &str, work: impl Fn() -> T) -> Duration {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    let mut times: [Duration; RUNS] = std::array::from_fn(time);
    times.sort_unstable();
    let (median, slowest) = (times[RUNS / 2], times[RUNS - 1]);
    println!("{what:<26}{:>10.2}{:>12.2}", median.as_secs_f64() * 1e3, slowest.as_secs_f64() * 1e3);
    median
}

/// Storage is healthy and proven, and the policy has room, so that no row ends a decision early.
fn situation(options: &Options) -> Result<Situation> {
    let names: Vec<_> = (0..options.nodes).map(|number| format!("node-{number:010}")).collect();
    let node = |name| Ok(Arc::new(Node { ready: true, ..from_value(json!({"metadata": {"name": name}}))? }));
    let volumes: Vec<_> = (0..options.replicas / 3).map(|number| volume(number, &names)).collect();
    let read =
        |previous, at| Replication::new(names.iter().map(String::as_str), volumes.clone(), previous, at, PROOF_TIME);
    let (first, now) = (read(None, Timestamp::UNIX_EPOCH), Timestamp::UNIX_EPOCH + PROOF_TIME);
    let policy =
        MaintenancePolicy::new("default", from_value(json!({"maxUnavailable": "100%", "topologyKey": "zone"}))?);
    Ok(Situation {
        nodes: names.iter().map(node).collect::<Result<_>>()?,
        policies: vec![Policy::new("default", Some(&policy))],
        storage: Arc::new(Storage { clusters: vec![read(Some(&first), now).into()], ..Storage::default() }),
        now,
        ..Situation::default()
    })
}

/// Two disks and a tiebreaker, or three disks. The volumes of a node have different peers.
fn volume(number: usize, nodes: &[String]) -> Volume {
    let stride = 1 + number / nodes.len() * 7 % (nodes.len() / 3);
    let replica = |own: usize| {
        let links = (0..3).map(|peer| if peer == own { LinkState::Down } else { LinkState::InStep });
        let mut replica = Replica::new(&nodes[(number + own * stride) % nodes.len()], links);
        replica.has_disk = own < 2 || number.is_multiple_of(2);
        replica
    };
    Volume { name: format!("pvc-{number:036}").into(), needs_quorum: true, replicas: (0..3).map(replica).collect() }
}
