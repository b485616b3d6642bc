//! What really happens in the simulated LINSTOR, looked at after each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use nodeyard_linstor_sim::{Cluster, Role, Simulator};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ledger::text;
use crate::outcome::{Count, Outcome};

pub struct Witness {
    linstor: Simulator,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    present: BTreeSet<String>,
    counts: BTreeMap<String, Count>,
    harm: Option<String>,
}

impl Witness {
    pub fn start(linstor: &Simulator) -> Self {
        let (present, copies) = {
            let mut model = linstor.cluster();
            let copies = |volume: String| (model.current_copies(&volume).len(), volume);
            let copies: Vec<_> = model.volumes().into_iter().map(copies).collect();
            (inventory(&mut model), copies)
        };
        let seen = Arc::new(Mutex::new(Seen { present, ..Seen::default() }));
        let witness = Self { linstor: linstor.clone(), seen: seen.clone() };
        linstor.observe(move |request, model| {
            let seen = &mut *seen.lock();
            if let Some((_, volume)) = copies.iter().find(|(count, volume)| model.current_copies(volume).len() < *count)
            {
                seen.harm.get_or_insert(format!("{volume} lost a copy at {} {}", request.method, request.path));
            }
            if request.method == "GET" {
                return;
            }
            // A second attempt is one too many, even if LINSTOR refuses it.
            if request.path.contains("physical-storage") {
                seen.counts.entry(format!("format {}", request.path)).or_default().created += 1;
            }
            let before = std::mem::replace(&mut seen.present, inventory(model));
            for thing in before.symmetric_difference(&seen.present) {
                let count = seen.counts.entry(thing.clone()).or_default();
                *(if before.contains(thing) { &mut count.deleted } else { &mut count.created }) += 1;
            }
        });
        witness
    }

    /// Fails if a volume ever had fewer copies of its data than at the start.
    pub fn verify(&self) -> Result<()> {
        self.seen.lock().harm.clone().map_or(Ok(()), |harm| Err(anyhow!(harm)))
    }

    pub fn report(&self, outcome: &mut Outcome) {
        let mut model = self.linstor.cluster();
        self.seen.lock().counts.iter().for_each(|(thing, count)| *outcome.count(thing) = *count);
        for path in ["nodes", "view/storage-pools", "resource-definitions", "controller/properties"] {
            outcome.add_state(&format!("LINSTOR {path}"), get(&mut model, path));
        }
        outcome.add_state("LINSTOR", json!(inventory(&mut model)));
        model.volumes().iter().for_each(|volume| outcome.add_state(volume, json!(model.current_copies(volume))));
    }
}

fn get(model: &mut Cluster, path: &str) -> Value {
    model.admin("GET", &format!("/v1/{path}"), &Value::Null)
}

/// The pools, of which each node has at least one, and the replicas.
fn inventory(model: &mut Cluster) -> BTreeSet<String> {
    let pools = get(model, "view/storage-pools");
    let pool = |pool: &Value| format!("pool {} on {}", text(&pool["storage_pool_name"]), text(&pool["node_name"]));
    let mut things: BTreeSet<_> = pools.as_array().into_iter().flatten().map(pool).collect();
    for volume in model.volumes() {
        for role in [Role::Disk, Role::Client, Role::Tiebreaker] {
            things.extend(model.nodes_with(&volume, role).iter().map(|node| format!("{role:?} of {volume} on {node}")));
        }
    }
    things
}
