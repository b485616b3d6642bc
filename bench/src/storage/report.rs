//! The table of results, and how Nodeyard stands against its targets.

use nodeyard_linstor_sim::Request;

use crate::meter::Cost;
use crate::report::{ratio, verdict};

pub struct Row {
    pub name: &'static str,
    pub converge: Phase,
    pub change: Phase,
    pub idle: Phase,
}

#[derive(Clone)]
pub struct Phase {
    pub cost: Cost,
    pub linstor: Vec<Request>,
}

impl Phase {
    fn linstor_writes(&self) -> usize {
        self.linstor.iter().filter(|request| request.method != "GET").count()
    }
}

impl Row {
    fn total(&self) -> Phase {
        let mut total = self.converge.clone();
        for Phase { cost, linstor } in [&self.change, &self.idle] {
            total.cost.time += cost.time;
            total.cost.cpu += cost.cpu;
            total.cost.peak_kib = cost.peak_kib;
            total.cost.requests.extend_from_slice(&cost.requests);
            total.linstor.extend_from_slice(linstor);
        }
        total
    }
}

pub fn table(rows: &[Row]) {
    println!("                     seconds  API requests  writes  LINSTOR requests  writes   CPU s  peak MiB");
    for row in rows {
        let phases = [("converge", &row.converge), ("change", &row.change), ("idle", &row.idle), ("all", &row.total())];
        for (label, phase @ Phase { cost, linstor }) in phases {
            let (time, cpu, memory) = (cost.time.as_secs_f64(), cost.cpu.as_secs_f64(), cost.peak_kib as f64 / 1024.0);
            let api = format!("{:>14}{:>8}", cost.requests.len(), cost.writes());
            let linstor = format!("{:>18}{:>8}", linstor.len(), phase.linstor_writes());
            println!("{:<10}{label:<9}{time:>9.2}{api}{linstor}{cpu:>8.2}{memory:>10.1}", row.name);
        }
        println!();
    }
    for row in rows {
        println!("{}: {}", row.name, row.total().cost.requests_by_kind());
    }
    println!();
}

/// Leaves out the comparisons with a contender that did not run.
pub fn targets(nodeyard: &Row, floor: Option<&Row>, piraeus: Option<&Row>) {
    if let Some(floor) = floor {
        let against = |ours: &Phase, theirs: &Phase| ours.cost.time.div_duration_f64(theirs.cost.time);
        ratio("converging against floor", against(&nodeyard.converge, &floor.converge), 1.25);
        ratio("a change against floor", against(&nodeyard.change, &floor.change), 1.25);
    }
    if let Some(piraeus) = piraeus {
        let (ours, theirs) = (nodeyard.total().cost, piraeus.total().cost);
        ratio("requests against piraeus", ours.requests.len() as f64 / theirs.requests.len() as f64, 0.1);
        ratio("CPU against piraeus", ours.cpu.div_duration_f64(theirs.cpu), 0.1);
        ratio("memory against piraeus", ours.peak_kib as f64 / theirs.peak_kib as f64, 1.0 / 3.0);
    }
    let idle_writes = nodeyard.idle.cost.writes() + nodeyard.idle.linstor_writes();
    verdict("idle writes", &idle_writes.to_string(), "0", idle_writes == 0);
}
