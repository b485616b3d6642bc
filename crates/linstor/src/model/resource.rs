use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Flag, Name, Properties, ProviderKind};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResourceDefinition {
    pub name: Name,
    #[serde(default, rename = "resource_group_name")]
    pub group: Name,
    #[serde(default)]
    pub flags: Vec<Flag>,
    #[serde(default)]
    pub props: Properties,
    #[serde(default)]
    pub volume_definitions: Vec<VolumeDefinition>,
}

impl ResourceDefinition {
    /// Whether I/O stops on a side that has no majority, if LINSTOR says. It copies a group's or the controller's
    /// setting here, though older versions do not.
    pub fn needs_quorum(&self) -> Option<bool> {
        self.props.get("DrbdOptions/Resource/quorum").map(|setting| setting != "off")
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VolumeDefinition {
    pub size_kib: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceGroup {
    pub name: Name,
    pub props: Properties,
    #[serde(rename = "select_filter")]
    pub rules: PlacementRules,
}

/// Where the replicas of a resource group's volumes may go. An empty list allows everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PlacementRules {
    pub place_count: Option<usize>,
    pub node_name_list: Vec<Name>,
    pub storage_pool_list: Vec<Name>,
    pub provider_list: Vec<ProviderKind>,
    /// Node properties, as `key` or `key=value`.
    pub replicas_on_same: Vec<String>,
    pub replicas_on_different: Vec<String>,
    /// The most replicas that may share a value of each node property.
    pub x_replicas_on_different_map: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Snapshot {
    pub name: Name,
    #[serde(rename = "resource_name")]
    pub resource: Name,
    #[serde(default)]
    pub nodes: Vec<Name>,
    #[serde(default)]
    pub flags: Vec<Flag>,
    #[serde(default, rename = "snapshot_definition_props")]
    pub props: Properties,
}

impl Snapshot {
    /// Whether every node in `nodes` holds all of it. A node is listed as soon as a copy to it starts.
    pub fn is_complete(&self) -> bool {
        self.flags.contains(&Flag::Successful)
            && !self.flags.contains(&Flag::Delete)
            && self.shipping_status().is_none_or(|status| status == "Success")
    }

    pub fn is_being_copied(&self) -> bool {
        matches!(self.shipping_status(), Some("Shipping" | "Prepare Shipping"))
    }

    fn shipping_status(&self) -> Option<&str> {
        self.props.get("BackupShipping/Target/ShippingStatus").map(String::as_str)
    }
}

/// How one more replica is to be placed. The default follows the resource group alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Only these nodes.
    pub nodes: Vec<Name>,
    /// Only these pools.
    pub pools: Vec<Name>,
    /// Lifts the group's rules on spreading, which would count a replica that is about to leave.
    /// The caller must then keep them through `nodes`.
    pub ignore_spreading: bool,
    pub copy_snapshots: bool,
}

impl Placement {
    /// As `autoplace` takes it.
    pub fn body(&self) -> Value {
        // Without a place count of 0, a volume below its group's count would be filled up to it.
        let mut filter = json!({"place_count": 0, "additional_place_count": 1});
        if !self.nodes.is_empty() {
            filter["node_name_list"] = json!(self.nodes);
        }
        if !self.pools.is_empty() {
            filter["storage_pool_list"] = json!(self.pools);
        }
        if self.ignore_spreading {
            filter["replicas_on_different"] = json!([]);
            filter["x_replicas_on_different_map"] = json!({});
        }
        let mut body = json!({"select_filter": filter});
        if self.copy_snapshots {
            body["copy_all_snaps"] = json!(true);
        }
        body
    }
}
