//! Keeps writers from taking the disk space that a rewrite needs.
//!
//! A rewrite that loses that race leaves a longer log and less room, so every later one fails too, although the data
//! would fit. Writes that wait for a moment are the smaller harm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::system::clock;

/// A limit that is not renewed for this long lapses, so that a rewrite that is stuck holds nobody.
const VALIDITY: Duration = Duration::from_secs(2);

pub struct Pace {
    /// The offset in the log past which writes wait.
    limit: AtomicU64,
    lapses_at_micros: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { limit: AtomicU64::new(u64::MAX), lapses_at_micros: AtomicU64::new(0) }
    }
}

impl Pace {
    #[inline]
    pub fn is_exceeded(&self, log_end: u64) -> bool {
        log_end > self.limit.load(Relaxed) && (clock::uptime().as_micros() as u64) < self.lapses_at_micros.load(Relaxed)
    }

    /// `written` is how many bytes of the snapshot are on the disk.
    pub fn set(&self, budget: Option<Budget>, written: u64) {
        self.limit.store(budget.map_or(u64::MAX, |budget| budget.limit(written)), Relaxed);
        self.lapses_at_micros.store((clock::uptime() + VALIDITY).as_micros() as u64, Relaxed);
    }
}

/// The disk space that writers may have until a rewrite is done.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Where the log ended when the disk was looked at.
    pub log_end: u64,
    /// What would be free then, with the snapshot beside the log.
    pub slack: u64,
    pub snapshot: u64,
}

impl Budget {
    /// A quarter of the slack is there at once, and half comes with the snapshot's progress, so that writers are slowed
    /// and not stopped. The rest is for the batch that crosses the limit, and for errors of the forecast.
    fn limit(self, written: u64) -> u64 {
        let progress = (written as f64 / self.snapshot.max(1) as f64).min(1.0);
        self.log_end.saturating_add((self.slack as f64 * (0.25 + 0.5 * progress)) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_get_their_space_as_the_snapshot_advances() {
        let budget = Budget { log_end: 5000, slack: 400, snapshot: 1000 };
        assert_eq!([0, 500, 1000, 3000].map(|written| budget.limit(written)), [5100, 5200, 5300, 5300]);
    }

    #[test]
    fn a_limit_that_is_not_renewed_lapses() {
        let pace = Pace::default();
        pace.set(Some(Budget { log_end: 5000, slack: 0, snapshot: 1000 }), 0);
        assert_eq!([5000, 5001].map(|end| pace.is_exceeded(end)), [false, true]);
        pace.lapses_at_micros.fetch_sub(VALIDITY.as_micros() as u64, Relaxed);
        assert!(!pace.is_exceeded(5001));
    }
}
