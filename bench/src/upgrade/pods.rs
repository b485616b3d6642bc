//! The little that the floor and the referee need to know of pods.

use std::collections::HashMap;

use anyhow::Result;
use futures::{Stream, TryStreamExt};
use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;

use super::{DRIVER_NAMESPACE, NEW_IMAGE};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct Pod {
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    image: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(default)]
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct ContainerStatus {
    ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Workload,
    OldDriver,
    NewDriver { ready: bool },
}

/// A change to a pod that is bound to a node.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub version: String,
    pub node: String,
    pub name: String,
    pub role: Role,
    pub deleting: bool,
    pub gone: bool,
}

impl Sighting {
    fn of(pod: Pod, gone: bool) -> Self {
        let role = if pod.namespace().as_deref() != Some(DRIVER_NAMESPACE) {
            Role::Workload
        } else if pod.spec.containers.iter().any(|container| container.image == NEW_IMAGE) {
            Role::NewDriver { ready: pod.status.container_statuses.iter().any(|container| container.ready) }
        } else {
            Role::OldDriver
        };
        let (name, version) = (pod.name_any(), pod.resource_version().unwrap_or_default());
        Self {
            version,
            node: pod.spec.node_name,
            name,
            role,
            deleting: pod.metadata.deletion_timestamp.is_some(),
            gone,
        }
    }
}

pub fn watch(client: Client) -> impl Stream<Item = Result<Sighting>> {
    let events = watcher::watcher(Api::<Pod>::all(client), watcher::Config::default().fields("spec.nodeName!="));
    events.err_into().try_filter_map(async |event| {
        Ok(match event {
            Event::Apply(pod) | Event::InitApply(pod) => Some(Sighting::of(pod, false)),
            Event::Delete(pod) => Some(Sighting::of(pod, true)),
            Event::Init | Event::InitDone => None,
        })
    })
}

/// The pods of one node.
#[derive(Default)]
pub struct Residents(HashMap<String, Role>);

impl Residents {
    pub fn note(&mut self, sighting: &Sighting) {
        if sighting.gone {
            self.0.remove(&sighting.name);
        } else {
            self.0.insert(sighting.name.clone(), sighting.role);
        }
    }

    pub fn with(&self, role: Role) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |&(_, &found)| found == role).map(|(name, _)| name)
    }

    pub fn has(&self, role: Role) -> bool {
        self.with(role).next().is_some()
    }
}
