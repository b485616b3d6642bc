//! Storage, in three phases: from applying a LinstorCluster until every satellite is Configured and has its pool; from
//! changing a property until LINSTOR has it on every node; and a time in which nothing changes.
//!
//! The LINSTOR controller is an external, simulated one, and the cluster's own workloads are off, since their cost
//! does not depend on the operator. Each contender has started and settled before the first phase.

pub mod floor;
mod piraeus;
mod report;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use nodeyard_api::piraeus::LinstorSatellite;
use nodeyard_linstor_sim::Simulator;
use nodeyard_testbed::{Cluster, NodeSpec, Operator, OperatorSpec, Process, StorageHosts, eventually};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::report::{Phase, Row};
use crate::meter::{Meter, USER};
use crate::{PATIENCE, medians, sibling};

const NAMESPACE: &str = OperatorSpec::NAMESPACE;
const NAME: &str = "bench";
const POOL: &str = "files";
const PROPERTY: &str = "Aux/rack";
pub const BEFORE: &str = "before";
const AFTER: &str = "after";

/// How long a contender may take to finish its writes before the next phase begins all the same.
const TAIL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "100")]
    nodes: NonZeroUsize,
    /// A binary of the Piraeus Operator, built as docs/benchmarks.md says
    #[arg(long, value_name = "PATH")]
    piraeus: Option<PathBuf>,
    /// [default: floor,nodeyard, and piraeus if it has a path]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Run each contender this often, in turn, and report its run with the median time to converge
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// How long the third phase lasts
    #[arg(long, default_value_t = 120)]
    idle_seconds: u64,
    /// Give Nodeyard this limit on LINSTOR requests instead of its default; the others have none
    #[arg(long, value_name = "RATE")]
    linstor_api_qps: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Contender {
    /// A script that makes only the necessary calls
    Floor,
    Nodeyard,
    Piraeus,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut contenders = options.contenders.clone();
    if contenders.is_empty() {
        contenders.extend([Contender::Floor, Contender::Nodeyard]);
        contenders.extend(options.piraeus.as_ref().map(|_| Contender::Piraeus));
    }
    if contenders.contains(&Contender::Piraeus) {
        ensure!(options.piraeus.as_ref().is_some_and(|path| path.is_file()), "--piraeus must name Piraeus's binary");
    }
    let race = async |it: Contender| race(it, options).await.with_context(|| format!("running {}", it.name()));
    let rows = medians(&contenders, options.runs, race, |row| row.converge.cost.time).await?;

    println!("\n{} nodes, one file pool each\n", options.nodes);
    report::table(&rows);
    let row = |contender: Contender| rows.iter().find(|row| row.name == contender.name());
    if let Some(nodeyard) = row(Contender::Nodeyard) {
        report::targets(nodeyard, row(Contender::Floor), row(Contender::Piraeus));
    }
    Ok(())
}

async fn race(contender: Contender, options: &Options) -> Result<Row> {
    let (name, nodes) = (contender.name(), options.nodes.get());
    eprintln!("{name}: setting up");
    let nodeyard = OperatorSpec::new(sibling("nodeyard")?, "storage").user(USER).quiet();
    let (cluster, linstor) = (Cluster::builder().crds(nodeyard.crds()?).start().await?, Simulator::start().await?);
    let _hosts = StorageHosts::start(&cluster, &linstor, NAME);
    let add = |index| cluster.add_node(NodeSpec::new(format!("node-{index:04}")));
    stream::iter(0..nodes).map(add).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    cluster.create_namespace(NAMESPACE).await?;
    cluster.apply(&configuration(BEFORE).to_string()).await?;

    let (process, _operator) = contender.start(&cluster, nodeyard, &linstor, options).await?;
    let meter = Meter { cluster: &cluster, process: &process };
    meter.until_quiet().await?;

    let converge = measure(&meter, &linstor, TAIL, async {
        cluster.apply(&linstor_cluster(linstor.url()).to_string()).await?;
        until_configured(&cluster, nodes).await
    });
    let converge = converge.await?;
    check(&linstor, nodes, BEFORE)?;
    eprintln!("{name}: converged in {:.1} s", converge.cost.time.as_secs_f64());

    let mut changed = changed_nodes(&linstor);
    let change = measure(&meter, &linstor, TAIL, async {
        cluster.apply(&configuration(AFTER).to_string()).await?;
        Ok(changed.wait_for(|changed| changed.len() == nodes).await.map(drop)?)
    });
    let change = change.await?;
    check(&linstor, nodes, AFTER)?;
    eprintln!("{name}: changed in {:.1} s", change.cost.time.as_secs_f64());

    let idle = measure(&meter, &linstor, Duration::ZERO, async {
        sleep(Duration::from_secs(options.idle_seconds)).await;
        Ok(())
    });
    Ok(Row { name, converge, change, idle: idle.await? })
}

