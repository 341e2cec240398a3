//! Moves entries to new allocations, a segment at a time, so that the allocator can pack them closer.

use super::{Db, Entry, SegmentCursor};

impl Db {
    /// Says whether there is more to do.
    pub fn reallocate_some(&mut self, cursor: &mut SegmentCursor) -> bool {
        while let Some(partition) = self.partitions.get_mut(cursor.partition) {
            if cursor.segment < partition.table.segment_count() {
                partition.table.reallocate(cursor.segment, Entry::reallocate);
                cursor.segment += 1;
                return true;
            }
            *cursor = SegmentCursor { partition: cursor.partition + 1, segment: 0 };
        }
        false
    }
}
