//! Generates `data/merge-keys.json` from a real API server, and compares. `UPDATE_MERGE_KEYS=1` rewrites the file.

use std::collections::BTreeMap;
use std::{env, fs};

use nodeyard_testbed::Cluster;
use serde_json::{Value, json};

const KINDS: [(&str, &[&str]); 4] = [
    ("api/v1", &["ConfigMap", "Service", "ServiceAccount"]),
    ("apis/apps/v1", &["DaemonSet", "Deployment"]),
    ("apis/rbac.authorization.k8s.io/v1", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("apis/storage.k8s.io/v1", &["CSIDriver"]),
];

/// Kustomize's schema is that of Kubernetes 1.21, so it replaces these newer lists whole.
const NEWER_THAN_KUSTOMIZE: [&str; 2] = ["resourceClaims", "schedulingGates"];

#[tokio::test]
async fn the_merge_keys_are_those_of_the_api_server() -> anyhow::Result<()> {
    let cluster = Cluster::builder().api_only().start().await?;
    let mut generated = BTreeMap::new();
    for (group, kinds) in KINDS {
        let request = http::Request::get(format!("/openapi/v3/{group}")).body(Vec::new())?;
        let document: Value = cluster.client().request(request).await?;
        let schemas = &document["components"]["schemas"];
        for kind in kinds {
            let is_kind = |schema: &&Value| schema["x-kubernetes-group-version-kind"][0]["kind"] == *kind;
            let root = schemas.as_object().unwrap().values().find(is_kind).unwrap();
            collect(schemas, root, "", generated.entry(kind).or_default());
        }
    }
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/data/merge-keys.json");
    if env::var_os("UPDATE_MERGE_KEYS").is_some() {
        fs::write(file, format!("{:#}\n", json!(generated)))?;
    }
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(file)?)?, json!(generated));
    Ok(())
}

fn collect(schemas: &Value, schema: &Value, prefix: &str, lists: &mut BTreeMap<String, Value>) {
    let reference = schema["allOf"][0]["$ref"].as_str().and_then(|reference| reference.rsplit('/').next());
    let schema = reference.map_or(schema, |name| &schemas[name]);
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        let merges = field["x-kubernetes-patch-strategy"].as_str().is_some_and(|strategy| strategy.contains("merge"));
        if merges && !NEWER_THAN_KUSTOMIZE.contains(&name.as_str()) {
            let key = field.get("x-kubernetes-patch-merge-key").into_iter().cloned().collect();
            lists.insert(path.clone(), field.get("x-kubernetes-list-map-keys").cloned().unwrap_or(key));
            collect(schemas, &field["items"], &format!("{path}."), lists);
        } else if path != "status" {
            collect(schemas, field, &format!("{path}."), lists);
        }
    }
}
