//! What makes one thread wait for another.

pub mod mpsc;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The node never waits while it holds one, so no two simulated threads meet at it.
pub use parking_lot::RwLock;

use super::clock::uptime;
use crate::kernel::scheduler::{self, ThreadId};
use crate::kernel::{machine, one_in, up_to};

/// How long a thread now and then loses the processor for, as it hands a lock over.
const PREEMPTION: Duration = Duration::from_micros(500);

#[derive(Default)]
struct Waiters {
    threads: parking_lot::Mutex<Vec<ThreadId>>,
    /// Spares an unlock the lock above.
    may_have_any: AtomicBool,
}

impl Waiters {
    /// Waits for [`Self::wake_all`] or the deadline.
    fn wait(&self, deadline: Duration) {
        let me = scheduler::current_thread();
        self.threads.lock().push(me);
        self.may_have_any.store(true, Relaxed);
        while self.threads.lock().contains(&me) {
            if uptime() >= deadline {
                self.threads.lock().retain(|&thread| thread != me);
                return;
            }
            scheduler::park(deadline);
        }
    }

    fn wake_all(&self) {
        if self.may_have_any.load(Relaxed) {
            self.may_have_any.store(false, Relaxed);
            self.threads.lock().drain(..).for_each(scheduler::unpark);
        }
    }
}

#[derive(Default)]
pub struct Mutex<T> {
    inner: parking_lot::Mutex<T>,
    waiters: Waiters,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self { inner: parking_lot::Mutex::new(value), waiters: Waiters::default() }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().or_else(|| self.try_lock_for(Duration::MAX)).expect("it waits for ever")
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.inner.try_lock().map(|inner| MutexGuard { mutex: self, inner: Some(inner) })
    }

    pub fn try_lock_for(&self, max_wait: Duration) -> Option<MutexGuard<'_, T>> {
        let deadline = uptime().saturating_add(max_wait);
        loop {
            let guard = self.try_lock();
            if guard.is_some() || uptime() >= deadline {
                return guard;
            }
            self.waiters.wait(deadline);
        }
    }
}

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` while it is lent out.
    inner: Option<parking_lot::MutexGuard<'a, T>>,
}

impl<T> MutexGuard<'_, T> {
    /// The node calls it after each batch of background work, so this is where such work takes its time.
    pub fn unlock_fair(guard: Self) {
        drop(guard);
        if scheduler::is_on_thread() {
            match machine::with_own(|machine| machine.batch_time) {
                Duration::ZERO if one_in(16) => scheduler::sleep(up_to(PREEMPTION)),
                Duration::ZERO => {}
                longest => scheduler::sleep(up_to(longest)),
            }
        }
    }

    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.release();
        let outcome = work();
        *guard = guard.mutex.lock();
        outcome
    }

    #[inline]
    fn release(&mut self) {
        if self.inner.take().is_some() {
            self.mutex.waiters.wake_all();
        }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.inner.as_ref().expect("the lock is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.inner.as_mut().expect("the lock is held")
    }
}

#[derive(Default)]
pub struct Condvar(Waiters);

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    /// Wherever the node calls it, at most one thread waits.
    pub fn notify_one(&self) {
        self.0.wake_all();
    }

    pub fn notify_all(&self) {
        self.0.wake_all();
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, max_wait: Duration) {
        MutexGuard::unlocked(guard, || self.0.wait(uptime().saturating_add(max_wait)));
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<T>, condition: impl FnMut(&mut T) -> bool) {
        self.wait_while_for(guard, condition, Duration::MAX);
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<T>,
        mut condition: impl FnMut(&mut T) -> bool,
        max_wait: Duration,
    ) {
        let deadline = uptime().saturating_add(max_wait);
        while condition(guard) && uptime() < deadline {
            self.wait_for(guard, deadline - uptime());
        }
    }
}
