//! Valid input, damaged at random. `NODEYARD_FUZZ` multiplies the number of cases, and `NODEYARD_FUZZ_SEED` picks
//! others.

mod fields;
mod manifests;
mod marks;

use std::fmt::Debug;
use std::{env, thread};

use fastrand::Rng;
use serde_json::{Value, json};

/// What means something to one of the parsers, or lies at the edge of a number or a date.
const PIECES: &[&str] = &[
    " ",
    "\t",
    "\n",
    "\r\n",
    "\0",
    "\u{a0}",
    "\u{feff}",
    "é",
    "𝄞",
    ",",
    "(",
    ")",
    "!",
    "=",
    "<",
    ">",
    " in ",
    " notin ",
    "-",
    "+",
    ".",
    "/",
    "_",
    "*",
    "'",
    "\"",
    "['",
    "']",
    "[",
    "]",
    "{",
    "}",
    ":",
    ": ",
    "- ",
    "#",
    "%",
    "~",
    "$1",
    "\\",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "? ",
    "|",
    "---\n",
    "0",
    "1",
    "-1",
    "1e999",
    "4294967296",
    "9223372036854775808",
    "99999999999999999999999",
    "h",
    "m",
    "s",
    "d",
    "PT",
    "a",
    "A",
    "null",
    "yes",
    "$patch",
];

fn setting(name: &str) -> u64 {
    env::var(name).map_or(1, |value| value.parse().unwrap())
}

/// One generator for each case.
fn cases(count: u64) -> impl Iterator<Item = Rng> {
    let mut seeds = Rng::with_seed(setting("NODEYARD_FUZZ_SEED"));
    (0..count * setting("NODEYARD_FUZZ")).map(move |_| seeds.fork())
}

/// Prints the input if the test panics while this lives.
struct Witness<T: Debug>(T);

impl<T: Debug> Drop for Witness<T> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the input: {:?}", self.0);
        }
    }
}

fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

/// Up to three short stretches are dropped, doubled or replaced.
fn damage_text(rng: &mut Rng, text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..rng.usize(..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let stretch = start..text.ceil_char_boundary(start + rng.usize(..4));
        let replacement = match rng.u8(..4) {
            0 => String::new(),
            1 => text[stretch.clone()].repeat(2),
            _ => (*pick(rng, PIECES)).into(),
        };
        text.replace_range(stretch, &replacement);
    }
    text
}

/// One part of `value`, at any depth, is changed, dropped or doubled.
fn damage_value(rng: &mut Rng, value: &mut Value) {
    let goes_deeper = rng.u8(..8) > 0;
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let name = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            if goes_deeper { damage_value(rng, &mut fields[&name]) } else { drop(fields.remove(&name)) }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = rng.usize(..items.len());
            if goes_deeper { damage_value(rng, &mut items[index]) } else { items.push(items[index].clone()) }
        }
        Value::String(text) if goes_deeper => *text = damage_text(rng, text),
        _ => {
            let odd = json!([null, true, 0, -1, 0.5, i32::MAX, u32::MAX, i64::MIN, u64::MAX, "", [], {}, [null], {"$patch": "delete"}]);
            *value = pick(rng, odd.as_array().unwrap()).clone();
        }
    }
}
