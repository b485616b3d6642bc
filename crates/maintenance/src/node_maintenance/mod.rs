//! `NodeMaintenance`: a person's, or another system's, hold on a drained node.

mod controller;
mod plan;

pub(crate) use controller::run;
pub use plan::{Case, DRAINED, Step};

use crate::Holder;

const KIND: &str = "NodeMaintenance";

pub fn holder(name: &str) -> Holder {
    Holder::new(KIND, name)
}

pub fn is_holder(holder: &Holder) -> bool {
    holder.name_if(KIND).is_some()
}
