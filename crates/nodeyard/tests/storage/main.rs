//! The storage system on a real control plane, with a simulated LINSTOR.

mod admission;
mod cluster;
mod connections;
mod nodes;
mod plan;
mod pools;
mod quiet;
mod real;
mod replicas;
mod restarts;
mod retiring;
mod site;
mod takeover;
mod workload;
