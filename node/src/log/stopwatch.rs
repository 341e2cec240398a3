//! Shows other threads how long a call has been running, in case it never returns.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::system::clock;

/// Times one call at a time. It holds the uptime at which that began, in microseconds, or zero.
#[derive(Default)]
pub struct Stopwatch(AtomicU64);

impl Stopwatch {
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        self.0.store(clock::uptime().as_micros() as u64, Relaxed);
        let outcome = call();
        self.0.store(0, Relaxed);
        outcome
    }

    /// Zero between calls.
    pub fn elapsed(&self) -> Duration {
        match self.0.load(Relaxed) {
            0 => Duration::ZERO,
            began => clock::uptime().saturating_sub(Duration::from_micros(began)),
        }
    }
}
