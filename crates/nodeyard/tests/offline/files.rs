//! Files as people keep them.

use std::fs;

use serde_json::{Value, json};

use crate::{NODES, STORAGE, nodeyard};

#[test]
fn every_way_of_saving_a_file_renders_the_same() {
    let clean = format!("{STORAGE}---\n{NODES}");
    let expected = nodeyard(&["render", "-f", "-"], &clean).stdout;
    assert!(expected.contains("linstor-satellite.a"));

    let items: Vec<Value> = serde_saphyr::from_multiple(&clean.replace("0750", "488")).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for (name, saved) in [
        ("CRLF and BOM", windows.clone().into_bytes()),
        ("UTF-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("empty documents", format!("---\n---\n# nothing\n---\n{clean}---\n").into_bytes()),
        (
            "JSON objects one after another",
            items.iter().map(|item| format!("{item:#}\n")).collect::<String>().into_bytes(),
        ),
        ("a List in JSON", format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items})).into_bytes()),
    ] {
        let output = nodeyard(&["render", "-f", "-"], saved);
        assert!(output.stdout == expected, "{name}: {}", output.stderr);
    }
}

#[test]
fn a_directory_is_read_whole_but_for_what_is_no_manifest() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name).to_str().unwrap().to_owned();
    ["site", ".git", "empty"].iter().for_each(|directory| fs::create_dir(path(directory)).unwrap());
    for (file, text) in
        [("site/storage.YML", STORAGE), ("values.yaml", "a: 1"), ("README.md", "{"), (".git/a.yaml", "{")]
    {
        fs::write(path(file), text).unwrap();
    }
    std::os::unix::fs::symlink(root.path(), path("site/loop")).unwrap();
    let output = nodeyard(&["check", "-f", &path("")], "");
    assert!(output.stdout.ends_with("no errors: 3 checked, 1 of other kinds\n"), "{output:?}");

    assert!(nodeyard(&["check", "-f", &path("empty")], "").stderr.contains("has no .yaml"));
    let output = nodeyard(&["check", "-f", &path("missing.yaml"), &path("values.yaml")], "");
    assert!(
        output.stdout.contains("missing.yaml:1: error") && output.stdout.contains("values.yaml:1: error"),
        "{output:?}"
    );
}

#[test]
fn what_is_ambiguous_or_past_a_limit_names_its_cause() {
    let doubling: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    for (input, cause) in [
        (b"a: 1\nb: 2\na: 3".to_vec(), ":3: error: duplicate mapping key"),
        (b"a: 1\nb: caf\xe9".to_vec(), ":2: error: not valid UTF-8"),
        ("a:\u{a0}1\nb: 2".into(), "no-break space"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a,".repeat(300)).into_bytes(), "too large or too complex"),
        (b"- a".to_vec(), "not a Kubernetes object"),
        (format!("a: {}", "{a: ".repeat(100)).into_bytes(), "too large or too complex"),
        (format!("a0: &a0 x\n{doubling}").into_bytes(), "too large or too complex"),
    ] {
        let output = nodeyard(&["check", "-f", "-"], input);
        assert!(!output.succeeded && output.stdout.contains(cause), "{cause}: {output:?}");
    }
    assert!(nodeyard(&["check", "-f", "-"], "").stderr.contains("hold no objects"));
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 30).unwrap();
    assert!(nodeyard(&["check", "-f", huge.path().to_str().unwrap()], "").stdout.contains("limit of 128 MiB"));
}
