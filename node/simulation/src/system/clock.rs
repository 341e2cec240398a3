//! The current process's clocks.

use std::ops::Add;
use std::time::Duration;

use crate::kernel::{self, machine, scheduler};

pub fn uptime() -> Duration {
    scheduler::current().uptime
}

pub fn unix_ms() -> u64 {
    kernel::START_UNIX_MS + kernel::now().as_millis() as u64 + machine::with_own(|machine| machine.skew_ms)
}

/// A reading of [`uptime`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub(super) Duration);

impl Instant {
    pub fn now() -> Self {
        Self(uptime())
    }

    pub fn elapsed(&self) -> Duration {
        uptime().saturating_sub(self.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length))
    }
}
