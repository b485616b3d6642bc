//! Joins satellite pods to a simulated LINSTOR: while a pod is ready, a satellite listens at its address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use nodeyard_linstor_sim::{Backend, Device, Satellite, Simulator};

use crate::kubelet::{RETRY, is_ready, node_of};
use crate::{Cluster, Exec, ExecOutput, Task};

/// Enough of cert-manager for the operator to apply Certificates.
pub const CERTIFICATE_CRD: &str = "
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  group: cert-manager.io
  names: {kind: Certificate, plural: certificates}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

/// The storage side of a cluster's machines. It stops following pods when it is dropped.
pub struct StorageHosts {
    linstor: Simulator,
    _task: Task,
}

impl StorageHosts {
    /// Follows the satellite pods of the LinstorCluster `instance`. A host that was not [prepared](Self::prepare) has
    /// no devices.
    pub fn start(cluster: &Cluster, linstor: &Simulator, instance: &str) -> Self {
        Self::following(cluster, linstor, instance, false)
    }

    /// As [`start`](Self::start), and each satellite has the version that its image is tagged with.
    pub fn with_image_versions(cluster: &Cluster, linstor: &Simulator, instance: &str) -> Self {
        Self::following(cluster, linstor, instance, true)
    }

    fn following(cluster: &Cluster, linstor: &Simulator, instance: &str, reads_tags: bool) -> Self {
        let task = Task::spawn(follow(cluster.clone(), linstor.clone(), instance.to_owned(), reads_tags));
        Self { linstor: linstor.clone(), _task: task }
    }

    /// Gives a host its devices and backends, before its satellite first runs.
    pub fn prepare(&self, node: &str, equip: impl FnOnce(Satellite) -> Satellite) {
        let mut linstor = self.linstor.cluster();
        linstor.start_satellite(equip(Satellite::new(node, Ipv4Addr::LOCALHOST.into())));
        linstor.stop_satellite(node);
    }
}

async fn follow(cluster: Cluster, linstor: Simulator, instance: String, reads_tags: bool) {
    let selector = format!("piraeus.io/linstor-satellite,app.kubernetes.io/instance={instance}");
    let mut events =
        watcher::watcher(Api::<Pod>::all(cluster.client()), watcher::Config::default().labels(&selector)).boxed();
    // By node. A host has one simulated satellite, so while two pods overlap it is that of the newer.
    let mut ready = HashMap::<String, Vec<(Pod, IpAddr)>>::new();
    while let Some(event) = events.next().await {
        let (pod, address) = match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
                let address = address.filter(|_| is_ready(&pod));
                (pod, address)
            }
            Ok(Event::Delete(pod)) => (pod, None),
            Ok(Event::Init | Event::InitDone) => continue,
            Err(_) => {
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        let node = node_of(&pod).to_owned();
        let pods = ready.entry(node.clone()).or_default();
        let last_address = |pods: &[(Pod, IpAddr)]| pods.last().map(|(pod, address)| (pod.uid(), *address));
        let before = last_address(pods);
        pods.retain(|(known, _)| known.uid() != pod.uid());
        pods.extend(address.map(|address| (pod, address)));
        pods.sort_by_key(|(pod, _)| pod.creation_timestamp());
        if last_address(pods) == before {
            continue;
        }
        if let Some((pod, address)) = pods.last() {
            start(&cluster, &linstor, pod, *address, reads_tags);
        } else {
            let mut model = linstor.cluster();
            // A host that a test has powered off stays so.
            if model.satellite(&node).is_some_and(Satellite::is_running) {
                model.stop_satellite(&node);
            }
        }
    }
}

fn start(cluster: &Cluster, linstor: &Simulator, pod: &Pod, address: IpAddr, reads_tags: bool) {
    let node = node_of(pod);
    if let Ok(kubelet) = cluster.kubelet(node) {
        let linstor = linstor.clone();
        kubelet.on_exec(move |exec| storage_tool(&linstor, exec));
    }
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let image = containers.clone().find(|it| it.name == "linstor-satellite").and_then(|it| it.image.as_ref());
    let tls = containers.flat_map(|container| container.ports.iter().flatten()).any(|port| port.container_port == 3367);
    let mut model = linstor.cluster();
    let mut satellite = model.satellite(node).cloned().unwrap_or_else(|| Satellite::new(node, address));
    (satellite.address, satellite.tls) = (address, tls);
    if let Some((_, version)) = image.filter(|_| reads_tags).and_then(|image| image.rsplit_once(":v")) {
        satellite.version = version.into();
    }
    model.start_satellite(satellite);

    // A real satellite listens before its pod is ready. If the operator saw the pod first, its attempt is repeated.
    let registered = model.handle("GET", &format!("/v1/nodes/{node}"), &[]).body;
    let mut interfaces = registered["net_interfaces"].as_array().into_iter().flatten();
    if interfaces.any(|interface| interface["address"].as_str().and_then(|text| text.parse().ok()) == Some(address)) {
        model.handle("PUT", &format!("/v1/nodes/{node}/reconnect"), &[]);
    }
}

/// Answers as LVM, ZFS and util-linux do on the pod's host. Assumed from their manuals, but for `wipefs` on a blank
/// file, on ext4 and on a missing path, which were tried.
pub fn storage_tool(linstor: &Simulator, exec: &Exec) -> ExecOutput {
    let model = linstor.cluster();
    let host = model.satellite(node_of(&exec.pod)).filter(|_| exec.container == "linstor-satellite");
    let Some(host) = host else { return ExecOutput::failure(127, "command not found\n") };
    let list = |name: fn(&Backend) -> Option<String>| {
        ExecOutput::success(host.backends.iter().filter_map(name).collect::<String>())
    };
    let command: Vec<_> = exec.command.iter().map(String::as_str).collect();
    match command[..] {
        ["vgs", "--noheadings", "--options", "vg_name"] => list(|backend| match backend {
            Backend::VolumeGroup(name) => Some(format!("  {name}\n")),
            _ => None,
        }),
        ["lvs", "--noheadings", "--separator", "/", "--options", "vg_name,lv_name"] => list(|backend| match backend {
            Backend::ThinPool(name) => Some(format!("  {name}\n")),
            _ => None,
        }),
        ["zfs", "list", "-H", "-o", "name"] => list(|backend| match backend {
            Backend::Zfs(name) => Some(format!("{name}\n")),
            _ => None,
        }),
        ["wipefs", "--no-act", "--noheadings", "--output", "TYPE", path] => match host.devices.get(path) {
            None => ExecOutput::failure(
                1,
                format!("wipefs: error: {path}: probing initialization failed: No such file or directory\n"),
            ),
            Some(Device::Blank) => ExecOutput::success(""),
            Some(Device::FileSystem) => ExecOutput::success("ext4\n"),
            Some(Device::EmptyPartitionTable | Device::Partitioned) => ExecOutput::success("gpt\ngpt\nPMBR\n"),
            Some(Device::PhysicalVolume(_)) => ExecOutput::success("LVM2_member\n"),
            Some(Device::ZfsMember(_)) => ExecOutput::success("zfs_member\nzfs_member\n"),
        },
        ["lsblk", "--noheadings", "--list", "--output", "NAME", path] => {
            let name = path.trim_start_matches("/dev/");
            match host.devices.get(path) {
                None => ExecOutput::failure(32, format!("lsblk: {path}: not a block device\n")),
                Some(Device::Partitioned) => ExecOutput::success(format!("{name}\n{name}1\n")),
                Some(_) => ExecOutput::success(format!("{name}\n")),
            }
        }
        _ => ExecOutput::failure(127, "command not found\n"),
    }
}
