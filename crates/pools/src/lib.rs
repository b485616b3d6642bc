//! Nodes made of Harvester virtual machines.
