//! Choosing where a disk goes. LINSTOR's own placement would count the disk that is leaving against
//! the rules on spreading, and asking it twice makes two.

use std::collections::BTreeMap;

use nodeyard_linstor::properties::AUTOPLACE_TARGET;
use nodeyard_linstor::{Flag, Name, Node, PlacementRules, ProviderKind, Replica, ResourceDefinition, StoragePool};

use super::{Situation, record};

/// The pools that take new disks, and the room that this plan has not yet promised.
pub struct Room<'a> {
    situation: &'a Situation<'a>,
    pools: Vec<(&'a Node, &'a StoragePool, i64)>,
}

impl<'a> Room<'a> {
    pub fn new(situation: &'a Situation) -> Self {
        let storage = situation.storage;
        let takes_disks = |node: &&Node| {
            node.is_online()
                && node.resource_layers.iter().any(|layer| layer == "DRBD")
                && !(node.has(Flag::Evacuate) || node.has(Flag::Delete) || record::is_marked(node))
                && !storage.is_off_for(node, AUTOPLACE_TARGET)
        };
        let pools = storage.pools.iter().filter(|pool| pool.provider_kind != ProviderKind::Diskless);
        let pools = pools
            .filter_map(|pool| Some((storage.reading.node(&pool.node).filter(takes_disks)?, pool, pool.free_kib?)));
        Self { situation, pools: pools.collect() }
    }

    /// Promises room for a copy of `leaving` on a node that `allowed` accepts. Best is a node that is not in
    /// maintenance, then where the volume is in use, then a pool of the same name, then the most room.
    pub fn take(
        &mut self,
        volume: &ResourceDefinition,
        leaving: &Replica,
        allowed: impl Fn(&Name) -> bool,
    ) -> Option<&'a StoragePool> {
        let Situation { storage, in_maintenance, .. } = *self.situation;
        let no_rules = PlacementRules::default();
        let rules = storage.groups.get(&volume.group).map_or(&no_rules, |group| &group.rules);
        let disks = || storage.reading.replicas(&volume.name).iter().filter(|replica| replica.is_diskful());
        let holders: Vec<&Node> = disks().filter_map(|disk| storage.reading.node(&disk.node)).collect();
        let old = leaving.volumes.first()?;

        let size: i64 = volume.volume_definitions.iter().map(|it| it.size_kib).sum();
        let written =
            disks().filter_map(|disk| disk.volumes.iter().map(|it| it.allocated_kib).sum::<Option<i64>>()).max();
        let needed = |pool: &StoragePool| written.filter(|_| pool.provider_kind.is_thin()).unwrap_or(size);

        let fits = |node: &Node, pool: &StoragePool| {
            allowed(&node.name)
                && storage.replica(&volume.name, &node.name).is_none_or(|it| !it.is_diskful() && !it.is_being_deleted())
                && admits(&rules.node_name_list, &node.name)
                && admits(&rules.provider_list, &pool.provider_kind)
                && admits(&rules.storage_pool_list, &pool.name)
                && (!rules.storage_pool_list.is_empty() || old.provider_kind.as_ref() == Some(&pool.provider_kind))
                && keeps_together(rules, node, &holders)
                && keeps_apart(rules, node, holders.iter().copied().filter(|holder| holder.name != leaving.node))
        };
        let (_, pool, free) =
            self.pools.iter_mut().filter(|(node, pool, free)| *free >= needed(pool) && fits(node, pool)).max_by_key(
                |(node, pool, free)| {
                    let in_use = storage.replica(&volume.name, &node.name).is_some_and(Replica::is_in_use);
                    (!in_maintenance.contains(&node.name), in_use, old.pool.as_ref() == Some(&pool.name), *free)
                },
            )?;
        *free -= needed(pool);
        Some(pool)
    }
}

fn admits<T: PartialEq>(list: &[T], item: &T) -> bool {
    list.is_empty() || list.contains(item)
}

fn keeps_together(rules: &PlacementRules, node: &Node, holders: &[&Node]) -> bool {
    rules.replicas_on_same.iter().all(|rule| {
        let (key, fixed) = split(rule);
        let mut required = holders.iter().filter_map(|holder| holder.props.get(key).map(String::as_str)).chain(fixed);
        node.props.get(key).is_some_and(|own| required.all(|value| value == own))
    })
}

/// A rule with a value also bans that value. A node without the property is under no rule.
fn keeps_apart<'n>(rules: &PlacementRules, node: &Node, staying: impl Iterator<Item = &'n Node> + Clone) -> bool {
    let different = || rules.replicas_on_different.iter().map(|rule| split(rule));
    let mut limits: BTreeMap<&str, usize> = different().map(|(key, _)| (key, 1)).collect();
    limits.extend(rules.x_replicas_on_different_map.iter().map(|(key, most)| (key.as_str(), *most)));
    limits.into_iter().all(|(key, most)| {
        node.props.get(key).is_none_or(|own| {
            staying.clone().filter(|other| other.props.get(key) == Some(own)).count() < most
                && !different().any(|rule| rule == (key, Some(own)))
        })
    })
}

fn split(rule: &str) -> (&str, Option<&str>) {
    rule.split_once('=').map_or((rule, None), |(key, value)| (key, Some(value)))
}
