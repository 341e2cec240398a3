//! Snapshots in RDB format: the one mechanism behind `BGSAVE`, log rewrites, full syncs and slot moves.
//!
//! Taking and loading one block, so they run on threads of their own.

mod capture;
pub mod digest;
pub mod forecast;
mod load;
mod queue;
mod relief;

use std::sync::Arc;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use capture::{Run, Snapshot, write, write_standalone};
pub use load::{Entries, PIECE_LEN, load, load_noting_facts, reload};

use crate::shard::LocalShard;
use crate::system::sync::{Mutex, MutexGuard};

pub struct Snapshots {
    pub shard: Arc<LocalShard>,
    /// The engine takes one snapshot at a time.
    turn: Mutex<()>,
    /// How many wait for the turn.
    waiting: AtomicUsize,
    /// That of the running one.
    queue: Mutex<Weak<queue::Queue>>,
    pub forecast: forecast::Forecast,
    comparison: digest::Comparison,
}

impl Snapshots {
    pub fn new(shard: Arc<LocalShard>) -> Self {
        Self {
            shard,
            turn: Mutex::default(),
            waiting: AtomicUsize::new(0),
            queue: Mutex::default(),
            forecast: Default::default(),
            comparison: Default::default(),
        }
    }

    /// Whether the running snapshot had better end soon, however slow its consumer is: another waits for its turn, or
    /// writers have left more with it than memory holds.
    pub fn should_hurry(&self) -> bool {
        let queue = self.queue.lock().upgrade();
        self.waiting.load(Relaxed) > 0 || queue.is_some_and(|queue| queue.has_overflowed())
    }

    /// Waits for the snapshots before this one to end.
    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.waiting.fetch_add(1, Relaxed);
        let turn = self.turn.lock();
        self.waiting.fetch_sub(1, Relaxed);
        turn
    }
}
