//! The report, as plain data. `-o json` prints it as it is.

use jiff::Timestamp;
use serde::Serialize;

use super::Part;
use crate::console::{Urgency, Wait};

#[derive(Serialize)]
pub struct Report {
    pub time: Timestamp,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Default, Serialize)]
pub struct Content {
    pub summary: Summary,
    /// Why something could not be read. While there is any, the rest is incomplete.
    pub unread: Vec<String>,
    /// Most urgent first, then oldest first.
    pub waits: Vec<Wait>,
    pub sections: Vec<Section>,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub stalled: usize,
    pub waiting: usize,
    pub working: usize,
    pub nodes: Option<NodeCounts>,
    pub operator: Option<Operator>,
}

/// Each node is in one of the four figures after `total`.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    pub total: usize,
    pub in_service: usize,
    pub in_maintenance: usize,
    pub cordoned: usize,
    pub not_ready: usize,
}

#[derive(Serialize)]
pub struct Operator {
    pub namespace: String,
    /// `None` if it has no lease.
    pub running: Option<bool>,
}

#[derive(Serialize)]
pub struct Section {
    pub title: &'static str,
    pub items: Vec<Item>,
}

#[derive(Default, Serialize)]
pub struct Item {
    pub name: String,
    /// One word, as a condition's reason.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Serialize)]
pub struct Progress {
    pub done: u32,
    pub total: u32,
    pub unit: Unit,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    Nodes,
    Replicas,
    Percent,
}

impl Report {
    pub fn new(time: Timestamp, parts: impl IntoIterator<Item = Part>) -> Self {
        let mut content = Content::default();
        let Content { summary, unread, waits, sections } = &mut content;
        for part in parts {
            summary.nodes = summary.nodes.or(part.nodes);
            summary.operator = summary.operator.take().or(part.operator);
            unread.extend(part.unread);
            waits.extend(part.waits);
            sections.extend(part.sections.into_iter().filter(|section| !section.items.is_empty()));
        }
        unread.sort();
        unread.dedup();
        waits.sort_by_key(Wait::rank);
        let count = |urgency| waits.iter().filter(|wait| wait.urgency == urgency).count();
        (summary.stalled, summary.working) = (count(Urgency::Stalled), count(Urgency::Working));
        summary.waiting = count(Urgency::Waiting) + count(Urgency::Intended);
        Self { time, content }
    }
}

impl Item {
    pub fn new(name: &str, state: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), state: state.into(), detail: detail.into(), ..Self::default() }
    }

    pub fn at(self, done: u32, total: u32, unit: Unit) -> Self {
        Self { progress: Some(Progress { done, total, unit }), ..self }
    }
}
