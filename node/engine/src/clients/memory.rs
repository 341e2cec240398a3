//! How much memory each client holds, and all of them together.
//!
//! A connection's buffers grow and shrink outside the engine's lock, so the figures are shared with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Client;

/// A client that holds less is never the one that takes the total past its ceiling.
const NOTABLE: usize = 64 * 1024;

/// Of all clients, including those that have left and whose connections still hold buffers.
pub struct MemoryTotal {
    bytes: AtomicUsize,
    ceiling: AtomicUsize,
}

impl Default for MemoryTotal {
    fn default() -> Self {
        Self { bytes: AtomicUsize::new(0), ceiling: AtomicUsize::new(usize::MAX) }
    }
}

impl MemoryTotal {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Past this, a client that grows is evicted on the spot.
    ///
    /// The node evicts the largest clients well below it, but only between batches. One `PUBLISH` to many subscribers
    /// does not wait for that.
    pub fn set_ceiling(&self, bytes: usize) {
        self.ceiling.store(bytes, Relaxed);
    }

    #[inline]
    pub fn has_room_for(&self, more: usize) -> bool {
        self.bytes() + more <= self.ceiling.load(Relaxed)
    }
}

/// One client's part of the total.
#[derive(Default)]
pub struct MemoryAccount {
    total: Arc<MemoryTotal>,
    in_connection: AtomicUsize,
    /// Its pushes, its queued commands, and the keys that it watches or waits for.
    in_engine: AtomicUsize,
    is_stalled: AtomicBool,
    is_evicted: AtomicBool,
}

impl MemoryAccount {
    pub(super) fn new(total: Arc<MemoryTotal>) -> Self {
        Self {
            total,
            in_connection: AtomicUsize::new(0),
            in_engine: AtomicUsize::new(0),
            is_stalled: AtomicBool::new(false),
            is_evicted: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.in_connection.load(Relaxed) + self.in_engine.load(Relaxed)
    }

    /// Returns the figure that it replaces.
    #[inline]
    pub fn set_connection_bytes(&self, bytes: usize) -> usize {
        self.set(&self.in_connection, bytes)
    }

    /// Whether no byte has moved on its socket for some time, and not because it waits for the node.
    pub fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }

    #[inline]
    pub fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.store(is_stalled, Relaxed);
    }

    #[inline]
    pub fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    /// Each part has one writer, so only the total needs an atomic addition, and only when it changes.
    #[inline]
    fn set(&self, part: &AtomicUsize, bytes: usize) -> usize {
        let old = part.load(Relaxed);
        if old != bytes {
            part.store(bytes, Relaxed);
            self.total.bytes.fetch_add(bytes.wrapping_sub(old), Relaxed);
        }
        old
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.total.bytes.fetch_sub(self.bytes(), Relaxed);
    }
}

impl Client {
    /// The size of the commands that wait for `EXEC`.
    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |transaction| transaction.bytes)
    }

    /// Brings the account up to date after the client may have grown.
    #[inline]
    pub fn count_memory(&mut self) {
        let blocked = self.blocked.as_ref().map_or(0, |blocked| blocked.request.memory());
        let bytes = self.pushes.memory() + self.queued_bytes() + self.watched.bytes + blocked;
        self.memory.set(&self.memory.in_engine, bytes);
    }

    /// To be called after pushes have made it grow. No review could see that coming.
    pub(super) fn enforce_ceiling(&mut self) {
        if self.memory.bytes() >= NOTABLE && !self.no_evict && !self.memory.total.has_room_for(self.reserve()) {
            self.evict();
        }
    }

    /// What must still fit under the ceiling for this client to stay, since memory is counted only once it is taken.
    fn reserve(&self) -> usize {
        let own = self.memory.bytes();
        let others = self.memory.total.bytes().saturating_sub(own);
        // Where others are as large, the next is likely to be. Huge pages round each up, by as much as a quarter.
        let for_others = own.min(others) + others / 4;
        // A message is also held by its sender, and in its encoded form.
        for_others + 2 * self.pushes.memory()
    }

    pub fn shrink_pushes(&mut self) {
        self.pushes.reallocate();
        self.count_memory();
    }

    /// Has its connection close at once, without the replies that it holds.
    #[cold]
    pub fn evict(&mut self) {
        let pushes = self.pushes.take();
        let rest = self.memory.in_engine.load(Relaxed).saturating_sub(pushes.memory());
        self.memory.set(&self.memory.in_engine, rest);
        self.memory.is_evicted.store(true, Relaxed);
        self.close();
    }
}
