//! Calls to the API server that answer in trimmed views.

use std::marker::PhantomData;

use futures::{Stream, StreamExt};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams};
use kube::core::{Request, WatchEvent};
use kube::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::view::{Key, Meta, Version, View};
use crate::{Error, OPERATOR, Result};

/// Objects per page of a list: few enough that a page of large pods stays a small part of the operator's memory.
const PAGE_SIZE: u32 = 200;

/// Live access to one kind. Prefer [`Cache`](crate::Cache) for writes, since it remembers their replies.
pub struct Remote<V> {
    client: Client,
    view: PhantomData<fn() -> V>,
}

#[derive(Deserialize)]
pub(crate) struct Page<V> {
    pub metadata: PageMeta,
    /// Null in an empty list of metadata.
    pub items: Option<Vec<V>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMeta {
    pub resource_version: Version,
    #[serde(default, rename = "continue")]
    pub next: String,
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
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.page(namespace, params.clone(), next).await?;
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
        match self.client.request::<Value>(request).await.map_err(Error::from) {
            Ok(reply) => Ok(V::deserialize(reply).ok().filter(|reply| reply.meta().is_deleting())),
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn page(&self, namespace: Option<&str>, params: ListParams, from: String) -> Result<Page<V>> {
        let continue_token = Some(from).filter(|token| !token.is_empty());
        let (params, request) = (ListParams { continue_token, ..params.limit(PAGE_SIZE) }, at::<V>(namespace));
        let request = if V::Kind::metadata_api() { request.list_metadata(&params) } else { request.list(&params) };
        Ok(self.client.request(request?).await?)
    }

    pub(crate) async fn watch(
        &self,
        namespace: Option<&str>,
        params: &WatchParams,
        from: &Version,
    ) -> Result<impl Stream<Item = Result<WatchEvent<V>>> + use<V>> {
        let (request, from) = (at::<V>(namespace), from.as_str());
        let request =
            if V::Kind::metadata_api() { request.watch_metadata(params, from) } else { request.watch(params, from) };
        Ok(self.client.request_events(request?).await?.map(|event| Ok(event?)))
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<V> {
        Ok(self.client.request(request).await?)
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

fn at<V: View>(namespace: Option<&str>) -> Request {
    Request::new(V::Kind::url_path(&(), namespace))
}
