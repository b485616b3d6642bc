//! The content of a cache: merges the watch with the replies to our own calls, and never steps back in time.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::Change;
use super::index::Index;
use crate::view::{Key, Version, View};

pub(super) struct Store<V> {
    objects: Index<V>,
    /// How far the watch has come.
    position: Version,
    /// The last change that the watch has delivered since the list.
    last_change: Option<Version>,
    /// Objects known from a reply that the watch has yet to deliver.
    ahead: HashSet<Key>,
    /// Objects from before the list under way that it has not shown yet.
    unlisted: HashSet<Key>,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self {
            objects: Index::default(),
            position: Version::default(),
            last_change: None,
            ahead: HashSet::new(),
            unlisted: HashSet::new(),
        }
    }
}

impl<V: View> Store<V> {
    pub fn objects(&self) -> &Index<V> {
        &self.objects
    }

    pub fn position(&self) -> &Version {
        &self.position
    }

    pub fn advance_to(&mut self, position: Version) {
        self.position = position;
    }

    pub fn last_change(&self) -> Option<&Version> {
        self.last_change.as_ref()
    }

    pub fn advance_to_change(&mut self, version: &Version) {
        (self.position, self.last_change) = (version.clone(), Some(version.clone()));
    }

    /// A list that starts now includes every write that we have had a reply to.
    pub fn begin_list(&mut self) {
        self.ahead.clear();
        self.last_change = None;
        self.unlisted = self.objects.all().map(|object| object.meta().key()).collect();
    }

    /// Drops what a complete list did not contain.
    pub fn end_list(&mut self) -> Vec<Change<V>> {
        // A reply that is older than the list, and missing from it, is of an object whose end no watch will deliver.
        let is_overtaken = |key: &Key| self.objects.get(key).is_some_and(|it| it.meta().version <= self.position);
        self.unlisted.extend(self.ahead.extract_if(is_overtaken));
        let gone: BTreeSet<_> = std::mem::take(&mut self.unlisted).difference(&self.ahead).cloned().collect();
        gone.iter().filter_map(|key| self.objects.remove(key)).map(Change::Deleted).collect()
    }

    pub fn put_watched(&mut self, object: V) -> Option<Change<V>> {
        let key = object.meta().key();
        self.unlisted.remove(&key);
        let is_known = |stored: &Arc<V>| stored.meta().version == object.meta().version;
        let is_news = self.catches_up(&key, &object) && !self.objects.get(&key).is_some_and(is_known);
        is_news.then(|| self.insert(Arc::new(object)))
    }

    pub fn delete_watched(&mut self, object: &V) -> Option<Change<V>> {
        let key = object.meta().key();
        self.catches_up(&key, object).then(|| self.objects.remove(&key).map(Change::Deleted))?
    }

    pub fn put_reply(&mut self, object: Arc<V>) -> Option<Change<V>> {
        let (key, version) = (object.meta().key(), &object.meta().version);
        // A late reply must not bring back an object whose deletion the watch has delivered.
        if *version <= self.position || self.objects.get(&key).is_some_and(|stored| *version <= stored.meta().version) {
            return None;
        }
        self.ahead.insert(key);
        Some(self.insert(object))
    }

    /// Whether the watch, in delivering `object`, is no longer behind a reply.
    fn catches_up(&mut self, key: &Key, object: &V) -> bool {
        let is_newer = |stored: &Arc<V>| stored.meta().version > object.meta().version;
        let is_behind = self.ahead.contains(key) && self.objects.get(key).is_some_and(is_newer);
        if !is_behind {
            self.ahead.remove(key);
        }
        !is_behind
    }

    fn insert(&mut self, after: Arc<V>) -> Change<V> {
        match self.objects.insert(after.clone()) {
            Some(before) => Change::Modified { before, after },
            None => Change::Added(after),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::view::Pod;

    fn pod(name: &str, version: u32) -> Pod {
        let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    fn version_of(store: &Store<Pod>, key: &str) -> Option<String> {
        store.objects.get(key).map(|pod| pod.meta.version.as_str().into())
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut store = Store::default();
        store.put_reply(Arc::new(pod("a", 10)));
        assert!(store.put_watched(pod("a", 8)).is_none());
        assert!(store.delete_watched(&pod("a", 9)).is_none());
        assert!(store.put_watched(pod("a", 10)).is_none());
        assert_eq!(version_of(&store, "ns/a").unwrap(), "10");
        assert!(store.delete_watched(&pod("a", 11)).is_some());
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let mut store = Store::default();
        store.advance_to(pod("a", 11).meta.version);
        assert!(store.put_reply(Arc::new(pod("a", 10))).is_none());
        assert_eq!(version_of(&store, "ns/a"), None);
    }

    #[test]
    fn a_list_reports_missed_deletions_and_spares_what_we_made_meanwhile() {
        let mut store = Store::default();
        store.put_reply(Arc::new(pod("gone", 1)));
        store.put_watched(pod("kept", 2));
        store.begin_list();
        store.put_watched(pod("kept", 2));
        store.put_reply(Arc::new(pod("new", 5)));
        let changes = store.end_list();
        assert!(matches!(&changes[..], [Change::Deleted(pod)] if &*pod.meta.name == "gone"));
        assert_eq!(version_of(&store, "ns/new").unwrap(), "5");
    }

    #[test]
    fn a_list_drops_what_we_made_meanwhile_if_it_was_deleted_before_the_list_was_taken() {
        let mut store = Store::default();
        store.begin_list();
        store.put_reply(Arc::new(pod("brief", 10)));
        store.put_reply(Arc::new(pod("listed", 11)));
        store.put_reply(Arc::new(pod("later", 13)));
        store.advance_to(pod("", 12).meta.version);
        store.put_watched(pod("listed", 11));
        assert!(matches!(&store.end_list()[..], [Change::Deleted(pod)] if &*pod.meta.name == "brief"));
    }
}
