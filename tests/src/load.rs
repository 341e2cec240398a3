//! Clients that keep working on threads of their own while a test causes trouble.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use crate::until;

/// Keeps the engine busy for `ARGV[1]` milliseconds, and then counts the run in `KEYS[1]`.
pub const BUSY_SCRIPT: &str = "local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
    local deadline = now() + ARGV[1]
    while now() < deadline do end
    return redis.call('INCR', KEYS[1])";

/// A thread that takes one step after another until it is stopped or dropped.
pub struct Load<T> {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<T>>,
}

#[derive(Default)]
struct Progress {
    successes: AtomicU64,
    is_stopped: AtomicBool,
}

impl<T: Send + 'static> Load<T> {
    /// Each `step` notes what it must in `record`, and returns whether it succeeded.
    pub fn start(mut record: T, mut step: impl FnMut(&mut T) -> bool + Send + 'static) -> Self {
        let progress = Arc::new(Progress::default());
        let shared = Arc::clone(&progress);
        let thread = thread::spawn(move || {
            while !shared.is_stopped.load(SeqCst) {
                shared.successes.fetch_add(step(&mut record).into(), SeqCst);
            }
            record
        });
        Self { progress, thread: Some(thread) }
    }

    /// Waits until `count` more steps have succeeded.
    #[track_caller]
    pub fn advance(&self, count: u64) {
        let goal = self.progress.successes.load(SeqCst) + count;
        until("the load to advance", || {
            assert!(!self.thread.as_ref().is_some_and(JoinHandle::is_finished), "the load has failed");
            self.progress.successes.load(SeqCst) >= goal
        });
    }

    /// Lets the current step finish, and gives the record.
    #[track_caller]
    pub fn stop(mut self) -> T {
        self.progress.is_stopped.store(true, SeqCst);
        self.thread.take().expect("stopped only once").join().expect("the load has failed")
    }
}

impl<T> Drop for Load<T> {
    fn drop(&mut self) {
        self.progress.is_stopped.store(true, SeqCst);
    }
}
