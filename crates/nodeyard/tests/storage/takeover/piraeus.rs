//! An install as the Piraeus Operator leaves one. Its templates are smaller than the real ones, and unlike ours.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use nodeyard_api::piraeus::{FIELD_MANAGER, SATELLITE_FINALIZER, SATELLITE_UID_LABEL};
use nodeyard_linstor_sim::Simulator;
use nodeyard_testbed::{Cluster, NodeSpec, StorageHosts, eventually};
use serde_json::{Value, json};

use crate::site::{NAMESPACE, address};

pub const CLUSTER: &str = "linstorcluster";
pub const NODES: [&str; 2] = ["old-a", "old-b"];
pub const IMAGE_CONFIG: &str = "old-piraeus-image-config";

const TOPOLOGY: [&str; 2] = ["Aux/topology/kubernetes.io/hostname", "Aux/topology/linbit.com/hostname"];
const IMAGES: &str = "
base: old.example
components:
  linstor-controller: {image: server, tag: v1.29.1}
  linstor-satellite: {image: server, tag: v1.29.1}";

pub struct Piraeus {
    pub cluster: Cluster,
    pub linstor: Simulator,
    _hosts: StorageHosts,
}

impl Piraeus {
    pub async fn install(cluster: Cluster) -> Result<Self> {
        let linstor = Simulator::start().await?;
        let piraeus = Self { _hosts: StorageHosts::start(&cluster, &linstor, CLUSTER), cluster, linstor };
        piraeus.cluster.create_namespace(NAMESPACE).await?;
        for node in NODES {
            piraeus.cluster.add_node(NodeSpec::new(node)).await?;
        }
        let images = json!({"data": {"0_piraeus_datastore_images.yaml": IMAGES}});
        piraeus.apply("v1", "ConfigMap", IMAGE_CONFIG, images).await?;
        piraeus.configure(json!({})).await?;
        piraeus.hold_lease(3600).await?;
        piraeus.reconcile().await?;
        piraeus.register().await?;
        Ok(piraeus)
    }

    /// Declares the satellites' configuration, with this pod template.
    pub async fn configure(&self, template: Value) -> Result<()> {
        let spec = json!({"storagePools": [{"name": "files", "filePool": {}}], "podTemplate": template});
        self.apply("piraeus.io/v1", "LinstorSatelliteConfiguration", "all", json!({"spec": spec})).await.map(drop)
    }

    pub async fn hold_lease(&self, seconds: u32) -> Result<()> {
        let renewed = format!("{:.6}", jiff::Timestamp::now());
        let spec = json!({"holderIdentity": "old", "leaseDurationSeconds": seconds, "renewTime": renewed});
        self.apply("coordination.k8s.io/v1", "Lease", "piraeus-operator", json!({"spec": spec})).await.map(drop)
    }

    /// Applies everything, as each of Piraeus's passes does.
    pub async fn reconcile(&self) -> Result<()> {
        let off = json!({"enabled": false});
        let spec = json!({
            "csiController": off, "csiNode": off, "highAvailabilityController": off, "affinityController": off, "nfsServer": off,
        });
        let cluster = self.apply("piraeus.io/v1", "LinstorCluster", CLUSTER, json!({"spec": spec})).await?;
        let (name, labels) = ("linstor-controller", labels("linstor-controller"));
        let service = json!({"spec": {"selector": labels, "ports": [{"name": "api", "port": 3370}]}});
        self.apply("v1", "Service", name, owned(service, &cluster, &labels)).await?;
        self.apply("apps/v1", "Deployment", name, owned(workload(name, &labels, json!({})), &cluster, &labels)).await?;
        self.apply("v1", "ServiceAccount", "satellite", owned(json!({}), &cluster, &labels)).await?;
        // It renders nothing else for the controller, so it prunes the rest.
        let rbac = ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"]
            .map(|kind| ("rbac.authorization.k8s.io/v1", kind));
        for (version, kind) in [("v1", "ServiceAccount"), ("v1", "ConfigMap")].into_iter().chain(rbac) {
            let api = self.cluster.dynamic(version, kind, NAMESPACE).await?;
            for object in api.list(&ListParams::default()).await?.iter().filter(|it| it.name_any().starts_with(name)) {
                api.delete(&object.name_any(), &DeleteParams::default()).await?;
            }
        }
        for node in NODES {
            self.reconcile_satellite(node, &cluster).await?;
        }
        Ok(())
    }

    async fn reconcile_satellite(&self, node: &str, cluster: &DynamicObject) -> Result<()> {
        let properties = TOPOLOGY.map(|name| json!({"name": name, "valueFrom": {"nodeFieldRef": "metadata.name"}}));
        let pools = json!([{"name": "files", "filePool": {}}]);
        let spec = json!({"clusterRef": {"name": CLUSTER}, "properties": properties, "storagePools": pools});
        let mut labels = labels("linstor-satellite");
        let satellite = json!({"metadata": {"finalizers": [SATELLITE_FINALIZER]}, "spec": spec});
        let satellite =
            self.apply("piraeus.io/v1", "LinstorSatellite", node, owned(satellite, cluster, &labels)).await?;
        labels[SATELLITE_UID_LABEL] = json!(satellite.uid());
        for name in ["satellite-config", "reactor-config"] {
            self.apply("v1", "ConfigMap", &format!("{name}.{node}"), owned(json!({}), &satellite, &labels)).await?;
        }
        let set = workload("linstor-satellite", &labels, json!({"kubernetes.io/hostname": node}));
        self.apply("apps/v1", "DaemonSet", &format!("linstor-satellite.{node}"), owned(set, &satellite, &labels))
            .await?;
        Ok(())
    }

