//! What a machine and its parts are called, and how they are known to be a pool's.

use nodeyard_maintenance::Holder;
use nodeyard_runtime::Meta;
use nodeyard_runtime::view::Node;
use sha2::{Digest, Sha256};

pub const KIND: &str = "HarvesterPool";
/// On all that is made on Harvester. Two clusters may share a namespace there, and each have a pool of one name.
pub const POOL_UID_LABEL: &str = "nodeyard.dev/pool-uid";
/// On a volume claim and a cloud-init Secret: the VM that it was made for.
pub const MACHINE_LABEL: &str = "nodeyard.dev/machine";
/// On a VM.
pub const REVISION: &str = "nodeyard.dev/revision";
/// On a node: the labels and taints that are the pool's to remove. On a VM: those that it registers with.
pub const MARKS: &str = "nodeyard.dev/pool-marks";

/// Without vowels, so that it spells no word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const TAG_LENGTH: usize = 8;

pub fn holder(pool: &str) -> Holder {
    Holder::new(KIND, pool)
}

/// A short hash.
pub fn tag(text: &str) -> String {
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    Sha256::digest(text)[..TAG_LENGTH].iter().map(letter).collect()
}

/// The `index`th name that this version of the pool gives out. Recording it makes another version, so none recurs.
pub fn machine_name(pool: &Meta, index: usize) -> String {
    format!("{}-{}", pool.name, tag(&format!("{} {} {index}", pool.uid, pool.version.as_str())))
}

/// The pool that a machine of this name would be in.
pub fn pool_of(machine: &str) -> Option<&str> {
    machine.rsplit_once('-').filter(|(_, tag)| tag.len() == TAG_LENGTH).map(|(pool, _)| pool)
}

/// A version 8 UUID that follows from the name, so that a node can be recognised when its VM is gone.
pub fn firmware_uuid(machine: &str) -> String {
    let hash = Sha256::digest(format!("nodeyard.dev/{machine}"));
    let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{}-8{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// Whether the node runs on the VM of its name.
pub fn is_genuine(node: &Node) -> bool {
    node.system_uuid.eq_ignore_ascii_case(&firmware_uuid(node.name()))
}

pub fn secret_name(machine: &str) -> String {
    format!("{machine}-cloudinit")
}

/// The root disk is number 0.
pub fn claim_name(machine: &str, disk: usize) -> String {
    format!("{machine}-disk-{disk}")
}

pub fn is_own_claim(machine: &str, claim: &str) -> bool {
    let number = claim.rsplit_once('-').and_then(|(_, number)| number.parse().ok());
    number.is_some_and(|disk| claim == claim_name(machine, disk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_keeps_its_uuid_across_releases() {
        assert_eq!(firmware_uuid("workers-x7k2p9qd"), "2ffc99fd-a099-833c-ab6e-73ef3d39e39a");
    }

    #[test]
    fn only_numbered_disks_are_a_machines_own() {
        let claims = ["a-disk-0", "a-disk-12", "a-disk-data", "a-disk-0-1", "ab-disk-0", "pvc-1"];
        assert_eq!(claims.map(|claim| is_own_claim("a", claim)), [true, true, false, false, false, false]);
    }
}
