//! Hashes keys once, and starts loading their entries before their commands run.

use picket_protocol::slot::{Slot, key_slot};

use super::Keyspace;
use crate::store::{DataType, Value, for_kind};
use crate::structures::table::{Bucket, Fetch, shared_hash};

/// What is worked out about a key before its command runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHash {
    pub hash: u64,
    /// Zero outside a cluster. It counts only in database 0.
    pub slot: Slot,
    /// Where fetching ahead found it likely to be.
    pub(super) guess: Option<Bucket>,
}

#[derive(Default)]
pub(super) struct Prefetcher {
    /// A key of the running command, by the address and length of its bytes.
    known_key: (usize, usize),
    known_hash: KeyHash,
    /// Whether the last group that was fetched ahead had a long entry.
    entries_run_long: bool,
}

impl Keyspace {
    #[inline(always)]
    pub(crate) fn key_hash(&self, key: &[u8]) -> KeyHash {
        KeyHash { hash: shared_hash(key), slot: if self.is_cluster() { key_slot(key) } else { 0 }, guess: None }
    }

    #[inline(always)]
    pub(crate) fn known_hash(&self, key: &[u8]) -> KeyHash {
        if self.prefetcher.known_key == identity(key) { self.prefetcher.known_hash } else { self.hash_anew(key) }
    }

    #[inline(never)]
    fn hash_anew(&self, key: &[u8]) -> KeyHash {
        self.key_hash(key)
    }

    /// Spares the command that is about to run from hashing a key again.
    #[inline(always)]
    pub(crate) fn know_key(&mut self, key: &[u8], key_hash: KeyHash) {
        self.prefetcher.known_key = identity(key);
        self.prefetcher.known_hash = key_hash;
    }

    /// Must come before the bytes of the known key can change.
    #[inline]
    pub(crate) fn forget_key(&mut self) {
        self.prefetcher.known_key = (0, 0);
    }

    /// Fetches the entries of these keys. The loops are tight, since the processor overlaps only loads that are close.
    #[inline]
    pub(crate) fn prefetch<I>(
        &self,
        database: usize,
        items: &mut [I],
        key_hash_of: impl Fn(&mut I) -> Option<&mut KeyHash>,
    ) {
        let table_of = |key_hash: KeyHash| &self.partitions[self.layout.partition(database, key_hash.slot)].table;
        for key_hash in items.iter_mut().filter_map(&key_hash_of) {
            let table = table_of(*key_hash);
            table.prefetch(table.own_hash(key_hash.hash), Fetch::Slots);
        }
        for key_hash in items.iter_mut().filter_map(&key_hash_of) {
            let table = table_of(*key_hash);
            key_hash.guess = table.guess(table.own_hash(key_hash.hash));
        }
    }

    /// Fetches the rest of entries that are on their way. While entries are short, it looks at only two of a group.
    #[inline]
    pub(crate) fn prefetch_values(&mut self, database: usize, key_hashes: impl Iterator<Item = KeyHash>) {
        let entries = key_hashes.filter_map(|key_hash| {
            self.partitions[self.layout.partition(database, key_hash.slot)].table.try_at(key_hash.guess?)
        });
        let mut any_is_long = false;
        for (seen, entry) in entries.enumerate() {
            any_is_long |= entry.prefetch_value();
            if seen > 0 && !any_is_long && !self.prefetcher.entries_run_long {
                break;
            }
        }
        self.prefetcher.entries_run_long = any_is_long;
    }

    /// Prefetches inside the value at `key`, and says whether that is a large one.
    #[inline]
    pub(crate) fn prefetch_member(
        &self,
        database: usize,
        key: &[u8],
        key_hash: KeyHash,
        member: &[u8],
        fetch: Fetch,
    ) -> bool {
        let Some(entry) = self.search(database, key, key_hash).1 else { return false };
        for_kind!(entry.kind(), T => prefetch_in::<T>(entry.own_value(), member, fetch))
    }
}

#[inline]
fn prefetch_in<T: DataType>(value: Value<T>, member: &[u8], fetch: Fetch) -> bool {
    match value {
        Value::Large(large) => large.prefetch(member, fetch),
        Value::Packed(bytes) => T::prefetch_packed(bytes),
    }
    matches!(value, Value::Large(_))
}

#[inline]
fn identity(bytes: &[u8]) -> (usize, usize) {
    (bytes.as_ptr().addr(), bytes.len())
}
