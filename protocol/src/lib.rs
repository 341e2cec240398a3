//! What the node, the sentinel and `cluster-cli` share.

pub mod calendar;
pub mod control;
pub mod fsync;
pub mod glob;
pub mod link;
pub mod lobby;
pub mod logging;
pub mod metrics;
pub mod net;
pub mod psync;
pub mod resp;
pub mod size;
pub mod slot;
pub mod startup;
pub mod text_file;
pub mod topology;

/// The release of Redis that Picket gives as its own, since clients choose their features by it.
pub const REDIS_VERSION: &str = "7.4.0";
