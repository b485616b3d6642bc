//! Pools, as they report themselves. Harvester is not asked.

use nodeyard_api::pool::{HarvesterPool, HarvesterPoolStatus, Machine, Phase};

use super::part::{Part, state, subject, wait_of};
use super::report::{Item, Unit};
use crate::console::words::tally;
use crate::console::{Session, Subject, Wait};

pub async fn gather(session: &Session) -> Part {
    let (mut part, mut items) = (Part::default(), Vec::new());
    for pool in part.declared::<HarvesterPool>(session).await {
        let (subject, status) = (subject(&*pool), pool.status.clone().unwrap_or_default());
        part.waits.extend(waits(&subject, &status));
        items.push(item(&subject.name, pool.spec.replicas, &status));
    }
    part.section("Pools", items);
    part
}

fn item(name: &str, replicas: u32, status: &HarvesterPoolStatus) -> Item {
    let count = |phases: &[Phase]| status.machines.iter().map(|it| u32::from(phases.contains(&it.phase))).sum::<u32>();
    let (coming, running) = (count(&[Phase::Creating, Phase::Joining]), count(&[Phase::Running]));
    let detail = tally([
        (running.saturating_sub(status.ready_replicas), "not ready"),
        (coming, "joining"),
        (count(&[Phase::Retiring, Phase::Deleting]), "leaving"),
        ((coming + running).saturating_sub(status.updated_replicas), "to replace"),
    ]);
    let done = status.updated_replicas.saturating_sub(coming).min(status.ready_replicas).min(replicas);
    let item = Item::new(name, state(Some(&status.conditions)), detail);
    if replicas == 0 { item } else { item.at(done, replicas, Unit::Nodes) }
}

/// The pool's own condition is left out where it only repeats a machine's.
fn waits(subject: &Subject, status: &HarvesterPoolStatus) -> Vec<Wait> {
    let of_machine = |machine: &Machine| {
        let wait = machine.wait.as_ref()?;
        let told = subject.on(&machine.name).waits(&wait.reason, &wait.message, wait.pod.as_deref());
        Some(told.since(wait.since.0).stalled_if(wait.stalled))
    };
    let mut waits: Vec<_> = status.machines.iter().filter_map(of_machine).collect();
    let own = wait_of(subject, &status.conditions).filter(|own| waits.iter().all(|wait| wait.reason != own.reason));
    waits.extend(own);
    waits
}
