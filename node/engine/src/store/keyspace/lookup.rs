//! Finds keys. Every lookup comes through here, and so sees deadlines and claims.

use super::{Db, Entry, Expiry, KeyHash, Keyspace};
use crate::event::Event;
use crate::store::{DataType, StoreError, StoreResult, Value};
use crate::structures::packed;
use crate::structures::table::{Bucket, GROUP};

/// The result of a lookup.
#[derive(Clone, Copy)]
pub(super) struct Lookup {
    pub partition: usize,
    pub hash: u64,
    pub position: Option<Bucket>,
}

impl Db<'_> {
    /// The value of a key, for a command that reads it.
    #[inline(always)]
    pub fn read<T: DataType>(&mut self, key: &[u8]) -> StoreResult<Option<Value<'_, T>>> {
        match self.entry(key) {
            Some(entry) => entry.value().map(Some).ok_or(StoreError::WrongType),
            None => Ok(None),
        }
    }

    /// The values of several keys at once.
    pub fn read_all<'k, T: DataType>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> StoreResult<Vec<Option<Value<'_, T>>>> {
        keys.clone().try_for_each(|key| self.read::<T>(key).map(drop))?;
        Ok(keys.map(|key| self.peek(key).and_then(Entry::value)).collect())
    }

    /// A key of any type, for a command that reads it. This counts as a use, and as a hit or a miss.
    #[inline(always)]
    pub fn entry(&mut self, key: &[u8]) -> Option<&Entry> {
        let lookup = self.find(key);
        self.count_read(key, lookup.position.is_some());
        Some(self.touch(lookup.partition, lookup.position?))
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
    ) -> StoreResult<Option<&'k [u8]>> {
        let mut found = keys.filter_map(|key| Some(self.existing(key)?.value::<T>().map(|_| key)));
        found.next().map(|key| key.ok_or(StoreError::WrongType)).transpose()
    }

    /// A second look at a key that the command has looked up already, so that it can hold several entries at once.
    pub fn peek(&self, key: &[u8]) -> Option<&Entry> {
        self.entry_at(self.locate(key)).filter(|entry| self.is_live(entry))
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
                *key_hash = self.known_hash(key_of(item));
                count += 1;
            }
            if count > 1 {
                self.prefetch(self.selected(), &mut key_hashes[..count], |key_hash| Some(key_hash));
            }
            for (key_hash, item) in key_hashes[..count].iter().zip(items.by_ref()) {
                self.keyspace.know_key(key_of(item), *key_hash);
                visit(self, item);
            }
            self.keyspace.forget_key();
            if count < key_hashes.len() {
                return;
            }
        }
    }

    /// Looks a key up as a command should see it: what has expired is gone.
    #[inline(always)]
    pub(super) fn find(&mut self, key: &[u8]) -> Lookup {
        let (lookup, entry) = self.search(self.selected(), key, self.known_hash(key));
        let is_due = entry.and_then(Entry::next_deadline).is_some_and(|deadline| self.has_expired(deadline));
        self.keyspace.changes.claims.see(lookup.hash);
        if is_due { Lookup { position: self.find_expiring(key, lookup), ..lookup } } else { lookup }
    }

    #[cold]
    fn find_expiring(&mut self, key: &[u8], lookup: Lookup) -> Option<Bucket> {
        // In a slot that is changing hands, only the journals of the move say when a key goes.
        if self.context.expiry == Expiry::Delete && !self.partitions[lookup.partition].hidden {
            self.expire(key, lookup);
            return self.locate(key).position;
        }
        lookup.position.filter(|_| self.peek(key).is_some())
    }

    /// Looks a key up as it is stored.
    #[inline(always)]
    pub(super) fn locate(&self, key: &[u8]) -> Lookup {
        self.search(self.selected(), key, self.known_hash(key)).0
    }

    #[inline]
    fn count_read(&mut self, key: &[u8], hit: bool) {
        if hit {
            self.keyspace.stats.hits += 1;
        } else {
            self.keyspace.stats.misses += 1;
            self.notify(key, Event::KEY_MISS);
        }
    }
}

impl Keyspace {
    /// In database 0, expired or not.
    #[cfg(test)]
    pub(crate) fn stored(&self, key: &[u8]) -> Option<&Entry> {
        self.search(0, key, self.key_hash(key)).1
    }

    #[inline(always)]
    pub(super) fn search(&self, database: usize, key: &[u8], key_hash: KeyHash) -> (Lookup, Option<&Entry>) {
        let partition = self.layout.partition(database, key_hash.slot);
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
}
