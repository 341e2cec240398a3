//! Runs a whole deployment in one thread, on simulated time, so that a seed repeats a run exactly.
//!
//! The nodes are the real ones. This crate builds the layers of `node/src/` up to `node` a second time, over a `system`
//! layer of its own. Below that is the simulated `kernel`, and around them the [`world`]: the network, the sentinels,
//! the clients, the faults, and the promises that are checked. A simulated gateway is the real one's `routing`.

// The node's unit tests need a real system, and run in its own crate.
#![cfg(not(test))]

mod kernel;

// The simulation uses only a part of what the node offers to its commands and its tools.
#[allow(dead_code)]
mod system;

// No simulated node reads a config file.
#[allow(dead_code, unused_imports, clippy::disallowed_methods)]
#[path = "../../src/config/mod.rs"]
mod config;

#[allow(dead_code, unused_imports)]
#[path = "../../src/log/mod.rs"]
mod log;

#[allow(dead_code, unused_imports)]
#[path = "../../src/fanout/mod.rs"]
mod fanout;

#[allow(dead_code, unused_imports)]
#[path = "../../src/shard/mod.rs"]
mod shard;

#[allow(dead_code, unused_imports)]
#[path = "../../src/snapshot/mod.rs"]
mod snapshot;

#[allow(dead_code, unused_imports)]
#[path = "../../src/persistence/mod.rs"]
mod persistence;

#[allow(dead_code, unused_imports)]
#[path = "../../src/moves/mod.rs"]
mod moves;

#[allow(dead_code, unused_imports)]
#[path = "../../src/replication/mod.rs"]
mod replication;

#[allow(dead_code, unused_imports)]
#[path = "../../src/health/mod.rs"]
mod health;

#[allow(dead_code, unused_imports)]
#[path = "../../src/cluster/mod.rs"]
mod cluster;

mod connection;

#[allow(dead_code, unused_imports)]
#[path = "../../src/node/mod.rs"]
mod node;

#[allow(dead_code, unused_imports)]
#[path = "../../../gateway/src/routing/mod.rs"]
mod routing;

mod gateway;

pub mod world;
