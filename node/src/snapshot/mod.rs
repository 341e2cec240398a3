//! Snapshots in RDB format: the one mechanism behind `BGSAVE`, log rewrites, full syncs and slot moves.
//!
//! Taking and loading one block, so they run on threads of their own.

mod capture;
pub mod commands;
pub mod digest;
pub mod dump_file;
mod load;
pub mod saves;

use parking_lot::Mutex;

pub use capture::{Snapshot, write};
pub use load::{Entries, load, load_noting_facts};

#[derive(Default)]
pub struct Snapshots {
    /// The engine takes one snapshot at a time.
    turn: Mutex<()>,
    pub saves: saves::Saves,
    comparison: digest::Comparison,
}
