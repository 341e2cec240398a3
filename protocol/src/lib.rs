//! What the node, the sentinel and `cluster-cli` share.

pub mod link;
pub mod logging;
pub mod startup;

pub mod resp;
pub mod slot;
