//! What every Nodeyard controller needs.
