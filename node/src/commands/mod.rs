//! The commands that need the node, and not only its engine. Most are declared beside the part that they drive.

mod confirm;
pub mod debug;
#[cfg(test)]
mod manual;
mod memory;
mod migrate;
mod time;

use std::sync::Arc;

use picket_engine::command::{Call, Family};

use crate::node::{EngineHost, Node};

pub const FAMILIES: &[Family] = &[
    // The process.
    crate::info::FAMILY,
    crate::shutdown::FAMILY,
    debug::FAMILY,
    memory::FAMILY,
    time::FAMILY,
    // Settings and snapshots.
    crate::config::command::FAMILY,
    crate::snapshot::commands::FAMILY,
    crate::snapshot::digest::FAMILY,
    crate::kept_files::FAMILY,
    migrate::FAMILY,
    // The log and replication.
    crate::replication::FAMILY,
    confirm::FAMILY,
    // The cluster.
    crate::cluster::commands::FAMILY,
];

pub fn node(call: &Call) -> Arc<Node> {
    call.host::<EngineHost>().node()
}
