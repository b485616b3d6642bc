//! The CSI driver tells the kubelet its topology keys only when it starts, so it is restarted when they change.

use std::collections::{BTreeSet, HashMap};

use nodeyard_api::piraeus::CSI_DRIVER;
use nodeyard_linstor::Properties;
use nodeyard_runtime::Meta;
use nodeyard_runtime::view::Pod;
use serde_json::json;

use super::{Controller, Satellite, holds};
use crate::link::Inventory;
use crate::report::{CONFIGURED, Trouble};
use crate::views::CsiNode;

pub fn is_driver(pod: &Pod) -> bool {
    pod.meta.labels.get("app.kubernetes.io/component") == Some("linstor-csi-node")
}

/// The keys that the driver should have registered, if it has registered others.
fn changed_keys(registered: &CsiNode, properties: &Properties) -> Option<BTreeSet<String>> {
    // The driver adds these by itself.
    let is_from_property = |key: &&str| *key != "linbit.com/hostname" && !key.starts_with("linbit.com/sp-");
    let driver = registered.drivers().iter().find(|driver| driver.name == CSI_DRIVER)?;
    let present: BTreeSet<_> =
        driver.topology_keys.iter().flatten().map(String::as_str).filter(is_from_property).collect();
    let wanted: BTreeSet<_> =
        properties.keys().filter_map(|key| key.strip_prefix("Aux/topology/")).filter(is_from_property).collect();
    (present != wanted).then(|| wanted.into_iter().map(String::from).collect())
}

/// By node, the keys that its driver was last restarted for. A driver that a patch has made to report other keys is
/// restarted once, and not for ever.
#[derive(Default)]
pub struct DriverRestarts(HashMap<Box<str>, BTreeSet<String>>);

impl DriverRestarts {
    pub async fn sync(
        &mut self,
        controller: &Controller,
        cluster: &Meta,
        satellites: &[Satellite],
        inventory: &Inventory,
    ) -> Vec<Trouble> {
        let context = &*controller.context;
        let is_ours = |pod: &Pod| {
            is_driver(pod)
                && pod.meta.namespace() == Some(&context.runtime.namespace)
                && pod.meta.labels.get("app.kubernetes.io/instance") == Some(&cluster.name)
        };
        self.0.retain(|node, _| inventory.nodes.get(node).is_some());
        let mut troubles = Vec::new();
        for name in
            satellites.iter().filter(|satellite| holds(satellite, CONFIGURED)).map(|satellite| &satellite.meta.name)
        {
            let Some((registered, node)) = controller.csi_nodes.get(name).zip(inventory.nodes.get(name)) else {
                continue;
            };
            let Some(keys) = changed_keys(&registered, &node.props) else { continue };
            let Some(pod) = context.pods.in_group(name).into_iter().find(|pod| is_ours(pod) && pod.is_serving()) else {
                continue;
            };
            if self.0.get(name) == Some(&keys) {
                let message =
                    format!("the CSI driver on {name} was restarted, and still does not report the keys {keys:?}");
                troubles.push(Trouble::stalled("TopologyMismatch", message));
                continue;
            }
            tracing::info!(node = &**name, ?keys, "restarting the CSI driver for its new topology keys");
            let others: Vec<_> = registered.drivers().iter().filter(|driver| driver.name != CSI_DRIVER).collect();
            let restart = async {
                // In this order: if the entry went first and the operator then died, the driver would stay unregistered.
                context.pods.delete(&pod.meta).await?;
                // The keys of an entry cannot be changed, so it has to go.
                controller.csi_nodes.update(&registered.meta, json!({"spec": {"drivers": others}})).await
            };
            match restart.await {
                Ok(_) => drop(self.0.insert(name.clone(), keys)),
                Err(error) => troubles.push(Trouble::from(error).about(format_args!("the CSI driver on {name}"))),
            }
        }
        troubles
    }
}
