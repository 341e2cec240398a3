//! Collects what follows from changes, for the engine to act on once a command is done.

use std::ops::Range;

use super::claims::Claims;
use super::journal::JournalWriter;
use super::snapshot::Snapshot;
use super::{Event, EventFilter, Expiry, Millis};
use crate::journal::Version;
use crate::structures::garbage::Garbage;

#[derive(Default)]
pub(crate) struct Changes {
    pub now: Millis,
    /// The selected database.
    pub db: usize,
    pub expiry: Expiry,
    pub command: CommandRecord,
    pub journal: JournalWriter,
    /// Set while a journal is replayed.
    pub replayed_version: Option<Version>,
    pub claims: Claims,
    pub notices: Notices,
    /// Whether any client watches, tracks or waits for keys.
    pub keys_are_observed: bool,
    /// The events that any client could hear.
    pub enabled_events: EventFilter,
    /// How many changes there have ever been.
    pub count: u64,
    pub(super) snapshot: Option<Snapshot>,
    /// What is too big to free under the lock.
    pub garbage: Vec<Garbage>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CommandRecord {
    pub wrote: bool,
    /// The command has logged its effects itself.
    pub logged: bool,
    /// See [`Db::note_result`](super::Db::note_result).
    pub results: u64,
}

/// What happened to which keys, in order.
#[derive(Default)]
pub(crate) struct Notices {
    list: Vec<(Notice, Range<usize>)>,
    keys: Vec<u8>,
    /// Many keys may have come or gone, with no notice of each.
    pub wholesale: bool,
    pub swapped: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Notice {
    pub db: usize,
    pub event: Event,
    pub is_change: bool,
}

impl Notices {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && !self.wholesale
    }

    pub fn iter(&self) -> impl Iterator<Item = (Notice, &[u8])> {
        self.list.iter().map(|(notice, key)| (*notice, &self.keys[key.clone()]))
    }

    #[inline(never)]
    fn push(&mut self, notice: Notice, key: &[u8]) {
        self.list.push((notice, self.keys.len()..self.keys.len() + key.len()));
        self.keys.extend_from_slice(key);
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.keys.clear();
        (self.wholesale, self.swapped) = (false, None);
    }
}

impl Changes {
    #[inline]
    pub(super) fn changed(&mut self, key: &[u8], hash: u64, event: Event) {
        self.changed_quietly(hash);
        self.notify(key, event, true);
    }

    #[inline]
    pub(super) fn changed_quietly(&mut self, hash: u64) {
        self.command.wrote = true;
        self.count += 1;
        self.claims.write(hash);
    }

    pub(super) fn changed_wholesale(&mut self) {
        self.command.wrote = true;
        self.count += 1;
        self.claims.write_all();
        self.notices.wholesale = true;
    }

    pub(super) fn swapped(&mut self, first: usize, second: usize) {
        self.changed_wholesale();
        self.notices.swapped = Some([first, second]);
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.look_again();
        }
    }

    #[inline]
    pub(super) fn notify(&mut self, key: &[u8], event: Event, is_change: bool) {
        if is_change && self.keys_are_observed || self.enabled_events.has(event.class) {
            self.notices.push(Notice { db: self.db, event, is_change }, key);
        }
    }

    pub(super) fn log_instead(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        self.command.wrote = true;
        self.command.logged = true;
        self.journal.append_words(self.db, words);
    }

    /// Runs `work` without its changes counting as the running command's.
    pub(super) fn aside<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let command = self.command;
        let result = work(self);
        self.command = command;
        result
    }
}
