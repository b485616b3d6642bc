//! The table of results, and how Nodeyard stands against its targets.

use crate::meter::Cost;

pub struct Row {
    pub name: &'static str,
    /// What was seen of how it went about the job.
    pub conduct: String,
    pub work: Cost,
    pub idle: Cost,
}

pub fn table(rows: &[Row]) {
    println!(
        "{:<10}{:>9}{:>10}{:>8}{:>8}{:>10}{:>13}",
        "", "seconds", "requests", "writes", "CPU s", "peak MiB", "idle writes"
    );
    for Row { name, work, idle, .. } in rows {
        let (time, cpu, memory) = (work.time.as_secs_f64(), work.cpu.as_secs_f64(), work.peak_kib as f64 / 1024.0);
        let (requests, writes, idle_writes) = (work.requests.len(), work.writes(), idle.writes());
        println!("{name:<10}{time:>9.1}{requests:>10}{writes:>8}{cpu:>8.2}{memory:>10.1}{idle_writes:>13}");
    }
    println!();
    for row in rows {
        println!("{:<10}{}\n{:<10}{}", row.name, row.conduct, "", row.work.requests_by_kind());
    }
    println!();
}

/// Leaves out the comparisons with a contender that did not run.
pub fn targets(nodeyard: &Row, floor: Option<&Row>, peer: Option<&Row>) {
    let compare = |what, other: Option<&Row>, limit: f64, figure: fn(&Cost) -> f64| {
        if let Some(other) = other {
            ratio(&format!("{what} against {}", other.name), figure(&nodeyard.work) / figure(&other.work), limit);
        }
    };
    compare("time", floor, 1.25, |cost| cost.time.as_secs_f64());
    compare("requests", peer, 0.1, |cost| cost.requests.len() as f64);
    compare("CPU", peer, 0.1, |cost| cost.cpu.as_secs_f64());
    compare("memory", peer, 1.0 / 3.0, |cost| cost.peak_kib as f64);
    verdict("idle writes", &nodeyard.idle.writes().to_string(), "0", nodeyard.idle.writes() == 0);
}

pub fn ratio(what: &str, ratio: f64, limit: f64) {
    verdict(what, &format!("{ratio:.3}x"), &format!("{limit:.3}x"), ratio <= limit);
}

pub fn verdict(what: &str, figure: &str, limit: &str, met: bool) {
    println!("{what:<26}{figure:>8}   at most {limit:<8} {}", if met { "met" } else { "MISSED" });
}
