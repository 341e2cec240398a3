//! Where entries and partitions go once they have left the keyspace.

use std::collections::VecDeque;

use super::{Changes, Entry, Partition};
use crate::types::Kind;

/// A string is one allocation, which up to this size is quicker to free than to hand to another thread.
const STRINGS_FREED_AT_ONCE: usize = 4 << 20;
/// A batch looks at no more than this many entries that are still pinned.
const LOOKS_IN_A_BATCH: usize = 32;

/// Entries whose values a snapshot has yet to encode. Dropping one would free nothing.
#[derive(Default)]
pub(super) struct Pinned {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Pinned {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Changes {
    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        if entry.is_heavy() {
            self.discard_heavy(entry);
        }
    }

    #[inline(never)]
    fn discard_heavy(&mut self, entry: Entry) {
        if self.snapshot.is_some() && entry.is_shared() {
            self.pinned.bytes += entry.memory();
            self.pinned.entries.push_back(entry);
        } else if entry.kind() != Kind::String || entry.memory() > STRINGS_FREED_AT_ONCE {
            self.garbage.extend(entry.into_garbage());
        }
    }

    /// Discards for good what the snapshot has let go of.
    #[inline]
    pub(crate) fn release_pinned(&mut self) {
        let mut kept = 0;
        while kept < self.pinned.entries.len().min(LOOKS_IN_A_BATCH)
            && let Some(entry) = self.pinned.entries.pop_front()
        {
            let others = self.pinned.entries.len();
            self.pinned.bytes -= entry.memory();
            self.discard_heavy(entry);
            kept += self.pinned.entries.len() - others;
        }
    }

    /// A snapshot that has not finished with the partition takes it over.
    pub(super) fn discard_partition(&mut self, partition: Partition) {
        match &mut self.snapshot {
            Some(snapshot) if partition.walk.is_some() => snapshot.adopt(partition),
            _ => self.garbage.push(partition.into_garbage()),
        }
    }
}
