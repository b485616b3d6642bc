//! Whole objects and patches, from the examples and the manual.

use std::sync::LazyLock;

use fastrand::Rng;
use nodeyard_api::KINDS;
use nodeyard_patch::yaml::{self, Booleans, Limits};
use nodeyard_patch::{Object, Options, Patch, Target};
use serde_json::{Value, json};

use super::{Witness, cases, damage_text, damage_value, pick};
use crate::manual::{files, manifests_in_docs};
use crate::{NODES, STORAGE, nodeyard};

static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    files("examples").into_iter().chain(manifests_in_docs()).map(|(_, text)| text).chain([STORAGE.into()]).collect()
});

const PATCHES: [&str; 3] = [
    "kind: DaemonSet\nmetadata: {name: a, annotations: {n: 1}}\nspec:\n  template:\n    spec:\n      volumes:\n        \
     - {name: dev, $patch: delete}\n      containers:\n        - name: a\n          ports: [{containerPort: 1, protocol: TCP}]\n",
    "- {op: copy, from: /spec/template/spec/containers/0, path: /spec/template/spec/containers/-1}\n\
     - {op: move, from: /spec/template/spec/volumes/-1, path: /metadata/annotations/a~1b}\n",
    "- {op: test, path: /kind, value: DaemonSet}\n- {op: add, path: /spec/a, value: &a [1]}\n\
     - {op: replace, path: /spec/a/0, value: *a}\n- {op: remove, path: /spec/template/spec/volumes/0}\n",
];

fn documents(text: &str) -> Vec<Value> {
    yaml::values(text, &Limits::PATCH, Booleans::Yaml11).unwrap_or_default()
}

fn damaged_spec(rng: &mut Rng, objects: &[Value]) -> Value {
    let mut object = pick(rng, objects).clone();
    (0..rng.u8(1..4)).for_each(|_| damage_value(rng, &mut object["spec"]));
    object
}

#[test]
fn the_rules_of_every_kind_blame_a_field_for_what_they_refuse() {
    let objects: Vec<_> = TEXTS.iter().flat_map(|text| documents(text)).collect();
    for kind in KINDS {
        let name = (kind.crd)().spec.names.kind;
        let samples: Vec<_> = objects.iter().filter(|object| object["kind"] == name).cloned().collect();
        assert!(!samples.is_empty(), "no example or page shows a {name}");
        for mut rng in cases(200) {
            let object = Witness(damaged_spec(&mut rng, &samples));
            for problem in (kind.problems)(object.0.clone()).unwrap_or_default() {
                assert!(problem.field.starts_with("spec") && !problem.message.is_empty(), "{problem}");
            }
        }
    }
}

#[test]
fn a_patch_fails_or_leaves_an_object_that_reads_back_the_same() {
    let pod = json!({"containers": [{"name": "a", "ports": [{"containerPort": 1}]}], "volumes": [{"name": "dev"}, {"name": "b"}]});
    let object = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "a"}, "spec": {"template": {"spec": pod}}});
    let mut applied = 0;
    for mut rng in cases(500) {
        let (valid, mut objects) = (*pick(&mut rng, &PATCHES), vec![Object::new(object.clone())]);
        let source = &Witness(if rng.bool() {
            damage_text(&mut rng, valid)
        } else {
            let mut patch = documents(valid).remove(0);
            damage_value(&mut rng, &mut patch);
            patch.to_string()
        })
        .0;
        let Ok(patch) = Patch::parse(source, Some(Target::default()), Options::default()) else { continue };
        if let (Ok(_), [Object { value, .. }]) = (patch.apply(&mut objects), &objects[..]) {
            assert!(value["kind"].is_string() && value["metadata"]["name"].is_string());
            assert_eq!(documents(&value.to_string()), std::slice::from_ref(value));
            applied += 1;
        }
    }
    assert!(applied > 50);
}

#[test]
fn check_and_render_end_with_a_verdict_and_what_passes_check_renders() {
    let storage = documents(STORAGE);
    for mut rng in cases(10) {
        let input = &Witness(if rng.bool() {
            let text = pick(&mut rng, &TEXTS);
            damage_text(&mut rng, text)
        } else {
            let mut objects = storage.clone();
            let object = &mut objects[rng.usize(..storage.len())];
            damage_value(&mut rng, &mut object["spec"]);
            objects.iter().map(|object| format!("--- {object}\n")).collect::<String>() + "---\n" + NODES
        })
        .0;
        let [checked, rendered] = ["check", "render"].map(|command| nodeyard(&[command, "-f", "-"], input));
        for output in [&checked, &rendered] {
            let last_line = output.stderr.lines().last().unwrap_or_default();
            assert!(output.succeeded || last_line.starts_with("error: "), "{output:?}");
        }
        let has_storage = input.contains("\"LinstorCluster\"");
        assert!(!(checked.succeeded && has_storage) || rendered.succeeded, "{}", rendered.stderr);
    }
}
