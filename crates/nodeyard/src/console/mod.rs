//! What the commands for people share: the way into the cluster, the page, and the wording of a wait.

mod page;
mod session;
mod wait;
pub mod words;

use std::fmt::Write;

use serde::Serialize;

pub use self::page::{Page, Screen, Tone, printable};
pub use self::session::{Leader, Session, SessionOptions};
pub use self::wait::{Subject, Urgency, Wait, print_waits};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// JSON leaves some characters that a terminal acts on as they are, so those are escaped as well.
pub fn json(report: &impl Serialize) -> anyhow::Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(report)?.chars() {
        if c != '\n' && page::steers_terminal(c) { write!(text, "\\u{:04x}", u32::from(c))? } else { text.push(c) }
    }
    Ok(text + "\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_keeps_its_meaning_and_has_no_control_characters() {
        let text = "\x1b[2J \u{9b}2J \x7f \u{202e} \n ü";
        let printed = super::json(&text).unwrap();
        assert_eq!(printed, "\"\\u001b[2J \\u009b2J \\u007f \\u202e \\n ü\"\n");
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), text);
    }
}
