//! Watches a rollout from outside: when it has finished, and whether the contender did the whole job within the limit.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

use super::pods::{self, Residents, Role, Sighting};

const READY: Role = Role::NewDriver { ready: true };

enum Change {
    Pod(Sighting),
    Node { version: String, name: String, cordoned: bool },
}

pub struct Referee {
    nodes: usize,
    changes: LocalBoxStream<'static, Result<Change>>,
    record: Vec<Change>,
    live: Tally,
}

impl Referee {
    pub async fn start(client: Client, nodes: usize) -> Result<Self> {
        let of_nodes = watcher(Api::<Node>::all(client.clone()), Default::default()).applied_objects();
        let of_nodes = of_nodes.err_into().map_ok(|node| Change::Node {
            version: node.resource_version().unwrap_or_default(),
            name: node.name_any(),
            cordoned: node.spec.is_some_and(|spec| spec.unschedulable == Some(true)),
        });
        let changes = stream::select(of_nodes, pods::watch(client).map_ok(Change::Pod)).boxed_local();
        let mut referee = Self { nodes, changes, record: Vec::new(), live: Tally::default() };
        // Takes in the first listings before the clock starts.
        while let Ok(step) = tokio::time::timeout(Duration::from_secs(1), referee.step()).await {
            step?;
        }
        Ok(referee)
    }

    pub async fn until_finished(&mut self) -> Result<()> {
        while self.live.upgraded.len() < self.nodes
            || self.live.returned.len() < self.nodes
            || !self.live.cordoned.is_empty()
        {
            self.step().await?;
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        let change = self.changes.next().await.context("the watches ended")??;
        self.live.note(&change);
        self.record.push(change);
        Ok(())
    }

    pub fn judge(self, parallel: usize) -> Conduct {
        judge(self.record, parallel)
    }
}

pub struct Conduct {
    pub kept_the_rules: bool,
    pub summary: String,
}

fn judge(mut record: Vec<Change>, parallel: usize) -> Conduct {
    // The two watches race each other, but nodes and pods share one etcd, whose revisions put them in order.
    record.sort_by_cached_key(|change| match change {
        Change::Pod(Sighting { version, .. }) | Change::Node { version, .. } => version.parse::<u64>().ok(),
    });
    let mut tally = Tally::default();
    record.iter().for_each(|change| tally.note(change));

    let (most, unprotected, undrained) = (tally.most_cordoned, tally.unprotected.len(), tally.undrained.len());
    Conduct {
        // No contender can rule out a few undrained nodes: the scheduler may not have seen a cordon when it binds a pod.
        kept_the_rules: most <= parallel && unprotected == 0 && undrained * 10 <= tally.restarted.len(),
        summary: format!(
            "most cordoned {most} (limit {parallel}), schedulable without a driver {unprotected}, not drained {undrained}"
        ),
    }
}

#[derive(Default)]
struct Tally {
    residents: HashMap<String, Residents>,
    cordoned: HashSet<String>,
    most_cordoned: usize,
    restarted: HashSet<String>,
    upgraded: HashSet<String>,
    returned: HashSet<String>,
    unprotected: HashSet<String>,
    undrained: HashSet<String>,
}

impl Tally {
    fn note(&mut self, change: &Change) {
        let node = match change {
            Change::Node { name, cordoned: true, .. } => {
                self.cordoned.insert(name.clone());
                self.most_cordoned = self.most_cordoned.max(self.cordoned.len());
                name
            }
            Change::Node { name, cordoned: false, .. } => {
                self.returned.extend(self.cordoned.take(name));
                name
            }
            Change::Pod(pod) => {
                let residents = self.residents.entry(pod.node.clone()).or_default();
                residents.note(pod);
                let stops_driver = pod.role == Role::OldDriver && (pod.deleting || pod.gone);
                if stops_driver && self.restarted.insert(pod.node.clone()) && residents.has(Role::Workload) {
                    self.undrained.insert(pod.node.clone());
                }
                self.upgraded.extend((pod.role == READY).then(|| pod.node.clone()));
                &pod.node
            }
        };
        if self.restarted.contains(node) && !self.upgraded.contains(node) && !self.cordoned.contains(node) {
            self.unprotected.insert(node.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cordon(version: u32, name: &str, cordoned: bool) -> Change {
        Change::Node { version: version.to_string(), name: name.into(), cordoned }
    }

    fn driver(version: u32, role: Role) -> Change {
        let (version, gone) = (version.to_string(), role == Role::OldDriver);
        Change::Pod(Sighting { version, node: "a".into(), name: "driver".into(), role, deleting: gone, gone })
    }

    #[test]
    fn the_order_is_etcds_and_not_that_of_arrival() {
        let record = vec![driver(9, Role::OldDriver), cordon(8, "a", true), cordon(11, "a", false), driver(10, READY)];
        assert!(judge(record, 1).kept_the_rules);
    }

    #[test]
    fn a_broken_limit_or_an_early_uncordon_fails() {
        assert!(!judge(vec![cordon(1, "a", true), cordon(2, "b", true)], 1).kept_the_rules);
        let early = vec![cordon(1, "a", true), driver(2, Role::OldDriver), cordon(3, "a", false), driver(4, READY)];
        assert!(!judge(early, 1).kept_the_rules);
    }
}
