//! What the node, the sentinel and `cluster-cli` share.

pub mod control;
pub mod link;
pub mod logging;
pub mod psync;
pub mod resp;
pub mod slot;
pub mod startup;
pub mod topology;
