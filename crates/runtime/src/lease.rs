//! Leader election. Every write to the Lease is conditional, and no two machines' clocks are ever compared.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Fence, OPERATOR, Result};

/// How long others wait, from the last change that they saw, before they take the lease.
const LEASE_SECONDS: i32 = 15;
/// How long the leader goes on writing after it sent its last good renewal. The rest is for writes on their way.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    fence: Fence,
    /// The holder's record as last seen, and since when it has been so.
    observed: Option<(LeaseSpec, Instant)>,
    /// The Lease as we last wrote it.
    held: Option<Lease>,
    term_ends: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("lost the leader lease")]
pub struct LeaseLost;

impl Election {
    /// `fence` is open while this process leads. `client` must not be behind it.
    pub fn new(client: Client, namespace: &str, fence: Fence) -> Self {
        // The random part tells a restarted container from its predecessor in the same pod.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| OPERATOR.into());
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(std::process::id()));
        let leases = Api::namespaced(client, namespace);
        Self { leases, identity, fence, observed: None, held: None, term_ends: Instant::now() }
    }

    /// Returns once this process leads.
    pub async fn win(&mut self) {
        tracing::info!(identity = self.identity, "waiting for the leader lease");
        while !self.attempt().await.unwrap_or(false) {
            sleep(RETRY).await;
        }
        tracing::info!("leading");
    }

    /// Renews the lease for as long as it can.
    pub async fn keep(&mut self) -> LeaseLost {
        loop {
            let term_ends = self.term_ends;
            let renewal = async {
                sleep(RETRY).await;
                self.attempt().await
            };
            if matches!(timeout_at(term_ends, renewal).await, Err(_) | Ok(Some(false))) {
                self.fence.open_until(Instant::now().into_std());
                return LeaseLost;
            }
        }
    }

    /// Lets a successor start at once. Close the fence first.
    pub async fn resign(self) -> Result<()> {
        if let Some(mut lease) = self.leases.get_opt(OPERATOR).await?
            && let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec))
        {
            spec.holder_identity = None;
            self.leases.replace(OPERATOR, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    /// Whether we lead; `None` if that could not be found out.
    async fn attempt(&mut self) -> Option<bool> {
        let outcome = self.take_or_renew().await;
        outcome
            .inspect_err(|error| tracing::warn!(error = error as &dyn std::error::Error, "cannot get the lease"))
            .ok()
    }

    async fn take_or_renew(&mut self) -> Result<bool> {
        let stored = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.leases.get_opt(OPERATOR).await?,
        };
        let record = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        if !self.holds(&record) && !self.is_free(&record) {
            return Ok(false);
        }
        let (sent, spec) = (Instant::now(), Some(self.claim(record)));
        self.held = Some(match stored {
            Some(lease) => self.leases.replace(OPERATOR, &PostParams::default(), &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(OPERATOR.into()), ..ObjectMeta::default() };
                self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await?
            }
        });
        self.term_ends = sent + TERM;
        self.fence.open_until(self.term_ends.into_std());
        Ok(true)
    }

    fn holds(&self, record: &LeaseSpec) -> bool {
        record.holder_identity.as_ref() == Some(&self.identity)
    }

    fn is_free(&mut self, record: &LeaseSpec) -> bool {
        self.observed.take_if(|(seen, _)| seen != record);
        let (_, since) = self.observed.get_or_insert_with(|| (record.clone(), Instant::now()));
        let duration = record.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
        record.holder_identity.as_deref().is_none_or(str::is_empty) || since.elapsed().as_secs() >= duration.into()
    }

    fn claim(&self, mut record: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if !self.holds(&record) {
            record.holder_identity = Some(self.identity.clone());
            record.acquire_time.clone_from(&now);
            record.lease_transitions = Some(record.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(LEASE_SECONDS), ..record }
    }
}
