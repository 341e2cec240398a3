//! The undo of an array of bytes, which may be overwritten and extended but never shortened.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Charge, UndoMeter};

/// Short, since a Bloom filter's writes are single bits all over it.
const BLOCK_LEN: usize = 512;
/// A whole number of blocks.
const STEP_LEN: usize = 32 * BLOCK_LEN;

pub struct ByteUndo {
    unread: Range<usize>,
    /// Blocks under their offsets.
    old: BTreeMap<usize, Box<[u8]>>,
    charge: Charge,
}

impl ByteUndo {
    pub fn new(len: usize, meter: &UndoMeter) -> Self {
        Self { unread: 0..len, old: BTreeMap::new(), charge: Charge::new(meter) }
    }

    pub fn before_change(&mut self, bytes: &[u8], range: Range<usize>) {
        let unread = range.start.max(self.unread.start)..range.end.min(self.unread.end);
        if unread.is_empty() {
            return;
        }
        for start in (unread.start / BLOCK_LEN * BLOCK_LEN..unread.end).step_by(BLOCK_LEN) {
            self.old.entry(start).or_insert_with(|| {
                let block = &bytes[start..self.unread.end.min(start + BLOCK_LEN)];
                self.charge.add_part(block.len());
                block.into()
            });
        }
    }

    /// Appends the next bytes as they were. Says whether there were any.
    pub fn read(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> bool {
        let step = self.unread.start..self.unread.end.min(self.unread.start + STEP_LEN);
        self.unread.start = step.end;
        let appended_at = out.len();
        out.extend_from_slice(&bytes[step.clone()]);
        while let Some(first) = self.old.first_entry().filter(|first| *first.key() < step.end) {
            let (offset, block) = first.remove_entry();
            out[appended_at + offset - step.start..][..block.len()].copy_from_slice(&block);
            self.charge.remove_part(block.len());
        }
        !step.is_empty()
    }
}
