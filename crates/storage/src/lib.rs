//! LINSTOR storage, through the Piraeus API.

pub mod render;
