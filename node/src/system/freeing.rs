//! The thread that frees big values. It goes a piece at a time, so that the engine can lend a hand when it must.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use picket_engine::Garbage;

use super::memory::Memory;
use super::sync::{Mutex, MutexGuard, mpsc};
use super::thread;

pub struct Freeing {
    waiting: Mutex<VecDeque<Garbage>>,
    /// It is locked while a piece is freed, which is why it stands apart: adding garbage never waits for that.
    current: Mutex<Option<Garbage>>,
    /// Of both.
    count: AtomicUsize,
    wake_thread: mpsc::SyncSender<()>,
    memory: Arc<Memory>,
}

impl Freeing {
    pub fn start(memory: Arc<Memory>) -> Arc<Self> {
        let (wake_thread, wakeups) = mpsc::sync_channel(1);
        let freeing = Arc::new(Self {
            waiting: Mutex::default(),
            current: Mutex::default(),
            count: AtomicUsize::new(0),
            wake_thread,
            memory,
        });
        let weak = Arc::downgrade(&freeing);
        let free = move || {
            for freeing in wakeups.iter().map_while(|()| weak.upgrade()) {
                while freeing.free_piece() {}
            }
        };
        thread::Builder::new().name("free".into()).spawn(free).expect("a node can start its threads");
        freeing
    }

    pub fn add(&self, garbage: Garbage) {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.waiting.lock().push_back(garbage);
        // If the channel is full, the thread is about to wake anyway.
        _ = self.wake_thread.try_send(());
    }

    /// How many values, databases and slots are not yet wholly freed.
    pub fn pending(&self) -> usize {
        self.count.load(Ordering::Acquire)
    }

    /// False if there was nothing to free.
    pub fn free_piece(&self) -> bool {
        let mut current = self.current.lock();
        let Some(mut garbage) = current.take().or_else(|| self.waiting.lock().pop_front()) else { return false };
        if garbage.free_piece() {
            *current = Some(garbage);
        } else {
            drop(garbage);
            // This comes first, so that whoever finds no garbage left also finds its memory free.
            self.memory.invalidate();
            self.count.fetch_sub(1, Ordering::Release);
        }
        // The thread comes straight back, and must not keep the engine waiting for more than a piece.
        MutexGuard::unlock_fair(current);
        true
    }
}
