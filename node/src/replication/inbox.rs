//! What a replica has received and not yet applied. The control runtime fills it, and a thread of its own empties it.

use std::collections::VecDeque;

use tokio::sync::Notify;

use crate::system::sync::{Condvar, Mutex};

const CHUNK_LEN: usize = 256 << 10;

/// Beyond this many chunks the link is not read, which slows the primary down or takes the replica out of sync.
const CAPACITY: usize = 64;

/// Bytes of the two streams that share a link.
#[derive(Default)]
pub struct Chunk {
    pub log: Vec<u8>,
    pub snapshot: Vec<u8>,
    /// Whether `snapshot` holds the last of it.
    pub ends_snapshot: bool,
}

#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    is_closed: bool,
}

impl Inbox {
    pub fn put(&self, add: impl FnOnce(&mut Chunk)) {
        let mut state = self.state.lock();
        let open = state.chunks.pop_back_if(|last| last.log.len() + last.snapshot.len() < CHUNK_LEN);
        let mut chunk = open.unwrap_or_default();
        add(&mut chunk);
        state.chunks.push_back(chunk);
    }

    /// Wakes the taker. It is apart from [`Inbox::put`] so that the acknowledgement can go out first.
    pub fn notify(&self) {
        if !self.state.lock().chunks.is_empty() {
            self.filled.notify_one();
        }
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().chunks.len() >= CAPACITY
    }

    pub async fn room(&self) {
        while self.is_full() {
            self.emptied.notified().await;
        }
    }

    /// No more will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    /// Blocks until there is a chunk, or none will come.
    pub fn take(&self) -> Option<Chunk> {
        self.filled.wait_while(&mut self.state.lock(), |state| state.chunks.is_empty() && !state.is_closed);
        self.take_now()
    }

    pub fn take_now(&self) -> Option<Chunk> {
        let mut state = self.state.lock();
        if state.chunks.len() >= CAPACITY {
            self.emptied.notify_one();
        }
        state.chunks.pop_front()
    }
}
