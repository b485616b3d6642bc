use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodeyard_linstor_sim::Simulator;
use nodeyard_testbed::{Bed, Call};

use super::*;
use crate::site::{becomes, operator, start_bed};

/// A volume, and the nodes of its disks.
type Case = (&'static str, &'static [usize]);

const CASES: [Case; 5] =
    [("double", &[0, 1]), ("tied", &[1, 2]), ("single", &[0]), ("triple", &[0, 1, 2]), ("queued", &[0])];

/// Each write is the last of its process, be it to Kubernetes or to LINSTOR, and none is answered.
/// `NODEYARD_EXHAUSTIVE` adds the volumes after the first two.
#[tokio::test]
async fn an_evacuation_finishes_although_the_operator_dies_after_each_write() -> Result<()> {
    let cases = if std::env::var_os("NODEYARD_EXHAUSTIVE").is_some() { &CASES[..] } else { &CASES[..2] };
    let bed = Arc::new(start_bed(operator().intercepted()).await?);
    let site = with_storage(Site::on(bed.clone(), Simulator::start().await?, "crash", 4).await?, 4, "Evacuate").await?;
    site.edit(0, json!({"spec": {"evacuationStrategy": {"unattachedVolumeAttachTimeout": "0s"}}})).await?;
    site.add_machine().await?;
    cases.iter().for_each(|(name, disks)| site.add_volume(name, disks));
    site.add_persistent_volume("double", "double", true).await?;

    let (victim, shortfalls) = (Arc::downgrade(&bed.operator), Arc::new(AtomicUsize::new(0)));
    let (counted, writes_before) = (shortfalls.clone(), site.linstor.writes().len());
    site.linstor.observe(move |request, model| {
        let is_short = |(name, disks): &&Case| model.current_copies(name).len() < disks.len();
        counted.fetch_add(cases.iter().filter(is_short).count(), Ordering::Relaxed);
        victim.upgrade().filter(|_| request.method != "GET").inspect(|operator| operator.process().kill());
    });
    let evacuation = async {
        site.retire(0).await?;
        nodeyard_testbed::eventually_within(Duration::from_mins(10), "the node has left", || async {
            ensure!(!site.knows(0));
            Ok(())
        })
        .await?;
        site.gone(0).await
    };
    let crashes = bed.operator.crashing_after_each_write(evacuation).await?;

    let linstor_writes = site.linstor.writes().len() - writes_before;
    println!("{crashes} crashes, and {linstor_writes} writes to LINSTOR");
    assert!(crashes > linstor_writes / 2);
    assert_eq!(shortfalls.load(Ordering::Relaxed), 0);
    // Where they are depends on whether a target's deadline passed while the operator was dead.
    for (name, before) in cases {
        let model = site.linstor.cluster();
        let disks = model.nodes_with(name, Role::Disk);
        assert_eq!((disks.len(), &disks), (before.len(), &model.current_copies(name)), "{name}");
        assert_eq!(model.nodes_with(name, Role::Tiebreaker).len(), usize::from(before.len() == 2), "{name}");
    }
    assert_eq!(site.marks("double").await?, json!({}));
    site.hooks_become(&[]).await?;
    site.is_clean(4).await
}

/// Counts the operator's attempts to remove a satellite's finalizer, all of which fail.
struct RefusedRelease(Arc<AtomicUsize>);

impl RefusedRelease {
    fn of(site: &Site, index: usize) -> Result<Self> {
        let (attempts, path) = (Arc::new(AtomicUsize::new(0)), format!("/linstorsatellites/{}", site.node(index)));
        let counted = attempts.clone();
        site.bed.operator.relay()?.intercept(move |call| {
            let is_release = call.is_write() && call.path().ends_with(&path);
            counted.fetch_add(is_release.into(), Ordering::Relaxed);
            async move { if is_release { call.refuse(409) } else { call.forward().await } }
        });
        Ok(Self(attempts))
    }

    async fn is_tried_again(&self) -> Result<()> {
        let goal = self.0.load(Ordering::Relaxed) + 2;
        becomes(json!(true), async || Ok(json!(self.0.load(Ordering::Relaxed) >= goal))).await
    }
}

#[tokio::test]
async fn an_empty_satellite_that_gets_a_replica_before_its_finalizer_goes_is_looked_at_again() -> Result<()> {
    let bed = Arc::new(start_bed(operator().intercepted()).await?);
    let site = with_storage(Site::on(bed, Simulator::start().await?, "filled", 1).await?, 1, "Retain").await?;
    let release = RefusedRelease::of(&site, 0)?;
    site.retire(0).await?;
    release.is_tried_again().await?;
    site.add_volume("data", &[0]);
    becomes(json!(1), async || Ok(site.status(0).await?["numberOfVolumes"].take())).await
}

#[tokio::test]
async fn a_stopped_satellite_is_not_started_while_its_finalizer_cannot_be_removed() -> Result<()> {
    let bed = Arc::new(start_bed(operator().intercepted()).await?);
    let site = with_storage(Site::on(bed.clone(), Simulator::start().await?, "stuck", 3).await?, 3, "Retain").await?;
    site.add_volume("data", &[0, 1, 2]);
    becomes(json!(1), async || Ok(site.status(0).await?["numberOfVolumes"].take())).await?;

    let (release, writes_before) = (RefusedRelease::of(&site, 0)?, bed.operator.writes()?.len());
    site.retire(0).await?;
    for _ in 0..2 {
        release.is_tried_again().await?;
        bed.operator.process().kill();
        bed.operator.add_replica()?;
    }
    bed.operator.relay()?.intercept(Call::forward);
    site.gone(0).await?;
    assert!(!wrote_daemon_set(&bed, writes_before)?);
    Ok(())
}

#[tokio::test]
async fn a_satellite_that_is_gone_is_not_started_while_the_watch_has_yet_to_say_so() -> Result<()> {
    let bed = Arc::new(start_bed(operator().intercepted()).await?);
    let site = with_storage(Site::on(bed.clone(), Simulator::start().await?, "ghost", 1).await?, 1, "Evacuate").await?;
    let (relay, linstor) = (bed.operator.relay()?.clone(), site.linstor.clone());
    bed.operator.relay()?.intercept(move |call| {
        if call.is_write() && call.path().ends_with("/linstorsatellites/ghost-0") {
            relay.hold_watches(|path| Duration::from_hours(path.ends_with("/linstorsatellites").into()));
            // So that another pass cannot find the retirement finished.
            linstor.set_available(false);
        }
        call.forward()
    });
    let writes_before = bed.operator.writes()?.len();
    site.retire(0).await?;
    becomes(Value::Null, async || site.daemon_set(0).await).await?;
    consistently(A_WHILE, "no DaemonSet is written", || async {
        ensure!(!wrote_daemon_set(&bed, writes_before)?);
        Ok(())
    })
    .await
}

/// Whether the operator has applied one after its first `skipped` writes.
fn wrote_daemon_set(bed: &Bed, skipped: usize) -> Result<bool> {
    Ok(bed.operator.writes()?[skipped..].iter().any(|write| write.resource == "daemonsets" && write.verb == "patch"))
}
