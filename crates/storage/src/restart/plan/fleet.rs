//! What the plan is made from, besides the gate's situation.

use jiff::Timestamp;

/// Node names. Each batch is proven healthy before the next begins.
pub type Batches = Vec<Vec<Box<str>>>;

/// The satellites of one LINSTOR cluster.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// The name of the LinstorCluster.
    pub cluster: Box<str>,
    pub satellites: Vec<Satellite>,
    pub controller: Controller,
    /// The stored order of a version change.
    pub batches: Option<Batches>,
    /// How many restarts have begun since a change was last declared. The next wave takes at most one more than that,
    /// so forgetting it only slows a rollout down.
    pub started: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Satellite {
    pub node: Box<str>,
    /// Its DaemonSet is not as declared, and writing it would replace the pod.
    pub is_due: bool,
    /// The LINSTOR version that its declared image is tagged with, if the tag is one.
    pub version: Option<Box<str>>,
    /// Both the pod that runs and the declared one are on the host network.
    pub keeps_replicating: bool,
    pub health: Health,
    /// Since when this pod has been seen in that health.
    pub since: Timestamp,
    /// The NodeMaintenance that was made for its restart.
    pub drain: Option<Drain>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// The pod is ready, and LINSTOR is connected to it.
    #[default]
    Up,
    /// Nothing has run that could carry replication, so there is nothing to interrupt. With the cause, if one is known.
    NotStarted(Option<Box<str>>),
    /// The pod has run and is not ready. With the cause, if one is known.
    NotReady(Option<Box<str>>),
    /// The DaemonSet has been written, and its old pod is still there.
    Replacing,
    /// The pod is ready, and LINSTOR is not known to be connected to it.
    Disconnected,
    /// The pod is ready, and LINSTOR turns it away for its version.
    WrongVersion,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    /// With what it waits for.
    Underway(String),
    Done,
}

#[derive(Clone, Debug, Default)]
pub struct Controller {
    /// The version that it answers with.
    pub version: Option<Box<str>>,
    pub state: ControllerState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ControllerState {
    /// It runs as declared, or is external.
    #[default]
    Settled,
    /// It runs, and another image is declared: one with this version, if its tag is one.
    Due(Option<Box<str>>),
    /// Its Deployment is as declared, and has no ready pod of that template.
    Starting,
}
