//! A control plane that runs one trial after another.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use nodeyard_testbed::{Cluster, OperatorSpec};

use crate::ledger::{Kind, Ledger};

/// What is compared, and cleared away in this order after each trial.
const KINDS: [Kind; 14] = [
    ("nodeyard.dev/v1alpha1", "HarvesterPool"),
    ("rig.appstack.io/v1alpha1", "HarvesterBlueprint"),
    ("piraeus.io/v1", "LinstorCluster"),
    ("piraeus.io/v1", "LinstorSatelliteConfiguration"),
    ("piraeus.io/v1", "LinstorSatellite"),
    ("nodeyard.dev/v1alpha1", "DriverUpgrade"),
    ("nodeyard.dev/v1alpha1", "NodeMaintenance"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "ReplicaSet"),
    ("policy/v1", "PodDisruptionBudget"),
    ("v1", "Pod"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Node"),
];

pub struct Lane {
    pub cluster: Cluster,
    pub ledger: Ledger,
}

impl Lane {
    pub async fn start(binary: &Path) -> Result<Self> {
        let cluster = Cluster::builder().crds(OperatorSpec::new(binary, "").crds()?).start().await?;
        Ok(Self { ledger: Ledger::start(cluster.client(), None, &KINDS).await?, cluster })
    }

    pub async fn clear(&self) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.cluster.client(), OperatorSpec::NAMESPACE);
        leases.delete_opt("nodeyard", &Default::default()).await?;
        self.ledger.clear().await
    }
}
