//! Chooses keys to evict: the best of a few samples, kept in a small pool from one choice to the next.

use std::fmt;
use std::str::FromStr;

use super::{Db, Entry, Event};

const POOL_SIZE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionPolicy {
    NoEviction,
    AllKeysLru,
    AllKeysLfu,
    AllKeysRandom,
    VolatileLru,
    VolatileLfu,
    VolatileRandom,
    VolatileTtl,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("argument(s) must be one of the following: {}", EvictionPolicy::NAMES.map(|(_, name)| name).join(", "))]
pub struct UnknownPolicy;

impl EvictionPolicy {
    const NAMES: [(Self, &str); 8] = [
        (Self::VolatileLru, "volatile-lru"),
        (Self::VolatileLfu, "volatile-lfu"),
        (Self::VolatileRandom, "volatile-random"),
        (Self::VolatileTtl, "volatile-ttl"),
        (Self::AllKeysLru, "allkeys-lru"),
        (Self::AllKeysLfu, "allkeys-lfu"),
        (Self::AllKeysRandom, "allkeys-random"),
        (Self::NoEviction, "noeviction"),
    ];

    pub fn counts_uses(self) -> bool {
        matches!(self, Self::AllKeysLfu | Self::VolatileLfu)
    }

    fn needs_deadline(self) -> bool {
        matches!(self, Self::VolatileLru | Self::VolatileLfu | Self::VolatileRandom | Self::VolatileTtl)
    }
}

impl FromStr for EvictionPolicy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|named| named.0).ok_or(UnknownPolicy)
    }
}

impl fmt::Display for EvictionPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES.iter().find(|(policy, _)| policy == self).expect("each policy has a name").1)
    }
}

/// Ascending by score, so the best victim is last.
#[derive(Default)]
pub(super) struct Pool(Vec<Candidate>);

struct Candidate {
    score: u64,
    db: usize,
    key: Vec<u8>,
}

impl Db {
    /// Says whether the policy found a key to evict.
    pub(crate) fn evict_one(&mut self) -> bool {
        while self.settings.maxmemory_policy != EvictionPolicy::NoEviction && self.sample() {
            while let Some(Candidate { score, db, key }) = self.eviction_pool.0.pop() {
                let evicted = self.in_database(db, |db| {
                    let spot = db.locate(&key);
                    // A key that was used since it was sampled has lost its place.
                    let is_still_best = db.entry_at(spot).and_then(|entry| db.score(entry)) >= Some(score);
                    (is_still_best && !db.partitions[spot.partition].hidden)
                        .then(|| db.reap(&key, spot, Event::EVICTED))
                });
                if evicted.is_some() {
                    self.stats.evicted_keys += 1;
                    return true;
                }
            }
        }
        false
    }

    /// The higher, the sooner the key should go. `None` if it may not.
    fn score(&self, entry: &Entry) -> Option<u64> {
        let policy = self.settings.maxmemory_policy;
        if policy.needs_deadline() {
            entry.deadline()?;
        }
        match policy {
            EvictionPolicy::NoEviction => None,
            EvictionPolicy::AllKeysRandom | EvictionPolicy::VolatileRandom => Some(0),
            EvictionPolicy::AllKeysLru | EvictionPolicy::VolatileLru => Some(self.access.idle_seconds(entry).into()),
            EvictionPolicy::AllKeysLfu | EvictionPolicy::VolatileLfu => Some((!self.access.frequency(entry)?).into()),
            EvictionPolicy::VolatileTtl => Some(!entry.deadline()?),
        }
    }

    /// Adds samples to the pool, and says whether there were any: from each database, or from one random slot.
    fn sample(&mut self) -> bool {
        let count = self.partitions.len();
        let start = self.rng.usize(..count);
        let mut order = (start..count).chain(0..start);
        if self.is_cluster() {
            order.any(|partition| self.sample_partition(partition))
        } else {
            order.filter(|&partition| self.sample_partition(partition)).count() > 0
        }
    }

    fn sample_partition(&mut self, index: usize) -> bool {
        let needs_deadline = self.settings.maxmemory_policy.needs_deadline();
        let partition = &self.partitions[index];
        if partition.hidden || (if needs_deadline { partition.volatile } else { partition.table.len() }) == 0 {
            return false;
        }
        let mut pool = std::mem::take(&mut self.eviction_pool);
        let latest = if needs_deadline { u64::MAX - 1 } else { u64::MAX };
        loop {
            let table = &self.partitions[index].table;
            let start = self.rng.usize(..table.segment_count());
            let segment = table.next_due(start, latest).or_else(|| table.next_due(0, latest)).unwrap_or(start);
            let entries = table.sample(segment, &mut self.rng);
            let samples =
                entries.filter_map(|entry| Some((self.score(entry)?, entry))).take(self.settings.maxmemory_samples);
            if samples.map(|(score, entry)| pool.offer(score, self.database_of(index), entry.key())).count() > 0 {
                self.eviction_pool = pool;
                return true;
            }
            // The segment's deadlines are gone. Noting that keeps the next search from coming here.
            self.partitions[index].table.sweep(segment, Entry::next_deadline);
        }
    }
}

impl Pool {
    fn offer(&mut self, score: u64, db: usize, key: &[u8]) {
        let mut rank = self.0.partition_point(|candidate| candidate.score < score);
        let mut buffer = Vec::new();
        if self.0.len() == POOL_SIZE {
            let Some(lower) = rank.checked_sub(1) else { return };
            (rank, buffer) = (lower, self.0.remove(0).key);
        }
        key.clone_into(&mut buffer);
        self.0.insert(rank, Candidate { score, db, key: buffer });
    }
}
