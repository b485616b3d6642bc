//! Recorded calls, made again in order.

use std::time::Duration;

use nodeyard_linstor_sim::{
    Backend, Cluster, Device, Satellite,
    recorded::{self, Call},
};
use serde_json::{Map, Value, json};

use crate::{outcome, outcome_of};

/// What Nodeyard reads of an object. Capacities and DRBD's states are left out.
const FIELDS: &[&str] = &[
    "address",
    "connection_status",
    "device",
    "flags",
    "is_active",
    "name",
    "net_interfaces",
    "node_a",
    "node_b",
    "node_name",
    "props",
    "provider_kind",
    "resource_group_name",
    "resource_layers",
    "rest_api_version",
    "satellite_encryption_type",
    "satellite_port",
    "size_kib",
    "state",
    "storage_pool_name",
    "storage_providers",
    "supports_snapshots",
    "version",
    "volume_definitions",
    "volumes",
];
/// Properties that LINSTOR keeps for itself.
const INTERNAL: &[&str] =
    &["Cluster/", "DrbdCurrentGi", "DrbdOptions/Disk/block-size", "NetCom/", "StorDriver/internal/", "default"];

/// Nodeyard neither pages, nor filters by property, nor asks for these.
fn is_unused(call: &Call) -> bool {
    let path = call.request.path.as_str();
    let reads_one =
        ["/storage-pools/", "/net-interfaces/", "/node-connections/"].iter().any(|part| path.contains(part));
    (call.request.method == "GET" && reads_one)
        || ["/health", "limit=", "offset=", "props=", "node_a=", "/sync-status", "/config", "/res2/snapshots"]
            .iter()
            .any(|part| path.contains(part))
}

fn values(reply: &Value) -> Value {
    match reply {
        Value::Array(items) => items.iter().map(values).collect(),
        Value::Object(fields)
            if fields.contains_key("defaultPlainConSvc")
                || fields.contains_key("DrbdOptions/auto-diskful-allow-cleanup") =>
        {
            properties(reply)
        }
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(name, value)| match name.as_str() {
                "props" => Some((name.clone(), properties(value))).filter(|(_, props)| *props != json!({})),
                "reports" => Some((name.clone(), json!(outcome(0, value).1))),
                _ => FIELDS.contains(&name.as_str()).then(|| (name.clone(), values(value))),
            });
            kept.collect::<Map<_, _>>().into()
        }
        other => other.clone(),
    }
}

fn properties(props: &Value) -> Value {
    let mut props = props.as_object().unwrap().clone();
    props.retain(|name, _| !INTERNAL.iter().any(|prefix| name.starts_with(prefix)));
    props.into()
}

/// Makes the calls, and returns how many were compared and where they differed.
fn replay(cluster: &mut Cluster, calls: &[Call], prepare: impl Fn(&mut Cluster, usize, &Call)) -> (usize, String) {
    let (mut compared, mut differences) = (0, String::new());
    for (index, call) in calls.iter().enumerate() {
        prepare(cluster, index, call);
        if is_unused(call) {
            continue;
        }
        let request = &call.request;
        let body = request.body_text.clone().unwrap_or_else(|| request.body.to_string());
        let response = cluster.handle(&request.method, &request.path, body.as_bytes());
        let (real, simulated) = (outcome(call.status, &call.reply), outcome_of(&response));
        compared += 1;
        if real != simulated {
            differences += &format!("{index} {}: {real:?}, simulated {simulated:?}\n", call.case);
        } else if request.method == "GET" && values(&call.reply) != values(&response.body) {
            differences += &format!("{index} {}:\n {}\n {}\n", call.case, values(&call.reply), values(&response.body));
        }
    }
    (compared, differences)
}

fn satellite(hostname: &str, address: u8) -> Satellite {
    let mut satellite = Satellite::new(hostname, [127, 0, 0, address].into())
        .with_backend(Backend::Directory("/var/lib/linstor-pools/pool1".into()))
        .with_backend(Backend::Directory("/var/lib/linstor-pools/pool2".into()));
    (satellite.storage_tools, satellite.listed_directories_only) = (false, true);
    satellite
}

