//! The heavy values that a snapshot has begun to save.
//!
//! The snapshot keeps an [alias](Entry::alias) of each, so it makes no difference if the key is renamed, moved or
//! deleted meanwhile. Writers change the value in place, and its [undo](crate::structures::undo) keeps what was.

use std::collections::VecDeque;

use picket_rdb::write;

use super::slice::{Sequence, Slice};
use crate::store::keyspace::Entry;
use crate::structures::garbage::Garbage;
use crate::structures::undo::UndoMeter;

#[derive(Default)]
pub(super) struct HeavyValues {
    /// Those whose runs have begun, oldest first. That is the order in which the consumer needs them.
    open: VecDeque<Saving>,
    /// The others, apart by whether their keys still hold them.
    live: Vec<Saving>,
    deleted: Vec<Saving>,
    /// Of the values that only the snapshot still holds, open or not.
    deleted_bytes: usize,
    undos: UndoMeter,
}

struct Saving {
    alias: Entry,
    /// See [`Entry::large_address`]. It is kept here so that a search reads no entry.
    address: usize,
    /// The start of its record, until that goes into the first slice.
    head: Vec<u8>,
    /// That of its next slice, once its run has begun.
    next: Sequence,
    /// Its memory if it was deleted, or zero.
    deleted_bytes: usize,
}

impl HeavyValues {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.live.is_empty() && self.deleted.is_empty()
    }

    pub fn has_open_run(&self) -> bool {
        !self.open.is_empty()
    }

    /// The bytes that would be free if all were saved.
    #[inline]
    pub fn pinned_bytes(&self) -> usize {
        self.deleted_bytes + self.undos.bytes()
    }

    /// From now on the value may change. It will be saved as it is now.
    #[allow(unsafe_code)]
    pub fn begin(&mut self, db: usize, entry: &mut Entry) {
        let mut head = Vec::new();
        write::select_db(&mut head, db);
        entry.begin_save(&mut head, &self.undos);
        // SAFETY: the alias stays in the keyspace's snapshot, which reads or changes its value only in methods that
        // borrow the whole keyspace mutably. No command is at work then, so no other reference to the value is alive.
        let alias = unsafe { entry.alias() };
        let address = alias.large_address();
        self.live.push(Saving { alias, address, head, next: Sequence::default(), deleted_bytes: 0 });
    }

    /// For a heavy entry that is about to be dropped.
    pub fn note_deleted(&mut self, entry: &Entry) {
        let address = entry.large_address();
        // Mostly it was begun a moment ago, by the command that deletes it.
        let saving = match self.live.iter().rposition(|saving| saving.address == address) {
            Some(index) => Some(self.deleted.push_mut(self.live.swap_remove(index))),
            None => self.open.iter_mut().find(|saving| saving.address == address),
        };
        if let Some(saving) = saving {
            saving.deleted_bytes = entry.memory();
            self.deleted_bytes += saving.deleted_bytes;
        }
    }

    /// The slice that the consumer needs next. `runs` is where the next run begins.
    pub fn next_in_order(&mut self, budget: usize, runs: &mut Sequence, garbage: &mut Vec<Garbage>) -> Option<Slice> {
        if self.open.is_empty() {
            self.open_another(runs);
        }
        self.slice_of(0, budget, garbage)
    }

    /// A slice that brings the freeing of memory nearer.
    ///
    /// Deleted values go first, since all their memory comes back. The oldest run goes last: it may be huge and hold
    /// next to nothing, and the consumer is at work on it anyway.
    pub fn next_to_free(&mut self, budget: usize, runs: &mut Sequence, garbage: &mut Vec<Garbage>) -> Option<Slice> {
        if let Some(index) = self.open.iter().rposition(|saving| saving.deleted_bytes > 0) {
            return self.slice_of(index, budget, garbage);
        }
        if !self.deleted.is_empty() || self.open.len() < 2 {
            self.open_another(runs);
        }
        self.slice_of(self.open.len().checked_sub(1)?, budget, garbage)
    }

    pub fn abandon(&mut self, garbage: &mut Vec<Garbage>) {
        let all = self.open.drain(..).chain(self.live.drain(..)).chain(self.deleted.drain(..));
        all.for_each(|saving| saving.end(garbage));
        self.deleted_bytes = 0;
    }

    fn open_another(&mut self, runs: &mut Sequence) {
        if let Some(saving) = self.deleted.pop().or_else(|| self.live.pop()) {
            self.open.push_back(Saving { next: *runs, ..saving });
            *runs = runs.next_run();
        }
    }

    fn slice_of(&mut self, index: usize, budget: usize, garbage: &mut Vec<Garbage>) -> Option<Slice> {
        let saving = self.open.get_mut(index)?;
        let sequence = saving.next;
        saving.next = sequence.next_in_run();
        let mut bytes = std::mem::take(&mut saving.head);
        if saving.alias.save_piece(&mut bytes, budget) {
            return Some(Slice { sequence, bytes, keys: None });
        }
        self.deleted_bytes -= saving.deleted_bytes;
        self.open.remove(index)?.end(garbage);
        Some(Slice { sequence, bytes, keys: Some(1) })
    }
}

impl Saving {
    fn end(mut self, garbage: &mut Vec<Garbage>) {
        garbage.push(self.alias.end_save());
        garbage.extend(self.alias.into_garbage());
    }
}
