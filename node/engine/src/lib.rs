//! The keyspace, the data types and the commands. There are no sockets, files, threads or clocks here.
//!
//! A request's way through: [`Engine::execute`] (in `dispatch`) finds its [`command::Command`], `admission` decides
//! whether it may run, and its handler in `commands` works on the [`keyspace::Db`]. What it changed is then in the
//! journal, for the node to log.

pub mod acl;
mod admission;
mod blocking;
pub mod clients;
pub mod command;
mod commands;
mod dispatch;
mod engine;
mod freeing;
mod hot_keys;
pub mod journal;
mod key_index;
pub mod keyspace;
mod lookahead;
mod lua;
mod memory;
mod observe;
pub mod pubsub;
mod replay;
pub mod routes;
pub mod scripting;
pub mod settings;
pub mod stats;
mod structures;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod tracking;
mod transaction;
pub mod types;

pub use admission::{Conditions, Hold, Pause};
pub use dispatch::{Deferred, Next, Progress};
pub use engine::{Batch, BatchEnd, Engine, Host, LogLevel, Role};
pub use replay::{FailedCommand, ReplayError};
pub use structures::garbage::Garbage;
pub use structures::table::GROUP;
