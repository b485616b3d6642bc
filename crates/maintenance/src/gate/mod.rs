//! The gate's shell: lets one holder decide at a time, on a view that includes every claim written so far.

mod refusal;
mod round;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Cache, Error, Key, Result, Runtime};
use tokio::sync::{Mutex, MutexGuard};

pub use refusal::Refusal;
pub use round::{Limits, Request, Round};

use crate::NodeEdit;

const PARALLEL_CLAIMS: usize = 16;

/// One per process; give each system a clone.
#[derive(Clone)]
pub struct Gate {
    runtime: Runtime,
    /// Nodes whose claim got no clear answer, and so may be held without the cache knowing.
    in_doubt: Arc<Mutex<BTreeSet<Key>>>,
}

/// The right to decide on claims. Read the nodes after taking it, and keep it short.
pub struct Turn<'a> {
    nodes: Cache<Node>,
    in_doubt: MutexGuard<'a, BTreeSet<Key>>,
}

impl Gate {
    pub fn new(runtime: &Runtime) -> Self {
        Self { runtime: runtime.clone(), in_doubt: Arc::default() }
    }

    pub async fn turn(&self) -> Result<Turn<'_>> {
        let nodes = self.runtime.cache::<Node>();
        let mut in_doubt = self.in_doubt.lock().await;
        while let Some(node) = in_doubt.first() {
            nodes.refresh(node).await?;
            in_doubt.pop_first();
        }
        nodes.ensure_fresh()?;
        Ok(Turn { nodes, in_doubt })
    }
}

impl Turn<'_> {
    /// Writes edits that a [`Round`] has granted. Returns the outcome of each, in order.
    pub async fn claim(mut self, grants: &[NodeEdit]) -> Vec<Result<()>> {
        self.in_doubt.extend(grants.iter().map(|grant| grant.node().meta.key()));
        let writes: Vec<_> = grants.iter().map(|grant| grant.write(&self.nodes)).collect();
        let outcomes: Vec<_> = stream::iter(writes).buffered(PARALLEL_CLAIMS).collect().await;
        for (grant, outcome) in grants.iter().zip(&outcomes) {
            if outcome.as_ref().err().is_none_or(is_clear_refusal) {
                self.in_doubt.remove(grant.node().name());
            }
        }
        outcomes
    }
}

/// After a conflict the cache is known to be behind, so that node is read again as well.
fn is_clear_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400..500)) && !error.is_conflict()
}
