//! The random cluster that a history starts from.

use std::net::Ipv4Addr;

use fastrand::Rng;
use nodeyard_linstor_sim::{Cluster, Volume};
use serde_json::json;

pub type NodeName = &'static str;

const NAMES: [NodeName; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];

pub fn nodes(rng: &mut Rng) -> &'static [NodeName] {
    &NAMES[..rng.usize(4..=NAMES.len())]
}

/// Healthy volumes of one to four disks, with and without a tiebreaker or a diskless client.
pub fn storage(rng: &mut Rng, nodes: &[NodeName]) -> Cluster {
    let mut linstor = Cluster::default();
    for (node, host) in nodes.iter().zip(1..) {
        linstor.add_storage_node(node, Ipv4Addr::new(192, 0, 2, host).into());
    }
    for number in 0..rng.usize(2..=3) {
        let (name, mut order) = (&format!("vol-{number}"), nodes.to_vec());
        rng.shuffle(&mut order);
        // One node is left over, for a retirement to move the replica to.
        let disks = [1, 2, 2, 2, 2, 3, 3, 4][rng.usize(..8)].min(nodes.len() - 1);
        let props = json!({"DrbdOptions/auto-add-quorum-tiebreaker": (rng.u8(..4) > 0).to_string()});
        let group = json!({"name": name, "props": props, "select_filter": {"place_count": disks}});
        linstor.admin("POST", "/v1/resource-groups", &group);
        let in_use_on = (rng.u8(..4) == 0).then_some(order[disks]);
        linstor.add_volume(&Volume { group: name, in_use_on, ..Volume::new(name, &order[..disks]) });
        linstor.set_in_use(name, None);
    }
    linstor
}
