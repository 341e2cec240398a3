//! Snapshots in RDB format: the one mechanism behind `BGSAVE`, log rewrites, full syncs and slot moves.
//!
//! Everything here blocks, so it runs on threads of its own.

mod capture;
mod load;
pub mod migrate;

use parking_lot::Mutex;

pub use capture::{Snapshot, write};
pub use load::{Entries, load};

#[derive(Default)]
pub struct Snapshots {
    /// The engine takes one snapshot at a time.
    turn: Mutex<()>,
}
