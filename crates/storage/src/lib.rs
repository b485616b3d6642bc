//! LINSTOR storage, through the Piraeus API.
//!
//! ```text
//! LinstorCluster + LinstorSatelliteConfigurations + Node --render--> LinstorSatellite
//! LinstorSatellite --render, objects--> DaemonSet --> pod --link--> LINSTOR node and pools
//! ```

mod context;
pub mod link;
pub mod objects;
mod options;
pub mod render;
pub mod report;
mod retire;
mod satellite;
mod usage;
mod views;

use std::convert::Infallible;
use std::sync::Arc;

use nodeyard_runtime::Runtime;

use self::context::Context;
pub use self::options::Options;

pub async fn run(runtime: Runtime, options: Options) -> Infallible {
    let context = Arc::new(Context::start(runtime, options).await);
    satellite::run(context).await
}
