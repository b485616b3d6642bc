//! What the API server refuses by itself.

use anyhow::Result;
use serde_json::{Value, json};

use crate::site::Site;

async fn assert_refused(site: &Site, spec: Value, complaint: &str) {
    let error = site.declare(0, spec.clone()).await.expect_err(&spec.to_string()).to_string();
    assert!(error.contains(complaint), "{spec}: {error}");
}

#[tokio::test]
async fn bad_pools_and_properties_are_refused() -> Result<()> {
    let site = Site::new("refused", 0).await?;
    let devices = |devices: &[&str]| json!({"name": "one", "zfsPool": {}, "source": {"hostDevices": devices}});
    for (pool, complaint) in [
        (json!({"name": "one", "lvmPool": {}, "zfsPool": {}}), "exactly one of lvmPool"),
        (json!({"name": "one", "lvmPool": null}), "exactly one of lvmPool"),
        (json!({"name": "one-", "lvmPool": {}}), "storagePools[0].name"),
        (json!({"name": "one", "lvmThinPool": {"thinPool": "a/b"}}), "lvmThinPool.thinPool"),
        (json!({"name": "one", "filePool": {"directory": "data"}}), "absolute path"),
        (json!({"name": "one", "filePool": {"directory": "/data/../etc"}}), "absolute path"),
        (json!({"name": "one", "filePool": {}, "source": {"hostDevices": ["/dev/vdb"]}}), "takes no source"),
        (json!({"name": "one", "lvmPool": {}, "source": {}}), "needs hostDevices"),
        (devices(&["/tmp/disk"]), "under /dev/"),
        (devices(&["/dev/vdb", "/dev/vdb"]), "uplicate"),
    ] {
        assert_refused(&site, json!({"storagePools": [pool]}), complaint).await;
    }
    let from = |path: &str| json!({"nodeFieldRef": path});
    let both = json!({"nodeFieldRef": "metadata.labels", "nameTemplate": "$1", "delimiter": ","});
    for (property, complaint) in [
        (json!({"name": "a", "value": ""}), "exactly one of value"),
        (json!({"name": "a", "value": "b", "valueFrom": from("metadata.name")}), "exactly one of value"),
        (json!({"name": "a", "valueFrom": from("spec.providerID")}), "valueFrom.nodeFieldRef"),
        (json!({"name": "a", "valueFrom": from("metadata.labels['a*']")}), "valueFrom.nodeFieldRef"),
        (json!({"name": "a", "expandFrom": from("metadata.labels['a']")}), "expandFrom.nodeFieldRef"),
        (json!({"name": "a", "expandFrom": both}), "not both"),
    ] {
        assert_refused(&site, json!({"properties": [property]}), complaint).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_pool_keeps_its_backend() -> Result<()> {
    let site = Site::new("backend", 0).await?;
    let source = |device: &str| json!({"hostDevices": [device]});
    let pools = |pool: Value| json!({"storagePools": [{"name": "other", "filePool": {}}, pool]});
    site.declare(0, pools(json!({"name": "one", "zfsPool": {"zPool": "a"}, "source": source("/dev/vdb")}))).await?;

    for (pool, complaint) in [
        (json!({"name": "one", "zfsThinPool": {"zPool": "a"}}), "kind cannot change"),
        (json!({"name": "one", "zfsPool": {}}), "zfsPool.zPool cannot change"),
        (json!({"name": "one", "zfsPool": {"zPool": "a"}, "source": source("/dev/vdc")}), "not added or changed"),
    ] {
        assert_refused(&site, pools(pool), complaint).await;
    }
    site.declare(0, pools(json!({"name": "one", "zfsPool": {"zPool": "a"}}))).await?;
    let sourced = json!({"name": "one", "zfsPool": {"zPool": "a"}, "source": source("/dev/vdb")});
    assert_refused(&site, pools(sourced), "not added or changed").await;
    site.held(0, "NodeMissing").await?;
    Ok(())
}
