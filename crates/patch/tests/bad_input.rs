//! What cannot be applied gets an error that names the cause.

use nodeyard_patch::{Object, Options, Patch, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const HEAD: &str = "kind: Any\nmetadata: {name: any}\n";

fn apply(source: &str, target: Option<Target>) -> Result<Vec<Value>, String> {
    let object = |name| {
        Object::new(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": {}}))
    };
    let mut objects = vec![object("a"), object("b")];
    let patch = Patch::parse(source, target, Options::default()).map_err(|error| error.to_string())?;
    patch.apply(&mut objects).map_err(|error| error.to_string())?;
    Ok(objects.into_iter().map(|object| object.value).collect())
}

#[track_caller]
fn assert_fails(source: &str, cause: &str) {
    let result = apply(source, Some(Target::default())).map(|_| ());
    assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "expected {cause:?}, got {result:?}");
}

#[test]
fn a_malformed_patch_names_its_mistake() {
    assert_fails("", "either a map");
    assert_fails("text", "either a map");
    assert_fails("a: b\n c: [", "line 2 of the patch");
    assert_fails("spec: {}", "needs `kind` and `metadata.name`");
    assert_fails(&format!("{HEAD}---\n{HEAD}"), "one YAML document, not 2");
    assert_fails(&format!("{HEAD}spec: {{$patch: remove}}"), "spec: `$patch` is delete, replace or merge");
    assert_fails(&format!("{HEAD}spec: {{$retainKeys: [a]}}"), "does not act on `$retainKeys`");
    assert_fails(&format!("{HEAD}spec: []"), "spec: this is a map, but the patch has a list");
    assert_fails("- {op: add, path: /spec/a}", "operation 0: missing field `value`");
    assert_fails("- {op: add, path: spec/a, value: 1}", "operation 0");
    assert_fails("- {op: remove, path: /spec/a}", "/spec/a does not exist");
    assert_fails("- {op: copy, from: /spec/a, path: /spec/b}", "/spec/a does not exist");
    assert_fails("- {op: remove, path: /metadata}", "without a kind or a name");
    assert_fails("- {op: replace, path: '', value: null}", "without a kind or a name");
    assert_fails("- {op: replace, path: /metadata/name, value: same}", "two objects of kind DaemonSet");
}

#[test]
fn a_malformed_target_names_its_field() {
    assert!(apply("[]", None).unwrap_err().contains("needs a `target`"));
    assert!(apply("[]", Some(Target::of("(", ""))).unwrap_err().starts_with("target.kind"));
    assert!(apply("[]", Some(Target::of("", "(a{999}){999}"))).unwrap_err().starts_with("target.name"));
    let selector = Target { label_selector: "a in b".into(), ..Target::default() };
    assert!(apply("[]", Some(selector)).unwrap_err().starts_with("target.labelSelector"));
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_fails(&format!("{HEAD}a: {}", "x".repeat(3 << 20)), "limit of 2 MiB");
    assert_fails(&format!("{HEAD}a: {}{}", "[".repeat(100), "]".repeat(100)), "too large or too complex");
    let doubling = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    assert_fails(&format!("{HEAD}a0: &a0 x\n{}", doubling.collect::<String>()), "too large or too complex");
    assert_fails(
        &format!("{HEAD}a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a,".repeat(100)),
        "too large or too complex",
    );
    let copies = (0..40).map(|copy| format!("- {{op: copy, from: /spec, path: /spec/c{copy}}}\n"));
    assert_fails(&copies.collect::<String>(), "too large");
    assert_fails(&"- {op: copy, from: /spec, path: /spec/deeper}\n".repeat(100), "too deeply nested");
}

#[test]
fn windows_line_ends_and_anchors_change_nothing() {
    let clean = apply(&format!("{HEAD}spec: {{a: {{x: 1}}, b: {{x: 1}}}}"), Some(Target::default())).unwrap();
    let saved =
        format!("\u{feff}---\n{HEAD}spec:\n  a: &a {{x: 1}} # why\n  b: {{<<: *a}}\n---\n").replace('\n', "\r\n");
    assert_eq!(apply(&saved, Some(Target::default())).unwrap(), clean);
}

fn any_value() -> impl Strategy<Value = Value> {
    let word = || {
        let words =
            "spec template containers ports name kind metadata annotations $patch delete replace -1 - 0 containerPort";
        prop::sample::select(words.split(' ').collect::<Vec<_>>())
    };
    let leaf = prop_oneof![Just(Value::Null), word().prop_map(Value::from), (0..3).prop_map(Value::from)];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((word(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_patch_fails_or_leaves_named_objects(
        value in any_value(),
        op in "add|remove|replace|move|copy|test",
        paths in ["(/(spec|metadata|name|annotations|-1|-|0|~)){0,3}"; 2],
        text in "[-a:{}\\[\\]&*!<,'\" \n]{0,30}",
    ) {
        let spec = json!({"template": {"spec": {"containers": value}}});
        let merge = json!({"kind": "Any", "metadata": {"name": "any", "annotations": value}, "spec": spec});
        let operations = json!([{"op": op, "path": paths[0], "from": paths[1], "value": value}]);
        for source in [merge.to_string(), operations.to_string(), text] {
            for object in apply(&source, Some(Target::of("", "a"))).unwrap_or_default() {
                prop_assert!(object["metadata"]["name"].is_string());
            }
        }
    }
}
