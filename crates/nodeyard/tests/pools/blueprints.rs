//! `HarvesterBlueprint`.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use kube::api::{Patch, PatchParams};
use nodeyard_api::harvester::{CREDENTIAL_LABEL, HarvesterBlueprint, HarvesterBlueprintStatus, URL_ANNOTATION};
use nodeyard_testbed::harvester::{Harvester, Import};
use nodeyard_testbed::{Bed, Cluster, OperatorSpec, Port, Sandbox, eventually};
use serde_json::{Value, json};

const ALLOWED: &str = "nodeyard.dev/allowed-namespaces";

/// A blueprint `main` in a namespace of its own. A namespace on Harvester, a Secret and the blueprint's URL, which
/// the Secret stands for and nothing ever connects to, are named after it.
struct Case {
    world: Arc<(Bed, Harvester)>,
    sandbox: Sandbox,
    kubeconfig: Value,
}

impl Case {
    async fn empty(name: &str) -> Result<Self> {
        let world = crate::world().await?;
        Ok(Self { sandbox: world.0.sandbox(name).await?, kubeconfig: world.1.add_tenant(name).await?, world })
    }

    async fn ready(name: &str) -> Result<Self> {
        let case = Self::empty(name).await?;
        case.harvester().set_image(name, "image-abcde", "Ubuntu_24.04", Import::Done).await?;
        case.harvester().set_network(name, "vlan", true).await?;
        case.save(&case.kubeconfig).await?;
        case.declare(json!({})).await?;
        case.expect("Verified").await?;
        Ok(case)
    }

    fn harvester(&self) -> &Harvester {
        &self.world.1
    }

    async fn declare(&self, changes: Value) -> Result<()> {
        let mut blueprint = json!({
            "apiVersion": "rig.appstack.io/v1alpha1",
            "kind": "HarvesterBlueprint",
            "metadata": {"name": "main"},
            "spec": {
                "harvesterUrl": "https://$SANDBOX.invalid",
                "imageName": "image-abcde",
                "networkName": "vlan",
                "sshUser": "ubuntu",
                "vmNamespace": "$SANDBOX",
            },
        });
        for (field, value) in changes.as_object().into_iter().flatten() {
            blueprint["spec"][field] = value.clone();
        }
        self.sandbox.apply(&blueprint.to_string()).await
    }

    async fn save(&self, kubeconfig: &Value) -> Result<()> {
        self.save_with(kubeconfig, json!({ALLOWED: "$SANDBOX", URL_ANNOTATION: "https://$SANDBOX.invalid/"})).await
    }

    async fn save_with(&self, kubeconfig: &Value, annotations: Value) -> Result<()> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "namespace": OperatorSpec::NAMESPACE,
                "name": "$SANDBOX",
                "labels": {CREDENTIAL_LABEL: "true"},
                "annotations": annotations,
            },
            "stringData": {"kubeconfig": kubeconfig.to_string()},
        });
        self.sandbox.apply(&secret.to_string()).await
    }

    fn administrator(cluster: &Cluster) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(cluster.kubeconfig("administrator")?)?)?)
    }

    fn with(&self, pointer: &str, value: Value) -> Value {
        let mut kubeconfig = self.kubeconfig.clone();
        *kubeconfig.pointer_mut(pointer).expect("the kubeconfig has that field") = value;
        kubeconfig
    }

    /// Waits for `Ready` to have this reason.
    async fn expect(&self, reason: &str) -> Result<HarvesterBlueprintStatus> {
        let (api, ready) = (self.sandbox.api::<HarvesterBlueprint>(), reason == "Verified");
        let wanted = ("Ready", if ready { "True" } else { "False" });
        let status =
            self.world.0.wait_for_condition(&api, "main", wanted, Some(reason)).await?.status.unwrap_or_default();
        ensure!(status.ready == Some(ready), "status.ready is {:?}", status.ready);
        Ok(status)
    }

    fn requests_to_harvester(&self) -> Result<usize> {
        Ok(self.harvester().requests(&format!("system:serviceaccount:{}:nodeyard", self.sandbox.name()))?.len())
    }
}

