//! List, then watch, for ever. kube's `watcher` does not tell when a broken watch is back, which a cache must know.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, WatchParams};
use kube::core::{Status, WatchEvent};
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::Health;
use crate::queue::back_off;
use crate::view::Version;
use crate::wire::Collection;
use crate::{Error, Result};

/// How long the server keeps one watch open. It also bounds how long a connection can be dead unnoticed.
const WATCH_SECONDS: u32 = 240;
const WATCH_GRACE: Duration = Duration::from_secs(10);
/// The least time between two watches, should something in between keep closing them.
const REWATCH_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often "too old" and "try again" count as routine. The API server says the latter while it warms up a kind.
const ROUTINE_FAILURES: u32 = 6;

/// A cache with its type erased, so that the code that follows it exists once.
pub(super) trait Content: Send + Sync {
    fn begin_list(&self);
    /// Returns where the next page begins, which is empty after the last.
    fn take_page(&self, page: &str) -> Result<String>;
    fn end_list(&self);
    /// Fails for an event that is not about an object.
    fn take_change(&self, event: &str) -> serde_json::Result<()>;
    fn position(&self) -> Version;
    fn advance_to(&self, position: Version);
}

pub(super) struct Follower {
    pub kind: String,
    pub collection: Collection,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
    pub content: Arc<dyn Content>,
    pub health: watch::Sender<Health>,
    pub failure: watch::Sender<Option<String>>,
}

impl Follower {
    pub fn start(self) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.follow()))
    }

    async fn follow(self) {
        let (kind, mut listed, mut failures) = (&self.kind, false, 0);
        loop {
            let began = Instant::now();
            let outcome = if listed { self.watch().await } else { self.list().await };
            // A watch that has worked for a while ends a run of failures, also if it then broke.
            if *self.health.borrow() == Health::Fresh && began.elapsed() >= REWATCH_GAP {
                failures = 0;
            }
            let Err(error) = outcome else {
                listed = true;
                continue;
            };
            // A lost connection can be resumed; an answer such as "too old" cannot.
            listed &= matches!(error, Error::Unanswered(_));
            if error.is_not_found() {
                self.content.begin_list();
                self.content.end_list();
                if self.health.send_replace(Health::NotServed) != Health::NotServed {
                    tracing::info!(kind, "the API server does not serve this kind; waiting for it");
                }
            } else {
                self.health.send_replace(Health::Stale);
                tracing::warn!(kind, error = &error as &dyn std::error::Error, "cannot follow this kind");
                if failures >= ROUTINE_FAILURES || !matches!(error.code(), Some(410 | 429)) {
                    let cause = anyhow::Error::from(error).root_cause().to_string();
                    self.failure.send_replace(Some(cause));
                }
            }
            failures += 1;
            sleep(back_off(failures).min(LONGEST_PAUSE)).await;
        }
    }

    /// Pages are merged as they come, so a relist never holds two copies of the cluster.
    async fn list(&self) -> Result<()> {
        let (label_selector, field_selector) = (self.label_selector.clone(), self.field_selector.clone());
        let (params, mut next) =
            (ListParams { label_selector, field_selector, ..ListParams::default() }, String::new());
        self.content.begin_list();
        loop {
            next = self.content.take_page(&self.collection.page(&params, next).await?)?;
            if next.is_empty() {
                self.content.end_list();
                return Ok(());
            }
        }
    }

    async fn watch(&self) -> Result<()> {
        let (label_selector, field_selector) = (self.label_selector.clone(), self.field_selector.clone());
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default().timeout(WATCH_SECONDS) };
        let began = Instant::now();
        let mut events = self.collection.watch(&params, &self.content.position()).await?;
        self.health.send_replace(Health::Fresh);
        self.failure.send_replace(None);

        let overdue = began + Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE;
        while let Some(event) = timeout_at(overdue, events.next()).await.map_err(|_| Error::Stale(self.kind.clone()))? {
            self.take(&event?)?;
        }
        sleep_until(began + REWATCH_GAP).await;
        Ok(())
    }

    fn take(&self, event: &str) -> Result<()> {
        let Err(unreadable) = self.content.take_change(event) else { return Ok(()) };
        match serde_json::from_str::<WatchEvent<IgnoredAny>>(event) {
            Ok(WatchEvent::Bookmark(bookmark)) => self.content.advance_to(bookmark.metadata.resource_version.into()),
            Ok(WatchEvent::Error(status)) => return Err(Error::Refused(status)),
            Ok(_) => return Err(kube::Error::SerdeError(unreadable).into()),
            // The connection ended in the middle of it, and the next watch will deliver it.
            Err(error) if error.is_eof() => {}
            Err(error) => {
                let status = serde_json::from_str::<Box<Status>>(event);
                return Err(status.map_or(kube::Error::SerdeError(error).into(), Error::Refused));
            }
        }
        Ok(())
    }
}
