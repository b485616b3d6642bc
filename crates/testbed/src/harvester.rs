//! Harvester: a second real API server with its CRDs. None of its controllers or webhooks run, so a test writes the
//! statuses that they would.

use std::ops::Deref;

use anyhow::Result;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::access::{connect, kubeconfig};
use crate::relay::Relay;
use crate::{Cluster, eventually};

const IMAGES: &str = include_str!("../data/harvester/harvesterhci.io_virtualmachineimages.yaml");
const NETWORKS: &str = include_str!("../data/harvester/k8s.cni.cncf.io_network-attachment-definitions.yaml");

/// How far an image has come.
#[derive(Clone, Copy, Debug)]
pub enum Import {
    Percent(u8),
    Done,
    Failed(&'static str),
}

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
        let cluster = Cluster::builder().api_only().crds(IMAGES).crds(NETWORKS).start().await?;
        cluster.create_namespace(Self::PUBLIC).await?;
        let readers = json!({"kind": "Group", "name": "system:authenticated"});
        let harvester = Self(cluster);
        harvester
            .grant(Self::PUBLIC, &readers, &[rule("harvesterhci.io", "virtualmachineimages", &["get", "list"])])
            .await?;
        Ok(harvester)
    }

    /// Creates a namespace and a service account `nodeyard` in it, with only the permissions that
    /// `docs/harvester-blueprint.md` asks for. Returns its kubeconfig.
    pub async fn add_tenant(&self, namespace: &str) -> Result<Value> {
        self.create_namespace(namespace).await?;
        self.apply_in(namespace, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: nodeyard}}").await?;
        let rules = [
            rule("harvesterhci.io", "virtualmachineimages", &["get", "list"]),
            rule("k8s.cni.cncf.io", "network-attachment-definitions", &["get"]),
            rule("kubevirt.io", "virtualmachines", &["list"]),
        ];
        self.grant(namespace, &json!({"kind": "ServiceAccount", "name": "nodeyard"}), &rules).await?;

        let kubeconfig = self.service_account_kubeconfig(namespace, "nodeyard").await?;
        let client = connect(serde_json::from_value(kubeconfig.clone())?).await?;
        let images = format!("/apis/harvesterhci.io/v1beta1/namespaces/{namespace}/virtualmachineimages");
        eventually("the role is in force", || async {
            Ok(client.request_text(http::Request::get(&images).body(Vec::new())?).await?)
        })
        .await?;
        Ok(kubeconfig)
    }

    async fn grant(&self, namespace: &str, subject: &Value, rules: &[Value]) -> Result<()> {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "reader"}));
        let role = json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules});
        let binding = json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"},
            "subjects": [subject],
        });
        self.apply_object(namespace, &role).await?;
        self.apply_object(namespace, &binding).await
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
                "storageClassName": format!("longhorn-{name}"),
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

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

impl Deref for Harvester {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}
