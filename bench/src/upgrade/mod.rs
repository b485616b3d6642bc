//! A driver rollout. The clock runs from the change of the DaemonSet's template until every node has the new driver
//! ready and is uncordoned. Each contender has started and settled before that.

pub mod floor;
mod pods;
mod referee;

use std::num::NonZeroUsize;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use nodeyard_testbed::{Cluster, NodeSpec, Operator, OperatorSpec, Process};

use self::referee::{Conduct, Referee};
use crate::meter::{Meter, USER};
use crate::report::{self, Row};
use crate::{PATIENCE, medians, sibling, until};

pub const DRIVER_NAMESPACE: &str = "gpu-operator";
pub const DRIVER: &str = "driver";
const OLD_IMAGE: &str = "driver:1";
const NEW_IMAGE: &str = "driver:2";
const PODS_PER_NODE: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "100")]
    nodes: NonZeroUsize,
    /// How many nodes may be out of service at a time
    #[arg(long, default_value = "10")]
    parallel: NonZeroUsize,
    #[arg(long, value_delimiter = ',', default_value = "floor,nodeyard,nvidia")]
    contenders: Vec<Contender>,
    /// Run each contender this often, in turn, and report its run with the median time
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// How long to count writes after the rollout
    #[arg(long, default_value_t = 10)]
    idle_seconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Contender {
    /// A script that makes only the necessary calls
    Floor,
    Nodeyard,
    /// NVIDIA's upgrade library; needs Go
    Nvidia,
}

pub async fn run(options: &Options) -> Result<()> {
    if options.contenders.contains(&Contender::Nvidia) {
        build_nvidia()?;
    }
    let race = async |it: Contender| race(it, options).await.with_context(|| format!("running {}", it.name()));
    let rows = medians(&options.contenders, options.runs, race, |row| row.work.time).await?;

    println!("\n{} nodes, {} at a time, {PODS_PER_NODE} pods a node, drain on\n", options.nodes, options.parallel);
    report::table(&rows);
    let row = |contender: Contender| rows.iter().find(|row| row.name == contender.name());
    if let Some(nodeyard) = row(Contender::Nodeyard) {
        report::targets(nodeyard, row(Contender::Floor), row(Contender::Nvidia));
    }
    Ok(())
}

fn build_nvidia() -> Result<()> {
    eprintln!("building NVIDIA's library");
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/nvidia")).args(["build", "-o"]).arg(sibling("nvidia")?);
    let status = go.status().context("running go; without Go, pass --contenders floor,nodeyard")?;
    ensure!(status.success(), "go build failed");
    Ok(())
}

