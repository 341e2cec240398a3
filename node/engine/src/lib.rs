//! The data and the commands. There are no sockets, files, threads or clocks here.
//!
//! There are three layers. `store` has the keys, the data types and the commands that work on them. [`clients`] has what
//! is kept for connections. `engine` joins the two: [`Engine::execute`] finds a request's command, admits it and runs
//! it. What the command changed is then in the [`journal`], for the node to log.

pub mod clients;
mod engine;
mod event;
pub mod journal;
mod lua;
pub mod settings;
pub mod stats;
mod store;
mod structures;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use engine::scripting::{Sha, Tenure, sha1};
pub use engine::{
    Batch, BatchEnd, Conditions, Deferred, Engine, FailedCommand, Host, LedShard, LogLevel, Next, Progress,
    ReplayError, Role, command_table,
};
pub use picket_commands::routes;
pub use store::{InvalidValue, keyspace};
pub use structures::garbage::Garbage;
pub use structures::table::{CURSOR_BITS, GROUP, fix_hash_seed};

/// What a host needs to declare commands of its own.
pub mod command {
    pub use picket_commands::{
        CommandTable, Error, Flags, Group, KeyPositions, Keys, Merge, Outcome, Reach, parse, printable,
    };

    pub use crate::engine::{Call, Command, Family};
}
