//! Node-by-node driver upgrades.
