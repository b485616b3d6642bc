use nodeyard_api::piraeus::LinstorCluster;
use nodeyard_api::validate::Problem;
use serde_json::Value;

use super::{each, named, object, parse, value};
use crate::render::{self, Cluster, Images, Settings};

fn groups(spec: &str) -> Cluster {
    let settings = Settings { pull_secret: Some("pull".into()), ..Settings::new("storage") };
    render::cluster(&LinstorCluster::new("main", parse(spec)), &Images::builtin(), &settings)
}

fn objects(spec: &str) -> Vec<Value> {
    groups(spec).groups.into_iter().flat_map(|group| group.result.unwrap().objects).collect()
}

fn failed(spec: &str) -> Vec<&'static str> {
    groups(spec).groups.into_iter().filter(|group| group.result.is_err()).map(|group| group.name).collect()
}

fn pods(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().filter_map(|object| object.pointer("/spec/template/spec"))
}

fn pod<'a>(objects: &'a [Value], name: &str) -> &'a Value {
    pods(objects).find(|pod| pod["serviceAccountName"] == name).unwrap()
}

fn containers(objects: &[Value]) -> impl Iterator<Item = &Value> {
    pods(objects).flat_map(|pod| ["initContainers", "containers"].map(|list| pod[list].as_array())).flatten().flatten()
}

fn variable<'a>(pod: &'a Value, container: &str, name: &str) -> &'a Value {
    named(&named(&pod["containers"], container)["env"], name)
}

#[test]
fn every_container_has_an_image_and_the_variables_that_it_uses() {
    let objects = objects("{}");
    assert_eq!(pods(&objects).count(), 6);
    for container in containers(&objects) {
        assert!(container["image"].as_str().unwrap().contains('/'), "{container}");
        let words = format!("{}{}", container["command"], container["args"]);
        for used in words.split("$(").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            assert!(!named(&container["env"], used).is_null(), "{used} in {container}");
        }
    }
}

#[test]
fn accounts_get_the_pull_secret_and_bindings_the_namespace() {
    let objects = objects("{}");
    let accounts: Vec<_> = objects.iter().filter(|object| object["kind"] == "ServiceAccount").collect();
    assert_eq!(accounts.len(), 7);
    assert!(accounts.iter().all(|account| account["imagePullSecrets"] == value("[{name: pull}]")));
    let binding = object(&objects, "ClusterRoleBinding", "ha-controller");
    assert!(binding["metadata"]["namespace"].is_null());
    assert_eq!(binding["subjects"][0]["namespace"], "storage");
    assert!(object(&objects, "Service", "linstor-csi-nfs")["spec"]["selector"].is_null());
    assert_eq!(
        object(&objects, "Service", "linstor-controller")["spec"]["selector"]["app.kubernetes.io/instance"],
        "main"
    );
}

#[test]
fn components_switch_off_and_scale() {
    let objects = objects("{nfsServer: {enabled: false}, csiNode: {enabled: false}, csiController: {replicas: 0}}");
    assert_eq!(pods(&objects).count(), 4);
    assert_eq!(object(&objects, "Deployment", "linstor-csi-controller")["spec"]["replicas"], 0);
    assert!(object(&objects, "Deployment", "linstor-affinity-controller")["spec"]["replicas"].is_null());
    let csi = pod(&objects, "linstor-csi-controller");
    assert_eq!(variable(csi, "linstor-csi", "ENABLE_RWX")["value"], "false");
    assert_eq!(variable(csi, "csi-snapshotter", "FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT")["value"], "false");
    assert_eq!(csi["containers"][0]["name"], "linstor-csi");
}

#[test]
fn selection_and_tolerations_reach_every_pod() {
    let objects = objects(
        "nodeSelector: {disk: ssd}\n\
         nodeAffinity: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}\n\
         tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]",
    );
    for pod in pods(&objects) {
        assert_eq!(pod["nodeSelector"], value("disk: ssd"));
        assert!(pod["affinity"].to_string().contains("zone"));
        assert!(
            each(&pod["tolerations"], "key").ends_with(&["drbd.linbit.com/lost-quorum"])
                == (pod["serviceAccountName"] == "linstor-controller")
        );
    }
    let tolerations = &pod(&objects, "linstor-controller")["tolerations"];
    assert_eq!([&tolerations[0]["tolerationSeconds"], &tolerations[1]["tolerationSeconds"]], [5, 30]);
    assert_eq!(pod(&objects, "ha-controller")["tolerations"][2]["tolerationSeconds"], 5);
}

#[test]
fn an_external_controller_replaces_ours() {
    let objects = objects("externalController: {url: 'linstor://a,b'}");
    assert!(objects.iter().all(|object| object["metadata"]["name"] != "linstor-controller"));
    let urls: Vec<_> =
        containers(&objects).filter_map(|c| named(&c["env"], "LS_CONTROLLERS")["value"].as_str()).collect();
    assert_eq!(urls, ["linstor://a,b"; 6]);
    assert_eq!(failed("externalController: {url: 'ftp://a'}").len(), 4);
}

