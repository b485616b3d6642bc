//! The DaemonSets and Deployments of Piraeus's resources, read live and in every namespace.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::api::ListParams;
use kube::{Client, Resource};
use nodeyard_runtime::{Meta, Remote, Result, View};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::objects::INPUTS_ANNOTATION;

/// `T` is what is kept of its pod template.
pub struct Workload<T> {
    pub kind: String,
    pub meta: Meta,
    pub template: T,
}

impl<T> Workload<T> {
    pub fn is_adopted(&self) -> bool {
        self.meta.annotations.contains(INPUTS_ANNOTATION)
    }
}

impl<T> Display for Workload<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.meta.name)
    }
}

/// Of a pod template, only the containers' names and images.
#[derive(Clone, Deserialize)]
pub struct Containers {
    spec: PodSpec,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    #[serde(default)]
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Clone, Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    image: String,
}

impl Containers {
    pub fn images(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.spec.init_containers.iter().chain(&self.spec.containers);
        all.map(|container| (&*container.name, &*container.image))
    }
}

pub trait Template: DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Template for T {}

#[derive(Clone, Deserialize)]
struct Wire<K, T> {
    metadata: Meta,
    spec: Spec<T>,
    #[serde(skip)]
    kind: PhantomData<fn() -> K>,
}

#[derive(Clone, Deserialize)]
struct Spec<T> {
    template: T,
}

impl<K: Resource<DynamicType = ()> + Clone + 'static, T: Template> View for Wire<K, T> {
    type Kind = K;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

/// Those that one of `owners`, by UID, controls. Labels alone would let any tenant's object count.
pub async fn list<T: Template>(client: &Client, owners: &HashSet<&str>) -> Result<Vec<Workload<T>>> {
    if owners.is_empty() {
        return Ok(Vec::new());
    }
    let (mut all, daemon_sets) = tokio::try_join!(of_kind::<Deployment, T>(client), of_kind::<DaemonSet, T>(client))?;
    all.extend(daemon_sets);
    all.retain(|it| !it.meta.is_deleting() && it.meta.controller_uid().is_some_and(|uid| owners.contains(uid)));
    Ok(all)
}

async fn of_kind<K, T: Template>(client: &Client) -> Result<Vec<Workload<T>>>
where
    K: Resource<DynamicType = ()> + Clone + 'static,
{
    let managed = ListParams::default().labels("app.kubernetes.io/managed-by=piraeus-operator");
    let listed = Remote::<Wire<K, T>>::new(client.clone()).list(None, managed).await?;
    let workload =
        |wire: Wire<K, T>| Workload { kind: K::kind(&()).into(), meta: wire.metadata, template: wire.spec.template };
    Ok(listed.into_iter().map(workload).collect())
}
