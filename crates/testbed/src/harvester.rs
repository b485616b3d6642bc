//! Harvester: a second real API server with its CRDs. A test writes the statuses of images and networks, and a
//! [`Hypervisor`] runs the VMs of a namespace.

mod admission;
mod guest;
mod hypervisor;
mod yard;

use std::ops::Deref;

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

pub use self::hypervisor::{Conditions, History, Hypervisor};
pub use self::yard::Yard;
use crate::access::{connect, kubeconfig};
use crate::relay::Relay;
use crate::{Cluster, eventually};

const IMAGES: &str = include_str!("../data/harvester/harvesterhci.io_virtualmachineimages.yaml");
const NETWORKS: &str = include_str!("../data/harvester/k8s.cni.cncf.io_network-attachment-definitions.yaml");
const VMS: &str = include_str!("../data/harvester/kubevirt.io_virtualmachines.yaml");
const INSTANCES: &str = include_str!("../data/harvester/kubevirt.io_virtualmachineinstances.yaml");
/// The very file that the docs give to users.
const TENANT: &str = include_str!("../../../examples/harvester/rbac.yaml");
const PUBLIC_READERS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules: [{apiGroups: [harvesterhci.io], resources: [virtualmachineimages], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: Group, name: system:authenticated}]
";

/// How far an image has come.
#[derive(Clone, Copy, Debug)]
pub enum Import {
    Percent(u8),
    Done,
    Failed(&'static str),
}

#[derive(Clone)]
pub struct Harvester(Cluster);

/// A way in through a Rancher, which serves Harvester's API under a path.
pub struct Rancher {
    pub kubeconfig: Value,
    _relay: Relay,
}

impl Harvester {
    /// The namespace for images that everyone shares.
    pub const PUBLIC: &str = "harvester-public";

    pub async fn start() -> Result<Self> {
        let cluster =
            Cluster::builder().api_only().crds(IMAGES).crds(NETWORKS).crds(VMS).crds(INSTANCES).start().await?;
        cluster.create_namespace(Self::PUBLIC).await?;
        cluster.apply_in(Self::PUBLIC, PUBLIC_READERS).await?;
        Ok(Self(cluster))
    }

    /// Creates a namespace and a service account `nodeyard` in it, with only the permissions that
    /// the docs ask for. Returns its kubeconfig.
    pub async fn add_tenant(&self, namespace: &str) -> Result<Value> {
        self.create_namespace(namespace).await?;
        self.apply_in(namespace, TENANT).await?;
        let kubeconfig = self.service_account_kubeconfig(namespace, "nodeyard").await?;
        let client = connect(serde_json::from_value(kubeconfig.clone())?).await?;
        let images = format!("/apis/harvesterhci.io/v1beta1/namespaces/{namespace}/virtualmachineimages");
        eventually("the role is in force", || async {
            Ok(client.request_text(http::Request::get(&images).body(Vec::new())?).await?)
        })
        .await?;
        Ok(kubeconfig)
    }

    pub fn vms(&self, namespace: &str) -> Api<DynamicObject> {
        self.kubevirt("VirtualMachine", namespace)
    }

    fn instances(&self, namespace: &str) -> Api<DynamicObject> {
        self.kubevirt("VirtualMachineInstance", namespace)
    }

    fn kubevirt(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", kind));
        Api::namespaced_with(self.client(), namespace, &kind)
    }

    /// Without the finalizer that the API server adds, since the controller that would remove it does not run.
    pub async fn add_claim(&self, namespace: &str, mut claim: Value) -> Result<()> {
        (claim["apiVersion"], claim["kind"]) = ("v1".into(), "PersistentVolumeClaim".into());
        let (claims, name) =
            (Api::<PersistentVolumeClaim>::namespaced(self.client(), namespace), text(&claim["metadata"]["name"]));
        claims.patch(name, &PatchParams::apply("harvester").validation_strict(), &Patch::Apply(&claim)).await?;
        claims.patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await?;
        Ok(())
    }

    /// Every VM, instance, volume claim and Secret in the namespace, as `resource/name`.
    pub async fn contents(&self, namespace: &str) -> Result<Vec<String>> {
        let mut contents = Vec::new();
        for (api, resource) in [
            ("apis/kubevirt.io/v1", "virtualmachines"),
            ("apis/kubevirt.io/v1", "virtualmachineinstances"),
            ("api/v1", "persistentvolumeclaims"),
            ("api/v1", "secrets"),
        ] {
            let request = http::Request::get(format!("/{api}/namespaces/{namespace}/{resource}")).body(Vec::new())?;
            let list: Value = self.client().request(request).await?;
            contents
                .extend(items(&list["items"]).map(|item| format!("{resource}/{}", text(&item["metadata"]["name"]))));
        }
        Ok(contents)
    }

    pub async fn set_image(&self, namespace: &str, name: &str, display_name: &str, import: Import) -> Result<()> {
        let (progress, imported) = match import {
            Import::Percent(percent) => {
                (percent, json!({"type": "Imported", "status": "Unknown", "reason": "Importing"}))
            }
            Import::Done => (100, json!({"type": "Imported", "status": "True"})),
            Import::Failed(message) => (0, json!({"type": "Imported", "status": "False", "message": message})),
        };
        let image = json!({
            "apiVersion": "harvesterhci.io/v1beta1",
            "kind": "VirtualMachineImage",
            "metadata": {"name": name, "labels": {"harvesterhci.io/imageDisplayName": display_name}},
            "spec": {"displayName": display_name, "sourceType": "upload"},
            "status": {
                "progress": progress,
                "storageClassName": format!("lh-{}", name.trim_start_matches("image-")),
                "size": 600u64 << 20,
                "virtualSize": 3584u64 << 20,
                "conditions": [
                    {"type": "Initialized", "status": "True"},
                    {"type": "RetryLimitExceeded", "status": "False"},
                    imported,
                ],
            },
        });
        self.apply_object(namespace, &image).await
    }

    pub async fn set_network(&self, namespace: &str, name: &str, ready: bool) -> Result<()> {
        let network = json!({
            "apiVersion": "k8s.cni.cncf.io/v1",
            "kind": "NetworkAttachmentDefinition",
            "metadata": {"name": name, "labels": {"network.harvesterhci.io/ready": ready.to_string()}},
            "spec": {"config": json!({"type": "bridge", "bridge": "mgmt-br", "vlan": 10}).to_string()},
        });
        self.apply_object(namespace, &network).await
    }

    /// Unlike a real Rancher it speaks plain HTTP, and lets anyone in as an administrator.
    pub async fn behind_rancher(&self) -> Result<Rancher> {
        let client = connect(Kubeconfig::read_from(self.kubeconfig("rancher")?)?).await?;
        let relay = Relay::start(client, Some("/k8s/clusters/c-m-abc123"))?;
        Ok(Rancher { kubeconfig: kubeconfig(json!({"server": relay.url()}), json!({"token": "any"})), _relay: relay })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Deref for Harvester {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}
