//! A number of nodes, given as a count or a percentage.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

const FORM: &str = "must be a number such as 5, without quotes, or a percentage such as 25%";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeLimit {
    Count(u32),
    Percent(u32),
}

impl NodeLimit {
    /// The limit among `total` nodes. A percentage rounds up.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent).div_ceil(100),
        }
    }

    /// For the schema of a field that holds one.
    pub(crate) fn validations() -> Value {
        json!([{"rule": "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,9}%$')", "message": FORM}])
    }
}

impl TryFrom<&IntOrString> for NodeLimit {
    type Error = &'static str;

    fn try_from(limit: &IntOrString) -> Result<Self, Self::Error> {
        match limit {
            IntOrString::Int(count) => u32::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => text.strip_suffix('%').and_then(|n| n.parse().ok()).map(Self::Percent),
        }
        .ok_or(FORM)
    }
}
