//! A Picket data node.
//!
//! A request goes from `connection` through the `shard`'s lock into the engine. What it changed goes to the `log`, and
//! its reply waits at the shard's gate.
//!
//! The modules are layers. Each imports only from those that are listed before it.

mod system;

pub mod config;

pub mod log;

pub mod fanout;

mod shard;

mod snapshot;

mod persistence;

mod moves;

mod replication;

mod health;

mod cluster;

mod connection;

mod node;

mod commands;

pub mod repair;

pub mod server;

pub use commands::command_table;
pub use system::platform::ALLOCATOR_OPTIONS;
