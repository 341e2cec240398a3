//! Changes to whole keys and whole databases.

use picket_protocol::slot::SlotSet;

use super::checksum::mix;
use super::lookup::Lookup;
use super::{Db, Edit, Entry, Keyspace, Millis, Partition};
use crate::event::Event;
use crate::store::{DataType, NewValue, StoreError, StoreResult};
use crate::structures::table::Bucket;

/// Which keys of some slots `PICKET.DROPSLOTS` deletes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InSlots {
    AllDatabases,
    Database0,
}

impl InSlots {
    const DATABASE_0: &str = "DB0";

    /// By the words after the slots.
    pub fn of<'a>(mut options: impl Iterator<Item = &'a [u8]>) -> Self {
        if options.any(|word| word == Self::DATABASE_0.as_bytes()) { Self::Database0 } else { Self::AllDatabases }
    }

    pub fn option(self) -> Option<&'static str> {
        (self == Self::Database0).then_some(Self::DATABASE_0)
    }
}

/// What becomes of a key's deadline when its value is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Clear,
    Keep,
    At(Millis),
}

impl Db<'_> {
    /// Opens a key's value for changing. If it does change, that is announced as `event`.
    #[inline]
    pub fn edit<'a, T: DataType>(&'a mut self, key: &'a [u8], event: &'static str) -> StoreResult<Option<Edit<'a, T>>> {
        let lookup = self.find(key);
        lookup.position.map(|_| self.open(key, lookup, event)).transpose()
    }

    /// Like [`edit`](Self::edit), but a missing key starts as no bytes, packed. It stays only if it is changed.
    #[inline(always)]
    pub fn edit_or_create<'a, T: DataType>(
        &'a mut self,
        key: &'a [u8],
        event: &'static str,
    ) -> StoreResult<Edit<'a, T>> {
        let lookup = self.find(key);
        self.open(key, lookup, event)
    }

    #[inline(always)]
    fn open<'a, T: DataType>(
        &'a mut self,
        key: &'a [u8],
        lookup: Lookup,
        event: &'static str,
    ) -> StoreResult<Edit<'a, T>> {
        let position = match lookup.position {
            Some(position) => {
                self.partitions[lookup.partition].table.at(position).value::<T>().ok_or(StoreError::WrongType)?;
                self.touch(lookup.partition, position);
                position
            }
            None => self.keyspace.insert_empty::<T>(key, lookup),
        };
        Ok(Edit::new(self.reborrow(), key, lookup, position, event))
    }

    /// Stores a value, whatever the key held. A collection must not be empty.
    #[inline(always)]
    pub fn put<T: DataType>(&mut self, key: &[u8], value: NewValue<T>, deadline: Deadline, event: &'static str) {
        let lookup = self.find(key);
        let old = self.entry_at(lookup);
        let deadline = match deadline {
            Deadline::Clear => None,
            Deadline::Keep => old.and_then(Entry::deadline),
            Deadline::At(time) => Some(time),
        };
        match lookup.position {
            Some(position) if !old.is_some_and(Entry::is_heavy) => self.update_at(
                lookup,
                position,
                #[inline(always)]
                |entry| {
                    entry.set_deadline(deadline);
                    entry.set_value(value);
                },
            ),
            _ => self.store_at(key, lookup, Entry::new(key, value, deadline)),
        }
        self.changed(key, lookup.hash, Event { class: T::EVENT_CLASS, name: event });
    }

    /// Stores what a command such as SINTERSTORE has worked out. If that is empty, the key is deleted instead.
    pub fn put_or_remove<T: DataType>(&mut self, key: &[u8], value: NewValue<T>, event: &'static str) {
        if T::is_empty(value.as_value()) {
            self.remove(key);
        } else {
            self.put(key, value, Deadline::Clear, event);
        }
    }

    /// Stores a whole entry, whatever its key held.
    pub fn put_entry(&mut self, entry: Entry, event: Event) {
        let key = entry.key().to_vec();
        let lookup = self.find(&key);
        self.store_at(&key, lookup, entry);
        self.changed(&key, lookup.hash, event);
    }

    /// Sets the use record that eviction goes by, as RESTORE can.
    pub fn set_access(&mut self, key: &[u8], access: u32) {
        let lookup = self.find(key);
        if let Some(position) = lookup.position {
            self.keyspace.partitions[lookup.partition].table.at_mut(position).set_access(access);
        }
    }

    /// Says whether the key existed. A deadline in the past deletes it.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) -> bool {
        if deadline.is_some_and(|deadline| self.is_past(deadline)) {
            return self.remove_as_past(key);
        }
        let lookup = self.find(key);
        let Some(position) = lookup.position else { return false };
        self.update_at(lookup, position, |entry| entry.set_deadline(deadline));
        self.changed(key, lookup.hash, Event::generic(if deadline.is_some() { "expire" } else { "persist" }));
        true
    }

    /// Deletes a key that was given a deadline in the past. That is logged as DEL, since a replay expires nothing.
    pub fn remove_as_past(&mut self, key: &[u8]) -> bool {
        // Even by way of a plain SET, a deleted key must stay deleted.
        self.claim();
        let existed = self.remove(key);
        if existed {
            self.log_as(&[b"DEL", key]);
        }
        existed
    }

    /// Says whether the key existed.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let Some(entry) = self.take(key, Event::DELETED) else { return false };
        self.keyspace.discard(entry);
        true
    }

    pub fn take(&mut self, key: &[u8], event: Event) -> Option<Entry> {
        let lookup = self.find(key);
        let entry = self.delete_at(lookup)?;
        self.changed(key, lookup.hash, event);
        Some(entry)
    }

    /// Empties one database, or all. Hidden slots stay, since they are another shard's until their move ends.
    pub fn flush(&mut self, db: Option<usize>) {
        let partitions = db.map_or(0..self.partitions.len(), |db| self.layout.partitions_of(db));
        let scope = match db {
            None => InSlots::AllDatabases,
            Some(0) => InSlots::Database0,
            // It has one owner, which alone admits the command.
            Some(_) => return self.clear(partitions),
        };
        self.note_flush();
        // A flush is logged as itself only if it spared nothing, so its replay spares nothing, whatever is hidden then.
        let is_spared = |partition: &Partition| partition.hidden && !partition.table.is_empty();
        if !self.is_replaying() && self.partitions[partitions.clone()].iter().any(is_spared) {
            let visible = self.by_slot().filter(|(_, partition)| !partition.hidden);
            let visible: SlotSet = visible.map(|(slot, _)| slot).collect();
            self.drop_slots(&visible, scope);
            let slots = visible.to_string();
            let words = ["PICKET.DROPSLOTS", &slots, "FLUSH"].into_iter().chain(scope.option());
            self.log_instead(words.collect::<Vec<_>>());
        } else {
            self.clear(partitions);
        }
    }

    /// For a command that deletes keys or function libraries, and that clients send to every primary of a cluster.
    pub fn note_flush(&mut self) {
        self.keyspace.flushed_at = self.now();
    }

    pub fn drop_slots(&mut self, slots: &SlotSet, scope: InSlots) {
        let layout = self.layout;
        let databases = slots.databases().filter(|_| scope == InSlots::AllDatabases);
        self.clear(slots.iter().map(usize::from).chain(databases.map(|database| layout.partition(database, 0))));
    }

    pub(super) fn clear(&mut self, partitions: impl Iterator<Item = usize>) {
        let mut keys = 0;
        for index in partitions {
            if !self.partitions[index].table.is_empty() {
                keys += self.partitions[index].table.len() as u64;
                let partition = self.keyspace.partitions[index].take();
                self.keyspace.discard_partition(partition);
            }
        }
        self.keyspace.changes.journal.checksum.replace(mix(keys, 0), mix(0, 0));
        self.changed_wholesale();
    }

    pub fn swap_databases(&mut self, first: usize, second: usize) {
        self.keyspace.partitions.swap(first, second);
        self.changed_wholesale();
        self.keyspace.changes.notices.swapped = Some([first, second]);
        if let Some(snapshot) = &mut self.keyspace.snapshot {
            snapshot.look_again();
        }
    }

    #[inline(never)]
    fn store_at(&mut self, key: &[u8], lookup: Lookup, entry: Entry) {
        match self.delete_at(lookup) {
            Some(old) => self.keyspace.discard(old),
            None => self.notify(key, Event::NEW_KEY),
        }
        let fingerprint = self.fingerprint(&entry);
        self.keyspace.changes.journal.checksum.add(fingerprint);
        self.keyspace.insert_at(lookup, entry);
    }

    #[inline(always)]
    fn update_at(&mut self, lookup: Lookup, position: Bucket, change: impl FnOnce(&mut Entry)) {
        self.keyspace.save_first(lookup.partition, position);
        self.touch(lookup.partition, position);
        let old = self.fingerprint(self.partitions[lookup.partition].table.at(position));
        self.keyspace.partitions[lookup.partition].update(position, change);
        let new = self.fingerprint(self.partitions[lookup.partition].table.at(position));
        self.keyspace.changes.journal.checksum.replace(old, new);
    }

    #[inline]
    fn delete_at(&mut self, lookup: Lookup) -> Option<Entry> {
        let entry = self.keyspace.remove_at(lookup)?;
        let fingerprint = self.fingerprint(&entry);
        self.keyspace.changes.journal.checksum.replace(fingerprint, 0);
        Some(entry)
    }

    /// Removes a key on the engine's own account. The running command, if there is one, has not written by that.
    pub(super) fn reap(&mut self, key: &[u8], lookup: Lookup, event: Event) {
        if let Some(entry) = self.delete_at(lookup) {
            self.keyspace.discard(entry);
            self.aside(|mut db| {
                db.changed(key, lookup.hash, event);
                db.log_instead([b"DEL", key]);
            });
        }
    }
}

impl Keyspace {
    /// When the last such command ran, or zero.
    pub fn flushed_at(&self) -> Millis {
        self.flushed_at
    }

    /// Counts a key as part of the running claim, though it was written before that began.
    pub(crate) fn mark_claimed(&mut self, key: &[u8]) {
        let hash = self.known_hash(key).hash;
        self.changes.claims.write(hash);
    }

    #[inline(never)]
    pub(super) fn insert_empty<T: DataType>(&mut self, key: &[u8], lookup: Lookup) -> Bucket {
        self.insert_at(lookup, Entry::new::<T>(key, NewValue::Packed(b"".into()), None))
    }

    #[inline]
    pub(super) fn insert_at(&mut self, lookup: Lookup, mut entry: Entry) -> Bucket {
        entry.set_access(self.access.initial());
        let partition = &mut self.partitions[lookup.partition];
        partition.insert(partition.table.own_hash(lookup.hash), entry)
    }

    /// Leaves the checksum to the caller, as [`insert_at`](Self::insert_at) does.
    #[inline]
    pub(super) fn remove_at(&mut self, lookup: Lookup) -> Option<Entry> {
        let position = lookup.position?;
        Some(self.save_first(lookup.partition, position).remove(position))
    }
}
