//! A pool grows, its nodes get storage, and it is rolled to a new image and shrunk, with every volume intact.

use anyhow::{Result, ensure};
use kube::Api;
use kube::api::{Patch, PatchParams};
use nodeyard_api::condition::READY;
use nodeyard_api::harvester::HarvesterBlueprint;
use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_api::pool::{HarvesterPool, Machine};
use nodeyard_linstor_sim::{Simulator, Volume};
use nodeyard_testbed::harvester::{Harvester, Import};
use nodeyard_testbed::{OperatorSpec, eventually};
use serde_json::json;

use crate::screen::{Line, Panel, Tone, heading, line};
use crate::world::World;

const POOL: &str = "workers";
const VOLUMES: [&str; 2] = ["pvc-orders", "pvc-search"];

pub async fn show(world: &World) -> Result<()> {
    let (bed, linstor) = (&world.bed, &world.pool_linstor);
    linstor.set_speed(60);

    heading("Growing a pool of Harvester VMs, whose nodes get storage");
    bed.apply_in(
        OperatorSpec::NAMESPACE,
        "{apiVersion: v1, kind: Secret, metadata: {name: join}, stringData: {token: demo}}",
    )
    .await?;
    let storage = include_str!("../../../examples/harvester-pool-storage.yaml");
    bed.apply(&storage.replace("http://linstor.example.com:3370", linstor.url())).await?;
    bed.apply(include_str!("../../../examples/harvester-pool.yaml")).await?;
    let old = follow(world, 3, &[]).await?;
    let satellites = Api::<LinstorSatellite>::all(bed.client());
    for node in &old {
        let has_pool = || async {
            ensure!(!satellites.get(node).await?.spec.storage_pools.is_empty());
            Ok(())
        };
        eventually("its configuration has reached the satellite", has_pool).await?;
        bed.wait_for_condition(&satellites, node, (READY, "True"), None).await?;
    }
    for (volume, disks) in VOLUMES.into_iter().zip(old.windows(2)) {
        linstor.cluster().add_volume(&Volume::new(volume, &[&disks[0], &disks[1]]));
    }
    intact(linstor, &old)?;

    heading("Changing the blueprint's image, with maxSurge 3: three new nodes join, and the old ones leave in turn");
    world.harvester.set_image(Harvester::PUBLIC, "image-q9d4w", "ubuntu-26.04", Import::Done).await?;
    let (image, params) = (json!({"spec": {"imageName": "harvester-public/ubuntu-26.04"}}), PatchParams::default());
    let blueprints = Api::<HarvesterBlueprint>::namespaced(bed.client(), OperatorSpec::NAMESPACE);
    let pools = Api::<HarvesterPool>::all(bed.client());
    pools.patch(POOL, &params, &Patch::Merge(json!({"spec": {"maxSurge": 3}}))).await?;
    blueprints.patch("ubuntu", &params, &Patch::Merge(image)).await?;
    intact(linstor, &follow(world, 3, &old).await?)?;

    heading("Scaling the pool down to 2");
    pools.patch_scale(POOL, &params, &Patch::Merge(json!({"spec": {"replicas": 2}}))).await?;
    let kept = follow(world, 2, &[]).await?;
    intact(linstor, &kept)?;

    let (history, mut left) = (world.hypervisor.history(), world.harvester.contents("nodes").await?);
    left.retain(|object| !kept.iter().any(|machine| object.contains(machine)));
    ensure!(left.is_empty(), "{left:?} are left on Harvester");
    ensure!(history.deleted_with_storage.is_empty(), "a VM went before its storage: {history:?}");
    println!(
        "\nEvery volume is intact, and nothing is left on Harvester of the {} VMs that went.",
        history.deleted.len()
    );
    Ok(())
}

/// Shows the machines until there are that many, all ready and none of them `old`.
async fn follow(world: &World, replicas: usize, old: &[String]) -> Result<Vec<String>> {
    let (panel, seen) = (Panel::default(), std::cell::RefCell::new(Vec::new()));
    eventually("the pool has settled", || async {
        let status = Api::<HarvesterPool>::all(world.bed.client()).get(POOL).await?.status.unwrap_or_default();
        let names: Vec<_> = status.machines.iter().map(|machine| machine.name.clone()).collect();
        let mut seen = seen.borrow_mut();
        let new: Vec<_> = names.iter().filter(|name| !seen.contains(*name)).cloned().collect();
        seen.extend(new);
        panel
            .show(seen.iter().map(|name| describe(name, status.machines.iter().find(|it| it.name == *name))).collect());
        let is_renewed = names.len() == replicas && !names.iter().any(|name| old.contains(name));
        ensure!(status.conditions.is_true(READY) && is_renewed, "{:#}", json!(status));
        Ok(names)
    })
    .await
}

fn describe(name: &str, machine: Option<&Machine>) -> Line {
    match machine.map(|machine| &machine.wait) {
        None => line(Tone::Idle, format!("{name}  gone")),
        Some(None) => line(Tone::Done, format!("{name}  Running")),
        Some(Some(wait)) => line(Tone::Busy, format!("{name}  {}", wait.reason)),
    }
}

/// Asks the simulator where the data really is.
fn intact(linstor: &Simulator, nodes: &[String]) -> Result<()> {
    for volume in VOLUMES {
        let copies = linstor.cluster().current_copies(volume);
        ensure!(copies.len() == 2 && copies.iter().all(|node| nodes.contains(node)), "{volume} is on {copies:?}");
        Panel::default().show(vec![line(Tone::Done, format!("{volume} has its data on {}", copies.join(" and ")))]);
    }
    Ok(())
}
