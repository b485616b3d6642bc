//! The plan, as plain data. `-o json` prints it as it is.

use jiff::Timestamp;
use nodeyard_storage::{preview as storage, takeover};
use nodeyard_upgrade::preview::Preview;
use serde::Serialize;

use crate::console::words::some_of;
use crate::console::{Subject, Wait};

#[derive(Default, Serialize)]
pub struct Report {
    pub time: Timestamp,
    pub storage: StorageBasis,
    pub maintenances: Vec<Drain>,
    pub rollouts: Vec<Rollout>,
    /// Present while an install of Piraeus has yet to be taken over.
    pub takeover: Option<takeover::Preview>,
    pub notes: Vec<String>,
}

/// What the plan knows of replicas.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageBasis {
    /// In a single reading; `None` if there was none.
    pub volumes_read: Option<usize>,
    pub unchecked: Vec<Unchecked>,
}

/// Nodes that are planned as if they held no replica.
#[derive(Serialize)]
pub struct Unchecked {
    pub nodes: usize,
    pub cause: String,
}

#[derive(Serialize)]
pub struct Drain {
    pub name: String,
    pub node: String,
    /// `None` while it is not known.
    pub evictions: Option<usize>,
    pub blocked: Option<Wait>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub kind: &'static str,
    pub name: String,
    pub nodes: usize,
    pub current: usize,
    /// What holds back the whole. After a pause or a window, the waves follow.
    pub holds: Vec<Wait>,
    /// Taken to finish before the first wave.
    pub under_way: Vec<String>,
    pub waves: Vec<Vec<Start>>,
    /// How many nodes have nothing in their way, and come after those waves.
    pub later: usize,
    pub blocked: Vec<Wait>,
    /// What else it brings about.
    pub effects: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub node: String,
    pub evictions: usize,
    /// Volumes that are in use on the node stand still while its satellite restarts.
    pub pauses_io: bool,
    pub drains_first: bool,
}

impl Rollout {
    pub fn of_driver(name: &str, preview: Preview) -> Self {
        let (kind, subject) = ("DriverUpgrade", Subject::new("DriverUpgrade", name));
        let start = |start: nodeyard_upgrade::preview::Start| Start {
            node: start.node.into(),
            evictions: start.evictions,
            ..Start::default()
        };
        Self {
            kind,
            name: name.into(),
            nodes: preview.nodes as usize,
            current: preview.current as usize,
            holds: preview.refusal.iter().chain(&preview.pauses).map(|wait| subject.held_by(wait)).collect(),
            under_way: preview.under_way.into_iter().map(Into::into).collect(),
            waves: preview.waves.into_iter().map(|wave| wave.into_iter().map(start).collect()).collect(),
            later: preview.later,
            blocked: preview.blocked.iter().map(|(node, wait)| subject.on(node).held_by(wait)).collect(),
            effects: Vec::new(),
        }
    }

    pub fn of_storage(name: &str, preview: storage::Preview, most_waves: usize) -> Self {
        let storage::Preview { satellites, components, moves_controller, added, removed, .. } = preview;
        let (kind, subject) = ("LinstorCluster", Subject::new("LinstorCluster", name));
        let list =
            |names: &[Box<str>], what: &str| (!names.is_empty()).then(|| format!("{what} {}", some_of(names, 40)));
        let effects = [
            (!components.is_empty()).then(|| format!("replaces the pods of {}", components.join(", "))),
            moves_controller
                .then(|| "for a new LINSTOR version the controller goes first, and nothing else starts".into()),
            list(&added, "starts a satellite on"),
            list(&removed, "removes, by its deletion policy and through the gate, the satellite on"),
        ];
        let start = |storage::Restart { node, pauses_io, drains_first }| Start {
            node: node.into(),
            evictions: 0,
            pauses_io,
            drains_first,
        };
        let mut waves: Vec<Vec<_>> =
            preview.waves.into_iter().map(|wave| wave.into_iter().map(start).collect()).collect();
        let later: Vec<_> = waves.drain(most_waves.min(waves.len())..).flatten().collect();
        let paused_later = later.iter().filter(|start| start.pauses_io).count();
        let io = (paused_later > 0)
            .then(|| format!("volumes are in use on {paused_later} of the later nodes, which go last"));
        let rollout = Self {
            kind,
            name: name.into(),
            nodes: satellites,
            current: 0,
            holds: preview.holds.iter().map(|wait| subject.held_by(wait)).collect(),
            under_way: preview.under_way.into_iter().map(Into::into).collect(),
            waves,
            later: later.len(),
            blocked: preview.blocked.iter().map(|(node, wait)| subject.on(node).held_by(wait)).collect(),
            effects: effects.into_iter().chain([io]).flatten().collect(),
        };
        Self { current: satellites.saturating_sub(rollout.free_nodes() + rollout.blocked.len()), ..rollout }
    }

    /// How many nodes it would go through.
    pub fn free_nodes(&self) -> usize {
        self.under_way.len() + self.waves.iter().map(Vec::len).sum::<usize>() + self.later
    }
}
