//! Chooses keys to evict: of a sample of some hundreds, one in every `maxmemory-samples`, the best first.
//!
//! A sample is whole segments, which are quick to read. They are taken in turn, like the hand of a clock, so no key
//! goes unseen for long.

use super::{Access, Entry, Expiry, Keyspace, Millis};
use crate::event::Event;
use crate::settings::EvictionPolicy;
use crate::structures::table::Bucket;

/// A sample spans this many databases or slots if it can, since all the keys of one may be hot.
const PARTITIONS_IN_A_SAMPLE: usize = 8;
/// And it has this many keys, unless every database or slot has given its share.
const KEYS_IN_A_SAMPLE: usize = 256;
/// The low bits of a rank are random. Equals would otherwise go in hash order, and leave their segment lopsided.
const TIE_BITS: u32 = 12;
const LATEST: Millis = u64::MAX >> TIE_BITS;

/// The keys that go next.
#[derive(Default)]
pub(super) struct Pool {
    /// Ascending by rank, so the best is last.
    victims: Vec<Victim>,
    /// Under which they were chosen.
    policy: Option<EvictionPolicy>,
    next_partition: usize,
    /// These two are kept only for their memory.
    sample: Vec<Sampled>,
    key: Vec<u8>,
}

struct Sampled {
    /// Its score, then [`TIE_BITS`].
    rank: u64,
    partition: usize,
    position: Bucket,
}

struct Victim {
    score: u64,
    partition: usize,
    /// By the partition's table.
    hash: u64,
}

/// A policy at one moment.
#[derive(Clone, Copy)]
struct Scorer {
    policy: EvictionPolicy,
    access: Access,
    second: u64,
}

impl Scorer {
    /// The higher, the sooner the key should go. `None` if it may not. Time alone never lowers it.
    #[inline(always)]
    fn score(self, entry: &Entry) -> Option<u64> {
        use EvictionPolicy::*;
        if self.policy.needs_deadline() {
            entry.deadline()?;
        }
        match self.policy {
            NoEviction => None,
            AllKeysRandom | VolatileRandom => Some(0),
            AllKeysLru | VolatileLru => {
                Some(LATEST - self.second.saturating_sub(self.access.idle_seconds(entry).into()))
            }
            AllKeysLfu | VolatileLfu => Some((!self.access.frequency(entry)?).into()),
            VolatileTtl => Some(LATEST.saturating_sub(entry.deadline()?)),
        }
    }
}

impl Keyspace {
    /// Says whether the policy found a key to evict.
    pub(crate) fn evict_one(&mut self) -> bool {
        let scorer = Scorer { policy: self.settings.maxmemory_policy, access: self.access, second: self.now() / 1000 };
        if self.eviction_pool.policy.replace(scorer.policy) != Some(scorer.policy) {
            self.eviction_pool.victims.clear();
        }
        while scorer.policy != EvictionPolicy::NoEviction
            && let Some(victim) = self.eviction_pool.victims.pop().or_else(|| self.choose_victims(scorer))
        {
            let partition = &self.partitions[victim.partition];
            // A key that was used since it was chosen has lost its place.
            let entry =
                partition.table.with_hash(victim.hash).filter(|entry| scorer.score(entry) >= Some(victim.score));
            if let Some(entry) = entry.filter(|_| !partition.hidden) {
                let mut key = std::mem::take(&mut self.eviction_pool.key);
                entry.key().clone_into(&mut key);
                self.visit(self.database_of(victim.partition), Expiry::Delete, |db| {
                    db.reap(&key, db.locate(&key), Event::EVICTED)
                });
                self.eviction_pool.key = key;
                self.stats.evicted_keys += 1;
                return true;
            }
        }
        false
    }

    /// Fills the pool, and takes the best from it.
    #[inline(never)]
    fn choose_victims(&mut self, scorer: Scorer) -> Option<Victim> {
        self.take_sample(scorer);
        let Pool { victims, sample, .. } = &mut self.eviction_pool;
        let spared = sample.len() - sample.len().div_ceil(self.settings.maxmemory_samples);
        if spared > 0 {
            sample.select_nth_unstable_by_key(spared, |sampled| sampled.rank);
        }
        sample[spared..].sort_unstable_by_key(|sampled| sampled.rank);
        victims.extend(sample[spared..].iter().map(|&Sampled { rank, partition, position }| {
            let table = &self.partitions[partition].table;
            Victim { score: rank >> TIE_BITS, partition, hash: table.hash(table.at(position).key()) }
        }));
        victims.pop()
    }

    fn take_sample(&mut self, scorer: Scorer) {
        self.eviction_pool.sample.clear();
        let start = self.eviction_pool.next_partition;
        let count = self.partitions.len();
        let mut spanned = 0;
        for index in (start..count).chain(0..start) {
            let partition = &self.partitions[index];
            let eligible = if scorer.policy.needs_deadline() { partition.volatile } else { partition.table.len() };
            if eligible == 0 || partition.hidden {
                continue;
            }
            let enough = self.eviction_pool.sample.len() + eligible.min(self.settings.maxmemory_samples);
            while self.eviction_pool.sample.len() < enough && self.sample_segment(scorer, index) {}
            spanned += 1;
            if spanned >= PARTITIONS_IN_A_SAMPLE && self.eviction_pool.sample.len() >= KEYS_IN_A_SAMPLE {
                self.eviction_pool.next_partition = index + 1;
                return;
            }
        }
    }

    /// Samples the partition's next segment that may hold a key for the policy, and says whether there was one.
    fn sample_segment(&mut self, scorer: Scorer, index: usize) -> bool {
        let partition = &mut self.partitions[index];
        let sample = &mut self.eviction_pool.sample;
        let table = &mut partition.table;
        let latest = u64::MAX - u64::from(scorer.policy.needs_deadline());
        let segment = table.next_due(partition.eviction_hand, latest).or_else(|| table.next_due(0, latest));
        let (Some(segment), earlier) = (segment, sample.len()) else { return false };
        partition.eviction_hand = segment + 1;
        let mut rng = self.rng.fork();
        for (position, entry) in table.sample(segment) {
            if let Some(score) = scorer.score(entry) {
                let rank = score << TIE_BITS | u64::from(rng.u32(..) >> (u32::BITS - TIE_BITS));
                sample.push(Sampled { rank, partition: index, position });
            }
        }
        if sample.len() == earlier {
            // The segment's deadlines are gone. Noting that keeps the next search from coming here.
            table.sweep(segment, Entry::next_deadline);
        }
        true
    }
}
