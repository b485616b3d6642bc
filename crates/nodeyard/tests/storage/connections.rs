//! `LinstorNodeConnection`.

use anyhow::Result;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::cluster::{Managed, message};
use crate::site::becomes;

const CONNECTION: &str = "LinstorNodeConnection";

#[tokio::test]
async fn pairs_get_their_properties_and_paths_and_a_bad_object_harms_only_itself() -> Result<()> {
    let site = Managed::new("net", 3).await?;
    site.edit_node(2, json!({"metadata": {"labels": {"zone": "far"}}})).await?;
    site.settle_cluster(json!({})).await?;
    let pair = |a: usize, b: usize| {
        let listed = site.linstor.cluster().admin("GET", "/v1/node-connections", &Value::Null);
        let mut all = listed.as_array().into_iter().flatten();
        let found = all.find(|found| found["node_a"] == site.node(a) && found["node_b"] == site.node(b));
        let props = found.and_then(|found| found["props"].as_object()).into_iter().flatten();
        props
            .filter(|(key, _)| !key.contains("last-applied"))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect::<Value>()
    };
    let protocol = |value: &str| json!([{"name": "DrbdOptions/Net/protocol", "value": value}]);
    let zones = |op: &str| json!([{"matchLabels": [{"key": "zone", "op": op}]}]);
    site.linstor.cluster().admin(
        "PUT",
        "/v1/node-connections/net-0/net-2",
        &json!({"override_props": {"Aux/mine": "kept"}}),
    );

    site.apply(CONNECTION, "a-typo", json!({"properties": [{"name": "NoSuch/Key", "value": "1"}]})).await?;
    site.apply(CONNECTION, "c-far", json!({"selector": zones("NotSame"), "properties": protocol("A")})).await?;
    site.apply(CONNECTION, "b-all", json!({"properties": protocol("C")})).await?;
    site.apply(
        CONNECTION,
        "d-near",
        json!({"selector": zones("Same"), "paths": [{"name": "fast", "interface": "data"}]}),
    )
    .await?;
    site.reaches(CONNECTION, "a-typo", "LinstorRefused").await?;
    site.reaches(CONNECTION, "d-near", "InterfaceMissing").await?;
    assert_eq!(
        message(&site.reaches(CONNECTION, "c-far", "AsExpected").await?, "Configured"),
        "it selects 2 pairs of nodes"
    );
    assert_eq!(pair(0, 1), json!({"DrbdOptions/Net/protocol": "C"}));
    assert_eq!(pair(0, 2), json!({"DrbdOptions/Net/protocol": "A", "Aux/mine": "kept"}));

    for index in 0..2 {
        site.admin("POST", index, "/net-interfaces", json!({"name": "data", "address": format!("127.2.3.{index}")}));
    }
    site.reaches(CONNECTION, "d-near", "AsExpected").await?;
    assert_eq!(
        pair(0, 1),
        json!({"DrbdOptions/Net/protocol": "C", "Paths/fast/net-0": "data", "Paths/fast/net-1": "data"})
    );

    site.api(CONNECTION).await?.delete_collection(&DeleteParams::default(), &Default::default()).await?;
    becomes(json!([{}, {"Aux/mine": "kept"}, {}]), async || Ok(json!([pair(0, 1), pair(0, 2), pair(1, 2)]))).await
}
