//! Lines that are redrawn in place on a terminal, and logged as they change anywhere else.

use std::cell::RefCell;
use std::io::{IsTerminal, stdout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Idle,
    Busy,
    Done,
}

#[derive(PartialEq, Eq)]
pub struct Line {
    pub tone: Tone,
    text: String,
}

pub fn line(tone: Tone, text: String) -> Line {
    Line { tone, text }
}

fn is_terminal() -> bool {
    stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// `style` is an ANSI graphics code.
fn styled(style: u8, text: &str) -> String {
    let plain = !is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if plain { text.into() } else { format!("\x1b[{style}m{text}\x1b[0m") }
}

pub fn heading(text: &str) {
    println!("\n{}", styled(1, text));
}

#[derive(Default)]
pub struct Panel {
    shown: RefCell<Vec<Line>>,
}

impl Panel {
    pub fn show(&self, lines: Vec<Line>) {
        let before = self.shown.replace(lines);
        let lines = self.shown.borrow();
        if is_terminal() {
            // Back to the top, and with wrapping off, so that each line stays one row however narrow the terminal.
            let up = "\x1b[A".repeat(before.len());
            let rows: String = lines.iter().map(|line| format!("\x1b[2K{}\n", line.render())).collect();
            print!("{up}\x1b[?7l{rows}\x1b[?7h");
        } else {
            lines.iter().filter(|line| !before.contains(line)).for_each(|line| println!("{}", line.render()));
        }
    }
}

impl Line {
    fn render(&self) -> String {
        let (style, mark) = match self.tone {
            Tone::Idle => (2, '·'),
            Tone::Busy => (33, '▸'),
            Tone::Done => (32, '✓'),
        };
        styled(style, format!("  {mark} {}", self.text).trim_end())
    }
}
