//! Decides what to do about one node's storage pools.

use nodeyard_api::piraeus::{Backend, FilePool, StoragePool as Declared};
use nodeyard_linstor::properties::{self, MANAGED_BY, MANAGER, POOL_BACKEND};
use nodeyard_linstor::{Name, NewDevicePool, NewPool, Properties, PropertyChange, ProviderKind, StoragePool};
use nodeyard_runtime::Meta;

use super::probe::Survey;
use super::properties::resolve;
use crate::link::Holdings;
use crate::report::Trouble;

#[derive(Debug, PartialEq)]
pub enum Write<'a> {
    /// What this takes depends on a [`Survey`] of the node.
    Add(Missing<'a>),
    SetProperties(&'a Name, PropertyChange),
    Remove(&'a Name),
}

#[derive(Debug, PartialEq)]
pub struct Missing<'a> {
    pub declared: &'a Declared,
    pub backend: Backend,
    properties: Properties,
}

#[derive(Debug, PartialEq)]
pub enum Creation {
    Register(NewPool),
    /// Destroys whatever the devices hold.
    Format(NewDevicePool),
}

impl Write<'_> {
    pub fn pool(&self) -> &str {
        match self {
            Self::Add(missing) => &missing.declared.name,
            Self::SetProperties(name, _) | Self::Remove(name) => name,
        }
    }
}

pub fn plan<'a>(
    declared: &'a [Declared],
    node: &Meta,
    present: &'a [StoragePool],
    holdings: Option<&Holdings>,
) -> (Vec<Write<'a>>, Vec<Trouble>) {
    let (mut writes, mut troubles) = (Vec::new(), Vec::new());
    let mut note = |pool: &str, trouble: Trouble| troubles.push(trouble.about(format_args!("pool {pool}")));
    for (pool, backend) in declared.iter().filter_map(|pool| Some((pool, pool.backend()?))) {
        let mut wanted = resolve(&pool.properties, node);
        wanted.extend([(MANAGED_BY.into(), MANAGER.into()), (POOL_BACKEND.into(), backend.location())]);
        let Some(found) = present.iter().find(|found| found.name == pool.name) else {
            writes.push(Write::Add(Missing { declared: pool, backend, properties: wanted }));
            continue;
        };
        let location = found.backend().unwrap_or("an unknown backend");
        if found.provider_kind != provider(&backend) || location.trim_end_matches('/') != backend.location() {
            let message = format!(
                "LINSTOR has it as {} on {location}, not {} on {}; it is left as it is",
                found.provider_kind,
                provider(&backend),
                backend.location()
            );
            note(&pool.name, Trouble::stalled("PoolMismatch", message));
            continue;
        }
        wanted.insert(POOL_BACKEND.into(), location.into());
        let change = properties::diff(&found.props, &wanted);
        writes.extend((!change.is_empty()).then_some(Write::SetProperties(&found.name, change)));
        if let Some(error) = found.reports.errors().next() {
            note(&pool.name, Trouble::stalled("PoolFailed", error));
        } else if found.total_kib.unwrap_or(0) == 0 {
            note(&pool.name, Trouble::waiting("PoolNotReady", "LINSTOR reports no capacity for it"));
        }
    }

    for found in dropped(declared, present) {
        match holdings.map(|holdings| holdings.pools_in_use.contains(&found.name)) {
            Some(false) => writes.push(Write::Remove(&found.name)),
            Some(true) => {
                note(&found.name, Trouble::stalled("PoolInUse", "is no longer declared, but still holds volumes"));
            }
            None => note(&found.name, Trouble::failed("StorageUnknown", "stays until LINSTOR lists its volumes")),
        }
    }
    (writes, troubles)
}

/// The pools that were made or adopted here, and are no longer declared.
fn dropped<'a>(declared: &[Declared], present: &'a [StoragePool]) -> impl Iterator<Item = &'a StoragePool> {
    let is_ours = |found: &&StoragePool| found.props.get(MANAGED_BY).is_some_and(|manager| manager == MANAGER);
    present.iter().filter(is_ours).filter(|found| declared.iter().all(|pool| found.name != pool.name))
}

