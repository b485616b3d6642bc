//! Terdut on-call servers.
