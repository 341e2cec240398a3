//! How far a store has come, and whether it is getting any further.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::raft_types::{LeaderId, LogId};

/// A write that takes this long has hung, or waits for room.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// The highest vote and the highest entry that a store has made durable. Neither ever falls, unless the file is damaged
/// or replaced with an older copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HighWater {
    pub vote: Option<LeaderId>,
    pub log: Option<LogId>,
}

impl HighWater {
    pub fn merged(self, other: Self) -> Self {
        Self { vote: self.vote.max(other.vote), log: self.log.max(other.log) }
    }
}

/// Kept by the thread that writes.
pub struct Progress {
    high_water: Mutex<HighWater>,
    writing_since: Mutex<Option<Instant>>,
}

impl Progress {
    pub(super) fn new(high_water: HighWater) -> Self {
        Self { high_water: Mutex::new(high_water), writing_since: Mutex::default() }
    }

    pub fn high_water(&self) -> HighWater {
        *self.high_water.lock()
    }

    pub fn is_stuck(&self) -> bool {
        self.writing_since.lock().is_some_and(|since| since.elapsed() >= STUCK_AFTER)
    }

    pub(super) fn begin_write(&self) {
        *self.writing_since.lock() = Some(Instant::now());
    }

    pub(super) fn end_write(&self, written: HighWater) {
        let mut high_water = self.high_water.lock();
        *high_water = high_water.merged(written);
        *self.writing_since.lock() = None;
    }
}
