//! The keys of one database or one slot.

use super::Entry;
use crate::store::DataType;
use crate::structures::garbage::Garbage;
use crate::structures::table::{Bucket, Table};

#[derive(Default)]
pub(super) struct Partition {
    pub table: Table<Entry>,
    /// How many keys have a deadline.
    pub volatile: usize,
    /// An entry with this mark is new, or has been saved by the snapshot that is running.
    pub mark: bool,
    /// Set while a snapshot still has entries to save here.
    pub walk: Option<Walk>,
    /// The slot is on its way in or out. Its keys are not listed, counted, expired or evicted.
    pub hidden: bool,
    /// The segment that eviction looks at next.
    pub eviction_hand: usize,
}

/// Where a round through all the keys stands. One that segments move under may miss some, until the next round.
#[derive(Clone, Copy, Default)]
pub(super) struct SegmentCursor {
    pub partition: usize,
    pub segment: usize,
}

impl Partition {
    #[inline]
    pub fn insert(&mut self, hash: u64, mut entry: Entry) -> Bucket {
        entry.set_mark(self.mark);
        self.volatile += usize::from(entry.deadline().is_some());
        let position = self.table.insert(hash, entry);
        self.watch_deadline(position);
        position
    }

    pub fn remove(&mut self, position: Bucket) -> Entry {
        let entry = self.table.remove(position);
        self.volatile -= usize::from(entry.deadline().is_some());
        entry
    }

    /// For a change that may touch the entry's deadlines.
    #[inline(always)]
    pub fn update(&mut self, position: Bucket, change: impl FnOnce(&mut Entry)) {
        let entry = self.table.at_mut(position);
        self.volatile -= usize::from(entry.deadline().is_some());
        change(entry);
        self.volatile += usize::from(entry.deadline().is_some());
        if let Some(deadline) = entry.next_deadline() {
            self.table.note_deadline(position, deadline);
        }
    }

    /// After a change to the value alone, which may hold deadlines of its own.
    #[inline(always)]
    pub fn note_parts<T: DataType>(&mut self, position: Bucket) {
        if self.table.at_mut(position).note_parts::<T>() {
            self.watch_deadline(position);
        }
    }

    #[inline]
    pub fn watch_deadline(&mut self, position: Bucket) {
        if let Some(deadline) = self.table.at(position).next_deadline() {
            self.table.note_deadline(position, deadline);
        }
    }

    pub fn into_garbage(self) -> Garbage {
        let steps = |entry: Entry| std::iter::once(()).chain(entry.into_garbage().into_iter().flatten());
        Garbage::in_parts(self.table.into_items().flat_map(steps))
    }

    /// Leaves an empty partition in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { hidden: self.hidden, ..Self::default() })
    }
}

/// How far a snapshot has come through one partition.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// The partition's database when the snapshot began.
    pub db: usize,
    pub cursor: u64,
}
