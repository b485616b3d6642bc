//! The taints that storage pods tolerate.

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
    let mut merged: Vec<Toleration> = Vec::new();
    for toleration in tolerations {
        match merged.iter_mut().find(|earlier| identity(earlier) == identity(&toleration)) {
            Some(earlier) => *earlier = toleration,
            None => merged.push(toleration),
        }
    }
    merged
}

fn identity(toleration: &Toleration) -> [&str; 4] {
    let Toleration { key, operator, value, effect, .. } = toleration;
    [key, operator, value, effect].map(|field| field.as_deref().unwrap_or_default())
}
