//! The gate's shell: lets one holder decide at a time, on a view that includes every claim written so far.

mod budget;
mod feed;
mod refusal;
mod request;
mod returns;
mod round;
mod situation;
#[cfg(test)]
pub(crate) mod tests;
mod waitlist;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;
use nodeyard_api::maintenance::MaintenancePolicy;
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Cache, Change, Declared, Error, Key, Result, Runtime};
use parking_lot::Mutex;

pub use budget::Budget;
pub use feed::Demand;
pub use refusal::Refusal;
pub use request::{Limits, Request, Terms, priority};
pub use returns::{RETURN_MEMORY, has_returned};
pub use round::{FRESH_FOR, Round};
pub(crate) use situation::Presence;
pub use situation::{Policy, Situation};
pub use waitlist::{Tally, Waitlist};

use self::feed::Feed;
use self::returns::Returns;
use crate::drain::Caches;
use crate::storage::OVERRIDE;
use crate::{Holder, NodeEdit, guard};

const PARALLEL_CLAIMS: usize = 16;

/// One per process; give each system a clone.
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    nodes: Cache<Node>,
    policies: Cache<Declared<MaintenancePolicy>>,
    workloads: Caches,
    /// Nodes whose claim got no clear answer, and so may be held without the cache knowing. Its lock is the turn.
    in_doubt: tokio::sync::Mutex<BTreeSet<Key>>,
    waitlist: Mutex<Waitlist>,
    returns: Arc<Mutex<Returns>>,
    feed: Feed,
}

/// The right to decide on claims. Keep it short.
pub struct Turn<'a> {
    pub situation: Situation,
    gate: &'a Gate,
    in_doubt: tokio::sync::MutexGuard<'a, BTreeSet<Key>>,
}

impl Gate {
    /// It grants nothing until [`publish`](Self::publish) has been called.
    pub fn new(runtime: &Runtime) -> Self {
        let shared = Shared {
            runtime: runtime.clone(),
            nodes: runtime.cache(),
            policies: runtime.cache(),
            workloads: Caches::new(runtime),
            in_doubt: tokio::sync::Mutex::default(),
            waitlist: Mutex::default(),
            returns: Arc::default(),
            feed: Feed::default(),
        };
        let returns = shared.returns.clone();
        shared.nodes.on_change(move |change| {
            // Whatever takes a deleted node's name has been away.
            if !matches!(change, Change::Added(_)) && change.matters(|before, after| !has_returned(before, after)) {
                returns.lock().record(change.object().name(), Timestamp::now());
            }
        });
        Self(Arc::new(shared))
    }

    /// Waits until everything that the gate decides on has been read once.
    pub async fn synced(&self) {
        let Shared { nodes, policies, workloads, feed, .. } = &*self.0;
        feed.published().await;
        tokio::join!(nodes.synced(), policies.settled(), workloads.synced());
    }

