//! What the operator costs, with all its systems on, as the cluster grows. Each size has a fresh cluster.

pub mod churn;
mod fleet;
mod objects;
mod site;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;

use self::fleet::PODS_PER_NODE;
use self::site::{PERCENT_AT_A_TIME, Site};
use crate::meter::Cost;
use crate::report;

/// A size, and the MiB that the operator may take there.
const PEAK_TARGET: (usize, f64) = (5000, 150.0);
const IDLE_TARGET: (usize, f64) = (100, 20.0);
/// How much more a node may cost than it did at the size before.
const LINEAR: f64 = 1.25;
const IDLE: &str = "idle";

#[derive(clap::Args)]
pub struct Options {
    /// The sizes. 5,000 nodes take about 15 GiB
    #[arg(long, value_delimiter = ',', default_value = "100,1000,5000")]
    nodes: Vec<NonZeroUsize>,
    #[arg(long, default_value_t = 60)]
    idle_seconds: u64,
}

struct Size {
    nodes: usize,
    operator: Vec<Phase>,
    commands: Vec<Phase>,
}

type Phase = (&'static str, Cost);

pub async fn run(options: &Options) -> Result<()> {
    let mut sizes = Vec::new();
    for nodes in &options.nodes {
        let idle = Duration::from_secs(options.idle_seconds);
        sizes.push(site::with(nodes.get(), async |site| measure(site, nodes.get(), idle).await).await?);
    }
    println!();
    sizes.iter().for_each(judge_memory);
    sizes.windows(2).for_each(|pair| judge_growth(&pair[0], &pair[1]));
    Ok(())
}

async fn measure(site: &Site<'_>, nodes: usize, idle: Duration) -> Result<Size> {
    println!("\n{nodes} nodes, {PODS_PER_NODE} pods and a satellite on each, {PERCENT_AT_A_TIME}% upgraded at a time");
    println!(
        "{:<10}{:>9}{:>10}{:>8}{:>8}{:>10}{:>9}",
        "", "seconds", "requests", "writes", "CPU s", "peak MiB", "end MiB"
    );
    let operator = vec![
        shown("storage", site.converge().await?),
        shown("start-up", site.start_up().await?),
        shown("rollout", site.rollout().await?),
        shown(IDLE, site.idle(idle).await?),
    ];
    let commands = vec![shown("status", site.status().await?), shown("plan", site.plan().await?)];
    operator.iter().for_each(|(name, cost)| println!("{name:<10}{}", cost.requests_by_kind()));
    print_load()?;
    Ok(Size { nodes, operator, commands })
}

fn shown(name: &'static str, cost: Cost) -> Phase {
    let (time, cpu, requests, writes) =
        (cost.time.as_secs_f64(), cost.cpu.as_secs_f64(), cost.requests.len(), cost.writes());
    let (peak, end) = (mib(cost.peak_kib), mib(cost.resident_kib));
    println!("{name:<10}{time:>9.1}{requests:>10}{writes:>8}{cpu:>8.2}{peak:>10.1}{end:>9.1}");
    (name, cost)
}

fn judge_memory(Size { nodes, operator, .. }: &Size) {
    let judge = |what, (size, limit): (usize, f64), kib: Option<u64>| {
        if let Some(taken) = kib.filter(|_| *nodes == size).map(mib) {
            report::verdict(
                &format!("{what} MiB at {size}"),
                &format!("{taken:.1}"),
                &limit.to_string(),
                taken < limit,
            );
        }
    };
    judge("peak", PEAK_TARGET, operator.iter().map(|(_, cost)| cost.peak_kib).max());
    judge(IDLE, IDLE_TARGET, operator.iter().find(|(name, _)| *name == IDLE).map(|(_, cost)| cost.resident_kib));
}

fn judge_growth(small: &Size, large: &Size) {
    println!("\nfor each node, at {} against {}", large.nodes, small.nodes);
    let growth = large.nodes as f64 / small.nodes as f64;
    let pairs = small.operator.iter().zip(&large.operator).chain(small.commands.iter().zip(&large.commands));
    for ((name, before), (_, after)) in pairs.filter(|((name, _), _)| *name != IDLE) {
        let requests = after.requests.len() as f64 / before.requests.len() as f64;
        report::ratio(&format!("{name} requests"), requests / growth, LINEAR);
        report::ratio(&format!("{name} CPU"), after.cpu.div_duration_f64(before.cpu) / growth, LINEAR);
    }
}

fn mib(kib: u64) -> f64 {
    kib as f64 / 1024.0
}

/// Times mean little without it.
fn print_load() -> Result<()> {
    let averages = std::fs::read_to_string("/proc/loadavg")?;
    println!("load average over 1, 5 and 15 minutes: {}", averages.split(' ').take(3).collect::<Vec<_>>().join(", "));
    Ok(())
}
