use std::net::IpAddr;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use crate::{Flag, Name, Properties, ProviderKind, properties::NODE_UNAME};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ControllerVersion {
    pub version: String,
}

/// Several listings are in memory at once and hardly differ, so equal parts are stored once.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Node {
    pub name: Name,
    #[serde(default)]
    pub flags: Vec<Flag>,
    #[serde(default)]
    pub props: ArcIntern<Properties>,
    #[serde(default)]
    pub net_interfaces: ArcIntern<Box<[NetInterface]>>,
    #[serde(default = "unknown")]
    pub connection_status: ConnectionStatus,
    #[serde(default)]
    pub storage_providers: ArcIntern<Vec<ProviderKind>>,
    #[serde(default)]
    pub resource_layers: ArcIntern<Vec<String>>,
}

fn unknown() -> ConnectionStatus {
    ConnectionStatus::Unknown
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.connection_status == ConnectionStatus::Online
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// The host name of the satellite it last connected to; after an address was reused, another node's.
    pub fn uname(&self) -> Option<&str> {
        self.props.get(NODE_UNAME).map(String::as_str)
    }
}

words! {
    /// Only `Online` is usable, and only `Offline` suggests that no satellite runs.
    ConnectionStatus {
        Online = "ONLINE",
        Offline = "OFFLINE",
        Connected = "CONNECTED",
        VersionMismatch = "VERSION_MISMATCH",
        DuplicateUname = "DUPLICATE_UNAME",
        NoInterface = "NO_STLT_CONN",
        Unknown = "UNKNOWN",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NetInterface {
    pub name: Name,
    /// Parsed, because LINSTOR reads an IPv6 address back in another spelling. `None` if what it
    /// holds does not parse, such as an address with leading zeros.
    #[serde(deserialize_with = "address")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub satellite_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub satellite_encryption_type: Option<Encryption>,
    /// Whether the controller connects through this one.
    #[serde(default, skip_serializing)]
    pub is_active: bool,
}

fn address<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<IpAddr>, D::Error> {
    Ok(String::deserialize(deserializer)?.parse().ok())
}

impl NetInterface {
    /// An interface on which a satellite listens.
    pub fn new(name: &str, address: IpAddr, port: u16, encryption: Encryption) -> Self {
        Self {
            name: name.into(),
            address: Some(address),
            satellite_port: Some(port),
            satellite_encryption_type: Some(encryption),
            is_active: false,
        }
    }

    pub fn same_endpoint(&self, other: &Self) -> bool {
        (self.address, self.satellite_port, &self.satellite_encryption_type)
            == (other.address, other.satellite_port, &other.satellite_encryption_type)
    }
}

words! {
    Encryption {
        Plain = "Plain",
        Ssl = "SSL",
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NodeConnection {
    pub node_a: Name,
    pub node_b: Name,
    #[serde(default)]
    pub props: Properties,
}
