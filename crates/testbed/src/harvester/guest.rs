//! What a guest makes of its user data.

use serde_json::Value;

use super::{items, text};
use crate::NodeSpec;

/// The node that it registers, if it does. User data that writes no file is taken to join under the VM's host name.
pub(super) fn boot(vm: &Value, user_data: &str, valid_token: Option<&str>) -> Option<NodeSpec> {
    let document: Value = serde_saphyr::from_str(user_data.strip_prefix("#cloud-config\n")?).ok()?;
    let config: Value = match document["write_files"][0]["content"].as_str() {
        Some(content) => serde_saphyr::from_str(content).ok()?,
        None => Value::Null,
    };
    let (kubeadm, token) = (&config["nodeRegistration"], &config["discovery"]["bootstrapToken"]["token"]);
    if valid_token.is_some_and(|valid| config["token"] != valid && *token != valid) {
        return None;
    }
    let name = [&config["node-name"], &kubeadm["name"], &vm["hostname"]].into_iter().find_map(Value::as_str)?;
    let mut node = NodeSpec::new(name).system_uuid(text(&vm["domain"]["firmware"]["uuid"]));

    let flags = items(&kubeadm["kubeletExtraArgs"]).filter(|flag| flag["name"] == "node-labels");
    let labels = flags.flat_map(|flag| text(&flag["value"]).split_terminator(','));
    for label in labels.chain(items(&config["node-label"]).map(text)) {
        // A kubelet does not start with such a label.
        let (key, value) = label.split_once('=').filter(|(key, _)| !key.starts_with("node-role.kubernetes.io/"))?;
        node = node.label(key, value);
    }
    for taint in items(&config["node-taint"]) {
        let (pair, effect) = text(taint).split_once(':')?;
        let (key, value) = pair.split_once('=')?;
        node = node.taint(key, value, effect);
    }
    let taint = |node: NodeSpec, it: &Value| node.taint(text(&it["key"]), text(&it["value"]), text(&it["effect"]));
    Some(items(&kubeadm["taints"]).fold(node, taint))
}
