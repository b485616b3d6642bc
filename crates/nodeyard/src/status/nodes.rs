//! The summary's figures: whether the operator runs, and how many nodes are in service.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeyard_maintenance::claim;
use nodeyard_runtime::OPERATOR;
use nodeyard_runtime::view::Node;

use super::Part;
use super::report::{NodeCounts, Operator};
use crate::console::{Leader, Session, Subject};

/// Several lease terms, which leaves room for a change of leader and for this machine's clock.
const SILENCE: SignedDuration = SignedDuration::from_mins(1);

pub async fn gather(session: &Session, now: Timestamp) -> Part {
    let mut part = Part::default();
    let nodes = part.read(session).await;
    part.nodes = part.unread.is_empty().then(|| count(&nodes));
    match session.leader().await {
        Ok(leader) => operator(&mut part, &session.runtime.namespace, leader.as_deref().and_then(Leader::renewed), now),
        Err(error) => part.unread.push(error.to_string()),
    }
    part
}

pub fn count(nodes: &[Arc<Node>]) -> NodeCounts {
    let mut counts = NodeCounts { total: nodes.len(), ..NodeCounts::default() };
    for node in nodes {
        *match (node.ready, claim::is_claimed(node), node.cordoned) {
            (_, true, _) => &mut counts.in_maintenance,
            (false, ..) => &mut counts.not_ready,
            (_, _, true) => &mut counts.cordoned,
            _ => &mut counts.in_service,
        } += 1;
    }
    counts
}

pub fn operator(part: &mut Part, namespace: &str, renewed: Option<Timestamp>, now: Timestamp) {
    let silent_since = renewed.filter(|&renewed| now.duration_since(renewed) > SILENCE);
    part.operator = Some(Operator { namespace: namespace.into(), running: renewed.map(|_| silent_since.is_none()) });
    let lease = Subject { namespace: Some(namespace.into()), ..Subject::new("Lease", OPERATOR) };
    let message = "the operator no longer renews its lease, so no work goes on, and this report may be out of date";
    part.waits
        .extend(silent_since.map(|since| lease.waits("OperatorDown", message, None).since(since).stalled_if(true)));
}