fn start(cluster: &mut Cluster, hostname: &str, address: u8, adjust: impl FnOnce(&mut Satellite)) {
    let mut satellite = satellite(hostname, address);
    adjust(&mut satellite);
    cluster.start_satellite(satellite);
}

/// Does what the call's `given` says.
fn given(cluster: &mut Cluster, _: usize, call: &Call) {
    match call.case.as_str() {
        "version" => {
            cluster.satellite_tls = false;
            cluster.start_satellite(satellite("node-a", 2));
            cluster.start_satellite(satellite("node-b", 3));
        }
        "node-get-satellite-gone" | "evicted-satellite-back-read" => cluster.start_satellite(satellite("node-b", 4)),
        "frozen-view-pools-cached" => cluster.freeze_satellite("node-b"),
        "thawed-view-resources" => cluster.start_satellite(satellite("node-b", 4)),
        "pool-create-satellite-stopped" | "node-delete-offline-storage-only" => cluster.stop_satellite("node-b"),
        "node-create-patch-mismatch" => {
            start(cluster, "node-b", 4, |it| it.version = "1.33.2".into());
            start(cluster, "node-c", 5, |it| it.version = "1.34.3".into());
        }
        "mismatch-cured" => {
            cluster.stop_satellite("node-c");
            cluster.start_satellite(satellite("node-b", 4));
            start(cluster, "second-node-a", 5, |_| {});
            cluster.satellite_mut("second-node-a").unwrap().hostname = "node-a".into();
        }
        "resource-create-before-restart" => {
            cluster.stop_satellite("second-node-a");
            let create = recorded::calls().into_iter().find(|it| it.case == "node-create-again-after-delete").unwrap();
            cluster.admin("DELETE", "/v1/nodes/node-b", &Value::Null);
            cluster.admin("POST", "/v1/nodes", &create.request.body);
        }
        "restart-version" => cluster.restart_controller(),
        "node-create-other-hostname" => cluster.start_satellite(satellite("some-pod-x1", 5)),
        "node-delete-offline-with-peer" => {
            ["node-b", "some-pod-x1"].map(|host| cluster.stop_satellite(host)).into_iter().collect()
        }
        "node-create-address-held-by-retained" => cluster.start_satellite(satellite("node-c", 5)),
        "node-create-plain-to-tls-port" => {
            cluster.satellite_tls = true;
            start(cluster, "node-b", 4, |it| it.tls = true);
        }
        _ => {}
    }
    if call.given.as_ref().is_some_and(|given| given.contains("waited") || given.contains("later")) {
        cluster.advance(Duration::from_secs(25));
    }
}

#[test]
fn the_calls_without_drbd() {
    let (compared, differences) = replay(&mut Cluster::default(), &recorded::calls(), given);
    assert!(differences.is_empty(), "{differences}");
    assert_eq!(compared, 379);
}

#[test]
fn the_calls_that_format_devices() {
    let mut cluster = Cluster::default();
    cluster.add_storage_node("node-c", [127, 0, 0, 4].into());
    cluster.admin("DELETE", "/v1/nodes/node-c/storage-pools/thin", &Value::Null);
    let host = cluster.satellite_mut("node-c").unwrap();
    host.backends = [Backend::VolumeGroup("othervg".into())].into();
    host.devices = [
        ("bcd", Device::Blank),
        ("ef", Device::FileSystem),
        ("gk", Device::PhysicalVolume(None)),
        ("h", Device::PhysicalVolume(Some("othervg".into()))),
        ("i", Device::Partitioned),
        ("j", Device::EmptyPartitionTable),
    ]
    .iter()
    .flat_map(|(letters, device)| letters.chars().map(|letter| (format!("/dev/vd{letter}"), device.clone())))
    .collect();

    let calls = recorded::moment("9a").calls;
    let (compared, differences) = replay(&mut cluster, &calls, |cluster, index, _| {
        if index == calls.len() - 3 {
            let wiped = ["/dev/vdd", "/dev/vdj"].map(|path| (path.to_owned(), Device::Blank));
            cluster.satellite_mut("node-c").unwrap().devices.extend(wiped);
        }
    });
    assert!(differences.is_empty(), "{differences}");
    assert_eq!(compared, 17);
}
