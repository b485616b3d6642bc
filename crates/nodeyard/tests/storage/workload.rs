//! The satellite's DaemonSet, ConfigMaps and Certificate.

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::site::{NAMESPACE, Site, becomes, named};

/// A patch that sets the label `hit-<name>` on whatever `target` selects.
fn marking(name: &str, target: Value) -> Value {
    let body = json!({"kind": "Any", "metadata": {"name": "any", "labels": {format!("hit-{name}"): "yes"}}});
    json!({"patch": body.to_string(), "target": target})
}

fn marks(object: &Value) -> Vec<&str> {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter_map(|(key, _)| key.strip_prefix("hit-")).collect()
}

#[tokio::test]
async fn images_follow_the_repository_the_node_and_the_controller() -> Result<()> {
    let site = Site::new("images", 0).await?;
    site.bed.add_node(site.sandbox.node(0).os_image("Debian GNU/Linux 12 (bookworm)")).await?;
    site.settle(0, json!({"repository": "registry.example/mirror"})).await?;

    let pod = site.pod_spec(0).await?;
    assert_eq!(
        named(&pod["containers"], "linstor-satellite")["image"],
        "registry.example/mirror/piraeus-server:v1.33.3"
    );
    let loader = named(&pod["initContainers"], "drbd-module-loader")["image"].to_string();
    assert!(loader.contains("registry.example/mirror/drbd9-bookworm:"), "{loader}");
    assert_eq!(site.pod(0).await?.labels()["app.kubernetes.io/instance"], "images");
    Ok(())
}

#[tokio::test]
async fn every_field_of_a_patch_has_its_effect() -> Result<()> {
    let site = Site::new("patches", 1).await?;
    let annotate = "[{op: add, path: /metadata/annotations/picked, value: it}]";
    let rename = "{apiVersion: v1, kind: ConfigMap, metadata: {name: renamed}}";
    let legacy = "{apiVersion: v1, kind: Pod, metadata: {name: satellite}, spec: {hostNetwork: true}}";
    let patches = json!([
        {"patch": annotate, "target": {"name": "satellite-config"}},
        marking("group", json!({"group": "apps"})),
        marking("version", json!({"version": "v2"})),
        marking("kind", json!({"kind": "Config.*"})),
        marking("name", json!({"name": "linstor-satellite"})),
        marking("namespace", json!({"namespace": "elsewhere"})),
        marking("label", json!({"labelSelector": "hit-group=yes"})),
        marking("annotation", json!({"annotationSelector": "picked=it"})),
        {"patch": legacy},
    ]);
    site.settle(0, json!({"patches": patches})).await?;
    assert_eq!(marks(&site.daemon_set(0).await?), ["group", "label", "name"]);
    assert_eq!(marks(&site.object("ConfigMap", "satellite-config.patches-0").await?), ["annotation", "kind"]);
    assert_eq!(site.pod_spec(0).await?["hostNetwork"], true);
    site.says(0, "Applied", &["spec.patches[2]", "v2", "spec.patches[5]", "elsewhere"]).await?;

    let renaming = json!({"patch": rename, "target": {"name": "reactor-config"}, "options": {"allowNameChange": true}});
    site.settle(0, json!({"patches": [renaming]})).await?;
    assert!(site.object("ConfigMap", "renamed.patches-0").await?.is_object());
    assert_eq!(site.object("ConfigMap", "reactor-config.patches-0").await?, Value::Null);

    let other_kind = "{apiVersion: v1, kind: Secret, metadata: {name: any}}";
    let changing =
        json!({"patch": other_kind, "target": {"name": "reactor-config"}, "options": {"allowKindChange": true}});
    site.declare(0, json!({"patches": [changing]})).await?;
    assert!(site.held(0, "InvalidSpec").await?.contains("Secret reactor-config"));
    Ok(())
}