    async fn register(&self) -> Result<()> {
        let pods = eventually("all pods run", || async {
            let pods = self.pods().await?;
            ensure!(pods.iter().filter(|pod| !address(pod).is_null()).count() == NODES.len() + 1, "not yet");
            Ok(pods)
        });
        for pod in pods.await?.iter().filter(|pod| pod.labels().contains_key(SATELLITE_UID_LABEL)) {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).context("no node")?;
            let ip: IpAddr = serde_json::from_value(address(pod))?;
            let interface = json!({"name": "default-ipv4", "address": ip, "satellite_port": 3366, "satellite_encryption_type": "Plain"});
            let interfaces = ("Aux/piraeus.io/configured-interfaces", r#"["default-ipv4"]"#);
            let props = recorded([interfaces, (TOPOLOGY[0], node), (TOPOLOGY[1], node)]);
            let body = json!({"name": node, "type": "Satellite", "net_interfaces": [interface], "props": props});
            self.linstor.cluster().admin("POST", "/v1/nodes", &body);
            let path = format!("/v1/nodes/{node}");
            eventually("the node is online", || async {
                ensure!(self.linstor.cluster().admin("GET", &path, &Value::Null)["connection_status"] == "ONLINE");
                Ok(())
            })
            .await?;
            let props = recorded([MANAGED_BY, ("StorDriver/StorPoolName", "/var/lib/linstor-pools/files")]);
            let pool = json!({"storage_pool_name": "files", "provider_kind": "FILE", "props": props});
            self.linstor.cluster().admin("POST", &format!("{path}/storage-pools"), &pool);
        }
        let defaults = recorded([
            MANAGED_BY,
            ("DrbdOptions/AutoEvictAllowEviction", "false"),
            ("DrbdOptions/Net/rr-conflict", "retry-connect"),
            ("DrbdOptions/Resource/on-no-data-accessible", "suspend-io"),
            ("DrbdOptions/Resource/on-suspended-primary-outdated", "force-secondary"),
            ("DrbdOptions/auto-quorum", "suspend-io"),
        ]);
        self.linstor.cluster().admin("POST", "/v1/controller/properties", &json!({"override_props": defaults}));
        Ok(())
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(Api::namespaced(self.cluster.client(), NAMESPACE).list(&ListParams::default()).await?.items)
    }

    /// The UID of everything that must not be made anew, and the pod template of each workload.
    pub async fn fingerprint(&self) -> Result<BTreeMap<String, Value>> {
        let mut all = BTreeMap::new();
        let kinds = [
            ("v1", "Pod"),
            ("v1", "Service"),
            ("apps/v1", "DaemonSet"),
            ("apps/v1", "Deployment"),
            ("piraeus.io/v1", "LinstorSatellite"),
        ];
        for (version, kind) in kinds {
            for object in self.cluster.dynamic(version, kind, NAMESPACE).await?.list(&ListParams::default()).await? {
                let kept = json!([object.uid(), object.data["spec"]["template"], object.data["spec"]["patches"]]);
                all.insert(format!("{kind} {}", object.name_any()), kept);
            }
        }
        Ok(all)
    }

    pub async fn apply(&self, api_version: &str, kind: &str, name: &str, mut object: Value) -> Result<DynamicObject> {
        (object["apiVersion"], object["kind"], object["metadata"]["name"]) =
            (api_version.into(), kind.into(), name.into());
        let api = self.cluster.dynamic(api_version, kind, NAMESPACE).await?;
        Ok(api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object)).await?)
    }
}

const MANAGED_BY: (&str, &str) = ("Aux/piraeus.io/managed-by", "piraeus-operator");

/// Properties, given in order, with the record of their names.
fn recorded<const N: usize>(pairs: [(&str, &str); N]) -> Value {
    let mut properties = Value::from_iter(pairs);
    properties["Aux/piraeus.io/last-applied"] = Value::from_iter(pairs.map(|(name, _)| name)).to_string().into();
    properties
}

fn labels(component: &str) -> Value {
    json!({
        "app.kubernetes.io/name": "piraeus-datastore",
        "app.kubernetes.io/instance": CLUSTER,
        "app.kubernetes.io/component": component,
    })
}

fn workload(container: &str, labels: &Value, nodes: Value) -> Value {
    let containers = json!([{"name": container, "image": "old.example/server:v1.29.1"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"nodeSelector": nodes, "containers": containers}});
    json!({"spec": {"selector": {"matchLabels": labels}, "template": template}})
}

fn owned(mut object: Value, owner: &DynamicObject, labels: &Value) -> Value {
    let kind = owner.types.as_ref().map(|types| &types.kind);
    let metadata = &mut object["metadata"];
    metadata["ownerReferences"] = json!([
        {"apiVersion": "piraeus.io/v1", "kind": kind, "name": owner.name_any(), "uid": owner.uid(), "controller": true},
    ]);
    metadata["labels"] = labels.clone();
    metadata["labels"]["app.kubernetes.io/managed-by"] = "piraeus-operator".into();
    object
}
