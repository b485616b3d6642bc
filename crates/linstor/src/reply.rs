use std::fmt;

use serde::Deserialize;

/// What LINSTOR says of a change. Successes, warnings and errors mix, so a failed call may have
/// partly taken effect, and a successful one may have done nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Reply(pub Vec<Message>);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Message {
    pub ret_code: i64,
    pub message: Option<String>,
    pub cause: Option<String>,
    pub details: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Success,
    Info,
    Warning,
    Error,
}

/// What a message is about, apart from its severity, operation and kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u16);

impl Code {
    pub const INVALID_PROPERTY: Self = Self(213);
    pub const NODE_NOT_FOUND: Self = Self(300);
    pub const NODE_EXISTS: Self = Self(500);
    pub const INTERFACE_EXISTS: Self = Self(505);
    pub const NODE_STILL_CONNECTED: Self = Self(506);
    pub const POOL_EXISTS: Self = Self(510);
    pub const PROVIDER_NOT_SUPPORTED: Self = Self(989);
    pub const POOL_MISCONFIGURED: Self = Self(990);
    pub const NOT_ENOUGH_NODES: Self = Self(996);
    pub const IN_USE: Self = Self(997);
    pub const NODE_EVICTED: Self = Self(1017);
    pub const NOTHING_TO_DELETE: Self = Self(3000);

    pub fn is_not_found(self) -> bool {
        (300..400).contains(&self.0)
    }
}

impl Message {
    pub fn severity(&self) -> Severity {
        match self.ret_code.cast_unsigned() >> 62 {
            0 => Severity::Success,
            1 => Severity::Info,
            2 => Severity::Warning,
            _ => Severity::Error,
        }
    }

    pub fn code(&self) -> Code {
        Code((self.ret_code & 0x7fff) as u16)
    }
}

impl Reply {
    pub fn errors(&self) -> impl Iterator<Item = &Message> {
        self.of(Severity::Error)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Message> {
        self.of(Severity::Warning)
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings().any(|warning| warning.code() == code)
    }

    fn of(&self, severity: Severity) -> impl Iterator<Item = &Message> {
        self.0.iter().filter(move |message| message.severity() == severity)
    }
}

/// One line, fit for a condition.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_WORDS: usize = 80;
        let parts = [&self.message, &self.cause, &self.details].into_iter().flatten();
        let words = parts.flat_map(|part| part.split(|c: char| c == ' ' || c.is_control()));
        for word in words.filter(|word| !word.is_empty()).take(MOST_WORDS) {
            write!(f, "{word} ")?;
        }
        write!(f, "(code {})", self.code().0)
    }
}

/// The first of the gravest messages; later ones tend to restate it.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.iter().rev().max_by_key(|message| message.severity()) {
            Some(message) => message.fmt(f),
            None => f.write_str("no message"),
        }
    }
}
