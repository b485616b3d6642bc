//! A short, stable stand-in for a text.

use sha2::{Digest, Sha256};

/// The first `bytes` of its SHA-256, in hexadecimal.
pub fn digest(text: &str, bytes: usize) -> String {
    Sha256::digest(text)[..bytes].iter().map(|byte| format!("{byte:02x}")).collect()
}