/// The dropped file pools that still hold volumes. The pod has to go on mounting their directories.
pub fn still_mounted(declared: &[Declared], present: &[StoragePool], holdings: &Holdings) -> Vec<Declared> {
    let is_file = |found: &&StoragePool| matches!(found.provider_kind, ProviderKind::File | ProviderKind::FileThin);
    let declare = |found: &StoragePool| {
        let file_pool = Some(FilePool { directory: found.backend()?.into() });
        Some(Declared { name: found.name.to_string(), file_pool, ..Declared::default() })
    };
    let in_use = dropped(declared, present).filter(|found| holdings.pools_in_use.contains(&found.name));
    in_use.filter(is_file).filter_map(declare).collect()
}

fn provider(backend: &Backend) -> ProviderKind {
    match backend {
        Backend::Lvm { .. } => ProviderKind::Lvm,
        Backend::LvmThin { .. } => ProviderKind::LvmThin,
        Backend::File { thin: false, .. } => ProviderKind::File,
        Backend::File { thin: true, .. } => ProviderKind::FileThin,
        Backend::Zfs { thin: false, .. } => ProviderKind::Zfs,
        Backend::Zfs { thin: true, .. } => ProviderKind::ZfsThin,
    }
}

impl Missing<'_> {
    pub fn creation(&self, survey: &Survey) -> Result<Creation, Trouble> {
        let (location, devices) = (self.backend.location(), self.declared.host_devices());
        let pool = NewPool {
            name: self.declared.name.as_str().into(),
            provider_kind: provider(&self.backend),
            props: properties::initial(&self.properties),
        };
        let refuse = |reason, message: String| Err(Trouble::stalled(reason, message));
        match (survey, &self.backend) {
            _ if !location.chars().all(|c| c.is_ascii_alphanumeric() || "_/-".contains(c)) => refuse(
                "InvalidSpec",
                format!("LINSTOR takes only letters, digits and '_/-' in a backend's name, not {location:?}"),
            ),
            (Survey::Present, _) => Ok(Creation::Register(pool)),
            _ if devices.is_empty() => {
                refuse("BackendMissing", format!("{location} does not exist on the node, and the pool has no source"))
            }
            (Survey::OnlyVolumeGroup, _) => refuse(
                "VolumeGroupExists",
                format!(
                    "the volume group of {location} exists, and would be used instead of the devices; create the thin pool in it, or use another name"
                ),
            ),
            (_, Backend::Zfs { dataset, .. }) if dataset.contains('/') => refuse(
                "BackendMissing",
                format!("dataset {dataset} does not exist, and only a zpool can be made from devices"),
            ),
            (Survey::Absent { occupied }, _) if !occupied.is_empty() => {
                let found: Vec<_> = occupied.iter().map(|(device, what)| format!("{device} holds {what}")).collect();
                let advice = "nothing was formatted. Import what is there, or wipe the device if it is not needed";
                refuse("DeviceInUse", format!("{}; {advice}", found.join(", ")))
            }
            (Survey::Absent { .. }, _) => {
                Ok(Creation::Format(self.with_arguments(NewDevicePool::new(pool, location, devices.to_vec()))))
            }
        }
    }

    fn with_arguments(&self, mut request: NewDevicePool) -> NewDevicePool {
        let declared = self.declared;
        if let Some(lvm) = &declared.lvm_pool {
            request.pv_create_arguments.clone_from(&lvm.physical_volume_create_arguments);
            request.vg_create_arguments.clone_from(&lvm.volume_group_create_arguments);
        } else if let Some(thin) = &declared.lvm_thin_pool {
            request.pv_create_arguments.clone_from(&thin.physical_volume_create_arguments);
            request.vg_create_arguments.clone_from(&thin.volume_group_create_arguments);
            request.lv_create_arguments.clone_from(&thin.logical_volume_create_arguments);
        } else if let Some(zfs) = declared.zfs_pool.as_ref().or(declared.zfs_thin_pool.as_ref()) {
            request.zpool_create_arguments = match &zfs.zpool_create_arguments[..] {
                // By default ZFS blocks on a failed disk, and DRBD could then never turn to a peer.
                [] => vec!["-o".into(), "failmode=continue".into()],
                given => given.to_vec(),
            };
        }
        request
    }
}
