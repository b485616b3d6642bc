//! Every change to a cluster's objects, as its API server tells it. Nothing here comes from the operator.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::core::{GroupVersionKind, TypeMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use nodeyard_testbed::{Task, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::outcome::{Outcome, STAND_IN};

const OUR_GROUPS: [&str; 3] = ["nodeyard.dev/", "piraeus.io/", "rig.appstack.io/"];

/// An API version and a kind.
pub type Kind = (&'static str, &'static str);

/// The objects at one moment, by UID.
#[derive(Clone, Default)]
pub struct Objects(BTreeMap<String, Arc<Value>>);

impl Objects {
    pub fn of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> + Clone {
        self.0.values().map(|object| &**object).filter(move |object| object["kind"] == kind)
    }

    pub fn named<'a>(&'a self, kind: &'a str, name: &str) -> Option<&'a Value> {
        self.of(kind).find(|object| object["metadata"]["name"] == name)
    }

    fn apply(&mut self, change: &Change) {
        let uid = text(&change.object["metadata"]["uid"]);
        let _ = if change.is_deletion { self.0.remove(uid) } else { self.0.insert(uid.into(), change.object.clone()) };
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

#[derive(Clone)]
struct Change {
    /// All kinds share one etcd, so this orders the changes of all.
    version: u64,
    object: Arc<Value>,
    is_deletion: bool,
    /// It comes from a list, so changes before it may be missing.
    follows_gap: bool,
}

#[derive(Default)]
struct Book {
    /// The UIDs of what was there before the trial.
    furniture: HashSet<String>,
    present: Objects,
    changes: Vec<Change>,
    changed: Option<Instant>,
}

impl Book {
    fn enter(&mut self, change: Change) {
        if !self.furniture.contains(text(&change.object["metadata"]["uid"])) {
            self.present.apply(&change);
            self.changes.push(change);
            self.changed = Some(Instant::now());
        }
    }

    fn enter_list(&mut self, kind: &str, listed: Vec<Change>) {
        let is_listed =
            |object: &Value| listed.iter().any(|it| it.object["metadata"]["uid"] == object["metadata"]["uid"]);
        let gone: Vec<_> = self.present.of(kind).filter(|object| !is_listed(object)).cloned().collect();
        let version = self.changes.iter().chain(&listed).map(|change| change.version).max().unwrap_or_default();
        let gone =
            gone.into_iter().map(|it| Change { version, object: it.into(), is_deletion: true, follows_gap: true });
        gone.chain(listed).for_each(|change| self.enter(change));
    }
}

pub struct Ledger {
    pub client: Client,
    namespace: Option<String>,
    resources: Vec<ApiResource>,
    book: Arc<Mutex<Book>>,
    watches: Mutex<Vec<Task>>,
}

impl Ledger {
    pub async fn start(client: Client, namespace: Option<String>, kinds: &[Kind]) -> Result<Self> {
        let resources = kinds.iter().map(resource).collect::<Result<_>>()?;
        let ledger = Self { client, namespace, resources, book: Arc::default(), watches: Mutex::default() };
        ledger.catch_up().await?;
        Ok(ledger)
    }

    /// Lists everything, and watches from there.
    pub async fn catch_up(&self) -> Result<()> {
        self.watches.lock().clear();
        let follow = |resource: &ApiResource| {
            let (api, (listed, done)) = (self.api(resource, self.namespace.as_deref()), oneshot::channel());
            self.watches.lock().push(Task::spawn(follow(api, resource.clone(), self.book.clone(), listed)));
            done
        };
        try_join_all(self.resources.iter().map(follow)).await?;
        Ok(())
    }

    /// Forgets the past, and from now on overlooks the objects that there are.
    pub fn open_page(&self) {
        let book = &mut *self.book.lock();
        book.furniture.extend(std::mem::take(&mut book.present).0.into_keys());
        book.changes.clear();
    }

    pub fn present(&self) -> Objects {
        self.book.lock().present.clone()
    }

    /// For how long nothing has changed.
    pub fn calm(&self) -> Duration {
        self.book.lock().changed.map_or(Duration::MAX, |changed| changed.elapsed())
    }

    pub fn latest_version(&self) -> u64 {
        self.book.lock().changes.iter().map(|change| change.version).max().unwrap_or_default()
    }

    /// Fails unless `check` held at every moment after `version`.
    pub fn verify(&self, version: u64, check: impl Fn(&Objects) -> Result<()>) -> Result<()> {
        let (mut changes, mut objects) = (self.book.lock().changes.clone(), Objects::default());
        changes.sort_by_key(|change| change.version);
        for change in changes {
            objects.apply(&change);
            if change.version > version && !change.follows_gap {
                check(&objects).with_context(|| format!("unsafe after a change to {}", name(&change.object)))?;
            }
        }
        Ok(())
    }

    /// The names of what an object of that kind and name has ever controlled, and of their pods.
    pub fn dependents(&self, kind: &str, owner: &str) -> Vec<String> {
        let is_dependent = |object: &&Value| {
            let controller = &object["metadata"]["ownerReferences"][0];
            controller["kind"] == kind && controller["name"] == owner
        };
        let book = self.book.lock();
        let objects = || book.changes.iter().map(|change| &*change.object);
        let mut family: Vec<_> = objects().filter(is_dependent).collect();
        let uids: HashSet<_> = family.iter().map(|object| text(&object["metadata"]["uid"])).collect();
        family.extend(objects().filter(|it| uids.contains(text(&it["metadata"]["ownerReferences"][0]["uid"]))));
        family.into_iter().map(name).collect()
    }

    /// Whether something that had an owner has none now.
    pub fn has_orphans(&self) -> bool {
        let (book, is_owned) = (self.book.lock(), |object: &Value| object["metadata"]["ownerReferences"].is_array());
        let mut once_owned = book.changes.iter().map(|change| &change.object).filter(|object| is_owned(object));
        once_owned.any(|it| book.present.0.get(text(&it["metadata"]["uid"])).is_some_and(|now| !is_owned(now)))
    }

    pub fn report(&self, outcome: &mut Outcome) {
        let (book, mut seen) = (self.book.lock(), HashSet::new());
        for Change { object, is_deletion, .. } in &book.changes {
            let count = outcome.count(&name(object));
            match (seen.insert(text(&object["metadata"]["uid"])), object["metadata"]["annotations"].get(STAND_IN)) {
                (true, None) => count.created += 1,
                // The fault's own deletion and creation cancel out.
                (true, Some(_)) => count.deleted -= 1,
                (false, _) => {}
            }
            count.deleted += i32::from(*is_deletion);
        }
        for object in book.present.0.values() {
            outcome.add_state(&name(object), content(object));
        }
    }

    /// Deletes all that the trial made, whatever its finalizers.
    pub async fn clear(&self) -> Result<()> {
        self.catch_up().await?;
        eventually("the trial's objects are gone", || async {
            let (present, release) = (self.present(), Patch::Merge(json!({"metadata": {"finalizers": null}})));
            for resource in &self.resources {
                for metadata in present.of(&resource.kind).map(|object| &object["metadata"]) {
                    let api = self.api(resource, metadata["namespace"].as_str());
                    api.delete_opt(text(&metadata["name"]), &DeleteParams::background().grace_period(0)).await?;
                    if metadata["finalizers"].is_array() {
                        api.patch(text(&metadata["name"]), &PatchParams::default(), &release).await?;
                    }
                }
            }
            ensure!(present.0.is_empty());
            Ok(())
        })
        .await
    }

    fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}

pub fn resource(&(api_version, kind): &Kind) -> Result<ApiResource> {
    let types = TypeMeta { api_version: api_version.into(), kind: kind.into() };
    Ok(ApiResource::from_gvk(&GroupVersionKind::try_from(types)?))
}

/// With Secrets in the clear, and without a status that is not the operator's.
fn content(object: &Value) -> Value {
    let mut content = object.clone();
    if !OUR_GROUPS.iter().any(|group| text(&object["apiVersion"]).starts_with(group)) {
        content["status"].take();
    }
    if let Some(data) = content["data"].as_object_mut().filter(|_| object["kind"] == "Secret") {
        for value in data.values_mut() {
            let ByteString(bytes) = serde_json::from_value(value.take()).unwrap_or_default();
            *value = String::from_utf8_lossy(&bytes).into();
        }
    }
    content
}

/// A DaemonSet's pods are told apart by the node that they are made for.
fn name(object: &Value) -> String {
    let terms = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let node = object.pointer(&format!("{terms}/0/matchFields/0/values/0")).map(|node| format!(" on {}", text(node)));
    format!("{} {}{}", text(&object["kind"]), text(&object["metadata"]["name"]), node.unwrap_or_default())
}

async fn follow(api: Api<DynamicObject>, resource: ApiResource, book: Arc<Mutex<Book>>, listed: oneshot::Sender<()>) {
    let change = |mut object: DynamicObject, is_deletion, follows_gap| {
        object.types = Some(TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() });
        object.metadata.managed_fields = None;
        let version = object.metadata.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default();
        Change { version, object: json!(object).into(), is_deletion, follows_gap }
    };
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    let (mut list, mut listed) = (Vec::new(), Some(listed));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object)) => book.lock().enter(change(object, false, false)),
            Ok(Event::Delete(object)) => book.lock().enter(change(object, true, false)),
            Ok(Event::Init) => list.clear(),
            Ok(Event::InitApply(object)) => list.push(change(object, false, true)),
            Ok(Event::InitDone) => {
                book.lock().enter_list(&resource.kind, std::mem::take(&mut list));
                listed.take().map(|listed| listed.send(()));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
}
