//! `nodeyard crds`.

use std::io::{Write, stdout};

pub fn print() -> anyhow::Result<()> {
    let mut out = stdout().lock();
    for crd in nodeyard_api::crds() {
        write!(out, "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(())
}
