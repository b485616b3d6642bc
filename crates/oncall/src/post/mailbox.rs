//! One receiver's ledger, and when to call it.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodeyard_runtime::Outage;
use nodeyard_runtime::queue::back_off;
use reqwest::Url;
use serde_json::Value;

use super::ledger::{Incident, Ledger};
use super::{Addressee, wire};
use crate::alert::Cause;
use crate::http::Reply;

const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// Deliberately not `Debug`: the URL may be a secret.
#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub url: Url,
    pub format: Format,
}

#[derive(Clone, PartialEq)]
pub enum Format {
    Webhook { receiver: String },
    Alertmanager,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Answer(u16),
    Outage(Outage),
}

pub struct Mailbox {
    pub addressee: Addressee,
    pub ledger: Ledger,
    /// Of the last round of calls.
    pub failure: Option<Failure>,
    pub is_tried: bool,
    /// After a failure: news does not bring the next round forward.
    pub retry_at: Option<Instant>,
    failed_rounds: u32,
    receiver: Option<Receiver>,
    /// Forgetting it costs one early repeat.
    last_sent: HashMap<Cause, Instant>,
}

impl Receiver {
    pub(super) fn request(&self, incident: &Incident, now: Timestamp) -> (Url, Value) {
        let body = match &self.format {
            Format::Webhook { receiver } => wire::webhook(incident, receiver),
            Format::Alertmanager => wire::postable(incident, now),
        };
        (self.url.clone(), body)
    }
}

impl Failure {
    pub(super) fn of(reply: Reply) -> Option<Self> {
        match reply {
            Ok(200..300) => None,
            Ok(code) => Some(Self::Answer(code)),
            Err(outage) => Some(Self::Outage(outage)),
        }
    }

    /// Whether only a person can mend it. It is tried again regardless.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Answer(code @ 300..500) if ![408, 429].contains(code))
    }
}

/// Reads on from the receiver's name.
impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(300..400) => f.write_str("redirects, and no redirect is followed"),
            Self::Answer(code) => write!(f, "answers {code}"),
            Self::Outage(Outage::Certificate(flaw)) => write!(f, "has a bad certificate: {flaw}"),
            Self::Outage(Outage::Unreachable(cause)) => write!(f, "does not answer: {cause}"),
        }
    }
}

impl Mailbox {
    pub fn new(addressee: Addressee, ledger: Ledger) -> Self {
        Self {
            addressee,
            ledger,
            failure: None,
            is_tried: false,
            retry_at: None,
            failed_rounds: 0,
            receiver: None,
            last_sent: HashMap::new(),
        }
    }

    /// Another receiver is told everything at once.
    pub fn address(&mut self, receiver: Option<Receiver>) {
        if self.receiver != receiver {
            (self.receiver, self.failure, self.failed_rounds) = (receiver, None, 0);
            (self.is_tried, self.retry_at) = (false, None);
            self.last_sent.clear();
        }
    }

    pub fn is_addressed_to(&self, receiver: &Receiver) -> bool {
        self.receiver.as_ref() == Some(receiver)
    }

    /// What has to be sent now, news before repeats.
    pub fn due(&self, repeat: Duration, now: Instant) -> Option<(Receiver, Vec<Incident>)> {
        let mut incidents = self.ledger.incidents();
        incidents.retain(|incident| self.wait(incident, repeat, now).is_zero());
        incidents.sort_by_key(|incident| !incident.has_news());
        Some((self.receiver.clone()?, incidents))
    }

    pub fn delivered(&mut self, incident: &Incident, now: Instant) {
        self.ledger.delivered(incident);
        self.last_sent.insert(incident.cause.clone(), now);
        if incident.has_news() {
            tracing::info!(receiver = %self.addressee.key, incident = incident.cause.title(), "delivered");
            self.wake_addressee();
        }
    }

    /// Ends a round of calls, and says how long it is until the next.
    pub fn rest(&mut self, failure: Option<Failure>, repeat: Duration, now: Instant) -> Option<Duration> {
        if !std::mem::replace(&mut self.is_tried, true) || failure != self.failure {
            failure.iter().for_each(|it| tracing::warn!(receiver = %self.addressee.key, "the receiver of alerts {it}"));
            self.failure = failure;
            self.wake_addressee();
        }
        self.failed_rounds = if self.failure.is_some() { self.failed_rounds.saturating_add(1) } else { 0 };
        let incidents = self.ledger.incidents();
        self.last_sent.retain(|cause, _| incidents.binary_search_by(|it| it.cause.cmp(cause)).is_ok());
        let retry = self.failure.is_some().then(|| back_off(self.failed_rounds).min(LONGEST_RETRY));
        self.retry_at = retry.map(|pause| now + pause);
        retry.or_else(|| incidents.iter().map(|incident| self.wait(incident, repeat, now)).min())
    }

    fn wait(&self, incident: &Incident, repeat: Duration, now: Instant) -> Duration {
        let last = self.last_sent.get(&incident.cause).filter(|_| !incident.has_news());
        last.map_or(Duration::ZERO, |&last| repeat.saturating_sub(now - last))
    }

    fn wake_addressee(&self) {
        self.addressee.queue.add(self.addressee.key.clone());
    }
}
