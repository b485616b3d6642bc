//! The simulator, held against the recordings that it is written from.

#![cfg(test)]

mod drbd;
mod replay;

use nodeyard_linstor_sim::Response;
use serde_json::Value;

/// The status, and the codes of the warnings and errors. Warning 0, "timed out", is left out.
fn outcome(status: u16, reply: &Value) -> (u16, Vec<String>) {
    let codes = reply.as_array().into_iter().flatten().filter_map(|entry| entry["ret_code"].as_i64());
    let codes = codes
        .filter(|code| *code < 0)
        .map(|code| format!("{}{}", ["W", "E"][(code >> 62) as usize & 1], code & 0x7fff));
    (status, codes.filter(|code| code != "W0").collect())
}

fn outcome_of(response: &Response) -> (u16, Vec<String>) {
    outcome(response.status, &response.body)
}
