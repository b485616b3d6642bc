//! ResourceClaims, by which pods get devices under dynamic resource allocation.

use k8s_openapi::api::resource::v1::ResourceClaim;
use nodeyard_runtime::{Meta, View};
use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct DeviceClaim {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    allocation: Allocation,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: Devices,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Devices {
    results: Vec<Device>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Device {
    driver: String,
    admin_access: bool,
}

impl DeviceClaim {
    /// Admin access is for monitoring, and does not count as use.
    pub fn uses_any(&self, drivers: &[String]) -> bool {
        let devices = &self.status.allocation.devices.results;
        devices.iter().any(|device| !device.admin_access && drivers.contains(&device.driver))
    }
}

impl View for DeviceClaim {
    type Kind = ResourceClaim;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}
