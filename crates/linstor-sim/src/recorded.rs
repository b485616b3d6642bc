//! The recordings of LINSTOR 1.33.3 that the simulator is written from.

use std::{fs, path::Path};

use serde::Deserialize;
use serde_json::Value;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recorded");

/// Disks that DRBD itself calls `UpToDate`, and that the recording's description says lack the data.
const DECEIVED: &[(&str, &str, &str)] = &[
    ("3b", "vol-client", "node-b"),
    ("3c", "vol-three", "node-b"),
    ("3f", "vol-two", "node-b"),
    ("5b", "vol-pair", "node-b"),
    ("5c", "vol-pair", "node-b"),
    ("5d", "vol-pair", "node-b"),
    ("5d", "vol-three", "node-a"),
    ("5d", "vol-two", "node-a"),
    ("7c", "vol-three", "node-d"),
    ("7g", "vol-solo", "node-d"),
    ("7h", "vol-solo", "node-d"),
    ("7i", "one-thin", "node-d"),
    ("7i", "two-thin", "node-d"),
    ("7i", "vol-two", "node-d"),
    ("8a", "vol-three", "node-c"),
    ("10d", "busy1", "node-d"),
];

#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    #[serde(default)]
    pub case: String,
    /// What was done outside the API first.
    pub given: Option<String>,
    pub request: Request,
    pub status: u16,
    /// Null if it was not JSON.
    #[serde(default)]
    pub reply: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub method: String,
    pub path: String,
    #[serde(default)]
    pub body: Value,
    pub body_text: Option<String>,
}

/// One moment in a cluster with DRBD.
#[derive(Clone, Debug, Deserialize)]
pub struct Moment {
    /// Such as `7h`: the start of its file name.
    #[serde(skip)]
    pub mark: String,
    pub situation: String,
    /// DRBD's own state, by node and resource.
    pub drbd: Value,
    pub nodes: Value,
    pub resources: Value,
    #[serde(default)]
    pub calls: Vec<Call>,
}

impl Moment {
    /// Whether the volume's disk on that node really holds the data.
    pub fn is_current(&self, volume: &str, node: &str) -> bool {
        self.drbd[node][volume]["disk"] == "UpToDate" && !DECEIVED.contains(&(&self.mark, volume, node))
    }
}

/// The calls to a controller without DRBD, in order.
pub fn calls() -> Vec<Call> {
    read(&Path::new(DIRECTORY).join("rest.jsonl")).lines().map(parse).collect()
}

pub fn moments() -> Vec<Moment> {
    let files = fs::read_dir(Path::new(DIRECTORY).join("drbd")).expect("the recordings are in the source tree");
    let mut moments: Vec<_> = files
        .flatten()
        .map(|file| {
            let mark = file.file_name().to_string_lossy().chars().take_while(|c| *c != '-').collect();
            Moment { mark, ..parse(&read(&file.path())) }
        })
        .collect();
    moments.sort_by(|a, b| a.mark.cmp(&b.mark));
    moments
}

pub fn moment(mark: &str) -> Moment {
    moments().into_iter().find(|moment| moment.mark == mark).unwrap_or_else(|| panic!("no recording {mark}"))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).expect("the recordings are in the source tree")
}

fn parse<T: for<'de> Deserialize<'de>>(text: &str) -> T {
    serde_json::from_str(text).expect("a recording is valid")
}
