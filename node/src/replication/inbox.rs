//! What a replica has received and not yet applied. The control runtime fills it, and a thread of its own empties it.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

const PARCEL_LEN: usize = 256 << 10;

/// Beyond this many parcels the link is not read, which slows the primary down or takes the replica out of sync.
const CAPACITY: usize = 64;

/// Bytes of the two streams that share a link.
#[derive(Default)]
pub struct Parcel {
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
    parcels: VecDeque<Parcel>,
    is_closed: bool,
}

impl Inbox {
    pub fn put(&self, add: impl FnOnce(&mut Parcel)) {
        let mut state = self.state.lock();
        let open = state.parcels.pop_back_if(|last| last.log.len() + last.snapshot.len() < PARCEL_LEN);
        let mut parcel = open.unwrap_or_default();
        add(&mut parcel);
        state.parcels.push_back(parcel);
    }

    /// Wakes the taker. It is apart from [`Inbox::put`] so that the acknowledgement can go out first.
    pub fn ring(&self) {
        if !self.state.lock().parcels.is_empty() {
            self.filled.notify_one();
        }
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().parcels.len() >= CAPACITY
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

    /// Blocks until there is a parcel, or none will come.
    pub fn take(&self) -> Option<Parcel> {
        self.filled.wait_while(&mut self.state.lock(), |state| state.parcels.is_empty() && !state.is_closed);
        self.take_now()
    }

    pub fn take_now(&self) -> Option<Parcel> {
        let mut state = self.state.lock();
        if state.parcels.len() >= CAPACITY {
            self.emptied.notify_one();
        }
        state.parcels.pop_front()
    }
}
