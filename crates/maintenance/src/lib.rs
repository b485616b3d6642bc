//! The gate in front of every action that takes a node out of service.
