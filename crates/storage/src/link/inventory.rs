//! The controller, its nodes and their pools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodeyard_linstor::{Client, Error, Freshness, Name, Node, Properties, StoragePool};

use super::feed::Source;
use super::{Listeners, News, Nodes};

pub struct Inventory {
    pub version: String,
    pub nodes: Nodes,
    details: Arc<Details>,
}

/// Read less often than the nodes, because listing pools makes every satellite ask its backends.
struct Details {
    read: Instant,
    properties: Properties,
    pools: BTreeMap<Name, Vec<StoragePool>>,
}

impl Inventory {
    pub fn controller_properties(&self) -> &Properties {
        &self.details.properties
    }

    pub fn pools_of(&self, node: &str) -> &[StoragePool] {
        self.details.pools.get(&Name::from(node)).map_or(&[], Vec::as_slice)
    }

    pub fn pools(&self) -> impl Iterator<Item = &StoragePool> {
        self.details.pools.values().flatten()
    }
}

pub(super) struct InventorySource {
    pub client: Client,
    pub details_interval: Duration,
    pub listeners: Listeners,
}

impl Source for InventorySource {
    type Content = Inventory;

    async fn read(&self, reusable: Option<&Inventory>) -> Result<Inventory, Error> {
        let nodes = Nodes::from_iter(self.client.nodes().await?);
        // A controller that is replaced by another version has to connect to its nodes anew.
        let reusable =
            reusable.filter(|last| last.nodes == nodes && last.details.read.elapsed() < self.details_interval);
        if let Some(last) = reusable {
            return Ok(Inventory { version: last.version.clone(), nodes, details: last.details.clone() });
        }
        let read = Instant::now();
        let (version, properties, listed) =
            tokio::try_join!(self.client.version(), self.client.controller_properties(), self.pools())?;
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for pool in listed {
            let own = pools.entry(pool.node.clone()).or_default();
            own.reserve_exact(1);
            own.push(pool);
        }
        Ok(Inventory { version: version.version, nodes, details: Arc::new(Details { read, properties, pools }) })
    }

    fn announce(&self, before: Option<&Inventory>, after: Option<&Inventory>) {
        let (before, after) = match (before, after) {
            (None, None) => return,
            (Some(before), Some(after)) if before.version == after.version => (before, after),
            _ => return self.listeners.tell(News::Controller),
        };
        if before.controller_properties() != after.controller_properties() {
            self.listeners.tell(News::Totals);
        }
        let known = before.nodes.iter().map(|old| (&old.name, Some(old)));
        let added = after.nodes.iter().filter(|new| before.nodes.get(&new.name).is_none()).map(|new| (&new.name, None));
        for (name, old) in known.chain(added) {
            if old != after.nodes.get(name) || before.pools_of(name) != after.pools_of(name) {
                self.listeners.tell(News::Node(name));
                // It may have let go of another node's host name.
                if let Some(other) = old.and_then(Node::uname).filter(|&uname| *name != uname) {
                    self.listeners.tell(News::Node(other));
                }
            }
        }
    }
}

impl InventorySource {
    /// One frozen satellite fails the live listing for all. In the cached one a broken pool has no capacity.
    async fn pools(&self) -> Result<Vec<StoragePool>, Error> {
        match self.client.pools(Freshness::Live).await {
            Err(_) => self.client.pools(Freshness::Cached).await,
            listed => listed,
        }
    }
}
