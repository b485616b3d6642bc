//! The parameters that LINSTOR's CSI driver would refuse, but only once someone claims a volume.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::storage::v1::StorageClass;
use nodeyard_api::piraeus::CSI_DRIVER;
use nodeyard_api::validate::Problem;
use nodeyard_patch::yaml::{self, Booleans, Limits};
use regex::Regex;
use serde::de::DeserializeOwned;

/// What a value must be, and the test for that.
type Rule = (&'static str, fn(&str) -> bool);

const COUNT: Rule = ("a whole number", |value| value.is_empty() || value.parse::<i32>().is_ok());
const BOOLEAN: Rule = ("true or false", is_boolean);
const QUANTITY: Rule = ("a quantity, such as 300Mi", is_quantity);
const TEXT: Rule = ("text", |_| true);

const PARAMETERS: [(&[&str], Rule); 9] = [
    (&["autoPlace", "placementCount"], COUNT),
    (&["encryption", "disklessOnRemaining", "usePvcName"], BOOLEAN),
    (&["nfsRecoveryVolumeSize"], QUANTITY),
    (&["overProvision"], ("a number", |value| value.parse::<f64>().is_ok())),
    (&["xReplicasOnDifferent"], ("a YAML map of counts", is_yaml::<BTreeMap<String, i64>>)),
    (&["allowRemoteVolumeAccess"], ("true, false, or a YAML list of `fromSame` rules", is_access_policy)),
    (&["layerList"], ("some of drbd, storage, luks, nvme, cache and writecache, with spaces between", is_layer_list)),
    (&["placementPolicy"], ("Manual, AutoPlace, FollowTopology, Balanced or AutoPlaceTopology", is_placement_policy)),
    (
        &[
            "storagePool",
            "disklessStoragePool",
            "resourceGroup",
            "nodeList",
            "clientList",
            "replicasOnSame",
            "replicasOnDifferent",
            "doNotPlaceWithRegex",
            "fsOpts",
            "mountOpts",
            "postMountXfsOpts",
            "sizeKiB",
            "nfsConfigTemplate",
            "nfsServiceName",
            "nfsSquash",
        ],
        TEXT,
    ),
];

/// Empty for a class of another provisioner.
pub fn storage_class_problems(class: &StorageClass) -> Vec<Problem> {
    let parameters = class.parameters.iter().flatten().filter(|_| class.provisioner == CSI_DRIVER);
    let problem = |(key, value): (&String, &String)| {
        let message = match rule(key) {
            None => "is not a parameter of the LINSTOR CSI driver".to_owned(),
            Some((expected, accepts)) if !accepts(value) => format!("must be {expected}, not {value:?}"),
            Some(_) => return None,
        };
        Some(Problem::new(format!("parameters.{key}"), message))
    };
    parameters.filter_map(problem).collect()
}

fn rule(key: &str) -> Option<Rule> {
    match key.split_once('/').unwrap_or((CSI_DRIVER, key)) {
        (CSI_DRIVER | "", name) => {
            let known = PARAMETERS.iter().find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
            known.map(|(_, rule)| *rule)
        }
        ("qos.linbit.com", "rbps" | "wbps" | "riops" | "wiops") => Some(QUANTITY),
        _ => Some(TEXT),
    }
}

fn is_boolean(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE" | "0" | "f" | "F" | "false" | "False" | "FALSE")
}

fn is_quantity(value: &str) -> bool {
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$")
            .expect("a valid pattern")
    });
    QUANTITY.is_match(value)
}

fn is_yaml<T: DeserializeOwned>(value: &str) -> bool {
    yaml::documents::<T>(value, &Limits::PATCH, Booleans::Yaml11).is_ok()
}

fn is_access_policy(value: &str) -> bool {
    is_boolean(value) || is_yaml::<Vec<BTreeMap<String, Vec<String>>>>(value)
}

fn is_layer_list(value: &str) -> bool {
    let layers = ["drbd", "storage", "luks", "nvme", "cache", "writecache"];
    value.split(' ').all(|given| layers.iter().any(|layer| layer.eq_ignore_ascii_case(given)))
}

fn is_placement_policy(value: &str) -> bool {
    matches!(value, "Manual" | "AutoPlace" | "FollowTopology" | "Balanced" | "AutoPlaceTopology" | "Unknown")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(provisioner: &str, key: &str, value: &str) -> bool {
        let parameters = Some(BTreeMap::from([(key.to_owned(), value.to_owned())]));
        storage_class_problems(&StorageClass { provisioner: provisioner.into(), parameters, ..Default::default() })
            .is_empty()
    }

    #[test]
    fn each_kind_of_value_is_checked() {
        for (key, good, bad) in [
            ("linstor.csi.linbit.com/placementCount", "2", "two"),
            ("AUTOPLACE", "", "3000000000"),
            ("encryption", "True", "yes"),
            ("allowRemoteVolumeAccess", "- fromSame: [topology.kubernetes.io/zone]", "sometimes"),
            ("overProvision", "1.5", "150%"),
            ("nfsRecoveryVolumeSize", "300Mi", "300MB"),
            ("xReplicasOnDifferent", "zone: 2", "zone"),
            ("layerList", "DRBD storage", "drbd,storage"),
            ("placementPolicy", "FollowTopology", "Spread"),
            ("qos.linbit.com/wiops", "1000", "many"),
        ] {
            assert!(is_accepted(CSI_DRIVER, key, good), "{key}: {good}");
            assert!(!is_accepted(CSI_DRIVER, key, bad), "{key}: {bad}");
        }
    }

    #[test]
    fn only_the_drivers_own_keys_must_be_known() {
        assert!(!is_accepted(CSI_DRIVER, "storagePools", "a"));
        assert!(!is_accepted(CSI_DRIVER, "linstor.csi.linbit.com/replicas", "2"));
        assert!(is_accepted(CSI_DRIVER, "DrbdOptions/Net/protocol", "C"));
        assert!(is_accepted(CSI_DRIVER, "csi.storage.k8s.io/fstype", "xfs"));
        assert!(is_accepted("other.example.com", "storagePools", "a"));
    }
}
