use crate::{Output, STORAGE, dry_run, nodeyard};

fn check(manifests: &str) -> Output {
    nodeyard(&["check", "-f", "-"], manifests)
}

/// `spec` starts on line 5.
fn resource(kind: &str, spec: &str) -> String {
    format!("apiVersion: piraeus.io/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec:\n  {}\n", spec.replace('\n', "\n  "))
}

fn configuration(spec: &str) -> String {
    resource("LinstorSatelliteConfiguration", spec)
}

#[track_caller]
fn assert_error(manifests: &str, line: u32, text: &str) {
    let output = check(manifests);
    let is_it = |found: &str| found.starts_with(&format!("<stdin>:{line}: error: ")) && found.contains(text);
    assert!(!output.succeeded && output.stdout.lines().any(is_it), "no {text:?} at line {line}: {output:?}");
}

#[tokio::test]
async fn it_refuses_what_the_api_server_refuses_and_says_where() {
    let pool = |fields| configuration(&format!("storagePools:\n  - name: pool\n    {fields}"));
    for (manifests, line, text) in [
        (
            configuration("ipFamilies: []\nstoragePool: []"),
            6,
            "spec.storagePool: unknown field; did you mean storagePools?",
        ),
        (configuration("nodeSelector:\n  a: b\n  example.com/disks: yes"), 7, "example.com/disks: must be text"),
        (configuration("deletionPolicy: retain"), 5, "spec.deletionPolicy: must be one of"),
        (configuration("patches:\n  - target: {}"), 6, "spec.patches[0].patch: is required"),
        (configuration("patches: [{patch: ''}]"), 5, "must have at least 1 characters"),
        (configuration("properties:\n  - {name: a, value: b}\n  - {name: a, value: c}"), 7, "is listed twice"),
        (pool("lvmPool: {}\n    zfsPool: {}"), 6, "spec.storagePools[0]: needs exactly one of"),
        (pool("lvmPool:"), 6, "needs exactly one of"),
        (pool("filePool: {directory: a/b}"), 7, "filePool.directory: must be an absolute path"),
        (resource("LinstorCluster", "csiController: {replicas: -1}"), 5, "must be at least 0"),
        (resource("LinstorCluster", "csiController: {replicas: 1.5}"), 5, "must be a whole number"),
        (resource("LinstorSatellite", "repository: a"), 4, "spec.clusterRef: is required"),
        (resource("LinstorCluster", "{}").replace("name: a", "name: A"), 3, "metadata.name: must be a DNS name"),
        (resource("LinstorCluster", "{}").replace("/v1", "/v2"), 1, "only as piraeus.io/v1"),
        (resource("LinstorClutser", "{}"), 2, "has no such kind"),
        ("apiVersion: v1\nmetadata: {name: a}".to_owned(), 1, "kind: is required"),
    ] {
        assert_error(&manifests, line, text);
        assert!(!dry_run(&manifests).await.succeeded, "{manifests}");
    }
}

#[tokio::test]
async fn it_accepts_what_the_api_server_accepts() {
    let others = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\n\
                  apiVersion: piraeus.io/v1\nkind: LinstorCluster\nmetadata: {name: bare, creationTimestamp: null}\n---\n\
                  apiVersion: piraeus.io/v1\nkind: LinstorCluster\nmetadata: {name: b}\nspec: {csiController: {replicas: 2.0}}";
    let manifests = format!("{STORAGE}---\n{others}");
    let output = check(&manifests);
    assert!(output.succeeded && output.stdout.ends_with("no errors: 5 checked, 1 of other kinds\n"), "{output:?}");
    let stored = dry_run(&manifests).await;
    assert!(stored.succeeded, "{}", stored.stderr);
}

#[test]
fn patches_are_tried_on_the_objects_that_they_are_for() {
    for (pod, text) in [
        ("volumes: [{name: usr-src, $patch: delete}]", "mounts the volume \"usr-src\", which does not exist"),
        ("volumes: [{name: usr-src, emptyDir: {}}]", "volume usr-src: has two sources"),
        ("containers: [{name: satelite, args: []}]", "container satelite: is new and has no image"),
        (
            "containers: [{name: linstor-satellite, env: [{name: LB_FORCE_NODE_NAME, value: a}]}]",
            "both value and valueFrom",
        ),
        ("containers: [{name: linstor-satellite, volumeMounts: [{name: dev, $patch: delete}]}]", "no `mountPath`"),
        ("hostNetwork: 'true'", "spec.hostNetwork: must be true or false"),
    ] {
        assert_error(&configuration(&format!("podTemplate: {{spec: {{{pod}}}}}")), 5, text);
    }
    let cluster =
        |patch| resource("LinstorCluster", &format!("patches:\n  - target: {{kind: Nothing}}\n    patch: '{patch}'"));
    assert_error(&cluster("{"), 7, "line 1 of the patch");
    let unmatched = check(&cluster("[]"));
    assert!(unmatched.succeeded && unmatched.stdout.starts_with("<stdin>:6: warning: "), "{unmatched:?}");
    assert_error(&resource("LinstorCluster", "externalController:\n  url: ftp://a"), 6, "externalController.url");
}

#[test]
fn a_patch_may_build_on_another_configuration() {
    let uses = configuration("podTemplate: {spec: {containers: [{name: ktls-utils, args: [-s]}]}}");
    let adds = configuration("internalTLS: {tlsHandshakeDaemon: true}").replace("name: a", "name: b");
    assert!(!check(&uses).succeeded);
    assert!(check(&format!("{uses}---\n{adds}")).succeeded);
}

#[test]
fn only_linstors_storage_classes_are_checked() {
    let class = |provisioner| {
        let head = "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: a}";
        format!("{head}\nprovisioner: {provisioner}\nparameters:\n  linstor.csi.linbit.com/placementCount: two")
    };
    assert_error(&class("linstor.csi.linbit.com"), 6, "placementCount: must be a whole number");
    assert!(check(&class("example.com/other")).succeeded);
}

#[test]
fn lines_are_found_after_empty_documents_in_lists_and_in_json() {
    let item = r#"{"apiVersion": "piraeus.io/v1", "kind": "LinstorCluster", "metadata": {"name": "a"},"#;
    let list =
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n{item}\n\t\"spec\": {{\"x\": 1}}}}]}}");
    assert_error(&list, 3, "LinstorCluster a: spec.x: unknown field");
    assert_error(&format!("---\n# nothing\n---\nnull\n---\n{list}"), 8, "spec.x");
    assert_error(&format!("{item} \"spec\": {{}}}}\n\n{list}"), 5, "spec.x");
}

#[test]
fn text_from_the_file_cannot_control_the_terminal() {
    let output = check(&resource("LinstorCluster", r#""a\e[2J\nb": 1"#));
    assert!(output.stdout.contains(r"spec.a\u{1b}[2J\nb: unknown field"), "{output:?}");
}
