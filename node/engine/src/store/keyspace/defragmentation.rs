//! Moves entries and their large values to new allocations, a piece at a time, so that the allocator can pack them.

use super::{Entry, Keyspace, SegmentCursor};
use crate::structures::table::Table;

/// How many pieces of large values one step moves.
const PIECES_AT_ONCE: usize = 4;

/// Where a round stands. One that data moves under may miss some, until the next round.
#[derive(Default)]
pub struct Defragmentation {
    next: SegmentCursor,
    /// The keys of the last segment whose values are large and still to be moved, the last one from `piece` on.
    large: Vec<Vec<u8>>,
    piece: usize,
}

impl Keyspace {
    /// Says whether there is more to do.
    pub fn reallocate_some(&mut self, round: &mut Defragmentation) -> bool {
        while let Some(partition) = self.partitions.get_mut(round.next.partition) {
            if !round.large.is_empty() {
                (0..PIECES_AT_ONCE).for_each(|_| round.move_piece(&mut partition.table));
                return true;
            }
            if round.next.segment < partition.table.segment_count() {
                round.move_segment(&mut partition.table);
                return true;
            }
            round.next = SegmentCursor { partition: round.next.partition + 1, segment: 0 };
        }
        false
    }
}

impl Defragmentation {
    fn move_segment(&mut self, table: &mut Table<Entry>) {
        table.reallocate(self.next.segment, |entry| {
            entry.reallocate();
            if entry.is_large() {
                self.large.push(entry.key().to_vec());
            }
        });
        self.next.segment += 1;
    }

    fn move_piece(&mut self, table: &mut Table<Entry>) {
        let position = self.large.last().and_then(|key| table.find(table.hash(key), key));
        if position.is_some_and(|position| table.at_mut(position).reallocate_large(self.piece)) {
            self.piece += 1;
        } else {
            self.large.pop();
            self.piece = 0;
        }
    }
}