#[test]
fn the_passphrase_and_internal_tls_reach_the_controller() {
    let objects = objects("{linstorPassphraseSecret: words, internalTLS: {secretName: mine, certManager: {name: ca}}}");
    let pod = pod(&objects, "linstor-controller");
    assert_eq!(variable(pod, "linstor-controller", "MASTER_PASSPHRASE")["valueFrom"]["secretKeyRef"]["name"], "words");
    assert_eq!(named(&pod["initContainers"][0]["volumeMounts"], "java-internal-tls")["mountPath"], "/etc/linstor/ssl");
    assert_eq!(object(&objects, "Certificate", "linstor-controller-internal-tls")["spec"]["secretName"], "mine");
}

#[test]
fn api_tls_reaches_the_server_and_every_client() {
    let objects = objects("apiTLS: {certManager: {name: ca}, csiNodeSecretName: mine, caReference: {name: trust}}");
    let certificates = objects.iter().filter(|object| object["kind"] == "Certificate");
    let secrets: Vec<_> = certificates.map(|certificate| &certificate["spec"]["secretName"]).collect();
    let own = |name| format!("linstor-{name}-tls");
    assert_eq!(
        secrets,
        [
            &own("client"),
            &own("api"),
            &own("csi-controller"),
            "mine",
            &own("affinity-controller"),
            &own("csi-nfs-server")
        ]
    );
    assert_eq!(
        object(&objects, "Certificate", "linstor-api-tls")["spec"]["dnsNames"][0],
        "linstor-controller.storage.svc"
    );
    assert_eq!(
        each(&object(&objects, "Service", "linstor-controller")["spec"]["ports"], "name"),
        ["api", "secure-api"]
    );
    let files = &object(&objects, "ConfigMap", "linstor-controller-config")["data"];
    assert!(["[db]", "[https]"].iter().all(|table| files["linstor.toml"].as_str().unwrap().contains(table)));

    let clients: Vec<_> = containers(&objects).filter(|c| !named(&c["env"], "LS_CONTROLLERS").is_null()).collect();
    assert_eq!(clients.len(), 6);
    for client in clients {
        assert_eq!(named(&client["env"], "LS_CONTROLLERS")["value"], "https://linstor-controller:3371");
        assert_eq!(named(&client["env"], "LS_ROOT_CA")["valueFrom"], value("secretKeyRef: {name: trust, key: ca.crt}"));
        assert_eq!(named(&client["volumeMounts"], "linstor-client-tls")["mountPath"], "/etc/linstor/tls");
    }
    assert_eq!(
        named(&pod(&objects, "linstor-csi-node")["volumes"], "linstor-client-tls")["secret"]["secretName"],
        "mine"
    );
}

#[test]
fn only_a_deployments_peer_selectors_get_the_common_labels() {
    let template =
        "{podTemplate: {spec: {topologySpreadConstraints: [{topologyKey: a, labelSelector: {matchLabels: {a: b}}}]}}}";
    let objects = objects(&format!("{{csiController: {template}, csiNode: {template}}}"));
    let instance = |name| &pod(&objects, name)["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]["app.kubernetes.io/instance"];
    assert_eq!(instance("linstor-csi-controller"), "main");
    assert!(instance("linstor-csi-node").is_null());
}

#[test]
fn a_bad_patch_fails_only_what_it_is_for() {
    let on_node = |patch| format!("patches: [{{target: {{name: linstor-csi-node}}, patch: '{patch}'}}]");
    assert_eq!(failed(&on_node("[{op: remove, path: /x}]")), ["linstor-csi-node"]);
    assert_eq!(failed(&on_node("{")), ["linstor-csi-node"]);
    assert_eq!(
        failed("controller: {podTemplate: {spec: {volumes: [{$patch: delete, path: x}]}}}"),
        ["linstor-controller"]
    );
    // Without a target it may be for anything, and to leave it out could undo what it did before.
    assert_eq!(failed("patches: [{patch: '{'}]").len(), 7);
}

#[test]
fn a_patch_is_reported_if_no_group_and_no_satellite_matches() {
    let cluster = groups(
        "patches:\n\
         - {patch: '{apiVersion: v1, kind: Service, metadata: {name: linstor-csi-nfs}, spec: {type: NodePort}}'}\n\
         - {target: {kind: LinstorSatellite, name: n1}, patch: '[]'}\n\
         - {target: {kind: Daemonset}, patch: '[]'}",
    );
    assert!(cluster.groups.iter().all(|group| group.result.is_ok()));
    assert_eq!(Problem::join(&cluster.warnings), r#"spec.patches[2]: matches nothing: {kind: "Daemonset"}"#);
}

#[test]
fn an_older_csi_driver_gets_no_flag_that_it_lacks() {
    let has_flag = |tag: &str| {
        let config = [("1".into(), format!("components: {{linstor-csi: {{image: csi, tag: {tag}}}}}"))].into();
        let (cluster, images) = (LinstorCluster::new("main", parse("{}")), Images::from_config(&config).unwrap());
        let mut groups = render::cluster(&cluster, &images, &Settings::new("storage")).groups.into_iter();
        groups.any(|group| group.result.unwrap().inputs.to_string().contains("--enable-consistency-groups"))
    };
    assert_eq!(["v1.10.6", "v1.12.0", "latest"].map(has_flag), [false, true, true]);
}
