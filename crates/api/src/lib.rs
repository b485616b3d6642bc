//! The resource types that Nodeyard serves, and their validation. Nothing here does I/O.

pub mod condition;
pub mod labels;
pub mod piraeus;
pub mod placement;
pub mod selector;
pub mod upgrade;
pub mod validate;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The definitions of all kinds that the operator serves.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        // Upgrades
        upgrade::DriverUpgrade::crd(),
    ]
}
