//! `nodeyard check`.

mod admission;
mod schema;
mod trial;

use std::io::{Write, stdout};

pub use self::admission::admit;
pub use self::trial::try_patches;
use crate::manifests::{Files, Findings};

pub fn check(files: &Files) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    let admitted = admit(files.read(&mut findings)?, &mut findings);
    try_patches(&admitted.manifests, &mut findings);
    findings.conclude(stdout().lock())?;
    Ok(writeln!(stdout(), "no errors: {} checked, {} of other kinds", admitted.checked, admitted.skipped)?)
}
