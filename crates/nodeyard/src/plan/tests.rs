use nodeyard_maintenance::Wait;
use nodeyard_storage::takeover::{self, Adopted, Difference, Obstacle};
use nodeyard_upgrade::preview::{Preview, Start};

use super::*;

#[test]
fn a_rollout_over_a_thousand_nodes_fits_one_screen() {
    let name = |index: usize| format!("gpu-{index:03}").into_boxed_str();
    let wave = |first| (first..first + 50).map(|index| Start { node: name(index), evictions: 2 }).collect();
    let unready = |index| (name(index), Wait::new("NodeNotReady", "the node is not ready"));
    let preview = Preview {
        nodes: 1000,
        current: 9,
        pauses: vec![Wait::new("Paused", "MaintenancePolicy default is paused")],
        under_way: vec![name(9)],
        waves: vec![wave(10), wave(60)],
        later: 790,
        blocked: (900..1000).map(unready).collect(),
        refusal: None,
    };
    let mut storage = Storage::default();
    storage.unread.insert(name(0), "no \x1b[2J answer".into());
    let report = Report {
        storage: set_aside_unread(&mut storage),
        rollouts: vec![Rollout::of_driver("gpu", preview)],
        ..Report::default()
    };

    let expected = r"891 nodes would be worked on; 100 blocked, 1 rollout on hold
Storage  not read for 1 node, and will be checked at the time: no \u{1b}[2J
         answer

DriverUpgrade gpu: 9 of 1000 nodes current
  On hold  MaintenancePolicy default is paused
  Now      gpu-009
  Wave 1   gpu-010, gpu-011, gpu-012 and 47 more; evicts 100 pods
  Wave 2   gpu-060, gpu-061, gpu-062 and 47 more; evicts 100 pods
  Then     790 more nodes, in about 16 waves

Blocked in DriverUpgrade gpu: 100 nodes
  gpu-900, gpu-901 and 98 more  NodeNotReady  DriverUpgrade gpu
    the node is not ready
    next: bring the node back
          kubectl describe node gpu-900
";
    assert_eq!(layout::page(&report, Screen::PLAIN).to_string(), expected);
}

#[test]
fn a_takeover_shows_its_obstacles_and_what_it_defers() {
    let obstacle = Obstacle { reason: "PiraeusActive", message: "it holds its lease".into(), remedy: "stop it".into() };
    let deferred = vec![Difference { path: "spec.hostIPC".into(), running: None, rendered: Some(true.into()) }];
    let workloads = (0..1000).map(|index| format!("DaemonSet linstor-satellite.n{index}")).collect();
    let adopted = vec![Adopted { workloads, deferred }];
    let takeover = takeover::Preview { obstacles: vec![obstacle], adopted, ..takeover::Preview::default() };

    let expected = "The takeover from Piraeus has 1 obstacle
No node would be taken out of service

Takeover from Piraeus
  PiraeusActive
    it holds its lease
    next: stop it
  Keeps    DaemonSet linstor-satellite.n0 and 999 more; deferred until its next
           change:
    spec.hostIPC: add true
";
    let report = Report { takeover: Some(takeover), ..Report::default() };
    assert_eq!(layout::page(&report, Screen::PLAIN).to_string(), expected);
}
