//! Finds keys. Every lookup comes through here, and so sees deadlines and claims.

use picket_protocol::slot::{Slot, key_slot};

use super::{Db, Entry, Event, Expiry};
use crate::command::{Error, Outcome};
use crate::structures::packed;
use crate::structures::table::{Bucket, Fetch, GROUP, shared_hash};
use crate::types::{DataType, Value, for_kind};

/// What is worked out about a key before its command runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHash {
    pub hash: u64,
    /// Zero outside a cluster.
    pub slot: Slot,
    /// Where fetching ahead found it likely to be.
    guess: Option<Bucket>,
}

/// A key, known by where its bytes are in memory, and its place.
#[derive(Default)]
pub(super) struct KnownKey {
    bytes: (usize, usize),
    key_hash: KeyHash,
}

/// The result of a lookup.
#[derive(Clone, Copy)]
pub(super) struct Lookup {
    pub partition: usize,
    pub hash: u64,
    pub position: Option<Bucket>,
}

impl Db {
    /// The value of a key, for a command that reads it.
    #[inline(always)]
    pub fn read<T: DataType>(&mut self, key: &[u8]) -> Outcome<Option<Value<'_, T>>> {
        match self.entry(key) {
            Some(entry) => entry.value().map(Some).ok_or(Error::WRONG_TYPE),
            None => Ok(None),
        }
    }

    /// The values of several keys at once.
    pub fn read_all<'k, T: DataType>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> Outcome<Vec<Option<Value<'_, T>>>> {
        keys.clone().try_for_each(|key| self.read::<T>(key).map(drop))?;
        Ok(keys.map(|key| self.peek(key).and_then(Entry::value)).collect())
    }

    /// A key of any type, for a command that reads it. This counts as a use, and as a hit or a miss.
    #[inline(always)]
    pub fn entry(&mut self, key: &[u8]) -> Option<&Entry> {
        let lookup = self.find(key);
        self.count_read(key, lookup.position.is_some());
        let entry = self.partitions[lookup.partition].table.at_mut(lookup.position?);
        self.access.touch(entry, &mut self.rng);
        Some(entry)
    }

    /// Like [`entry`](Self::entry), but not a use of the key, for the likes of TYPE and TTL.
    pub fn inspect(&mut self, key: &[u8]) -> Option<&Entry> {
        let lookup = self.find(key);
        self.count_read(key, lookup.position.is_some());
        self.entry_at(lookup)
    }

    /// For a command that may go on to write the key. This counts as nothing.
    #[inline]
    pub fn existing(&mut self, key: &[u8]) -> Option<&Entry> {
        let lookup = self.find(key);
        self.entry_at(lookup)
    }

    /// The first of `keys` that exists, for a pop that may choose among them. It must hold a `T`.
    pub fn first_holding<'k, T: DataType>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Outcome<Option<&'k [u8]>> {
        let mut found = keys.filter_map(|key| Some(self.existing(key)?.value::<T>().map(|_| key)));
        found.next().map(|key| key.ok_or(Error::WRONG_TYPE)).transpose()
    }

    /// A second look at a key that the command has looked up already, so that it can hold several entries at once.
    pub fn peek(&self, key: &[u8]) -> Option<&Entry> {
        self.entry_at(self.locate(key)).filter(|entry| self.is_live(entry))
    }

    #[inline(always)]
    pub(crate) fn key_hash(&self, key: &[u8]) -> KeyHash {
        KeyHash { hash: shared_hash(key), slot: if self.is_cluster() { key_slot(key) } else { 0 }, guess: None }
    }

    #[inline(always)]
    pub(crate) fn known_place(&self, key: &[u8]) -> KeyHash {
        if self.known_key.bytes == identity(key) { self.known_key.key_hash } else { self.unknown_place(key) }
    }

    #[inline(never)]
    fn unknown_place(&self, key: &[u8]) -> KeyHash {
        self.key_hash(key)
    }

    /// Calls `visit` for each item, after fetching ahead the keys of several, for a command that has many.
    #[inline]
    pub fn for_each_key<'k, I: Copy>(
        &mut self,
        mut items: impl Iterator<Item = I> + Clone,
        key_of: impl Fn(I) -> &'k [u8],
        mut visit: impl FnMut(&mut Self, I),
    ) {
        loop {
            let (mut key_hashes, mut count) = ([KeyHash::default(); GROUP], 0);
            for (key_hash, item) in key_hashes.iter_mut().zip(items.clone()) {
                *key_hash = self.known_place(key_of(item));
                count += 1;
            }
            if count > 1 {
                self.prefetch(&mut key_hashes[..count], |key_hash| Some(key_hash));
            }
            for (key_hash, item) in key_hashes[..count].iter().zip(items.by_ref()) {
                self.know_key(key_of(item), *key_hash);
                visit(self, item);
            }
            self.forget_key();
            if count < key_hashes.len() {
                return;
            }
        }
    }

    /// Spares the command that is about to run from hashing a key again.
    #[inline(always)]
    pub(crate) fn know_key(&mut self, key: &[u8], key_hash: KeyHash) {
        self.known_key = KnownKey { bytes: identity(key), key_hash };
    }

    /// Must come before the bytes of the known key can change.
    #[inline]
    pub(crate) fn forget_key(&mut self) {
        self.known_key = KnownKey::default();
    }

    /// Fetches the entries of these keys. The loops are tight, since the processor overlaps only loads that are close.
    #[inline]
    pub(crate) fn prefetch<I>(&self, items: &mut [I], key_hash_of: impl Fn(&mut I) -> Option<&mut KeyHash>) {
        let table_of = |key_hash: KeyHash| &self.partitions[self.partition_of(key_hash)].table;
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
    pub(crate) fn prefetch_values(&mut self, key_hashes: impl Iterator<Item = KeyHash>) {
        let entries = key_hashes
            .filter_map(|key_hash| self.partitions[self.partition_of(key_hash)].table.try_at(key_hash.guess?));
        let mut any_is_long = false;
        for (seen, entry) in entries.enumerate() {
            any_is_long |= entry.prefetch_value();
            if seen > 0 && !any_is_long && !self.entries_run_long {
                break;
            }
        }
        self.entries_run_long = any_is_long;
    }

    /// Prefetches inside the value at `key`, and says whether that is a large one.
    #[inline]
    pub(crate) fn prefetch_member(&self, key: &[u8], key_hash: KeyHash, member: &[u8], fetch: Fetch) -> bool {
        let Some(entry) = self.search(key, key_hash).1 else { return false };
        for_kind!(entry.kind(), T => prefetch_in::<T>(entry.own_value(), member, fetch))
    }

    /// Looks a key up as a command should see it: what has expired is gone.
    #[inline(always)]
    pub(super) fn find(&mut self, key: &[u8]) -> Lookup {
        let (lookup, entry) = self.search(key, self.known_place(key));
        let is_due = entry.and_then(Entry::next_deadline).is_some_and(|deadline| self.has_expired(deadline));
        self.changes.claims.see(lookup.hash);
        if is_due { Lookup { position: self.find_expiring(key, lookup), ..lookup } } else { lookup }
    }

    #[cold]
    fn find_expiring(&mut self, key: &[u8], lookup: Lookup) -> Option<Bucket> {
        // In a slot that is changing hands, only the journals of the move say when a key goes.
        if self.changes.expiry == Expiry::Delete && !self.partitions[lookup.partition].hidden {
            self.expire(key, lookup);
            return self.locate(key).position;
        }
        lookup.position.filter(|_| self.peek(key).is_some())
    }

    /// Looks a key up as it is stored.
    #[inline(always)]
    pub(super) fn locate(&self, key: &[u8]) -> Lookup {
        self.search(key, self.known_place(key)).0
    }

    #[inline(always)]
    pub(super) fn search(&self, key: &[u8], key_hash: KeyHash) -> (Lookup, Option<&Entry>) {
        let partition = self.partition_of(key_hash);
        let table = &self.partitions[partition].table;
        let found = match key_hash.guess.and_then(|guess| Some((guess, table.try_at(guess)?))) {
            Some((guess, entry)) if packed::same(entry.key(), key) => Some((guess, entry)),
            _ => table.find(table.own_hash(key_hash.hash), key).map(|position| (position, table.at(position))),
        };
        let (position, entry) = found.unzip();
        (Lookup { partition, hash: key_hash.hash, position }, entry)
    }

    #[inline(always)]
    pub(super) fn entry_at(&self, lookup: Lookup) -> Option<&Entry> {
        Some(self.partitions[lookup.partition].table.at(lookup.position?))
    }

    /// A cluster has only database 0, and elsewhere every slot is 0.
    #[inline]
    fn partition_of(&self, key_hash: KeyHash) -> usize {
        self.selected() + usize::from(key_hash.slot)
    }

    #[inline]
    fn count_read(&mut self, key: &[u8], hit: bool) {
        if hit {
            self.stats.hits += 1;
        } else {
            self.stats.misses += 1;
            self.notify(key, Event::KEY_MISS);
        }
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
