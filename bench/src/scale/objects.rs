//! Nodes and pods as large as those of a production cluster. The API server adds their managed fields.

use std::net::Ipv4Addr;

use serde_json::{Map, Value, json};

/// As many as a kubelet reports.
const IMAGES: usize = 50;
/// Of the kind that Node Feature Discovery sets.
const FEATURE_LABELS: usize = 40;
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

pub fn node(name: &str, index: usize) -> Value {
    let mut labels: Map<_, _> = (0..FEATURE_LABELS)
        .map(|feature| (format!("feature.node.kubernetes.io/cpu-cpuid.FEATURE{feature}"), "true".into()))
        .collect();
    for (key, value) in [
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
        ("node.kubernetes.io/instance-type", "gpu-large"),
        ("topology.kubernetes.io/region", "home"),
        ("topology.kubernetes.io/zone", &format!("zone-{}", index % 3)),
        ("example.com/rack", &format!("rack-{}", index / 40)),
        ("linbit.com/hostname", name),
        ("nvidia.com/gpu.present", "true"),
        ("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"),
    ] {
        labels.insert(key.into(), value.into());
    }
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 2, 0, 0).to_bits() + index as u32);
    let image = |image| {
        let name = format!("registry.example.com/team-{image}/service-{image}");
        json!({"names": [format!("{name}@sha256:{image:064x}"), format!("{name}:v1.{image}.0")], "sizeBytes": 1 << 28})
    };
    let resources =
        json!({"cpu": "64", "memory": "512Gi", "ephemeral-storage": "2Ti", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {
                "csi.volume.kubernetes.io/nodeid": json!({"linstor.csi.linbit.com": name}).to_string(),
                "nfd.node.kubernetes.io/feature-labels":
                    (0..FEATURE_LABELS).map(|it| format!("cpu-cpuid.FEATURE{it}")).collect::<Vec<_>>().join(","),
                "node.alpha.kubernetes.io/ttl": "0",
                "projectcalico.org/IPv4Address": format!("{address}/16"),
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("example://{name}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": node_conditions(LONG_AGO),
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "images": (0..IMAGES).map(image).collect::<Value>(),
            "nodeInfo": {
                "architecture": "amd64",
                "operatingSystem": "linux",
                "osImage": "Ubuntu 24.04.1 LTS",
                "kernelVersion": "6.8.0-51-generic",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kubeletVersion": "v1.34.3",
                "machineID": format!("{index:032x}"),
            },
        },
    })
}

pub fn node_conditions(heartbeat: &str) -> Value {
    let condition = |(kind, status, reason)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": "the kubelet is posting its status",
            "lastHeartbeatTime": heartbeat, "lastTransitionTime": LONG_AGO,
        })
    };
    json!(
        [
            ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            ("PIDPressure", "False", "KubeletHasSufficientPID"),
            ("Ready", "True", "KubeletReady"),
        ]
        .map(condition)
    )
}

pub fn csi_node(name: &str) -> Value {
    let driver = json!({"name": "linstor.csi.linbit.com", "nodeID": name, "topologyKeys": ["linbit.com/hostname"]});
    json!({"metadata": {"name": name}, "spec": {"drivers": [driver]}})
}

/// What a pod is made from.
pub struct Template {
    pub namespace: String,
    /// The kind, name and UID of its controller.
    pub owner: (&'static str, String, String),
    pub labels: Value,
    pub gpus: u8,
}

impl Template {
    /// Of the Deployment with that number.
    pub fn workload(namespace: String, number: usize, gpus: u8) -> Self {
        let (name, hash) = (format!("service-{number}"), format!("{number:010x}"));
        let labels = json!({
            "app.kubernetes.io/name": name,
            "app.kubernetes.io/instance": format!("{name}-production"),
            "app.kubernetes.io/version": format!("1.{number}.0"),
            "app.kubernetes.io/managed-by": "Helm",
            "pod-template-hash": hash,
        });
        let owner = ("ReplicaSet", format!("{name}-{hash}"), format!("00000000-0000-4000-8000-{number:012x}"));
        Self { namespace, owner, labels, gpus }
    }

    /// With no grace period it is gone once it is deleted, which a kubelet would take another write for.
    pub fn pod(&self, name: &str, node: &str) -> Value {
        let (kind, owner, uid) = &self.owner;
        let variable = |it| json!({"name": format!("SETTING_{it}"), "value": format!("the value of setting {it}")});
        let mut limits = json!({"memory": "2Gi"});
        if self.gpus > 0 {
            limits["nvidia.com/gpu"] = self.gpus.into();
        }
        json!({
            "metadata": {
                "name": name,
                "labels": self.labels,
                "annotations": {"prometheus.io/scrape": "true", "cni.projectcalico.org/containerID": format!("{name:0>64}")},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": uid, "controller": true}],
            },
            "spec": {
                "nodeName": node,
                "terminationGracePeriodSeconds": 0,
                "containers": [{
                    "name": "main",
                    "image": IMAGE,
                    "env": (0..6).map(variable).collect::<Value>(),
                    "ports": [{"name": "http", "containerPort": 8080}],
                    "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": limits},
                    "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
                    "volumeMounts": [{"name": "config", "mountPath": "/etc/service"}],
                }],
                "volumes": [{"name": "config", "configMap": {"name": owner}}],
            },
        })
    }
}

const IMAGE: &str = "registry.example.com/team/service:v1.0.0";

pub fn running(address: Ipv4Addr) -> Value {
    let holds = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO});
    json!({"status": {
        "phase": "Running",
        "conditions": (["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(holds)),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": LONG_AGO,
        "containerStatuses": [{
            "name": "main", "ready": true, "started": true, "restartCount": 0,
            "state": {"running": {"startedAt": LONG_AGO}},
            "image": IMAGE, "imageID": format!("{IMAGE}@sha256:{:064x}", 0),
            "containerID": format!("containerd://{:064x}", address.to_bits()),
        }],
    }})
}
