//! The taints that storage pods tolerate.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Toleration;

/// The HA controller sets these on a node whose storage has failed; the pods that can mend it must still start there.
const HA_TAINTS: [&str; 2] = ["drbd.linbit.com/force-io-error", "drbd.linbit.com/lost-quorum"];

/// `first`, those that every pod has, then the user's.
pub fn for_component(first: Vec<Toleration>, users: &[Toleration]) -> Vec<Toleration> {
    merged(first.into_iter().chain(HA_TAINTS.map(Some).map(no_schedule)).chain(users.iter().cloned()))
}

/// A satellite that exists is restarted whatever NoSchedule taint its node has gained since.
pub fn for_satellite(users: &[Toleration]) -> Vec<Toleration> {
    merged(HA_TAINTS.map(Some).into_iter().chain([None]).map(no_schedule).chain(users.iter().cloned()))
}

fn no_schedule(key: Option<&str>) -> Toleration {
    Toleration {
        key: key.map(Into::into),
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    }
}

/// A later entry takes the place of one that differs at most in its seconds.
fn merged(tolerations: impl Iterator<Item = Toleration>) -> Vec<Toleration> {
    let (mut merged, mut positions) = (Vec::new(), HashMap::new());
    for toleration in tolerations {
        let Toleration { key, operator, value, effect, .. } = toleration.clone();
        let identity = [key, operator, value, effect].map(Option::unwrap_or_default);
        let position = *positions.entry(identity).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(earlier) => *earlier = toleration,
            None => merged.push(toleration),
        }
    }
    merged
}
