//! Where entries and partitions go once they have left the keyspace.

use super::{Entry, Keyspace, Partition};
use crate::store::Kind;

/// A string is one allocation, which up to this size is quicker to free than to hand to another thread.
const STRINGS_FREED_AT_ONCE: usize = 4 << 20;

impl Keyspace {
    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        if entry.is_heavy() {
            self.discard_heavy(entry);
        }
    }

    #[inline(never)]
    fn discard_heavy(&mut self, entry: Entry) {
        if let Some(snapshot) = self.snapshot.as_mut().filter(|_| entry.is_shared()) {
            snapshot.note_deleted(&entry);
        } else if entry.kind() != Kind::String || entry.memory() > STRINGS_FREED_AT_ONCE {
            self.garbage.extend(entry.into_garbage());
        }
    }

    /// A snapshot that may not have finished with the partition takes it over.
    pub(super) fn discard_partition(&mut self, partition: Partition) {
        match &mut self.snapshot {
            Some(snapshot) if snapshot.may_need(&partition) => snapshot.adopt(partition),
            _ => self.garbage.push(partition.into_garbage()),
        }
    }
}
