//! How far the log has got on its ways to the disk and the replicas, readable without a lock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::Notify;

/// A log offset that threads share.
#[derive(Default)]
pub struct Mark(AtomicU64);

impl Mark {
    /// The value of a mark that nobody holds back.
    pub const UNBOUNDED: u64 = u64::MAX;

    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    /// Returns whether that changed it.
    pub fn set(&self, offset: u64) -> bool {
        self.get() != offset && self.0.swap(offset, SeqCst) != offset
    }

    pub fn raise(&self, offset: u64) {
        self.0.fetch_max(offset, SeqCst);
    }
}

/// Whoever moves a mark calls [`Marks::notify`] afterwards.
#[derive(Default)]
pub struct Marks {
    /// Appended in memory.
    pub end: Mark,
    /// Written to the local file, if there is one, and offered to the replicas.
    pub flushed: Mark,
    /// On the local disk.
    pub synced: Mark,
    /// In the kernel's hands for every counted replica, and not too far ahead of a reader that paces the writers.
    pub handed: Mark,
    /// Received by every counted replica.
    pub acked: Mark,
    changed: Notify,
    clients: Notify,
    /// Whether the clients have yet to hear of a change.
    has_news: AtomicBool,
}

impl Marks {
    pub fn notify(&self) {
        self.changed.notify_waiters();
        self.has_news.store(true, SeqCst);
        self.clients.notify_one();
    }

    /// Asks `check` now and after every change, until it has an answer.
    pub async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = check() {
                return answer;
            }
            changed.await;
        }
    }

    /// Like [`Marks::wait_for`], for the many connections. A change wakes one of them, which wakes the rest:
    /// waking each from another thread would cost a system call and a context switch apiece.
    pub async fn wait_as_client<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let woken = self.clients.notified();
            if let Some(answer) = check() {
                return answer;
            }
            woken.await;
            if self.has_news.swap(false, SeqCst) {
                self.clients.notify_waiters();
            }
        }
    }
}
