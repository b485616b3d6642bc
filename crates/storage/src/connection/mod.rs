//! The `LinstorNodeConnection` controller. The objects overlap, so one pass handles all of them.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use nodeyard_api::piraeus::{
    ClusterReference, LinstorNodeConnection, LinstorNodeConnectionSpec, LinstorNodeConnectionStatus, Property,
};
use nodeyard_api::validate::Validate;
use nodeyard_runtime::view::Node;
use nodeyard_runtime::{Cache, Declared, Next, Queue};

use self::plan::{End, Write};
use crate::Context;
use crate::link::{Link, News};
use crate::report::{CONFIGURED, Gravity, Report, Trouble};

const ALL: &str = "all";
const PARALLEL_WRITES: usize = 8;

type Connections = Cache<Declared<LinstorNodeConnection>>;

/// One object's part in a pass.
struct Rule<'a> {
    /// `None` once it has proved broken.
    spec: Option<&'a LinstorNodeConnectionSpec>,
    pairs: usize,
    troubles: Vec<Trouble>,
}

pub(crate) async fn run(context: Arc<Context>) -> ! {
    let (connections, queue): (Connections, _) = (context.runtime.cache(), Queue::new("connection", 1));
    connections.synced().await;
    subscribe(&context, &connections, &queue);
    let pass = |_| {
        queue.scale_to(context.satellites.count());
        reconcile(&context, &connections)
    };
    queue.run(&context.runtime.metrics, pass).await
}

/// While there is no such object, the only passes are those that clean up after the last one.
fn subscribe(context: &Context, connections: &Connections, queue: &Queue) {
    let wake = queue.clone();
    connections.on_change(move |change| {
        if change.matters(|before, after| before.meta.same_as(&after.meta)) {
            wake.add(ALL);
        }
    });
    let (connections, wake) = (connections.clone(), queue.clone());
    let wake_if = move |anyway: bool| {
        if anyway || !connections.all().is_empty() {
            wake.add_soon(ALL);
        }
    };
    let wake = wake_if.clone();
    context.nodes.on_change(move |change| {
        if change.matters(|before, after| before.meta.labels == after.meta.labels) {
            wake(false);
        }
    });
    context.links.on_news(move |news| wake_if(matches!(news, News::Controller)));
}

async fn reconcile(context: &Context, connections: &Connections) -> anyhow::Result<Next> {
    connections.ensure_fresh()?;
    let declared = connections.all();
    let mut rules: Vec<_> = declared.iter().map(|declared| Rule::new(declared)).collect();

    let mut clusters = BTreeMap::<String, (ClusterReference, Vec<Arc<Node>>)>::new();
    for satellite in context.satellites.all() {
        if let Some((object, node)) = satellite.object().zip(context.nodes.get(&satellite.meta.name)) {
            let cluster = &object.spec.cluster_ref;
            clusters.entry(cluster.name.clone()).or_insert_with(|| (cluster.clone(), Vec::new())).1.push(node);
        }
    }
    let mut overall = Report::default();
    for (name, (cluster, nodes)) in &clusters {
        if let Err(trouble) = configure(context, cluster, nodes, &mut rules).await {
            let trouble = trouble.about(format_args!("LinstorCluster {name}"));
            rules.iter_mut().for_each(|rule| rule.troubles.push(trouble.clone()));
            overall.weigh(Some(trouble));
        }
    }

    for (declared, Rule { pairs, troubles, .. }) in declared.iter().zip(rules) {
        let mut report = Report::default();
        report.set(CONFIGURED, format_args!("it selects {pairs} pairs of nodes"), troubles);
        let before = declared.object().and_then(|object| object.status.clone()).unwrap_or_default();
        let conditions = before.conditions.updated(report.findings(), declared.meta.generation, Timestamp::now());
        connections.report(&declared.meta, &LinstorNodeConnectionStatus { conditions }).await?;
    }
    // No listing shows a connection that was edited by hand.
    let interval = context.options.requeue_interval;
    Ok(overall.next(interval)?.sooner(if declared.is_empty() { Next::Idle } else { Next::After(interval) }))
}

impl<'a> Rule<'a> {
    fn new(declared: &'a Declared<LinstorNodeConnection>) -> Self {
        let troubles: Vec<_> = match declared.object() {
            Some(object) => {
                object.problems().into_iter().map(|problem| Trouble::stalled("InvalidSpec", problem)).collect()
            }
            None => vec![Trouble::stalled("Unreadable", "this object cannot be read")],
        };
        Self { spec: declared.object().map(|object| &object.spec).filter(|_| troubles.is_empty()), pairs: 0, troubles }
    }
}

/// LINSTOR refuses a pair's whole change for one bad property, so the object that has it is left out and the others
/// are tried again.
async fn configure(
    context: &Context,
    cluster: &ClusterReference,
    nodes: &[Arc<Node>],
    rules: &mut [Rule<'_>],
) -> Result<(), Trouble> {
    let link = context.links.connect(cluster)?;
    let inventory = link.inventory.latest().await.content()?;
    let ends: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some(End { node: inventory.nodes.get(node.name())?, labels: &node.meta.labels }))
        .collect();
    loop {
        let specs: Vec<_> = rules.iter().map(|rule| rule.spec).collect();
        let plan = plan::plan(&specs, &ends, &link.client.node_connections().await?);
        let Some((write, trouble)) = send(&link, &plan.writes).await else {
            plan.pairs.into_iter().for_each(|(index, pairs)| rules[index].pairs += pairs);
            plan.troubles.into_iter().for_each(|(index, troubles)| rules[index].troubles.extend(troubles));
            return Ok(());
        };
        if trouble.gravity != Gravity::Stalled || write.rules.is_empty() {
            return Err(trouble);
        }
        // LINSTOR quotes the key or the value that it does not take.
        let is_quoted = |Property { name, value }: &Property| {
            write.change.set.get(name) == Some(value)
                && (trouble.message.contains(name) || trouble.message.contains(&format!("'{value}'")))
        };
        let is_named = |&index: &usize| specs[index].iter().flat_map(|spec| &spec.properties).any(is_quoted);
        let named: Vec<_> = write.rules.iter().copied().filter(is_named).collect();
        for &index in if named.is_empty() { &write.rules } else { &named } {
            rules[index].spec = None;
            rules[index].troubles.push(trouble.clone());
        }
    }
}

/// Stops at the first write that fails, once those under way have been answered.
async fn send<'a>(link: &Link, writes: &'a [Write]) -> Option<(&'a Write, Trouble)> {
    for batch in writes.chunks(PARALLEL_WRITES) {
        let calls =
            batch.iter().map(|Write { pair: (a, b), change, .. }| link.client.modify_node_connection(a, b, change));
        let mut outcomes = batch.iter().zip(join_all(calls).await);
        if let Some(failure) = outcomes.find_map(|(write, outcome)| Some((write, outcome.err()?.into()))) {
            return Some(failure);
        }
    }
    None
}
