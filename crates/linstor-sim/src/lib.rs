//! A simulated LINSTOR controller with its satellites and DRBD.
//!
//! It follows recordings of LINSTOR 1.33.3 with DRBD 9.2.16, their lies included, and shares no
//! code with the client. A comment that starts with "From source" marks what was read in LINSTOR's
//! source, and "Assumed" what was neither recorded nor read.
//!
//! [`Cluster`] is the model. It has no I/O, and its time moves only through [`Cluster::advance`].
//! [`Simulator`] serves one on loopback, against the wall clock.

mod api;
mod cluster;
mod drbd;
mod node;
mod outlook;
mod placement;
mod properties;
pub mod recorded;
mod reply;
mod resource;
mod satellite;
mod scenario;
mod server;
mod tls;

pub use cluster::{Cluster, VERSION};
pub use outlook::Outlook;
pub use reply::Response;
pub use satellite::{Backend, Device, Satellite};
pub use scenario::{Role, Volume};
pub use server::{Request, Simulator};
pub use tls::Credentials;
