//! Snapshots in RDB format: the one mechanism behind `BGSAVE`, log rewrites, full syncs and slot moves.
//!
//! Taking and loading one block, so they run on threads of their own.

mod capture;
pub mod commands;
pub mod digest;
pub mod dump_file;
pub mod forecast;
mod load;
mod queue;
mod relief;
pub mod saves;

use std::sync::Weak;

pub use capture::{LOG_OFFSET_FIELD, Run, Snapshot, write, write_slots};
pub use load::{Entries, PIECE_LEN, load, load_noting_facts};
use parking_lot::Mutex;

use crate::node::Node;

pub struct Snapshots {
    node: Weak<Node>,
    /// The engine takes one snapshot at a time.
    turn: Mutex<()>,
    /// That of the running one.
    queue: Mutex<Weak<queue::Queue>>,
    pub saves: saves::Saves,
    pub forecast: forecast::Forecast,
    comparison: digest::Comparison,
}

impl Snapshots {
    pub fn new(node: Weak<Node>) -> Self {
        let (turn, queue, saves, comparison) = Default::default();
        Self { node, turn, queue, saves, forecast: Default::default(), comparison }
    }

    /// The encoded bytes that wait in memory for a snapshot's consumer.
    pub fn memory(&self) -> usize {
        let queue = self.queue.lock().upgrade();
        queue.map_or(0, |queue| queue.memory())
    }
}