fn message<'a>(status: &'a HarvesterBlueprintStatus, kind: &str) -> &'a str {
    status.conditions.get(kind).map_or("", |condition| &condition.message)
}

#[tokio::test]
async fn it_follows_the_image_and_the_network_on_harvester() -> Result<()> {
    let case = Case::empty("follows").await?;
    let image = async |import| case.harvester().set_image("follows", "image-abcde", "ubuntu", import).await;
    case.save(&case.kubeconfig).await?;
    case.declare(json!({})).await?;
    let status = case.expect("ImageNotFound").await?;
    assert_eq!(status.conditions.get("NetworkReady").unwrap().reason, "NetworkNotFound");
    assert!(status.conditions.is_true("Connected") && status.conditions.is_true("Stalled"));

    case.harvester().set_network("follows", "vlan", false).await?;
    image(Import::Failed("checksum mismatch")).await?;
    assert!(message(&case.expect("ImageImportFailed").await?, "ImageReady").contains("checksum mismatch"));
    image(Import::Percent(40)).await?;
    let status = case.expect("ImageImporting").await?;
    assert!(message(&status, "Ready").contains("40%") && status.conditions.get("Stalled").is_none());
    image(Import::Done).await?;
    case.expect("NetworkNotReady").await?;
    case.harvester().set_network("follows", "vlan", true).await?;
    case.expect("Verified").await.map(drop)
}

