//! `nodeyard release`.

use anyhow::Context;
use nodeyard_maintenance::claim;
use nodeyard_runtime::view::Node;

use super::{Desk, Target, mention_silence, say};
use crate::cluster;
use crate::console::Tone;

pub async fn release(cluster: &cluster::Options, target: Target) -> anyhow::Result<()> {
    let (desk, name) = (Desk::open(cluster, &target.node).await?, &target.node);
    if let Some(maintenance) = desk.maintenance()? {
        let meta = &maintenance.meta;
        desk.maintenances.delete(meta).await.with_context(|| format!("cannot delete NodeMaintenance {name}"))?;
        say(Tone::Plain, &format!("NodeMaintenance {name} deleted"));
        if target.no_wait {
            return Ok(());
        }
        let gone = async {
            let mut has_warned = false;
            while desk.maintenances.get(name).is_some_and(|stored| stored.meta.uid == meta.uid) {
                if !desk.changes().await && !std::mem::replace(&mut has_warned, true) {
                    mention_silence();
                }
            }
        };
        target.within_timeout(gone).await.with_context(|| format!("the operator has yet to give node {name} back"))?;
    } else {
        desk.node().await?.with_context(|| format!("there is no node {name}"))?;
        say(Tone::Plain, &format!("There is no NodeMaintenance {name}"));
    }
    let (tone, outcome) = outcome(name, desk.node().await?.as_ref());
    say(tone, &outcome);
    Ok(())
}

fn outcome(name: &str, node: Option<&Node>) -> (Tone, String) {
    let Some(node) = node else { return (Tone::Plain, format!("Node {name} no longer exists")) };
    let ours = claim::claims(node).into_iter().flatten().filter(|claim| claim.purpose == claim::Purpose::Drain);
    let holders = ours.map(|claim| claim.holder.to_string()).collect::<Vec<_>>().join(", ");
    match (node.cordoned, holders.is_empty()) {
        (false, _) if node.ready => (Tone::Good, format!("Node {name} is uncordoned")),
        (false, _) => (Tone::Warning, format!("Node {name} is uncordoned, but not ready")),
        (true, false) => (Tone::Warning, format!("Node {name} stays cordoned for {holders}")),
        (true, true) => {
            (Tone::Warning, format!("Node {name} stays cordoned by someone else; `kubectl uncordon {name}` lifts that"))
        }
    }
}
