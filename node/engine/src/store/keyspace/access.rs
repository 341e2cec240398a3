//! The 24 bits in which an entry records its use: the second of its last one or, under an LFU policy, a minute and a
//! logarithmic count.

use super::{Db, Entry, Keyspace, Millis};
use crate::settings::Settings;
use crate::structures::table::Bucket;

const CLOCK_MASK: u32 = (1 << 24) - 1;
/// A new key starts above zero, so that it is not the first to go.
const INITIAL_COUNT: u8 = 5;

/// Reads and writes the record at one moment.
#[derive(Clone, Copy)]
pub struct Access {
    second: u32,
    minute: u16,
    counting: Option<Counting>,
}

#[derive(Clone, Copy)]
struct Counting {
    log_factor: u32,
    decay_minutes: u32,
}

impl Access {
    pub(super) fn new(now: Millis, settings: &Settings) -> Self {
        let counting = Counting { log_factor: settings.lfu_log_factor, decay_minutes: settings.lfu_decay_time };
        Self {
            second: (now / 1000) as u32 & CLOCK_MASK,
            minute: (now / 60_000) as u16,
            counting: settings.maxmemory_policy.counts_uses().then_some(counting),
        }
    }

    pub fn idle_seconds(self, entry: &Entry) -> u32 {
        self.second.wrapping_sub(entry.access()) & CLOCK_MASK
    }

    /// `None` unless the policy counts uses.
    pub fn frequency(self, entry: &Entry) -> Option<u8> {
        let idle_minutes = u32::from(self.minute.wrapping_sub((entry.access() >> 8) as u16));
        let decay = idle_minutes.checked_div(self.counting?.decay_minutes).unwrap_or(0);
        Some((entry.access() & 0xFF).saturating_sub(decay) as u8)
    }

    /// The record of a key that has been idle for so long, unless the policy counts uses.
    pub fn with_idle_seconds(self, seconds: u64) -> Option<u32> {
        self.counting.is_none().then(|| self.second.wrapping_sub(seconds.min(CLOCK_MASK.into()) as u32) & CLOCK_MASK)
    }

    /// The record of a key with this count, if the policy counts uses.
    #[inline]
    pub fn with_frequency(self, count: u8) -> Option<u32> {
        self.counting.map(|_| u32::from(self.minute) << 8 | u32::from(count))
    }

    #[inline]
    pub(super) fn initial(self) -> u32 {
        self.with_frequency(INITIAL_COUNT).unwrap_or(self.second)
    }

    #[inline(always)]
    fn touch(&self, entry: &mut Entry, rng: &mut fastrand::Rng) {
        match self.counting {
            None => entry.set_access(self.second),
            Some(counting) => self.count_use(counting, entry, rng),
        }
    }

    fn count_use(&self, counting: Counting, entry: &mut Entry, rng: &mut fastrand::Rng) {
        let count = self.frequency(entry).unwrap_or(0);
        let odds = u64::from(count.saturating_sub(INITIAL_COUNT)) * u64::from(counting.log_factor);
        let count = count.saturating_add(u8::from(rng.u64(..=odds) == 0));
        entry.set_access(u32::from(self.minute) << 8 | u32::from(count));
    }
}

impl Keyspace {
    pub fn access(&self) -> Access {
        self.access
    }
}

impl Db<'_> {
    /// Even for a client that sent CLIENT NO-TOUCH.
    pub(crate) fn count_uses(&mut self) {
        self.context.counts_as_use = true;
    }

    /// Counts a use of the entry.
    #[inline(always)]
    pub(super) fn touch(&mut self, partition: usize, position: Bucket) -> &mut Entry {
        let Keyspace { partitions, access, rng, .. } = self.keyspace;
        let entry = partitions[partition].table.at_mut(position);
        if self.context.counts_as_use {
            access.touch(entry, rng);
        }
        entry
    }
}
