//! A value that is open for changing. Closing it does all that a change must bring about.

use std::marker::PhantomData;
use std::ops::Range;

use picket_protocol::resp::Args;

use super::lookup::Lookup;
use super::{Db, Entry, Millis};
use crate::event::{Event, EventClass};
use crate::settings::Settings;
use crate::store::{DataType, NewValue, Value};
use crate::structures::table::Bucket;

/// When dropped after a change, it announces that, and deletes the key if the value has become empty.
pub struct Edit<'a, T: DataType> {
    db: Db<'a>,
    key: &'a [u8],
    /// As the lookup found it, so without a position if the key is new.
    lookup: Lookup,
    position: Bucket,
    event: &'static str,
    state: State,
    /// The fingerprint that the checksum knows the key by.
    old_fingerprint: u64,
    data_type: PhantomData<T>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Untouched,
    Changed,
    /// Changed, with nothing left to announce.
    Announced,
}

/// A result that tells whether the work that gave it changed anything.
pub trait Effect {
    fn is_change(&self) -> bool;
}

impl Effect for bool {
    fn is_change(&self) -> bool {
        *self
    }
}

impl Effect for usize {
    fn is_change(&self) -> bool {
        *self > 0
    }
}

impl<T> Effect for Option<T> {
    fn is_change(&self) -> bool {
        self.is_some()
    }
}

impl<T: Effect, E> Effect for Result<T, E> {
    fn is_change(&self) -> bool {
        self.as_ref().is_ok_and(T::is_change)
    }
}

impl<'a, T: DataType> Edit<'a, T> {
    #[inline]
    pub(super) fn new(db: Db<'a>, key: &'a [u8], lookup: Lookup, position: Bucket, event: &'static str) -> Self {
        let old_fingerprint = Self::fingerprint(&db, lookup);
        Self { db, key, lookup, position, event, state: State::Untouched, old_fingerprint, data_type: PhantomData }
    }

    #[inline(always)]
    fn fingerprint(db: &Db, lookup: Lookup) -> u64 {
        db.entry_at(lookup).map_or(0, |entry| db.fingerprint_as::<T>(entry))
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'_, T> {
        self.db.partitions[self.lookup.partition].table.at(self.position).own_value()
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// Whether the key did not exist before.
    #[inline]
    pub fn is_new(&self) -> bool {
        self.lookup.position.is_none()
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.db.settings
    }

    #[inline]
    pub fn now(&self) -> Millis {
        self.db.now()
    }

    #[inline]
    pub fn db(&self) -> &Db<'a> {
        &self.db
    }

    /// Replaces a range of a packed value.
    #[inline]
    pub fn splice(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        self.change().splice_packed(range, parts);
    }

    #[inline]
    pub fn packed_mut(&mut self) -> &mut [u8] {
        self.change().packed_mut()
    }

    /// The large form, which is taken to change.
    #[inline]
    pub fn large_mut(&mut self) -> &mut T {
        self.change().large_mut()
    }

