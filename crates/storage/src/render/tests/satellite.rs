use std::collections::BTreeMap;

use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_api::validate::Problem;
use serde_json::Value;

use super::{each, named, object, parse, value};
use crate::render::{self, Images, Rendered, Settings};

fn render_with(images: &Images, fields: &str) -> Result<Rendered, Problem> {
    let mut satellite = LinstorSatellite::new("n1", parse(&format!("clusterRef: {{name: main}}\n{fields}")));
    satellite.metadata.uid = Some("u1".into());
    render::satellite(&satellite, "Ubuntu 24.04 LTS", images, &Settings::new("storage"))
}

fn render(fields: &str) -> Rendered {
    render_with(&Images::builtin(), fields).unwrap()
}

fn pod(rendered: &Rendered) -> &Value {
    &rendered.objects.last().unwrap()["spec"]["template"]["spec"]
}

#[test]
fn the_objects_are_named_labelled_and_pinned_for_their_node() {
    let rendered = render("");
    let workload = object(&rendered.objects, "DaemonSet", "linstor-satellite.n1");
    let selector = value(
        "app.kubernetes.io/name: piraeus-datastore\napp.kubernetes.io/instance: main\n\
         app.kubernetes.io/component: linstor-satellite\npiraeus.io/linstor-satellite: u1",
    );
    assert_eq!(workload["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(workload["spec"]["template"]["metadata"]["labels"], selector);
    assert_eq!(workload["metadata"]["namespace"], "storage");
    let required = &pod(&rendered)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(required["nodeSelectorTerms"][0]["matchFields"][0]["values"], value("[n1]"));
    assert_eq!(pod(&rendered)["initContainers"][0]["image"], "quay.io/piraeusdatastore/drbd9-noble:v9.3.3");
}

#[test]
fn references_follow_the_separator_and_a_rename() {
    let rendered = render(
        "resourceNameSuffixSeparator: '-'\n\
         patches: [{target: {name: reactor-config}, patch: '[{op: replace, path: /metadata/name, value: mine}]'}]",
    );
    for (volume, name) in [("satellite-config", "satellite-config-n1"), ("reactor-config", "mine-n1")] {
        object(&rendered.objects, "ConfigMap", name);
        assert_eq!(named(&pod(&rendered)["volumes"], volume)["configMap"]["name"], name);
    }
}

#[test]
fn tls_changes_the_port_the_configuration_and_the_volumes() {
    let rendered = render(
        "internalTLS: {tlsHandshakeDaemon: true, certManager: {name: ca}, caReference: {name: trust, kind: ConfigMap, key: pem}}",
    );
    let pod = pod(&rendered);
    assert_eq!(each(&pod["containers"], "name"), ["ktls-utils", "linstor-satellite", "drbd-reactor"]);
    assert_eq!(pod["containers"][1]["ports"][0]["containerPort"], 3367);
    assert_eq!(
        each(&pod["containers"][1]["volumeMounts"], "mountPath")[..2],
        ["/etc/linstor/ssl-pem", "/etc/linstor/ssl"]
    );
    let sources = value("[{secret: {name: n1-tls}}, {configMap: {name: trust, items: [{key: pem, path: ca.crt}]}}]");
    assert_eq!(named(&pod["volumes"], "internal-tls")["projected"]["sources"], sources);
    let certificate = value("{issuerRef: {name: ca}, secretName: n1-tls, dnsNames: [n1], usages: [server auth]}");
    assert_eq!(object(&rendered.objects, "Certificate", "linstor-satellite.n1")["spec"], certificate);
    let config = &object(&rendered.objects, "ConfigMap", "satellite-config.n1")["data"]["linstor_satellite.toml"];
    assert!(config.as_str().unwrap().contains("port = 3367"));
}

#[test]
fn a_secret_of_the_users_needs_no_certificate() {
    let rendered = render("internalTLS: {secretName: mine}");
    assert_eq!(rendered.objects.len(), 3);
    assert_eq!(
        named(&pod(&rendered)["volumes"], "internal-tls")["projected"]["sources"],
        value("[{secret: {name: mine}}]")
    );
}

#[test]
fn file_pools_are_numbered_among_all_pools() {
    let rendered = render(
        "storagePools: [{name: aaa, filePool: {}}, {name: bbb, lvmPool: {}}, {name: ccc, fileThinPool: {directory: /c}}]",
    );
    let container = named(&pod(&rendered)["containers"], "linstor-satellite");
    assert_eq!(named(&pod(&rendered)["volumes"], "file-pool-2")["hostPath"]["path"], "/c");
    assert_eq!(named(&container["volumeMounts"], "file-pool-0")["mountPath"], "/var/lib/linstor-pools/aaa");
    assert_eq!(named(&container["env"], "LOSETUP_CONTAINER_BIND_MOUNTS")["value"], "/var/lib/linstor-pools/aaa:/c");
}

#[test]
fn a_precompiled_loader_needs_no_kernel_sources() {
    let config = "components: {drbd-module-loader: {match: [{osImage: Ubuntu, image: built, precompiled: true}]}}";
    let images = Images::from_config(&BTreeMap::from([("1".into(), config.into())])).unwrap();
    let rendered = render_with(&images, "repository: mirror.example").unwrap();
    let loader = &pod(&rendered)["initContainers"][0];
    assert_eq!(loader["image"], "mirror.example/built");
    assert_eq!(named(&loader["env"], "LB_HOW")["value"], "shipped_modules");
    assert!(!pod(&rendered).to_string().contains("usr-src"));
}

#[test]
fn patches_for_a_bare_pod_reach_the_template() {
    let rendered = render(
        r#"patches:
  - patch: "{apiVersion: v1, kind: Pod, metadata: {name: satellite, labels: {team: a}}}"
  - {target: {kind: Pod, name: satellite}, patch: "[{op: copy, from: /spec/hostIPC, path: /spec/hostPID}]"}"#,
    );
    let template = &rendered.objects[2]["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["team"], "a");
    assert!(template["metadata"]["name"].is_null());
    assert_eq!(template["spec"]["hostPID"], true);
    assert_eq!(rendered.warnings.len(), 2);
}

#[test]
fn an_added_container_can_use_an_image_key() {
    let containers = "[{name: a, image: 'linstor-satellite:any'}, {name: b, image: 'drbd-reactor:5000/mine'}]";
    let patch = format!("{{kind: Pod, metadata: {{name: satellite}}, spec: {{containers: {containers}}}}}");
    let rendered = render(&format!("patches: [{{patch: {patch:?}}}]"));
    let images = each(&pod(&rendered)["containers"], "image");
    assert_eq!(images[..2], ["quay.io/piraeusdatastore/piraeus-server:v1.34.2", "drbd-reactor:5000/mine"]);
}

#[test]
fn a_patch_that_matches_nothing_is_named_by_its_target() {
    let rendered = render("patches: [{target: {name: linstor-satellite.n1}, patch: '[]'}]");
    assert_eq!(
        Problem::join(&rendered.warnings),
        r#"spec.patches[0]: matches nothing: {name: "linstor-satellite.n1"}"#
    );
    assert_eq!(rendered.inputs, render("").inputs);
}

#[test]
fn a_patch_that_cannot_be_applied_renders_nothing() {
    for (patch, field) in [
        ("{target: {kind: Nothing}, patch: '{'}", "spec.patches[0].patch"),
        ("{target: {name: '('}, patch: '[]'}", "spec.patches[0].target.name"),
        ("{target: {kind: DaemonSet}, patch: '[{op: remove, path: /x}]'}", "spec.patches[0].patch"),
        ("{patch: '{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: satelite}}'}", "spec.patches[0]"),
        (
            "{patch: '{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: linstor-satellite}, $patch: delete}'}",
            "spec.patches",
        ),
    ] {
        assert_eq!(render_with(&Images::builtin(), &format!("patches: [{patch}]")).unwrap_err().field, field);
    }
}

#[test]
fn the_inputs_change_only_with_the_workload() {
    assert_eq!(
        render("properties: [{name: a, value: b}]\nstoragePools: [{name: vg0, lvmPool: {}}]").inputs,
        render("").inputs
    );
    assert_ne!(render("repository: mirror.example").inputs, render("").inputs);
    assert!(!render("").inputs.to_string().contains("app.kubernetes.io/version"));
}
