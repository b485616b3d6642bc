//! What is wrong in a file, and where.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

use crate::console::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub file: String,
    pub line: u64,
    pub severity: Severity,
    pub message: String,
}

/// In the order of file and line, each once.
#[derive(Default)]
pub struct Findings(BTreeSet<Finding>);

impl Findings {
    pub fn add(&mut self, finding: Finding) {
        self.0.insert(finding);
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.0.iter().filter(|finding| finding.severity == severity).count()
    }

    /// Prints them, and fails if there is an error among them, whether or not anyone still reads `out`.
    pub fn conclude(&self, mut out: impl Write) -> anyhow::Result<()> {
        let printed: io::Result<()> = self.0.iter().try_for_each(|finding| writeln!(out, "{finding}"));
        match self.count(Severity::Error) {
            0 => Ok(printed?),
            1 => anyhow::bail!("found 1 error"),
            errors => anyhow::bail!("found {errors} errors"),
        }
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        self.0.extend(findings);
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        // Names and values come from the file, and must not move the terminal's cursor or start a line.
        let line = format!("{}:{}: {severity}: {}", self.file, self.line, self.message);
        f.write_str(&printable(&line))
    }
}