#[tokio::test]
async fn a_ready_blueprint_is_checked_again_and_writes_only_on_a_change() -> Result<()> {
    let case = Case::ready("idle").await?;
    let writes =
        || Ok::<_, anyhow::Error>(case.world.0.operator.writes()?.iter().filter(|w| w.namespace == "idle").count());
    let asked = case.requests_to_harvester()?;
    let nudge = Patch::Merge(json!({"metadata": {"annotations": {"nudge": "1"}}}));
    case.sandbox.api::<HarvesterBlueprint>().patch("main", &PatchParams::default(), &nudge).await?;
    eventually("Harvester has been asked again", || async {
        ensure!(case.requests_to_harvester()? >= asked + 3);
        Ok(())
    })
    .await?;
    let before = writes()?;
    ensure!(before <= 2, "{before} writes, where the first may have come before the Secret was seen");

    let images = case.harvester().dynamic("harvesterhci.io/v1beta1", "VirtualMachineImage", "idle").await?;
    images.delete("image-abcde", &Default::default()).await?;
    case.expect("ImageNotFound").await?;
    eventually("that was one write", || async {
        ensure!(writes()? == before + 1, "{} writes after {before}", writes()?);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_image_is_found_by_either_name_with_or_without_a_namespace() -> Result<()> {
    let case = Case::ready("names").await?;
    case.harvester().set_image(Harvester::PUBLIC, "image-fghij", "leap", Import::Done).await?;
    for (written, meant) in [
        ("Ubuntu_24.04", "names/image-abcde"),
        ("names/image-abcde", "names/image-abcde"),
        ("harvester-public/leap", "harvester-public/image-fghij"),
    ] {
        case.declare(json!({"imageName": written, "networkName": "names/vlan"})).await?;
        assert!(message(&case.expect("Verified").await?, "ImageReady").contains(meant));
    }
    case.declare(json!({"imageName": "leap"})).await?;
    case.expect("ImageNotFound").await?;
    case.declare(json!({"imageName": "default/leap"})).await?;
    case.expect("PermissionDenied").await?;
    case.declare(json!({"imageName": "a/b/c"})).await?;
    assert!(message(&case.expect("InvalidSpec").await?, "Ready").contains("spec.imageName"));
    Ok(())
}

#[tokio::test]
async fn a_missing_or_public_namespace_is_refused() -> Result<()> {
    let case = Case::ready("places").await?;
    let elsewhere =
        |name| json!({"vmNamespace": name, "imageName": "places/image-abcde", "networkName": "places/vlan"});
    case.declare(elsewhere("typo")).await?;
    case.expect("PermissionDenied").await?;
    case.save(&Case::administrator(case.harvester())?).await?;
    case.expect("NamespaceNotFound").await?;
    case.declare(elsewhere(Harvester::PUBLIC)).await?;
    case.expect("NamespacePublic").await?;
    case.declare(elsewhere("default")).await?;
    case.expect("Verified").await.map(drop)
}

#[tokio::test]
async fn a_credential_is_used_only_while_it_is_labelled_and_granted() -> Result<()> {
    let case = Case::empty("grants").await?;
    let rancher = case.harvester().behind_rancher().await?;
    case.declare(json!({"harvesterUrl": rancher.kubeconfig["clusters"][0]["cluster"]["server"]})).await?;
    case.expect("CredentialNotFound").await?;
    case.save_with(&rancher.kubeconfig, json!({ALLOWED: "grants-too"})).await?;
    case.expect("SecretNotGranted").await?;
    assert_eq!(case.harvester().requests("rancher")?, []);

    case.harvester().set_image("grants", "image-abcde", "ubuntu", Import::Done).await?;
    case.harvester().set_network("grants", "vlan", true).await?;
    case.save_with(&rancher.kubeconfig, json!({ALLOWED: "grants"})).await?;
    case.expect("Verified").await?;

    let unlabel = Patch::Merge(json!({"metadata": {"labels": {CREDENTIAL_LABEL: null}}}));
    let secrets = Api::<Secret>::namespaced(case.world.0.client(), OperatorSpec::NAMESPACE);
    secrets.patch("grants", &PatchParams::default(), &unlabel).await?;
    case.expect("CredentialNotFound").await.map(drop)
}

#[tokio::test]
async fn a_revoked_token_is_reported_without_being_shown() -> Result<()> {
    let case = Case::ready("revoked").await?;
    Api::<ServiceAccount>::namespaced(case.harvester().client(), "revoked")
        .delete("nodeyard", &Default::default())
        .await?;
    let status = case.expect("CredentialExpired").await?;
    let token = case.kubeconfig["users"][0]["user"]["token"].as_str().unwrap();
    assert!(!json!(status).to_string().contains(token) && !case.world.0.operator.log().contains(token));

    case.save(&case.harvester().add_tenant("revoked").await?).await?;
    case.expect("Verified").await.map(drop)
}

#[tokio::test]
async fn each_way_of_not_reaching_harvester_has_its_reason() -> Result<()> {
    let case = Case::ready("outages").await?;
    let (closed, other_cluster) = (Port::reserve()?, Case::administrator(&case.world.0)?);
    case.save(&case.with("/clusters/0/cluster/server", json!(format!("https://{}", closed.address())))).await?;
    let status = case.expect("HarvesterUnreachable").await?;
    assert_eq!(status.conditions.get("ImageReady").unwrap().reason, "NotChecked");

    let authority = "/clusters/0/cluster/certificate-authority-data";
    case.save(&case.with(authority, other_cluster.pointer(authority).unwrap().clone())).await?;
    case.expect("CertificateInvalid").await?;
    case.save(&case.with(authority, json!("not base64"))).await?;
    case.expect("KubeconfigInvalid").await?;
    case.save(&other_cluster).await?;
    case.expect("NotHarvester").await.map(drop)
}

#[tokio::test]
async fn a_kubeconfig_cannot_run_a_program() -> Result<()> {
    let case = Case::ready("exec").await?;
    let trace = case.world.0.dir().join("exec-ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    case.save(&case.with("/users/0/user", json!({"exec": exec}))).await?;
    case.expect("KubeconfigRefused").await?;
    assert!(!trace.exists());
    Ok(())
}
