//! A Picket data node.

pub mod clock;
pub mod config;
pub mod gate;
pub mod log;
pub mod platform;
pub mod replication;
