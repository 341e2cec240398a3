//! The thread that takes away what writers leave with a snapshot, however far the snapshot's consumer has come.
//!
//! It touches no socket and no file. What it takes goes into the [`Queue`].

use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::queue::Queue;
use crate::shard::LocalShard;
use crate::system::sync::{Condvar, Mutex};
use crate::system::thread::{self, JoinHandle};

/// More than the walker takes in one hold of the lock, since writers may be waiting for the memory.
const SLICE: usize = 512 << 10;

/// Dropping it closes the queue, and waits for the thread.
pub struct Relief {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    queue: Arc<Queue>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Called,
    Over,
}

impl Relief {
    pub fn start(shard: Arc<LocalShard>, queue: Arc<Queue>) -> Self {
        let shared = Arc::new(Shared { queue, state: Mutex::new(State::Idle), changed: Condvar::new() });
        let own = shared.clone();
        let spawned = thread::Builder::new().name("snapshot-relief".into()).spawn(move || own.serve(&shard));
        let thread = spawned.inspect_err(|error| shared.queue.close(&format!("cannot start a thread: {error}"))).ok();
        Self { shared, thread }
    }

    /// For the engine to call it with.
    pub fn waker(&self) -> Waker {
        Waker::from(self.shared.clone())
    }
}

impl Drop for Relief {
    fn drop(&mut self) {
        self.shared.queue.close("it has ended");
        *self.shared.state.lock() = State::Over;
        self.shared.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            thread.join().expect("encoding does not panic");
        }
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        if *state == State::Idle {
            *state = State::Called;
            self.changed.notify_one();
        }
    }
}

impl Shared {
    fn serve(&self, shard: &LocalShard) {
        while self.wait_for_call() {
            if let Err(error) = self.relieve(shard) {
                // Closed first, so that the consumer cannot take what is left for a whole snapshot.
                self.queue.close(&error.to_string());
                shard.with_engine(|engine| {
                    engine.keyspace.abandon_snapshot();
                    engine.wake_held();
                });
            }
        }
    }

    /// False once it is over.
    fn wait_for_call(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| *state == State::Idle);
        if *state == State::Over {
            return false;
        }
        *state = State::Idle;
        true
    }

    fn relieve(&self, shard: &LocalShard) -> io::Result<()> {
        let mut wants_more = true;
        while wants_more {
            self.queue.wait_for_room()?;
            wants_more = self.queue.fill_from(shard, |keyspace, slices| keyspace.relieve_snapshot(SLICE, slices));
        }
        // The next round would have seen to what the last one left.
        self.queue.spill_surplus();
        Ok(())
    }
}
