//! All that one `HarvesterPool` needs, in both clusters.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Harvester, Hypervisor, Import, items, text};
use crate::{Cluster, OperatorSpec, eventually};

/// The pool, its blueprint and that one's namespace, and the namespace on Harvester, all have one name. Harvester has
/// the images `first` and `second`, and the blueprint begins with `first`.
pub struct Yard {
    pub name: String,
    pub cluster: Cluster,
    pub harvester: Harvester,
    pub hypervisor: Hypervisor,
    /// With only the permissions that the docs ask for.
    pub kubeconfig: Value,
}

impl Yard {
    pub const TOKEN: &str = "abcdef.0123456789abcdef";

    /// It does not [`declare`](Self::declare) the pool. The operator's namespace must exist.
    pub async fn new(cluster: &Cluster, harvester: &Harvester, name: &str) -> Result<Self> {
        harvester.create_namespace(name).await?;
        Self::with(Hypervisor::start(harvester, cluster, name).await?, cluster, harvester, name).await
    }

    /// Its VMs never boot, so making one costs only the API server's time.
    pub async fn without_hypervisor(cluster: &Cluster, harvester: &Harvester, name: &str) -> Result<Self> {
        Self::with(Hypervisor::stopped(harvester, cluster, name), cluster, harvester, name).await
    }

    async fn with(hypervisor: Hypervisor, cluster: &Cluster, harvester: &Harvester, name: &str) -> Result<Self> {
        let kubeconfig = harvester.add_tenant(name).await?;
        for image in ["first", "second"] {
            harvester.set_image(name, &format!("image-{image}"), image, Import::Done).await?;
        }
        harvester.set_network(name, "vlan", true).await?;
        let yard =
            Self { name: name.into(), cluster: cluster.clone(), harvester: harvester.clone(), hypervisor, kubeconfig };
        cluster.create_namespace(name).await?;
        yard.set_credential(&yard.kubeconfig).await?;
        yard.set_token(Self::TOKEN).await?;
        yard.set_image("first").await?;
        Ok(yard)
    }

    pub async fn set_credential(&self, kubeconfig: &Value) -> Result<()> {
        let metadata = json!({
            "name": format!("{}-harvester", self.name),
            "labels": {"nodeyard.dev/harvester-credential": "true"},
            "annotations": {"nodeyard.dev/allowed-namespaces": self.name, "nodeyard.dev/harvester-url": self.url()},
        });
        self.set_secret(metadata, "kubeconfig", &kubeconfig.to_string()).await
    }

    pub async fn set_token(&self, token: &str) -> Result<()> {
        let annotations = json!({"nodeyard.dev/allowed-namespaces": self.name});
        self.set_secret(json!({"name": format!("{}-join", self.name), "annotations": annotations}), "token", token)
            .await
    }

    async fn set_secret(&self, metadata: Value, key: &str, content: &str) -> Result<()> {
        let data = json!({key: ByteString(content.into())});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        self.cluster.apply_object(OperatorSpec::NAMESPACE, &secret).await
    }

    /// It only selects the credential, and nothing connects to it.
    fn url(&self) -> String {
        format!("https://{}.invalid", self.name)
    }

    pub async fn set_image(&self, image: &str) -> Result<()> {
        let blueprint = json!({
            "apiVersion": "rig.appstack.io/v1alpha1",
            "kind": "HarvesterBlueprint",
            "metadata": {"name": self.name},
            "spec": {"harvesterUrl": self.url(), "vmNamespace": self.name, "imageName": image, "networkName": "vlan", "sshUser": "ubuntu"},
        });
        self.cluster.apply_object(&self.name, &blueprint).await
    }

    /// Applies the pool, with `fields` in place of those in its spec. Its nodes are labelled `sandbox=<name>`.
    pub async fn declare(&self, replicas: usize, fields: Value) -> Result<()> {
        let mut spec = json!({
            "blueprintRef": {"namespace": self.name, "name": self.name},
            "replicas": replicas,
            "machine": {"cpus": 2, "memory": "4Gi", "disk": "10Gi", "dataDisks": [{"size": "100Gi"}]},
            "join": {
                "distribution": "rke2",
                "server": "https://rke2.invalid:9345",
                "version": "v1.34.3+rke2r1",
                "tokenSecretRef": {"name": format!("{}-join", self.name), "key": "token"},
            },
            "node": {"labels": {"sandbox": self.name}},
        });
        fields.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
        let metadata = json!({"name": self.name});
        let pool =
            json!({"apiVersion": "nodeyard.dev/v1alpha1", "kind": "HarvesterPool", "metadata": metadata, "spec": spec});
        self.cluster.apply_object("", &pool).await
    }

    /// Merges `fields` into the pool's spec.
    pub async fn edit(&self, fields: Value) -> Result<()> {
        self.pools().patch(&self.name, &PatchParams::default(), &Patch::Merge(json!({"spec": fields}))).await?;
        Ok(())
    }

    pub fn pools(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("nodeyard.dev", "v1alpha1", "HarvesterPool");
        Api::all_with(self.cluster.client(), &ApiResource::from_gvk(&kind))
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.pools().get(&self.name).await?.data["status"].take())
    }

    /// Waits until the pool is Ready with that many machines, none of them among `gone`, and until nothing else of it
    /// is in either cluster. Returns their names.
    pub async fn settled(&self, replicas: usize, gone: &[String]) -> Result<Vec<String>> {
        eventually("the pool has settled", || async {
            let pool = self.pools().get(&self.name).await?;
            let (status, ready) = (&pool.data["status"], crate::condition(&pool, "Ready").context("no status")?);
            let names: Vec<String> = items(&status["machines"]).map(|machine| text(&machine["name"]).into()).collect();
            let is_ready = ready.status == "True" && ready.observed_generation == pool.metadata.generation;
            ensure!(is_ready && names.len() == replicas && !names.iter().any(|name| gone.contains(name)), "{status:#}");
            self.has_only(&names).await.map(|()| names)
        })
        .await
    }

    /// Fails unless the pool's Nodes, and all VMs, instances, Secrets and claims in its namespace, are of these machines.
    pub async fn has_only(&self, machines: &[String]) -> Result<()> {
        let of_pool = ListParams::default().labels(&format!("nodeyard.dev/pool={}", self.name));
        let nodes = Api::<Node>::all(self.cluster.client()).list_metadata(&of_pool).await?;
        let nodes: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        ensure!(nodes == machines.iter().cloned().collect(), "the nodes are {nodes:?}");
        let mut left = self.harvester.contents(&self.name).await?;
        left.retain(|object| !machines.iter().any(|machine| object.contains(machine)));
        ensure!(left.is_empty(), "{left:?} are left on Harvester");
        Ok(())
    }

    /// Waits until `Ready` is false for this reason, and `Stalled` if that is asked for. Returns the message.
    pub async fn held(&self, reason: &str, is_stalled: bool) -> Result<String> {
        let wanted = if is_stalled { ("Stalled", "True") } else { ("Ready", "False") };
        let pool = self.cluster.wait_for_condition(&self.pools(), &self.name, wanted, Some(reason)).await?;
        Ok(crate::condition(&pool, wanted.0).context("no condition")?.message)
    }
}
