//! Random patches for `objects.yaml`. Names come from small sets, so that they often meet what is there.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Map, Value, json};

type Values = BoxedStrategy<Value>;

/// One to three entries of a kustomization's `patches`, each with its body still as a value.
pub fn patches() -> impl Strategy<Value = Vec<Value>> {
    vec(prop_oneof![8 => workload_merge(), 2 => other_merge(), 3 => merge_with_any_target(), 5 => operations()], 1..=3)
}

fn one_of(values: Value) -> Values {
    select(values.as_array().unwrap().clone()).boxed()
}

fn mostly(usual: Values, rare: Value) -> Values {
    prop_oneof![15 => usual, 1 => one_of(rare)].boxed()
}

/// A map with each of `fields` at the given odds.
fn map(fields: Vec<(&'static str, f64, Values)>) -> Values {
    let field = |(name, odds, values): (&'static str, f64, Values)| {
        (0.0..1.0, values).prop_map(move |(draw, value)| (draw < odds).then(|| (name.to_owned(), value)))
    };
    let fields: Vec<_> = fields.into_iter().map(field).collect();
    fields.prop_map(|fields| fields.into_iter().flatten().collect::<Map<_, _>>().into()).boxed()
}

fn nested(name: &'static str, values: Values) -> Values {
    map(vec![(name, 1.0, values)])
}

fn directive(odds: f64) -> (&'static str, f64, Values) {
    ("$patch", odds, one_of(json!(["delete", "delete", "delete", "delete", "merge", "replace"])))
}

/// A list that merges by `key`.
fn keyed(key: &'static str, keys: Value, mut fields: Vec<(&'static str, f64, Values)>) -> Values {
    fields.push(directive(0.2));
    let keys = subsequence(keys.as_array().unwrap().clone(), 0..=3).prop_shuffle();
    let list = (keys, vec(map(fields), 3), 0..80).prop_map(move |(keys, entries, oddity)| {
        let with_key = |(value, mut entry): (Value, Value)| {
            entry[key] = value;
            entry
        };
        let mut list: Vec<_> = keys.into_iter().zip(entries).map(with_key).collect();
        match oddity {
            0..4 => list.push(json!({"$patch": "replace"})),
            4 => list.insert(0, json!({"$patch": "delete"})),
            5 => list.insert(0, json!({"$patch": "merge"})),
            6 => list.extend(list.first().cloned()),
            7 => list.push(json!({"other": "field", "$patch": "delete"})),
            _ => {}
        }
        list.into()
    });
    mostly(list.boxed(), json!([null]))
}

fn ports(key: &'static str) -> Values {
    let protocol = ("protocol", 0.85, one_of(json!(["TCP", "TCP", "UDP"])));
    keyed(key, json!([1, 2, 3, 4]), vec![protocol, ("name", 0.6, one_of(json!(["web", "metrics", null])))])
}

fn containers() -> Values {
    let env = vec![
        ("value", 0.8, one_of(json!(["text", "2", "yes", "", null]))),
        ("valueFrom", 0.2, one_of(json!([null, {"secretKeyRef": {"name": "s", "key": "k"}}, {"$patch": "delete"}]))),
    ];
    let mounts = vec![("name", 0.8, one_of(json!(["a", "d"]))), ("readOnly", 0.4, one_of(json!([true, false, null])))];
    let security = map(vec![
        ("privileged", 0.5, one_of(json!([true, false, null]))),
        ("capabilities", 0.5, one_of(json!([{"add": ["NET_ADMIN"]}, {"drop": []}, {}, null]))),
        ("$patch", 0.3, one_of(json!(["delete", "replace"]))),
    ]);
    let fields = vec![
        ("image", 0.3, one_of(json!(["other:v2", null]))),
        ("args", 0.2, one_of(json!([["--v=1"], [], null]))),
        ("env", 0.4, keyed("name", json!(["A", "B", "C", "D", "E"]), env)),
        ("ports", 0.3, ports("containerPort")),
        ("volumeMounts", 0.4, keyed("mountPath", json!(["/a", "/b", "/c", "/d"]), mounts)),
        ("securityContext", 0.3, security),
        ("resources", 0.2, one_of(json!([{"limits": {"cpu": 1, "memory": null}}, {}]))),
    ];
    keyed("name", json!(["a", "b", "c", "d"]), fields)
}

fn metadata(name: &str) -> Values {
    let strings = || one_of(json!([{"tier": "edge"}, {"owner": "other"}, {"new": "1"}, {}]));
    map(vec![
        ("name", 1.0, one_of(json!([name]))),
        ("labels", 0.3, mostly(strings(), json!([null, {"app": null}, {"$patch": "replace", "only": "this"}]))),
        ("annotations", 0.3, mostly(strings(), json!([{"count": 3, "set": true}, {"owner": null}]))),
        ("finalizers", 0.1, one_of(json!([["example.com/b"], ["example.com/c", "example.com/a"]]))),
    ])
}

