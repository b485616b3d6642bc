//! Harvester's validating webhook for new VMs, with its codes: lasting mistakes also arrive as 500. The wording of
//! the messages is assumed, and its mutating webhook is not simulated.

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::hypervisor::CLAIM_TEMPLATES;
use super::{Harvester, items, text};
use crate::kubelet::TlsListener;
use crate::pki::Authority;
use crate::{Task, background, eventually};

/// An HTTP status, and why.
type Refusal = (u16, String);

pub(super) async fn serve(harvester: &Harvester, namespace: &str) -> Result<Task> {
    let (authority, listener) = (Authority::new()?, background::listen(0)?);
    let client =
        json!({"url": format!("https://{}/", listener.local_addr()?), "caBundle": ByteString(authority.pem().into())});
    let routes = Router::new().route("/", post(review)).with_state(harvester.clone());
    let server = background::serve(TlsListener(listener, authority.server()?.server_config()?.into()), routes);
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [{
            "name": "validator.harvesterhci.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": client,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": ["kubevirt.io"], "apiVersions": ["v1"], "resources": ["virtualmachines"], "operations": ["CREATE"]}],
        }],
    });
    harvester.apply_object("", &configuration).await?;

    let spec = json!({"template": {"spec": {"domain": {"devices": {}}}}});
    let probe =
        json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": "probe"}, "spec": spec});
    let (probe, dry_run) = (serde_json::from_value(probe)?, PostParams { dry_run: true, ..PostParams::default() });
    eventually("the webhook is in force", || async {
        let reply = harvester.vms(namespace).create(&dry_run, &probe).await;
        ensure!(matches!(&reply, Err(kube::Error::Api(it)) if it.message.contains("limits.memory")), "{reply:?}");
        Ok(())
    })
    .await?;
    Ok(server)
}

async fn review(State(harvester): State<Harvester>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let refusal = check(&harvester, text(&request["namespace"]), &request["object"]).await.err();
    let status = refusal.map(|(code, message)| json!({"code": code, "message": message}));
    let response = json!({"uid": request["uid"], "allowed": status.is_none(), "status": status});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

async fn check(harvester: &Harvester, namespace: &str, vm: &Value) -> Result<(), Refusal> {
    let get = async |path: String| {
        let request = http::Request::get(path).body(Vec::new()).ok()?;
        harvester.client().request::<Value>(request).await.ok()
    };
    let spec = &vm["spec"]["template"]["spec"];
    if spec["domain"]["resources"]["limits"]["memory"].is_null() && spec["domain"]["memory"]["guest"].is_null() {
        return Err((422, "either memory.guest or resources.limits.memory must be set".into()));
    }
    for network in items(&spec["networks"]).filter_map(|network| network["multus"]["networkName"].as_str()) {
        let (namespace, name) = network.split_once('/').unwrap_or(("default", network));
        let path = format!("/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{name}");
        get(path).await.ok_or_else(|| (500, format!("network {network} not found")))?;
    }
    let claims = serde_json::from_str::<Vec<Value>>(text(&vm["metadata"]["annotations"][CLAIM_TEMPLATES]));
    for claim in claims.map_err(|error| (422, format!("the volumeClaimTemplates annotation is invalid: {error}")))? {
        let Some(class) = claim["spec"]["storageClassName"].as_str() else { continue };
        if let Some(id) = claim["metadata"]["annotations"]["harvesterhci.io/imageId"].as_str() {
            let (namespace, name) = id.split_once('/').unwrap_or((namespace, id));
            let image =
                get(format!("/apis/harvesterhci.io/v1beta1/namespaces/{namespace}/virtualmachineimages/{name}"));
            if image.await.is_none_or(|image| image["status"]["storageClassName"] != class) {
                return Err((422, format!("image {id} is not the one behind storage class {class}")));
            }
        } else if get(format!("/apis/storage.k8s.io/v1/storageclasses/{class}")).await.is_none() {
            return Err((500, format!("storageclass.storage.k8s.io {class:?} not found")));
        }
    }
    Ok(())
}
