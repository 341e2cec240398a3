//! Collects what follows from changes, for the engine to act on once a command is done.

use std::ops::Range;

use super::Db;
use super::claims::Claims;
use super::context::Context;
use super::journal::JournalWriter;
use crate::event::{Event, EventFilter};
use crate::journal::Version;

#[derive(Default)]
pub(crate) struct Changes {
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
    /// How many commands have done something that must not be done twice.
    pub writes: u64,
}

/// What happened to which keys, in order.
#[derive(Default)]
pub(crate) struct Notices {
    list: Vec<(Notice, Range<usize>)>,
    keys: Vec<u8>,
    /// Many keys may have come or gone, with no notice of each.
    pub wholesale: bool,
    /// The two databases that SWAPDB has swapped.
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
        self.wholesale = false;
        self.swapped = None;
    }
}

impl Changes {
    /// Logs a command that has written, unless it has logged its effects itself. `request` is RESP.
    #[inline(always)]
    pub fn finish_command(&mut self, context: &Context, request: &[u8]) {
        self.writes += u64::from(context.effects.wrote);
        if context.effects.wrote && !context.effects.logged {
            self.journal.append(context.database, request);
            self.journal.checksum.add(context.effects.results);
        }
    }
}

impl Db<'_> {
    /// Announces an event that is not a change of its own, such as the `expire` of a SET with a deadline.
    #[inline]
    pub fn notify(&mut self, key: &[u8], event: Event) {
        if self.changes.enabled_events.has(event.class) {
            self.keyspace.changes.notices.push(Notice { db: self.context.database, event, is_change: false }, key);
        }
    }

    /// Logs `words` in place of the running command, for one that would not replay the same. It may be called again.
    pub fn log_as(&mut self, words: &[&[u8]]) {
        self.log_instead(words);
    }

    /// Has the running command logged though it changed no key, as FUNCTION LOAD must be.
    pub fn log_command(&mut self) {
        self.context.effects.wrote = true;
    }

    /// Makes a claim of what is written from here to the end of the client's command, transaction or script.
    #[inline]
    pub fn claim(&mut self) {
        self.keyspace.changes.claims.start_claiming();
    }

    /// Has the last two changes count as one towards the next save.
    pub(crate) fn count_as_one_change(&mut self) {
        self.keyspace.changes.count -= 1;
    }

    #[inline]
    pub(super) fn changed(&mut self, key: &[u8], hash: u64, event: Event) {
        self.changed_quietly(hash);
        self.announce_change(key, event);
    }

    #[inline]
    pub(super) fn changed_quietly(&mut self, hash: u64) {
        self.context.effects.wrote = true;
        self.keyspace.changes.count += 1;
        self.keyspace.changes.claims.write(hash);
    }

    pub(super) fn changed_wholesale(&mut self) {
        self.context.effects.wrote = true;
        let changes = &mut self.keyspace.changes;
        changes.count += 1;
        changes.claims.write_all();
        changes.notices.wholesale = true;
    }

    #[inline]
    pub(super) fn announce_change(&mut self, key: &[u8], event: Event) {
        let changes = &mut self.keyspace.changes;
        if changes.keys_are_observed || changes.enabled_events.has(event.class) {
            changes.notices.push(Notice { db: self.context.database, event, is_change: true }, key);
        }
    }

    pub(super) fn log_instead(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        self.context.effects.wrote = true;
        self.context.effects.logged = true;
        self.keyspace.changes.journal.append_words(self.context.database, words);
    }

    /// Runs `work` on the engine's own account: its changes are not the command's, so it must log them itself.
    pub(super) fn aside<R>(&mut self, work: impl FnOnce(Db) -> R) -> R {
        let mut context = Context::new(self.context.database, self.context.expiry);
        let result = work(self.keyspace.db(&mut context));
        debug_assert!(context.effects.logged || !context.effects.wrote, "a change on the side was not logged");
        result
    }
}