fn workload_merge() -> Values {
    let volume = vec![
        (
            "hostPath",
            0.5,
            one_of(json!([{"path": "/x"}, null, {"$patch": "delete"}, {"$patch": "replace", "path": "/y"}])),
        ),
        ("emptyDir", 0.3, one_of(json!([{}, null]))),
    ];
    let spread = vec![("whenUnsatisfiable", 1.0, one_of(json!(["DoNotSchedule", "ScheduleAnyway"])))];
    let pod = map(vec![
        ("hostIPC", 0.2, mostly(one_of(json!([true, false, null])), json!([{"wrong": "shape"}]))),
        ("containers", 0.7, containers()),
        ("initContainers", 0.3, containers()),
        ("volumes", 0.4, keyed("name", json!(["a", "b", "c", "d"]), volume)),
        ("tolerations", 0.15, mostly(one_of(json!([[{"key": "c"}], [], null])), json!([[{"$patch": "replace"}]]))),
        ("imagePullSecrets", 0.15, keyed("name", json!(["a", "b", "c"]), vec![])),
        ("hostAliases", 0.15, keyed("ip", json!(["::1", "::2", "::3"]), vec![])),
        ("topologySpreadConstraints", 0.15, keyed("topologyKey", json!(["zone", "rack", "host"]), spread)),
        ("schedulingGates", 0.15, one_of(json!([[{"name": "a"}], [{"name": "b"}]]))),
    ]);
    let body = map(vec![
        ("apiVersion", 1.0, mostly(one_of(json!(["apps/v1"])), json!(["v1"]))),
        ("kind", 1.0, one_of(json!(["DaemonSet"]))),
        ("metadata", 1.0, metadata("agent")),
        ("spec", 1.0, nested("template", nested("spec", pod))),
    ]);
    map(vec![("patch", 1.0, body), ("target", 0.7, one_of(json!([{"kind": "DaemonSet"}])))])
}

fn other_merge() -> Values {
    let properties = nested("properties", one_of(json!([[{"name": "b", "value": "three"}], [], null])));
    let specs = prop_oneof![
        nested("ports", ports("port")).prop_map(|spec| ("Service", json!({"spec": spec}))),
        properties.prop_map(|spec| ("Custom", json!({"spec": spec}))),
        one_of(json!([{"data": {"a": null, "b": "x"}}, {"$patch": "delete"}])).prop_map(|body| ("ConfigMap", body)),
    ];
    let options =
        map(vec![("allowNameChange", 0.3, one_of(json!([true]))), ("allowKindChange", 0.2, one_of(json!([true])))]);
    (specs, metadata("renamed"), options)
        .prop_map(|((kind, mut body), metadata, options)| {
            (body["apiVersion"], body["kind"], body["metadata"]) = (json!("v1"), json!("Other"), metadata);
            json!({"patch": body, "target": {"kind": kind}, "options": options})
        })
        .boxed()
}

fn merge_with_any_target() -> Values {
    let target = map(vec![
        ("group", 0.2, one_of(json!(["apps", "app", "example.com", "rbac.*", ""]))),
        ("version", 0.2, one_of(json!(["v1", "v.", "v2"]))),
        ("kind", 0.4, one_of(json!(["DaemonSet", "Daemonset", "Service|ConfigMap", "C.*", "Role"]))),
        ("name", 0.4, one_of(json!(["agent", "age", "a.*", "api|custom", "renamed"]))),
        ("namespace", 0.2, one_of(json!(["default", "other", ".*"]))),
        (
            "labelSelector",
            0.3,
            one_of(json!(["tier", "!tier", "tier=node", "tier!=node", "tier in (edge, control),!app"])),
        ),
        ("annotationSelector", 0.2, one_of(json!(["owner=storage", "owner notin (storage)", "new"]))),
    ]);
    let body = json!([{"apiVersion": "v1", "kind": "Any", "metadata": {"name": "any", "labels": {"hit": "yes"}}}]);
    map(vec![("patch", 1.0, one_of(body)), ("target", 1.0, target)])
}

fn operations() -> Values {
    let places = vec![
        ("/metadata/annotations/example.com~1key", json!(["text", true, 7])),
        ("/metadata/labels/tier", json!(["node", "edge"])),
        ("/metadata/name", json!(["renamed"])),
        ("/spec/template/metadata/annotations/owner", json!(["storage", "other"])),
        ("/spec/template/metadata/labels/missing-parent", json!(["x"])),
        ("/spec/template/spec/hostIPC", json!([true, false])),
        ("/spec/template/spec/hostPID", json!([true])),
        ("/spec/template/spec/tolerations/0", json!([{"key": "c"}])),
        ("/spec/template/spec/tolerations/2", json!([{"key": "c"}])),
        ("/spec/template/spec/tolerations/-1", json!([{"key": "c"}])),
        ("/spec/template/spec/tolerations/-2", json!([{"key": "c"}])),
        ("/spec/template/spec/containers/0/args/-", json!(["--flag"])),
        ("/spec/template/spec/containers/0/env/-", json!([{"name": "A", "value": "again"}, {"name": "Z"}])),
        ("/spec/template/spec/containers/-1/image", json!(["sidecar", "other"])),
    ];
    let ops = select(vec!["add", "add", "add", "add", "add", "replace", "replace", "remove", "test"]);
    let simple = (ops, select(places)).prop_flat_map(|(op, (path, values))| {
        one_of(values).prop_map(move |v| json!({"op": op, "path": path, "value": v}))
    });
    let transfer = map(vec![
        ("op", 1.0, one_of(json!(["copy", "move"]))),
        ("from", 1.0, one_of(json!(["/spec/template/spec/tolerations/0", "/spec/template/spec/tolerations/-1"]))),
        (
            "path",
            1.0,
            one_of(json!(["/spec/template/spec/tolerations/-", "/spec/template/spec/tolerations/1", "/spec/x"])),
        ),
    ]);
    vec(prop_oneof![6 => simple, 1 => transfer], 1..=3)
        .prop_map(|operations| json!({"patch": operations, "target": {"kind": "DaemonSet"}}))
        .boxed()
}