    /// Works on the large form. It has changed only if the result says so.
    #[inline]
    pub fn try_large<R: Effect>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        let result = work(self.saved_entry().large_mut());
        if result.is_change() {
            self.state = State::Changed;
        }
        result
    }

    /// Replaces the whole value, in either form.
    #[inline(always)]
    pub fn set(&mut self, value: NewValue<T>) {
        self.change().set_value(value);
    }

    /// Gives the same contents another form, which is no change.
    pub fn repack(&mut self, value: NewValue<T>) {
        self.saved_entry().set_value(value);
    }

    /// Announces the changes so far, if there are any, and names those that follow.
    pub fn then(&mut self, event: &'static str) {
        self.notify();
        self.event = event;
    }

    /// Counts as a change, for an event that has no work of its own.
    pub fn mark_changed(&mut self) {
        self.change();
    }

    /// Has the changes so far logged and snapshotted but hidden from WATCH and notifications, as Redis treats a
    /// stream's bookkeeping.
    pub fn keep_quiet(&mut self) {
        if self.state == State::Changed {
            self.db.changed_quietly(self.lookup.hash);
            self.state = State::Announced;
        }
    }

    /// Has the changes so far seen by WATCH and client tracking, but not published as an event.
    pub fn keep_unpublished(&mut self) {
        if self.state == State::Changed {
            self.db.changed(self.key, self.lookup.hash, Event { class: EventClass::Unpublished, name: self.event });
            self.state = State::Announced;
        }
    }

    /// Before any other change: makes one on the engine's own account, which `work` logs. If that deletes the key,
    /// the edit goes on as that of a new one.
    #[cold]
    pub fn aside(&mut self, event: &'static str, work: impl FnOnce(&mut Edit<T>)) {
        self.db.aside(|db| work(&mut Edit::new(db, self.key, self.lookup, self.position, event)));
        self.lookup = self.db.locate(self.key);
        self.old_fingerprint = Self::fingerprint(&self.db, self.lookup);
        self.position =
            self.lookup.position.unwrap_or_else(|| self.db.keyspace.insert_empty::<T>(self.key, self.lookup));
    }

    /// See [`Db::log_as`].
    pub fn log_as(&mut self, words: &[&[u8]]) {
        self.db.log_as(words);
    }

    /// Logs `words` ahead of the running command, which is still logged itself.
    pub fn log_first(&mut self, words: &[&[u8]]) {
        self.db.aside(|mut db| db.log_instead(words));
    }

    /// See [`Db::note_result`].
    #[inline]
    pub(crate) fn note_result(&mut self, result: u64) {
        self.db.note_result(result);
    }

    /// Like [`log_as`](Self::log_as), for a command that ends in some of the client's words.
    pub fn log_with(&mut self, words: &[&[u8]], rest: Args) {
        let word = |index| words.get(index).copied().unwrap_or_else(|| rest.at(index - words.len()));
        self.db.log_instead((0..words.len() + rest.len()).map(word));
    }

    #[inline(always)]
    fn change(&mut self) -> &mut Entry {
        self.state = State::Changed;
        self.saved_entry()
    }

    #[inline(always)]
    fn saved_entry(&mut self) -> &mut Entry {
        self.db.keyspace.save_first(self.lookup.partition, self.position).table.at_mut(self.position)
    }

    #[inline(always)]
    fn notify(&mut self) {
        if self.state == State::Changed {
            if self.lookup.position.replace(self.position).is_none() {
                self.db.notify(self.key, Event::NEW_KEY);
            }
            self.db.changed(self.key, self.lookup.hash, Event { class: T::EVENT_CLASS, name: self.event });
            self.state = State::Announced;
        }
    }

    /// For a value that is empty, or a new key that was never written.
    #[inline(never)]
    fn remove_key(&mut self) {
        let here = Lookup { position: Some(self.position), ..self.lookup };
        self.db.keyspace.changes.journal.checksum.replace(self.old_fingerprint, 0);
        if self.is_new() {
            self.db.keyspace.remove_at(here);
        } else {
            self.notify();
            if let Some(entry) = self.db.keyspace.remove_at(here) {
                self.db.keyspace.discard(entry);
            }
            self.db.announce_change(self.key, Event::DELETED);
        }
    }
}

impl<T: DataType> Drop for Edit<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.state {
            State::Untouched if self.is_new() => self.remove_key(),
            State::Untouched => {}
            _ if T::is_empty(self.value()) => self.remove_key(),
            _ => {
                self.notify();
                self.db.keyspace.partitions[self.lookup.partition].note_parts::<T>(self.position);
                let partition = &self.db.partitions[self.lookup.partition];
                let new_fingerprint = self.db.fingerprint_as::<T>(partition.table.at(self.position));
                self.db.keyspace.changes.journal.checksum.replace(self.old_fingerprint, new_fingerprint);
            }
        }
    }
}
