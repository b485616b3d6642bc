//! The line of each field of a document.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub struct Outline {
    line: u64,
    children: Children,
}

/// By the step that leads to each: `.name` or `[index]`.
#[derive(Default)]
struct Children(HashMap<String, Outline>);

impl Outline {
    /// The line of the deepest part of `path`, such as `.spec.pools[1].name`, that exists.
    pub fn line_of(&self, path: &str) -> u64 {
        // A key may have dots of its own, so every place where one could end is tried, the last first.
        let mut ends = [path.len()].into_iter().chain(path.rmatch_indices(['.', '[']).map(|(end, _)| end));
        let child = ends.find_map(|end| Some((self.children.0.get(&path[..end])?, &path[end..])));
        child.map_or(self.line, |(child, rest)| child.line_of(rest))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Children>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line(), children: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Children {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Children {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, children)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(format!(".{}", key.value), Outline { line: key.referenced.line(), children });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(entry) = list.next_element()? {
            self.0.insert(format!("[{}]", self.0.len()), entry);
        }
        Ok(self)
    }

    scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