#[tokio::test]
async fn a_bad_patch_leaves_everything_as_it_is() -> Result<()> {
    let site = Site::new("bad-patch", 1).await?;
    site.settle(0, json!({})).await?;
    let state = async || {
        let config = site.object("ConfigMap", "satellite-config.bad-patch-0").await?;
        anyhow::Ok((site.daemon_set(0).await?["metadata"]["generation"].take(), config, site.pod(0).await?.uid()))
    };
    let before = state().await?;

    site.declare(0, json!({"patches": [{"patch": "kind: [unclosed"}]})).await?;
    assert!(site.held(0, "InvalidSpec").await?.contains("spec.patches[0]"));
    // This one renders, but the API server refuses the DaemonSet, so the new ConfigMap must not be applied either.
    let refused = "[{op: add, path: /spec/template/spec/restartPolicy, value: Never}]";
    site.declare(0, json!({"internalTLS": {}, "patches": [{"patch": refused, "target": {"kind": "DaemonSet"}}]}))
        .await?;
    assert!(site.held(0, "ObjectRefused").await?.contains("restartPolicy"));

    assert_eq!(state().await?, before);
    assert_eq!(site.linstor_node(0)["connection_status"], "ONLINE");
    Ok(())
}

#[tokio::test]
async fn internal_tls_is_turned_on_and_off() -> Result<()> {
    let site = Site::new("tls", 1).await?;
    let endpoint = || {
        let interface = &site.linstor_node(0)["net_interfaces"][0];
        json!([interface["satellite_port"], interface["satellite_encryption_type"]])
    };
    let sources =
        async || anyhow::Ok(named(&site.pod_spec(0).await?["volumes"], "internal-tls")["projected"]["sources"].clone());
    site.settle(0, json!({"internalTLS": {}})).await?;
    assert_eq!(endpoint(), json!([3367, "SSL"]));
    assert_eq!(sources().await?[0]["secret"]["name"], "tls-0-tls");

    let issuer = json!({"name": "ca", "kind": "ClusterIssuer", "group": "cert-manager.io"});
    let ca = json!({"kind": "ConfigMap", "name": "trust", "key": "bundle", "optional": true});
    let tls = json!({"secretName": "mine", "certManager": issuer, "caReference": ca, "tlsHandshakeDaemon": true});
    site.settle(0, json!({"internalTLS": tls})).await?;
    let certificate = site.object("Certificate", "linstor-satellite.tls-0").await?;
    assert_eq!((&certificate["spec"]["issuerRef"], &certificate["spec"]["secretName"]), (&issuer, &json!("mine")));
    let trust = json!({"name": "trust", "optional": true, "items": [{"key": "bundle", "path": "ca.crt"}]});
    assert_eq!(sources().await?[1]["configMap"], trust);
    assert_eq!(site.pod_spec(0).await?["containers"][0]["name"], "ktls-utils");

    site.settle(0, json!({"internalTLS": null})).await?;
    assert_eq!(endpoint(), json!([3366, "PLAIN"]));
    assert_eq!(site.object("Certificate", "linstor-satellite.tls-0").await?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn objects_are_mended_and_renamed_and_others_are_left_alone() -> Result<()> {
    let site = Site::new("mend", 1).await?;
    let labels = json!({"app.kubernetes.io/managed-by": "piraeus-operator"});
    let foreign =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mend-foreign", "labels": labels}});
    site.bed.apply_in(NAMESPACE, &foreign.to_string()).await?;
    site.settle(0, json!({})).await?;

    let config = async || Ok(site.object("ConfigMap", "reactor-config.mend-0").await?["data"].take());
    let original = config().await?;
    let edit = Patch::Merge(json!({"data": {"prometheus.toml": "edited"}}));
    Api::<ConfigMap>::namespaced(site.bed.client(), NAMESPACE)
        .patch("reactor-config.mend-0", &PatchParams::default(), &edit)
        .await?;
    becomes(original, config).await?;
    Api::<DaemonSet>::namespaced(site.bed.client(), NAMESPACE)
        .delete("linstor-satellite.mend-0", &DeleteParams::default())
        .await?;
    becomes(json!("DaemonSet"), async || Ok(site.daemon_set(0).await?["kind"].take())).await?;

    site.settle(0, json!({"resourceNameSuffixSeparator": "-"})).await?;
    assert!(site.object("DaemonSet", "linstor-satellite-mend-0").await?.is_object());
    assert_eq!(site.daemon_set(0).await?, Value::Null);
    assert!(site.object("ConfigMap", "mend-foreign").await?.is_object());
    Ok(())
}
