//! One system's share of the report.

use std::sync::Arc;

use nodeyard_api::condition::{ConditionStatus, Conditions, READY, STALLED};
use nodeyard_runtime::declared::Served;
use nodeyard_runtime::{Declared, View};

use super::report::{Item, NodeCounts, Operator, Section};
use crate::console::{Session, Subject, Wait};

#[derive(Default)]
pub struct Part {
    pub sections: Vec<Section>,
    pub waits: Vec<Wait>,
    pub unread: Vec<String>,
    pub nodes: Option<NodeCounts>,
    pub operator: Option<Operator>,
}

impl Part {
    /// For a kind of which there is nothing to say while it is ready.
    pub async fn unready<K: Served>(session: &Session, conditions: fn(&K::Status) -> &Conditions) -> Self {
        let mut part = Self::default();
        part.add_unready::<K>(session, conditions).await;
        part
    }

    pub async fn add_unready<K: Served>(&mut self, session: &Session, conditions: fn(&K::Status) -> &Conditions) {
        for object in self.declared::<K>(session).await {
            self.waits.extend(object.status().and_then(|status| wait_of(&subject(&*object), conditions(status))));
        }
    }

    /// What cannot be read is noted, and the report goes on without it.
    pub async fn read<V: View>(&mut self, session: &Session) -> Vec<Arc<V>> {
        session.all().await.map_err(|error| self.unread.push(error.to_string())).unwrap_or_default()
    }

    pub async fn declared<K: Served>(&mut self, session: &Session) -> Vec<Arc<K>> {
        let mut objects = Vec::new();
        for declared in self.read::<Declared<K>>(session).await {
            match declared.object() {
                Some(object) => objects.push(object.clone()),
                None => self.unread.push(format!("cannot decode {} {}", K::kind(&()), declared.meta.key())),
            }
        }
        objects
    }

    pub fn section(&mut self, title: &'static str, items: impl IntoIterator<Item = Item>) {
        self.sections.push(Section { title, items: items.into_iter().collect() });
    }
}

pub fn subject<K: Served>(object: &K) -> Subject {
    let meta = object.meta();
    Subject {
        namespace: meta.namespace.clone(),
        ..Subject::new(&K::kind(&()), meta.name.as_deref().unwrap_or_default())
    }
}

/// What an object that is stalled or not ready says of itself.
pub fn wait_of(subject: &Subject, conditions: &Conditions) -> Option<Wait> {
    let stalled = conditions.get(STALLED).filter(|stalled| stalled.status == ConditionStatus::True);
    let unready = conditions.get(READY).filter(|ready| ready.status != ConditionStatus::True);
    let (cause, first) = (stalled.or(unready)?, unready.or(stalled)?);
    let wait = subject.waits(&cause.reason, &cause.message, None);
    Some(wait.since(first.last_transition_time.0).stalled_if(stalled.is_some()))
}

/// The reason of `Ready`.
pub fn state(conditions: Option<&Conditions>) -> &str {
    conditions.and_then(|conditions| conditions.get(READY)).map_or("NoStatus", |ready| &ready.reason)
}
