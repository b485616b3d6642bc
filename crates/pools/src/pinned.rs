//! PersistentVolumes that only certain nodes can use, such as `local` ones and those of k3s's default class.

use k8s_openapi::api::core::v1::{self as core, VolumeNodeAffinity};
use nodeyard_api::placement::NodeMatcher;
use nodeyard_runtime::{Meta, View};
use serde::Deserialize;

/// Its volumes may be pinned too, and are moved by an evacuation.
const LINSTOR: &str = "linstor.csi.linbit.com";

#[derive(Clone, Deserialize)]
#[serde(from = "Wire")]
pub struct PersistentVolume {
    pub meta: Meta,
    /// The nodes that can use it, if it has been claimed and not all can.
    pub pinned_to: Option<NodeMatcher>,
}

impl PersistentVolume {
    /// The group of those that are pinned.
    pub const PINNED: &str = "pinned";
}

impl View for PersistentVolume {
    type Kind = core::PersistentVolume;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn group(&self) -> Option<&str> {
        self.pinned_to.as_ref().map(|_| Self::PINNED)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    claim_ref: Option<serde::de::IgnoredAny>,
    csi: Option<Csi>,
    node_affinity: VolumeNodeAffinity,
}

#[derive(Deserialize)]
struct Csi {
    driver: String,
}

impl From<Wire> for PersistentVolume {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let is_at_stake = spec.claim_ref.is_some() && spec.csi.is_none_or(|csi| csi.driver != LINSTOR);
        let required = spec.node_affinity.required.filter(|_| is_at_stake);
        Self { meta: metadata, pinned_to: required.and_then(|it| NodeMatcher::new(None, Some(&it)).ok()) }
    }
}
