use serde_json::{Value, json};

use crate::{NODES, Output, STORAGE, dry_run, nodeyard};

fn render(flags: &[&str], manifests: &str) -> Output {
    nodeyard(&[&["render", "-f", "-"], flags].concat(), format!("{manifests}\n---\n{NODES}"))
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn the_api_server_accepts_what_is_rendered_and_the_patches_are_in_it() {
    let rendered = render(&["--namespace=default", "--pull-secret=pull"], STORAGE);
    assert!(rendered.succeeded, "{}", rendered.stderr);
    let stored = dry_run(&rendered.stdout).await;
    assert!(stored.succeeded, "{}", stored.stderr);
    let stored: Value = serde_json::from_str(&stored.stdout).unwrap();
    let objects = stored["items"].as_array().unwrap();
    let workload =
        |name| objects.iter().find(|o| o["metadata"]["name"] == name && o["spec"]["template"].is_object()).unwrap();
    let pod = |name| &workload(name)["spec"]["template"]["spec"];

    let backup = &pod("linstor-controller")["containers"][0];
    assert_eq!(backup["image"], "quay.io/piraeusdatastore/piraeus-server:v1.34.2");
    assert_eq!(backup["command"][2], "echo 'on: #1'\nsleep 1e3");
    assert_eq!(backup["env"], json!([{"name": "MODE", "value": "0644"}, {"name": "VERBOSE", "value": "no"}]));
    assert_eq!(named(&pod("linstor-controller")["volumes"], "scripts")["configMap"]["defaultMode"], 0o750);
    assert_eq!(workload("linstor-csi-controller")["spec"]["replicas"], 2);
    assert_eq!(workload("linstor-csi-controller")["metadata"]["annotations"]["example.com/reload"], "true");
    let mounts = &pod("linstor-csi-node")["containers"][0]["volumeMounts"];
    assert_eq!(named(mounts, "publish-dir")["mountPath"], "/data/kubelet");
    assert!(!mounts.to_string().contains("/var/lib/kubelet"));

    let satellite = pod("linstor-satellite.a");
    assert_eq!(satellite["hostNetwork"], true);
    assert_eq!(satellite["initContainers"][0]["name"], "headers");
    assert_eq!(satellite["initContainers"][1]["image"], "quay.io/piraeusdatastore/drbd9-bookworm:v9.3.3");
    assert!(named(&satellite["initContainers"], "drbd-shutdown-guard").is_null());
    assert_eq!(*named(&satellite["volumes"], "usr-src"), json!({"name": "usr-src", "emptyDir": {}}));
    assert_eq!(named(&satellite["volumes"], "file-pool-0")["hostPath"]["path"], "/srv/pool");
    assert_eq!(objects.iter().filter(|object| object["kind"] == "LinstorSatellite").count(), 1);
}

#[test]
fn a_broken_patch_is_reported_at_its_line_and_the_rest_is_printed() {
    let manifests = STORAGE.replace("{op: add, path: /spec/hostNetwork", "{op: remove, path: /spec/hostNetwork");
    let rendered = render(&[], &manifests);
    let line = manifests.lines().count() - 1;
    let expected = format!("<stdin>:{line}: error: LinstorSatelliteConfiguration pools: spec.patches[0].patch: ");
    assert!(!rendered.succeeded && rendered.stderr.starts_with(&expected), "{}", rendered.stderr);
    assert!(rendered.stdout.contains("name: ha-controller") && !rendered.stdout.contains("linstor-satellite.a"));
}

#[test]
fn nothing_is_printed_while_an_object_is_invalid() {
    let rendered = render(&[], &STORAGE.replace("fileThinPool", "fileThickPool"));
    assert!(!rendered.succeeded && rendered.stdout.is_empty(), "{rendered:?}");
}

#[test]
fn a_satellite_takes_its_images_from_the_config_map_and_its_controller() {
    let manifests = "
apiVersion: piraeus.io/v1
kind: LinstorSatellite
metadata: {name: a, uid: u1}
spec: {clusterRef: {externalController: {url: linstor.example.com}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: piraeus-operator-image-config}
data: {mine.yaml: '{base: example.com, components: {drbd-reactor: {image: reactor, tag: v2}}}'}";
    let rendered = render(&["--controller-version=1.30.4"], manifests).stdout;
    for expected in
        ["example.com/reactor:v2", "piraeus-server:v1.30.4", "linstor-satellite: u1", "namespace: nodeyard-system"]
    {
        assert!(rendered.contains(expected), "{expected} in {rendered}");
    }
}

#[test]
fn what_has_no_effect_is_pointed_out() {
    let rendered = nodeyard(&["render", "-f", "-"], STORAGE);
    assert!(rendered.succeeded && rendered.stderr.contains("main: selects no Node"), "{}", rendered.stderr);
    assert!(rendered.stderr.contains("pools: is in no satellite"), "{}", rendered.stderr);
    assert!(render(&[], "").stderr.contains("nothing to render"));
}
