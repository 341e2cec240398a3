//! The commands that need the node, and not only its engine.

mod cluster;
mod config;
mod confirm;
mod debug;
mod digest;
pub mod info;
mod kept_files;
#[cfg(test)]
mod manual;
mod memory;
mod migrate;
mod replication;
mod shutdown;
mod snapshot;
mod time;

use std::sync::Arc;

use picket_engine::command::{Call, CommandTable, Family};

use crate::node::{EngineHost, Node};

pub const FAMILIES: &[Family] = &[
    // The process.
    info::FAMILY,
    shutdown::FAMILY,
    debug::FAMILY,
    memory::FAMILY,
    time::FAMILY,
    // Settings and snapshots.
    config::FAMILY,
    snapshot::FAMILY,
    digest::FAMILY,
    kept_files::FAMILY,
    migrate::FAMILY,
    // The log and replication.
    replication::FAMILY,
    confirm::FAMILY,
    // The cluster.
    cluster::FAMILY,
];

/// All the commands of a node, for a gateway to route by.
pub fn command_table() -> CommandTable {
    picket_engine::command_table(FAMILIES)
}

fn node(call: &Call) -> Arc<Node> {
    call.host::<EngineHost>().node()
}
