//! Applies `examples/` to the test bed, shows the four resources turning Ready, and rolls a driver past a resync.

mod paging;
mod pool;
mod rollout;
mod screen;
mod world;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use nodeyard_testbed::{OperatorSpec, condition, eventually, tool};

use crate::screen::{Panel, Tone, heading, line};
use crate::world::{NODES, REPLICAS, World};

#[derive(Parser)]
#[command(bin_name = "cargo xtask demo", about)]
struct Options {
    /// Stay up afterwards, and print a kubeconfig for kubectl
    #[arg(long)]
    keep: bool,
    #[arg(long, hide = true)]
    nodeyard: PathBuf,
}

/// API version, kind and name.
const RESOURCES: [(&str, &str, &str); 4] = [
    ("nodeyard.dev/v1alpha1", "DriverUpgrade", "gpu"),
    ("piraeus.io/v1", "LinstorSatellite", "node-01"),
    ("rig.appstack.io/v1alpha1", "HarvesterBlueprint", "ubuntu"),
    ("terdut.ryuvia.com/v1alpha1", "TerdutServer", "main"),
];

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    heading("Starting a cluster on this machine");
    println!("  real       etcd, kube-apiserver, the controller manager, the scheduler and Nodeyard");
    println!("  simulated  {NODES} GPU nodes, LINSTOR, Harvester and Terdut");
    let world = World::start(options.nodeyard).await?;

    if let Err(error) = show(&world).await {
        eprintln!("\nThe operator's log:\n{}", world.bed.operator.log());
        return Err(error);
    }
    if !options.keep {
        println!("\nTo look around with kubectl, run `cargo xtask demo --keep`.");
        return Ok(());
    }

    heading("The cluster stays up until Ctrl-C. In another terminal:");
    println!("  export KUBECONFIG={}", world.bed.kubeconfig("you")?.display());
    println!("  export PATH=\"{}:$PATH\"", tool("kubectl")?.with_file_name("").display());
    println!("  kubectl get -A driverupgrades,linstorsatellites,hbp,terdutservers");
    println!("  kubectl -n gpu-operator set image ds/nvidia-driver-daemonset driver=example.com/gpu-driver:590");
    println!("  tail -f {}", world.bed.operator.process().log_path().display());
    println!("\nAn image whose tag ends in -crash-loop or -never-ready makes a rollout fail.");
    Ok(tokio::signal::ctrl_c().await?)
}

async fn show(world: &World) -> Result<()> {
    heading("Applying examples/");
    world.apply_examples().await?;
    tokio::try_join!(world.finish_import(), until_ready(world))?;

    let [behind, ahead] = REPLICAS;
    heading(&format!("Making a volume on {behind} and {ahead}, and rebooting {behind}, which has to resync"));
    world.begin_resync().await?;
    rollout::show(world).await?;
    paging::show(world).await?;
    pool::show(world).await
}

async fn until_ready(world: &World) -> Result<()> {
    let panel = Panel::default();
    eventually("all four are Ready", || async {
        let (mut lines, mut ready) = (Vec::new(), 0);
        for (api_version, kind, name) in RESOURCES {
            let object = world.bed.dynamic(api_version, kind, OperatorSpec::NAMESPACE).await?.get(name).await?;
            let (tone, state) = match condition(&object, "Ready") {
                Some(found) if found.status == "True" => (Tone::Done, "Ready".into()),
                Some(found) => (Tone::Busy, format!("{}: {}", found.reason, found.message)),
                None => (Tone::Idle, "applied".into()),
            };
            ready += usize::from(tone == Tone::Done);
            lines.push(line(tone, format!("{:<26} {state}", format!("{kind}/{name}"))));
        }
        panel.show(lines);
        ensure!(ready == RESOURCES.len(), "{ready} are");
        Ok(())
    })
    .await
}
