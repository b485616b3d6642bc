//! Calls to the API server that answer in trimmed views.

use std::marker::PhantomData;

use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde_json::{Value, json};

use crate::view::{Key, Meta, View};
use crate::wire::{Collection, Page, at, call, decode};
use crate::{OPERATOR, Result};

/// Live access to one kind. Prefer [`Cache`](crate::Cache) for writes, since it remembers their replies.
pub struct Remote<V> {
    client: Client,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Remote<V> {
    pub fn new(client: Client) -> Self {
        Self { client, view: PhantomData }
    }

    pub async fn get(&self, key: &Key) -> Result<Option<V>> {
        unless_missing(self.send(at::<V>(key.namespace()).get(key.name(), &GetParams::default())?).await)
    }

    /// Everything that `params` select, page by page.
    pub async fn list(&self, namespace: Option<&str>, params: ListParams) -> Result<Vec<V>> {
        let (collection, mut all, mut next) = (Collection::of::<V>(&self.client, namespace), Vec::new(), String::new());
        loop {
            let page: Page<V> = decode(&collection.page(&params, next).await?)?;
            all.extend(page.items.into_iter().flatten());
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    pub async fn create(&self, namespace: Option<&str>, object: &impl Serialize) -> Result<V> {
        let params = PostParams { field_manager: Some(OPERATOR.into()), ..PostParams::default() };
        self.send(at::<V>(namespace).create(&params, serde_json::to_vec(object)?)?).await
    }

    pub async fn patch(&self, key: &Key, params: &PatchParams, patch: &Patch<&Value>) -> Result<V> {
        self.send(at::<V>(key.namespace()).patch(key.name(), params, patch)?).await
    }

    /// Replaces the whole status of this very object, and of no later one with its name.
    pub async fn replace_status(&self, object: &Meta, status: &impl Serialize) -> Result<V> {
        self.put_status(object, json!({"op": "test", "path": "/metadata/uid", "value": object.uid}), status).await
    }

    /// Replaces the whole status only if the object is still exactly as `seen`; otherwise fails with a conflict.
    pub async fn update_status(&self, seen: &Meta, status: &impl Serialize) -> Result<V> {
        let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": seen.version.as_str()});
        self.put_status(seen, version, status).await
    }

    async fn put_status(&self, object: &Meta, guard: Value, status: &impl Serialize) -> Result<V> {
        let patch = json!([guard, {"op": "add", "path": "/status", "value": status}]);
        let patch = Patch::<()>::Json(serde_json::from_value(patch)?);
        let request = at::<V>(object.namespace()).patch_subresource("status", &object.name, &as_operator(), &patch)?;
        self.send(request).await
    }

    /// Deletes this very object. One that is gone, or replaced by another of its name, counts as deleted.
    pub async fn delete(&self, object: &Meta) -> Result<()> {
        self.delete_returning(object).await.map(drop)
    }

    /// Returns the object if the reply shows it on its way out.
    pub(crate) async fn delete_returning(&self, object: &Meta) -> Result<Option<V>> {
        let request = at::<V>(object.namespace()).delete(&object.name, &only_this(object))?;
        match call(&self.client, request).await {
            Ok(reply) => Ok(decode::<V>(&reply).ok().filter(|reply| reply.meta().is_deleting())),
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<V> {
        decode(&call(&self.client, request).await?)
    }
}

/// Options under which a deletion or eviction fails rather than hit a later object of the same name.
pub fn only_this(object: &Meta) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(object.uid.to_string()), resource_version: None })
}

pub fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn as_operator() -> PatchParams {
    PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() }
}
