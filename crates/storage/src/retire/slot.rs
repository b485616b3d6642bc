//! A leaving satellite's claim at the gate: to `Retire` while its replicas move, or, since the same rows
//! protect its peers, to `Restart` when it is only stopped.

use std::sync::Arc;

use nodeyard_api::piraeus::LinstorCluster;
use nodeyard_maintenance::{Claim, Holder, Limits, NodeEdit, Purpose, Refusal, Request, Round, Terms, claim};
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Declared, Result};

use crate::Context;

const PURPOSES: [Purpose; 2] = [Purpose::Retire, Purpose::Restart];

pub struct Slot<'a> {
    pub context: &'a Context,
    pub cluster: &'a str,
    pub node: &'a str,
    pub purpose: Purpose,
    /// The satellite is down already, so it takes nothing out of service and does not queue.
    pub is_out: bool,
}

impl Slot<'_> {
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        let node = self.context.nodes.get(self.node);
        PURPOSES.into_iter().filter_map(move |purpose| claim::claim_of(node.as_ref()?, &self.holder(purpose)))
    }

    /// A node that Kubernetes has lost needs no grant, and has nowhere to keep one.
    pub fn is_granted(&self) -> bool {
        self.context.nodes.get(self.node).is_none() || self.claims().any(|claim| claim.purpose == self.purpose)
    }

    /// Whether the gate would grant it now. Asking keeps its place in the queue.
    pub async fn ask(&self) -> Result<Result<(), Refusal>> {
        self.turn(|round, request| round.has_room(request).map(|()| None)).await
    }

    pub async fn take(&self) -> Result<Result<(), Refusal>> {
        self.turn(|round, request| round.ask(request).map(Some)).await
    }

    /// The storage rows once more, since a peer may have died since the grant.
    pub fn recheck(&self) -> Result<(), Refusal> {
        let node = self.context.nodes.get(self.node).filter(|_| !self.is_out);
        node.map_or(Ok(()), |node| self.context.gate.recheck(&node, &self.holder(self.purpose)))
    }

    pub fn release(&self, edit: &mut NodeEdit, purpose: Purpose) {
        claim::release(edit, &self.holder(purpose));
    }

    async fn turn(
        &self,
        ask: impl FnOnce(&mut Round, Request) -> Result<Option<NodeEdit>, Refusal>,
    ) -> Result<Result<(), Refusal>> {
        let (limits, holder) = (self.limits().await, self.holder(self.purpose));
        let turn = self.context.gate.turn().await?;
        let Some(node) = turn.situation.node(self.node).filter(|_| !self.is_granted()) else { return Ok(Ok(())) };
        // A claim that outlived its satellite, whose finalizer was removed by hand, takes no slot.
        let with_satellite =
            turn.situation.nodes.iter().filter(|node| self.context.satellites.get(node.name()).is_some());
        let mut round = Round::new(&turn.situation, &holder, limits, with_satellite.map(Arc::as_ref));
        let terms = if self.is_out { Terms::Repair } else { Terms::Ordinary };
        let answer = ask(&mut round, Request::new(node, self.purpose).on(terms));
        let (grant, tally) = (answer.clone().ok().flatten(), round.close());
        turn.claim(grant.as_slice(), tally).await.into_iter().collect::<Result<()>>()?;
        Ok(answer.map(drop))
    }

    async fn limits(&self) -> Limits {
        let clusters = self.context.runtime.cache::<Declared<LinstorCluster>>();
        clusters.settled().await;
        let cluster = clusters.get(self.cluster).and_then(|declared| declared.object().cloned());
        let held = cluster.map_or(Some(1), |it| it.most_evacuations()).filter(|_| self.purpose == Purpose::Retire);
        Limits { held, held_field: "maxConcurrentEvacuations", unavailable: None }
    }

    fn holder(&self, purpose: Purpose) -> Holder {
        Holder::new(if purpose == Purpose::Retire { "Evacuation" } else { "SatelliteRemoval" }, self.cluster)
    }
}

/// Whether some holder may take the node down at any moment.
pub fn is_in_maintenance(node: &Node) -> bool {
    claim::claims(node).map_or(true, |claims| claims.iter().any(|claim| claim.purpose != Purpose::Retire))
}
