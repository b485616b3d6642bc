use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use nodeyard_api::piraeus::{LinstorCluster, LinstorSatelliteConfiguration};

use super::{each, parse, value};
use crate::render::{self, Fault, Images, Merged, NodeFacts, Placement, Satellites, Settings};

/// The satellite of the node `n1`, which has the label `disk=ssd`.
fn merge(cluster: &str, configurations: &[(&str, &str)], applied_before: &str) -> Result<Merged, Fault> {
    let cluster = LinstorCluster::new("main", parse(cluster));
    let configurations: Vec<_> =
        configurations.iter().map(|(name, spec)| LinstorSatelliteConfiguration::new(name, parse(spec))).collect();
    let labels: BTreeMap<String, String> = parse("disk: ssd");
    let node = NodeFacts { name: "n1", labels: &labels, taints: &[] };
    Satellites::new(&cluster, &configurations).unwrap().render(&node, applied_before)
}

fn culprit(merged: Result<Merged, Fault>) -> Option<String> {
    merged.unwrap_err().configuration
}

#[test]
fn labels_and_taints_decide_which_nodes_get_a_satellite() {
    let cluster =
        LinstorCluster::new("main", parse("{nodeSelector: {disk: ssd}, tolerations: [{key: ours, operator: Exists}]}"));
    let satellites = Satellites::new(&cluster, []).unwrap();
    for (labels, taints, expected) in [
        ("disk: hdd", "[]", Placement::Unwanted),
        (
            "disk: ssd",
            "[{key: ours, effect: NoExecute}, {key: drbd.linbit.com/lost-quorum, effect: NoSchedule}]",
            Placement::Wanted,
        ),
        ("disk: ssd", "[{key: node.kubernetes.io/unreachable, effect: NoExecute}]", Placement::Wanted),
        ("disk: ssd", "[{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]", Placement::KeepIfPresent),
        ("disk: ssd", "[{key: theirs, effect: NoExecute}]", Placement::Unwanted),
    ] {
        let (labels, taints): (BTreeMap<String, String>, Vec<Taint>) = (parse(labels), parse(taints));
        assert_eq!(
            satellites.placement(&NodeFacts { name: "n1", labels: &labels, taints: &taints }),
            expected,
            "{taints:?}"
        );
    }
}

#[test]
fn configurations_merge_in_the_order_of_their_names() {
    let first = "{deletionPolicy: Evacuate, ipFamilies: [IPv4], internalTLS: {secretName: a, tlsHandshakeDaemon: true},\n\
                 storagePools: [{name: two, lvmPool: {}}, {name: one, lvmPool: {}}], properties: [{name: Z, value: a}]}";
    let second = "{internalTLS: {}, storagePools: [{name: two, zfsPool: {}}], resourceNameSuffixSeparator: '-',\n\
                  properties: [{name: Z, value: b}, {name: Aux/topology/topology.kubernetes.io/zone, value: b}]}";
    let other = "{nodeSelector: {disk: hdd}, deletionPolicy: Delete}";
    let merged = merge("{repository: mirror, apiTLS: {}}", &[("b", second), ("c", other), ("a", first)], "").unwrap();
    assert_eq!(merged.object["metadata"]["annotations"]["piraeus.io/applied-configurations"], "a,b");
    let mut spec = merged.object["spec"].clone();
    let properties = spec.as_object_mut().unwrap().remove("properties").unwrap();
    assert_eq!(each(&properties, "value"), ["", "", "", "b", "b"]);
    spec.as_object_mut().unwrap().remove("patches");
    let expected = "{clusterRef: {name: main, clientSecretName: linstor-client-tls}, repository: mirror, internalTLS: {},\n\
                    deletionPolicy: Evacuate, ipFamilies: [IPv4], resourceNameSuffixSeparator: '-',\n\
                    storagePools: [{name: one, lvmPool: {}}, {name: two, zfsPool: {}}]}";
    assert_eq!(spec, value(expected));
}

#[test]
fn tolerations_then_each_pod_template_then_its_patches_are_applied() {
    let first = "{podTemplate: {spec: {hostname: a}},\n\
                 patches: [{target: {kind: DaemonSet}, patch: '[{op: move, from: /spec/template/spec/hostname, path: /spec/template/spec/subdomain}]'}]}";
    let merged =
        merge("tolerations: [{key: ours}]", &[("a", first), ("b", "podTemplate: {spec: {hostname: b}}")], "").unwrap();
    let rendered = render::satellite(&merged.satellite, "", &Images::builtin(), &Settings::new("storage")).unwrap();
    let pod = &rendered.objects[2]["spec"]["template"]["spec"];
    assert_eq!([&pod["subdomain"], &pod["hostname"]], ["a", "b"]);
    assert_eq!(each(&pod["tolerations"], "key")[2..], ["", "ours"]);
}

#[test]
fn a_failing_patch_is_traced_to_its_configuration() {
    let bad = "{podTemplate: {}, patches: [{target: {}, patch: '[{op: remove, path: /x}]'}]}";
    let merged = merge("{}", &[("a", "podTemplate: {}"), ("b", bad)], "").unwrap();
    let problem = render::satellite(&merged.satellite, "", &Images::builtin(), &Settings::new("storage")).unwrap_err();
    assert!(merged.trace(problem).to_string().starts_with("LinstorSatelliteConfiguration b: spec.patches[0].patch: "));
}

#[test]
fn an_invalid_configuration_fails_only_its_own_nodes() {
    let bad_patch = |disk| format!("{{nodeSelector: {{disk: {disk}}}, patches: [{{patch: '{{'}}]}}");
    assert_eq!(culprit(merge("{}", &[("a", &bad_patch("ssd"))], "")).unwrap(), "a");
    assert!(merge("{}", &[("a", &bad_patch("hdd"))], "a").is_ok());

    let bad_selector = [("a", "nodeSelector: {'not a key': x}")];
    assert_eq!(culprit(merge("{}", &bad_selector, "0,a")).unwrap(), "a");
    assert!(merge("{}", &bad_selector, "aa").is_ok());
}

#[test]
fn two_configurations_cannot_give_one_device_to_two_pools() {
    let pool = |name| format!("storagePools: [{{name: {name}, lvmPool: {{}}, source: {{hostDevices: [/dev/sdb]}}}}]");
    assert_eq!(culprit(merge("{}", &[("a", &pool("one")), ("b", &pool("two")), ("c", "{}")], "")).unwrap(), "b");
}

#[test]
fn a_clusters_patch_changes_a_satellite_but_cannot_remove_it() {
    let patched = |patch| merge(&format!("patches: [{{target: {{name: n1}}, patch: '{patch}'}}]"), &[], "");
    assert_eq!(
        patched("[{op: add, path: /spec/repository, value: mirror}]").unwrap().satellite.spec.repository,
        "mirror"
    );
    assert_eq!(culprit(patched("{kind: A, metadata: {name: a}, $patch: delete}")), None);
    assert_eq!(culprit(patched("[{op: add, path: /metadata/name, value: n2}]")), None);
    assert_eq!(culprit(patched("[{op: add, path: /spec/storagePools, value: [{name: none}]}]")), None);
}
