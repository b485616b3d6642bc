//! The figures in the status of a satellite or a cluster.

use nodeyard_api::piraeus::Usage;
use nodeyard_linstor::StoragePool;

const KIB_PER_GIB: u64 = 1 << 20;

/// `counts` are of volumes and snapshots, if known. Free space moves with every write to a thin volume, so the bytes
/// of `before` stand until the rounded figure changes.
pub fn usage<'a>(
    before: &Usage,
    pools: impl IntoIterator<Item = &'a StoragePool>,
    counts: Option<(usize, usize)>,
) -> Usage {
    let (mut free, mut total) = (0_u64, 0_u64);
    // A diskless pool claims all the space there is.
    for pool in pools.into_iter().filter(|pool| pool.total_kib != Some(i64::MAX)) {
        let kib = |figure: Option<i64>| figure.unwrap_or(0).try_into().unwrap_or(0);
        free = free.saturating_add(kib(pool.free_kib));
        total = total.saturating_add(kib(pool.total_kib));
    }
    let mut usage = before.clone();
    let capacity = format!("{}/{}GiB", total.saturating_sub(free).div_ceil(KIB_PER_GIB), total.div_ceil(KIB_PER_GIB));
    if capacity != usage.capacity {
        let bytes = |kib: u64| kib.saturating_mul(1024).try_into().ok();
        usage = Usage { capacity, free_capacity_bytes: bytes(free), available_capacity_bytes: bytes(total), ..usage };
    }
    if let Some((volumes, snapshots)) = counts {
        (usage.number_of_volumes, usage.number_of_snapshots) = (volumes.try_into().ok(), snapshots.try_into().ok());
    }
    usage
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pool(free: i64, total: i64) -> StoragePool {
        let pool = json!({
            "storage_pool_name": "p", "node_name": "n", "provider_kind": "LVM",
            "free_capacity": free, "total_capacity": total,
        });
        serde_json::from_value(pool).unwrap()
    }

    #[test]
    fn figures_skip_diskless_pools_and_ignore_small_moves() {
        let first = usage(&Usage::default(), &[pool(15 << 19, 10 << 20), pool(i64::MAX, i64::MAX)], Some((2, 1)));
        assert_eq!((&*first.capacity, first.available_capacity_bytes), ("3/10GiB", Some(10 << 30)));
        assert_eq!(usage(&first, &[pool((15 << 19) - 4, 10 << 20)], None), first);
        assert_eq!(usage(&first, &[pool(1 << 20, 10 << 20)], None).free_capacity_bytes, Some(1 << 30));
    }
}
