//! Holds a group's pending entries, in a few bytes each, until their owners have been read.
//!
//! The format lists them all before it names the first consumer, and an entry cannot be handed out without its owner.

use super::input::Input;
use crate::error::ensure;
use crate::{Fault, PendingEntry, StreamId, write};

/// A search decodes up to this many entries.
const BLOCK_LEN: usize = u16::BITS as usize;
const DISAGREEMENT: &str = "a group and its consumers disagree on what is pending";

#[derive(Default)]
pub(super) struct PendingEntries {
    /// Four numbers an entry. Those of its id and time are XORed with the entry before, which makes them small.
    bytes: Vec<u8>,
    blocks: Vec<Block>,
    len: usize,
    taken: usize,
    last: Option<PendingEntry>,
}

struct Block {
    first_id: StreamId,
    /// Where in the bytes it begins.
    start: usize,
    /// One bit an entry.
    taken: u16,
}

impl Block {
    /// What its first entry is XORed with.
    fn base(&self) -> PendingEntry {
        PendingEntry { id: self.first_id, delivered_at: 0, deliveries: 0 }
    }
}

impl PendingEntries {
    pub fn push(&mut self, entry: PendingEntry) -> Result<(), Fault> {
        ensure(self.last.is_none_or(|last| last.id < entry.id), "a group's pending entries are out of order")?;
        let previous = match self.last {
            Some(last) if !self.len.is_multiple_of(BLOCK_LEN) => last,
            _ => self.blocks.push_mut(Block { first_id: entry.id, start: self.bytes.len(), taken: 0 }).base(),
        };
        write::number(&mut self.bytes, entry.id.ms ^ previous.id.ms);
        write::number(&mut self.bytes, entry.id.seq ^ previous.id.seq);
        write::number(&mut self.bytes, entry.delivered_at ^ previous.delivered_at);
        write::number(&mut self.bytes, entry.deliveries);
        self.last = Some(entry);
        self.len += 1;
        Ok(())
    }

    /// Gives an entry to its owner. It fails if there is no such entry, or it has an owner already.
    pub fn take(&mut self, id: StreamId) -> Result<PendingEntry, Fault> {
        let after = self.blocks.partition_point(|block| block.first_id <= id);
        let index = after.checked_sub(1).ok_or(Fault::Damaged(DISAGREEMENT))?;
        let block = &mut self.blocks[index];
        let mut input = Input::new(&self.bytes[block.start..]);
        let mut entry = block.base();
        for place in 0..BLOCK_LEN.min(self.len - index * BLOCK_LEN) {
            entry.id.ms ^= input.number()?;
            entry.id.seq ^= input.number()?;
            entry.delivered_at ^= input.number()?;
            entry.deliveries = input.number()?;
            if entry.id == id && block.taken & 1 << place == 0 {
                block.taken |= 1 << place;
                self.taken += 1;
                return Ok(entry);
            }
        }
        Err(Fault::Damaged(DISAGREEMENT))
    }

    pub fn check_all_taken(&self) -> Result<(), Fault> {
        ensure(self.taken == self.len, DISAGREEMENT)
    }
}
