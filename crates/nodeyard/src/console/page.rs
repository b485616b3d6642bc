//! Text for a terminal. All that is put on a page is made printable, wrapped, and cut to a sane length.

use std::fmt::{self, Display};
use std::io::stdout;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

/// Prose is hard to read in longer lines.
const WIDEST: usize = 120;
const NARROWEST: usize = 40;
/// Of one text.
const MOST_CHARACTERS: usize = 600;
const MOST_LINES: usize = 8;
const BAR_CELLS: u64 = 20;

#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    /// `None` unless it is a terminal.
    pub height: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    /// As for a file or a pipe.
    pub const PLAIN: Self = Self { width: 80, height: None, has_colour: false };

    pub fn of_stdout() -> Self {
        let size = rustix::termios::tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        Self {
            width: size.map_or(Self::PLAIN.width, |size| usize::from(size.ws_col).clamp(NARROWEST, WIDEST)),
            height: size.map(|size| size.ws_row.into()),
            has_colour: anstream::AutoStream::choice(&stdout()) != anstream::ColorChoice::Never,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

pub struct Page {
    screen: Screen,
    lines: Vec<String>,
}

impl Page {
    pub fn new(screen: Screen) -> Self {
        Self { screen, lines: Vec::new() }
    }

    pub fn heading(&mut self, tone: Tone, text: &str) {
        self.lines.push(String::new());
        self.text(0, tone, text);
    }

    pub fn text(&mut self, indent: usize, tone: Tone, text: &str) {
        self.labelled(indent, "", tone, text);
    }

    /// Further lines hang below the start of `text`.
    pub fn labelled(&mut self, indent: usize, label: &str, tone: Tone, text: &str) {
        let hang = indent + display_width(label);
        for (index, line) in wrap(text, self.screen.width.saturating_sub(hang)).iter().enumerate() {
            let lead = if index == 0 { format!("{:indent$}{label}", "") } else { " ".repeat(hang) };
            self.lines.push(lead + &self.paint(tone, line));
        }
    }

    /// Cells side by side. One that does not fit goes below, a little further in.
    pub fn row(&mut self, indent: usize, cells: &[(Tone, &str)]) {
        let mut used = None::<usize>;
        for (index, &(tone, text)) in cells.iter().enumerate().filter(|(_, (_, text))| !text.is_empty()) {
            let cell = printable(text);
            let (width, painted) = (display_width(&cell), self.paint(tone, &cell));
            match used.filter(|used| used + 2 + width <= self.screen.width).zip(self.lines.last_mut()) {
                Some((before, line)) => {
                    *line += &format!("  {painted}");
                    used = Some(before + 2 + width);
                }
                None => {
                    let indent = if index == 0 { indent } else { indent + 2 };
                    used = Some(indent + width).filter(|&used| used <= self.screen.width);
                    match used {
                        Some(_) => self.lines.push(format!("{:indent$}{painted}", "")),
                        None => self.text(indent, tone, &cell),
                    }
                }
            }
        }
    }

    /// Wrapped so that it can still be pasted into a shell.
    pub fn command(&mut self, indent: usize, command: &str) {
        let lines = wrap(command, self.screen.width.saturating_sub(indent + 2));
        for (index, line) in lines.iter().enumerate() {
            let end = if index + 1 < lines.len() { " \\" } else { "" };
            self.lines.push(format!("{:indent$}{}{end}", "", self.paint(Tone::Strong, line)));
        }
    }

    /// Prints the first `most` items, and counts the rest.
    pub fn list<T>(&mut self, indent: usize, most: usize, items: &[T], mut print: impl FnMut(&mut Self, &T)) {
        items.iter().take(most).for_each(|item| print(self, item));
        self.omitted(indent, items.len().saturating_sub(most));
    }

    /// Says that a list was cut, if it was.
    pub fn omitted(&mut self, indent: usize, count: usize) {
        if count > 0 {
            self.text(indent, Tone::Faint, &format!("and {count} more; -o json has them all"));
        }
    }

    pub fn cut_to(&mut self, height: usize) {
        if self.lines.len() > height {
            let hidden = self.lines.drain(height.saturating_sub(1)..).count();
            self.text(0, Tone::Faint, &format!("{hidden} more lines without --watch"));
        }
    }

    /// Full only when all is done, and empty only while nothing is.
    pub fn bar(done: u32, total: u32) -> String {
        let filled = match done {
            _ if done >= total => BAR_CELLS,
            0 => 0,
            _ => (u64::from(done) * BAR_CELLS / u64::from(total)).max(1),
        };
        (0..BAR_CELLS).map(|cell| if cell < filled { '█' } else { '░' }).collect()
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        let style = match tone {
            Tone::Plain => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default().bold(),
        };
        if self.screen.has_colour { format!("{style}{text}{style:#}") } else { text.into() }
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

/// A name is never split, so that it can be copied.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let kept: String = text.chars().take(MOST_CHARACTERS).collect();
    let options = Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    let wrap_line = |line| textwrap::wrap(&printable(line), &options).into_iter().map(Into::into).collect::<Vec<_>>();
    let mut lines: Vec<_> = kept.lines().flat_map(wrap_line).collect();
    if kept.len() < text.len() || lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES);
        lines.push("…".into());
    }
    lines
}

/// With escapes in place of all that could move the cursor, start a line or reverse the text.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if steers_terminal(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

pub(super) fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(screen: Screen, fill: impl FnOnce(&mut Page)) -> String {
        let mut page = Page::new(screen);
        fill(&mut page);
        page.to_string()
    }

    #[test]
    fn no_way_onto_the_page_lets_a_control_character_through() {
        let hostile = "a\x1b[2J\rb\u{9b}\u{202e}\x07";
        let page = printed(Screen::PLAIN, |page| {
            page.text(0, Tone::Bad, hostile);
            page.row(0, &[(Tone::Bad, hostile), (Tone::Plain, "c\nd")]);
            page.command(0, hostile);
        });
        let shown = r"a\u{1b}[2J\rb\u{9b}\u{202e}\u{7}";
        assert_eq!(page, format!("{shown}\n{shown}  c\\nd\n{shown}\n"));
    }

    #[test]
    fn colour_is_there_only_when_the_screen_has_it() {
        let page = |has_colour| printed(Screen { has_colour, ..Screen::PLAIN }, |page| page.text(0, Tone::Good, "ok"));
        assert_eq!([page(true), page(false)], ["\x1b[32mok\x1b[0m\n", "ok\n"]);
    }

    #[test]
    fn wide_characters_count_double_and_a_command_stays_one() {
        let page = printed(Screen { width: 12, ..Screen::PLAIN }, |page| {
            page.row(0, &[(Tone::Plain, "name"), (Tone::Plain, "換気扇 交換")]);
            page.command(0, "kubectl get pod");
        });
        assert_eq!(page, "name\n  換気扇\n  交換\nkubectl \\\nget pod\n");
    }

    #[test]
    fn long_texts_and_pages_are_cut() {
        let page = printed(Screen::PLAIN, |page| page.text(0, Tone::Plain, &"word\n".repeat(10_000)));
        assert_eq!(page, "word\n".repeat(MOST_LINES) + "…\n");
        let page = printed(Screen::PLAIN, |page| {
            page.text(0, Tone::Plain, "a\nb\nc\nd");
            page.cut_to(3);
        });
        assert_eq!(page, "a\nb\n2 more lines without --watch\n");
    }

    #[test]
    fn a_bar_tells_almost_from_all_and_little_from_nothing() {
        let filled = |done| Page::bar(done, 1000).matches('█').count();
        assert_eq!([0, 1, 500, 999, 1000].map(filled), [0, 1, 10, 19, 20]);
    }
}
