//! The workflows, each as small as it can be while its limits still bind.

mod pool;
mod rollout;
mod storage;

use std::fmt::{self, Display};

use anyhow::Result;
use clap::ValueEnum;
use nodeyard_testbed::condition;
use serde_json::Value;

use crate::ledger::is_deleting;
use crate::trial::{Record, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workflow {
    Rollout,
    SetUp,
    Restart,
    Evacuation,
    Growth,
    Replacement,
    Shrink,
}

impl Workflow {
    pub async fn run(self, trial: &mut Trial<'_>) -> Result<Record> {
        match self {
            Self::Rollout => rollout::run(trial).await,
            Self::SetUp => storage::set_up(trial).await,
            Self::Restart => storage::restart(trial).await,
            Self::Evacuation => storage::evacuate(trial).await,
            Self::Growth => pool::grow(trial).await,
            Self::Replacement => pool::replace(trial).await,
            Self::Shrink => pool::shrink(trial).await,
        }
    }
}

impl Display for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Of any kind that has the condition, and for its present generation. What is being deleted is not ready.
fn is_ready(object: &Value) -> bool {
    let (metadata, ready) = (&object["metadata"], condition(object, "Ready").filter(|it| it.status == "True"));
    !is_deleting(object)
        && ready.is_some_and(|it| it.observed_generation.is_none_or(|seen| metadata["generation"] == seen))
}

fn is_claimed(node: &Value) -> bool {
    node["metadata"]["annotations"][crate::fleet::CLAIMS].is_string()
}
