//! List, then watch, for ever. kube's `watcher` does not tell when a broken watch is back, which a cache must know.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, WatchParams};
use kube::core::WatchEvent;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{Health, Shared};
use crate::queue::back_off;
use crate::view::{self, View};
use crate::{Error, Result};

/// How long the server keeps one watch open. It also bounds how long a connection can be dead unnoticed.
const WATCH_SECONDS: u32 = 240;
const WATCH_GRACE: Duration = Duration::from_secs(10);
/// The least time between two watches, should something in between keep closing them.
const REWATCH_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often "too old" and "try again" count as routine. The API server says the latter while it warms up a kind.
const ROUTINE_FAILURES: u32 = 6;

pub(super) async fn follow<V: View>(cache: Arc<Shared<V>>, namespace: Option<String>) {
    let (kind, namespace) = (view::kind::<V>(), namespace.as_deref());
    let (mut listed, mut failures) = (false, 0);
    loop {
        let outcome = if listed { watch(&cache, namespace).await } else { list(&cache, namespace).await };
        let Err(error) = outcome else {
            failures = if listed { 0 } else { failures };
            listed = true;
            continue;
        };
        // A lost connection can be resumed; an answer such as "too old" cannot.
        listed &= matches!(error, Error::Unanswered(_));
        if error.is_not_found() {
            cache.edit(|store| store.end_list(&HashSet::new()));
            if cache.health.send_replace(Health::NotServed) != Health::NotServed {
                tracing::info!(kind, "the API server does not serve this kind; waiting for it");
            }
        } else {
            cache.health.send_replace(Health::Stale);
            tracing::warn!(kind, error = &error as &dyn std::error::Error, "cannot follow this kind");
            if failures >= ROUTINE_FAILURES || !matches!(error.code(), Some(410 | 429)) {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                cache.failure.send_replace(Some(cause));
            }
        }
        failures += 1;
        sleep(back_off(failures).min(LONGEST_PAUSE)).await;
    }
}

/// Pages are merged as they come, so a relist never holds two copies of the cluster.
async fn list<V: View>(cache: &Shared<V>, namespace: Option<&str>) -> Result<()> {
    let params = ListParams {
        label_selector: V::LABEL_SELECTOR.map(Into::into),
        field_selector: V::FIELD_SELECTOR.map(Into::into),
        ..ListParams::default()
    };
    cache.store.write().begin_list();
    let (mut listed, mut next) = (HashSet::new(), String::new());
    loop {
        let page = cache.remote.page(namespace, params.clone(), next).await?;
        listed.extend(page.items.iter().flatten().map(|object| object.meta().key()));
        cache.edit(|store| {
            store.advance_to(page.metadata.resource_version);
            page.items.into_iter().flatten().filter_map(|object| store.put_watched(object)).collect::<Vec<_>>()
        });
        next = page.metadata.next;
        if next.is_empty() {
            cache.edit(|store| store.end_list(&listed));
            return Ok(());
        }
    }
}

async fn watch<V: View>(cache: &Shared<V>, namespace: Option<&str>) -> Result<()> {
    let params = WatchParams {
        label_selector: V::LABEL_SELECTOR.map(Into::into),
        field_selector: V::FIELD_SELECTOR.map(Into::into),
        ..WatchParams::default().timeout(WATCH_SECONDS)
    };
    let (began, from) = (Instant::now(), cache.store.read().position().clone());
    let mut events = pin!(cache.remote.watch(namespace, &params, &from).await?);
    cache.health.send_replace(Health::Fresh);
    cache.failure.send_replace(None);

    let overdue = began + Duration::from_secs(WATCH_SECONDS.into()) + WATCH_GRACE;
    while let Some(event) = timeout_at(overdue, events.next()).await.map_err(|_| Error::Stale(view::kind::<V>()))? {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => cache.edit(|store| {
                store.advance_to_change(&object.meta().version);
                store.put_watched(object)
            }),
            WatchEvent::Deleted(object) => cache.edit(|store| {
                store.advance_to_change(&object.meta().version);
                store.delete_watched(&object)
            }),
            WatchEvent::Bookmark(bookmark) => cache.store.write().advance_to(bookmark.metadata.resource_version.into()),
            WatchEvent::Error(status) => return Err(Error::Refused(status)),
        }
    }
    sleep_until(began + REWATCH_GAP).await;
    Ok(())
}