    pub async fn turn(&self) -> Result<Turn<'_>> {
        let in_doubt = self.settle_claims().await?;
        Ok(Turn { situation: self.situation()?, gate: self, in_doubt })
    }

    /// For work on a node that is held already: as current as a turn's, but with only the nodes that share a volume
    /// with it. Nothing may be granted on it.
    pub(crate) async fn situation_near(&self, node: &str) -> Result<Situation> {
        let _turn = self.settle_claims().await?;
        Ok(Situation { policies: self.policies(), ..self.situation_around(Some(node))? })
    }

    /// Waits for the turn, and until the cache shows every claim written so far.
    async fn settle_claims(&self) -> Result<tokio::sync::MutexGuard<'_, BTreeSet<Key>>> {
        let mut in_doubt = self.0.in_doubt.lock().await;
        while let Some(node) = in_doubt.first() {
            self.0.nodes.refresh(node).await?;
            in_doubt.pop_first();
        }
        Ok(in_doubt)
    }

    /// For reports and previews. To grant anything, take a turn.
    pub fn situation(&self) -> Result<Situation> {
        let waitlist = self.0.waitlist.lock().clone();
        Ok(Situation { policies: self.policies(), waitlist, ..self.situation_around(None)? })
    }

    /// What the storage rows read. With a `centre`, of only that node and those that share a volume with it.
    fn situation_around(&self, centre: Option<&str>) -> Result<Situation> {
        let shared = &*self.0;
        shared.nodes.ensure_fresh()?;
        shared.policies.ensure_fresh()?;
        shared.workloads.ensure_fresh()?;
        let storage = self.storage().ok_or_else(|| Error::Stale("storage".into()))?;
        let (nodes, returned) = match centre {
            None => (shared.nodes.all(), shared.returns.lock().all()),
            Some(centre) => {
                let replicas = storage.volumes_on(centre).flat_map(|(volume, _)| &volume.replicas);
                let peers: BTreeSet<_> = replicas.map(|replica| &*replica.node).chain([centre]).collect();
                let return_of = |&peer: &&str| Some((peer.into(), shared.returns.lock().of(peer)?));
                let nodes = peers.iter().filter_map(|peer| shared.nodes.get(peer));
                (nodes.collect(), peers.iter().filter_map(return_of).collect())
            }
        };
        let is_guarded =
            |node: &&Arc<Node>| node.cordoned && guard::stands(node, &shared.runtime.namespace, &shared.workloads);
        Ok(Situation {
            guarded: nodes.iter().filter(is_guarded).map(|node| node.meta.name.clone()).collect(),
            nodes,
            storage,
            returned,
            rearranged: shared.feed.rearranged(),
            now: Timestamp::now(),
            ..Situation::default()
        })
    }

    /// As [`Situation::stalled_after`], at a cost that does not grow with the cluster.
    pub fn stalled_after(&self, node: &Node) -> SignedDuration {
        Situation { policies: self.policies(), ..Situation::default() }.stalled_after(node)
    }

    pub fn policies(&self) -> Vec<Policy> {
        let policy = |declared: &Arc<Declared<_>>| Policy::new(&declared.meta.name, declared.object().map(|it| &**it));
        self.0.policies.all().iter().map(policy).collect()
    }

    /// As [`Situation::recheck`], which looks only at the nodes that share a volume with this one.
    pub fn recheck(&self, node: &Arc<Node>, holder: &Holder) -> Result<(), Refusal> {
        if self.storage().is_some_and(|storage| !storage.involves(node.name())) {
            return Ok(());
        }
        self.want_storage();
        let situation = self.situation_around(Some(node.name()));
        situation.map_err(|error| Refusal::StorageUnknown(error.to_string().into()))?.recheck(node, holder)?;
        self.note_override(node);
        Ok(())
    }

    fn note_override(&self, node: &Node) {
        if let Some(accepted) = node.meta.annotations.get(OVERRIDE) {
            let note = format!("The storage check was overridden for {accepted:?}, which holds for this work alone");
            self.0.runtime.events.warning::<core::Node>(&node.meta, "StorageCheckOverridden", &note);
        }
    }

    /// The pods, disruption budgets and DaemonSets of the cluster.
    pub fn workloads(&self) -> &Caches {
        &self.0.workloads
    }

    /// Calls `listener` when a refusal may have turned into a grant: a node came back, a policy changed, or storage
    /// was read.
    pub fn on_change(&self, listener: impl Fn() + Clone + Send + Sync + 'static) {
        let (for_nodes, for_policies) = (listener.clone(), listener.clone());
        self.0.nodes.on_change(move |change| {
            let is_overridden = |before: &Node, after: &Node| {
                before.meta.annotations.get(OVERRIDE) != after.meta.annotations.get(OVERRIDE)
            };
            if change.matters(|before, after| !has_returned(before, after) && !is_overridden(before, after)) {
                for_nodes();
            }
        });
        self.0.policies.on_change(move |change| {
            if change.matters(|before, after| before.meta.same_as(&after.meta)) {
                for_policies();
            }
        });
        self.0.feed.on_reading(listener);
    }
}

impl Turn<'_> {
    /// Ends the turn by writing what its round granted, if anything. Returns the outcome of each write, in order.
    pub async fn claim(mut self, grants: &[NodeEdit], tally: Tally) -> Vec<Result<()>> {
        let shared = &*self.gate.0;
        if tally.asked_storage {
            self.gate.want_storage();
        }
        shared.waitlist.lock().record(tally, self.situation.now);

        self.in_doubt.extend(grants.iter().map(|grant| grant.node().meta.key()));
        let writes: Vec<_> = grants.iter().map(|grant| grant.write(&shared.nodes)).collect();
        let outcomes: Vec<_> = stream::iter(writes).buffered(PARALLEL_CLAIMS).collect().await;
        for (node, outcome) in grants.iter().map(NodeEdit::node).zip(&outcomes) {
            if outcome.as_ref().err().is_none_or(is_clear_refusal) {
                self.in_doubt.remove(node.name());
            }
            if outcome.is_ok() {
                self.gate.note_override(node);
            }
        }
        outcomes
    }
}

/// After a conflict the cache is known to be behind, so that node is read again as well.
fn is_clear_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400..500)) && !error.is_conflict()
}
