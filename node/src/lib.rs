//! A Picket data node.
//!
//! A request goes from `connection` through [`node::Node::batch`] into the engine. What it changed goes to the `log`,
//! and its reply waits at the `gate`.

pub mod broadcast;
pub mod clock;
pub mod cluster;
pub mod commands;
pub mod compaction;
pub mod conditions;
pub mod config;
pub mod connection;
pub mod daemon;
pub mod durable;
pub mod freeing;
pub mod gate;
pub mod health;
pub mod import;
pub mod info;
mod kept_files;
pub mod links;
pub mod log;
#[cfg(test)]
mod manual;
pub mod memory;
mod metrics;
pub mod moves;
pub mod node;
pub mod platform;
pub mod replication;
pub mod rewind;
pub mod salvage;
pub mod server;
mod set_aside;
pub mod shutdown;
pub mod slow_script;
pub mod snapshot;
pub mod space;
pub mod upkeep;
pub mod users;
mod writeback;

pub use node::Node;
