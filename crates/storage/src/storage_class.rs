//! Warns of wrong parameters in a LINSTOR StorageClass, which would otherwise show only when a volume is asked for.

use k8s_openapi::api::storage::v1::StorageClass;
use nodeyard_api::validate::Problem;
use nodeyard_runtime::{Change, Meta, Runtime, View};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::render::storage_class_problems;

#[derive(Clone)]
struct Checked {
    meta: Meta,
    problems: Vec<Problem>,
}

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Value::deserialize(deserializer)?;
        let problems = storage_class_problems(&StorageClass::deserialize(&raw).map_err(D::Error::custom)?);
        Ok(Self { meta: Meta::deserialize(&raw["metadata"]).map_err(D::Error::custom)?, problems })
    }
}

impl View for Checked {
    type Kind = StorageClass;

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub fn watch(runtime: &Runtime) {
    let events = runtime.events.clone();
    runtime.cache::<Checked>().on_change(move |change| {
        let Checked { meta, problems } = &**change.object();
        if !problems.is_empty() && !matches!(change, Change::Deleted(_)) {
            events.warning::<StorageClass>(meta, "InvalidParameters", &Problem::join(problems));
        }
    });
}