async fn measure(
    meter: &Meter<'_>,
    linstor: &Simulator,
    tail: Duration,
    phase: impl Future<Output = Result<()>>,
) -> Result<Phase> {
    let before = linstor.requests().len();
    let phase = async { timeout(PATIENCE, phase).await.context("the phase did not end")? };
    let cost = meter.measure_with_tail(phase, tail).await?;
    Ok(Phase { cost, linstor: linstor.requests().split_off(before) })
}

pub async fn until_configured(cluster: &Cluster, nodes: usize) -> Result<()> {
    let satellites = watcher(Api::<LinstorSatellite>::all(cluster.client()), watcher::Config::default());
    let (mut satellites, mut configured) = (pin!(satellites.default_backoff().applied_objects()), HashSet::new());
    while let Some(seen) = satellites.next().await {
        // After an error the watcher lists again.
        let Ok(satellite) = seen else { continue };
        if satellite.status.as_ref().is_some_and(|status| status.conditions.is_true("Configured")) {
            configured.insert(satellite.name_any());
        } else {
            configured.remove(&satellite.name_any());
        }
        if configured.len() == nodes {
            return Ok(());
        }
    }
    bail!("the watch on satellites ended")
}

/// The nodes, by path, on which LINSTOR has accepted the new value.
fn changed_nodes(linstor: &Simulator) -> watch::Receiver<HashSet<String>> {
    let (changed, receiver) = watch::channel(HashSet::new());
    linstor.observe(move |request, _| {
        if request.status == 200 && request.body["override_props"][PROPERTY] == AFTER {
            changed.send_if_modified(|changed| changed.insert(request.path.clone()));
        }
    });
    receiver
}

/// A contender's word is not enough: LINSTOR must have every node online, with its pool and its property.
pub fn check(linstor: &Simulator, nodes: usize, value: &str) -> Result<()> {
    let count = |path, is_right: &dyn Fn(&Value) -> bool| {
        let listed = linstor.cluster().admin("GET", path, &Value::Null);
        listed.as_array().into_iter().flatten().filter(|entry| is_right(entry)).count()
    };
    let online = count("/v1/nodes", &|node| node["connection_status"] == "ONLINE" && node["props"][PROPERTY] == value);
    let pools = count("/v1/view/storage-pools?cached=true", &|pool| pool["storage_pool_name"] == POOL);
    ensure!((online, pools) == (nodes, nodes), "LINSTOR has {online} nodes as declared and {pools} pools, not {nodes}");
    Ok(())
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Nodeyard => "nodeyard",
            Self::Piraeus => "piraeus",
        }
    }

    /// Returns once it is watching.
    async fn start(
        self,
        cluster: &Cluster,
        nodeyard: OperatorSpec,
        linstor: &Simulator,
        options: &Options,
    ) -> Result<(Arc<Process>, Option<Operator>)> {
        let (process, operator, sign) = match self {
            Self::Floor => {
                let mut floor = Command::new(std::env::current_exe()?);
                floor
                    .args(["storage-floor", "--linstor", linstor.url(), "--kubeconfig"])
                    .arg(cluster.kubeconfig(USER)?);
                (Arc::new(cluster.spawn(&mut floor)?), None, floor::WATCHING)
            }
            Self::Nodeyard => {
                let limit = options.linstor_api_qps.into_iter();
                let operator = limit.fold(nodeyard, |it, rate| it.flag("linstor-api-qps", rate)).start(cluster).await?;
                (operator.process(), Some(operator), "managing storage")
            }
            Self::Piraeus => {
                let binary = options.piraeus.as_deref().context("--piraeus is missing")?;
                (Arc::new(piraeus::start(cluster, binary).await?), None, piraeus::WATCHING)
            }
        };
        eventually("the contender has started", || async {
            process.ensure_running()?;
            process.log().contains(sign).then_some(()).context("not yet")
        })
        .await?;
        Ok((process, operator))
    }
}

pub fn linstor_cluster(url: &str) -> Value {
    let off = json!({"enabled": false});
    json!({
        "apiVersion": "piraeus.io/v1",
        "kind": "LinstorCluster",
        "metadata": {"name": NAME},
        "spec": {
            "externalController": {"url": url},
            "csiController": off,
            "csiNode": off,
            "highAvailabilityController": off,
            "affinityController": off,
            "nfsServer": off,
        },
    })
}

pub fn configuration(value: &str) -> Value {
    json!({
        "apiVersion": "piraeus.io/v1",
        "kind": "LinstorSatelliteConfiguration",
        "metadata": {"name": NAME},
        "spec": {"properties": [{"name": PROPERTY, "value": value}], "storagePools": [{"name": POOL, "filePool": {}}]},
    })
}