async fn race(contender: Contender, options: &Options) -> Result<Row> {
    let (name, nodes) = (contender.name(), options.nodes.get());
    eprintln!("{name}: setting up");
    let nodeyard = OperatorSpec::new(sibling("nodeyard")?, "upgrade").user(USER).quiet();
    let cluster = Cluster::builder().crds(nodeyard.crds()?).start().await?;
    populate(&cluster, nodes).await?;
    let (process, _operator) = contender.start(&cluster, nodeyard, options).await?;
    let meter = Meter { cluster: &cluster, process: &process };
    meter.until_quiet().await?;

    let mut referee = Referee::start(cluster.client(), nodes).await?;
    let rollout = async {
        cluster.apply(&driver(NEW_IMAGE)).await?;
        tokio::time::timeout(PATIENCE, referee.until_finished()).await.context("the rollout did not finish")?
    };
    let work = meter.measure(rollout).await?;
    let Conduct { kept_the_rules, summary } = referee.judge(options.parallel.get());
    // The library overlooks a node whose new driver pod is not scheduled yet, and so may start too many. That only
    // helps its time.
    ensure!(kept_the_rules || contender == Contender::Nvidia, "it broke the rules: {summary}");
    eprintln!("{name}: {:.1} s", work.time.as_secs_f64());

    let idle = meter.measure(async {
        tokio::time::sleep(Duration::from_secs(options.idle_seconds)).await;
        Ok(())
    });
    Ok(Row { name, conduct: summary, work, idle: idle.await? })
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Nodeyard => "nodeyard",
            Self::Nvidia => "nvidia",
        }
    }

    /// Returns once it has found that there is nothing to do yet.
    async fn start(
        self,
        cluster: &Cluster,
        nodeyard: OperatorSpec,
        options: &Options,
    ) -> Result<(Arc<Process>, Option<Operator>)> {
        let spawn = |command: &mut Command| {
            command.arg("--kubeconfig").arg(cluster.kubeconfig(USER)?).arg(format!("--parallel={}", options.parallel));
            cluster.spawn(command).map(Arc::new)
        };
        match self {
            Self::Floor => {
                let process = spawn(Command::new(std::env::current_exe()?).arg("upgrade-floor"))?;
                until("the floor is watching", async || Ok(process.log().contains(floor::WATCHING))).await?;
                Ok((process, None))
            }
            Self::Nodeyard => {
                let operator = nodeyard.start(cluster).await?;
                cluster.apply(&driver_upgrade(options.parallel.get())).await?;
                let upgrades = cluster.dynamic("nodeyard.dev/v1alpha1", "DriverUpgrade", "").await?;
                cluster.wait_for_condition(&upgrades, "gpu", ("Ready", "True"), None).await?;
                Ok((operator.process(), Some(operator)))
            }
            Self::Nvidia => {
                let process =
                    spawn(Command::new(sibling("nvidia")?).args(["--namespace", DRIVER_NAMESPACE, "--app", DRIVER]))?;
                let nodes = Api::<Node>::all(cluster.client());
                let unseen = ListParams::default().labels("nvidia.com/gpu-driver-upgrade-state!=upgrade-done");
                until("every node is labelled", async || Ok(nodes.list_metadata(&unseen).await?.items.is_empty()))
                    .await?;
                Ok((process, None))
            }
        }
    }
}

async fn populate(cluster: &Cluster, nodes: usize) -> Result<()> {
    let add = |index| cluster.add_node(NodeSpec::new(format!("node-{index:04}")).resource("nvidia.com/gpu", 8));
    stream::iter(0..nodes).map(add).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    cluster.create_namespace(DRIVER_NAMESPACE).await?;
    cluster.apply(&driver(OLD_IMAGE)).await?;
    cluster.apply(&workload(nodes * PODS_PER_NODE)).await?;

    let drivers = Api::<DaemonSet>::namespaced(cluster.client(), DRIVER_NAMESPACE);
    let workloads = Api::<Deployment>::default_namespaced(cluster.client());
    until("all pods are ready", async || {
        let drivers = drivers.get(DRIVER).await?.status.unwrap_or_default().number_ready;
        let workloads = workloads.get("workload").await?.status.unwrap_or_default().ready_replicas.unwrap_or_default();
        Ok((usize::try_from(drivers)?, usize::try_from(workloads)?) == (nodes, nodes * PODS_PER_NODE))
    })
    .await
}

pub fn driver(image: &str) -> String {
    format!(
        "
apiVersion: apps/v1
kind: DaemonSet
metadata: {{namespace: {DRIVER_NAMESPACE}, name: {DRIVER}, labels: {{app: {DRIVER}}}}}
spec:
  updateStrategy: {{type: OnDelete}}
  selector: {{matchLabels: {{app: {DRIVER}}}}}
  template:
    metadata: {{labels: {{app: {DRIVER}}}}}
    spec: {{containers: [{{name: main, image: '{image}'}}]}}"
    )
}

/// Its requests make the scheduler spread it evenly.
fn workload(replicas: usize) -> String {
    format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: workload}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: workload}}}}
  template:
    metadata: {{labels: {{app: workload}}}}
    spec: {{containers: [{{name: main, image: workload, resources: {{requests: {{cpu: 2, memory: 8Gi}}}}}}]}}"
    )
}

fn driver_upgrade(parallel: usize) -> String {
    format!(
        "
apiVersion: nodeyard.dev/v1alpha1
kind: DriverUpgrade
metadata: {{name: gpu}}
spec:
  daemonSets: {{namespace: {DRIVER_NAMESPACE}, selector: {{matchLabels: {{app: {DRIVER}}}}}}}
  upgradePolicy: {{autoUpgrade: true, maxParallelUpgrades: {parallel}, maxUnavailable: 100%, drain: {{enable: true}}}}"
    )
}
