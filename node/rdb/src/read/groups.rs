//! Reads the consumer groups of a stream, a piece at a time, and checks that each pending entry has one owner.
//!
//! A piece may hold a part of a group: some of its consumers, each with some of its pending entries. Where the groups
//! are cut depends on them alone, and not on the stream's entries.

use std::collections::HashSet;
use std::io::BufRead;

use super::input::Input;
use super::pending::PendingEntries;
use crate::error::ensure;
use crate::format::encoding::{STREAM_WITH_ACTIVE_TIMES, STREAM_WITH_HISTORY, STREAM_WITH_RELEASED_ENTRIES};
use crate::{Consumer, Fault, Group, PendingEntry, StreamId, StreamSummary};

/// What counts towards the length of a piece: for a pending entry, and for a group or a consumer besides its name.
const PENDING_LEN: usize = size_of::<PendingEntry>() + size_of::<StreamId>();
const HEADER_LEN: usize = 128;

#[derive(Default)]
pub(super) struct GroupsDecoder {
    /// Those that have not been begun.
    groups_left: u64,
    names: HashSet<Vec<u8>>,
    open: Option<OpenGroup>,
}

/// A group whose pending entries have been read, and not all of its consumers.
struct OpenGroup {
    /// Without consumers and pending entries.
    header: Group,
    pending: PendingEntries,
    consumers_left: u64,
    names: HashSet<Vec<u8>>,
    /// Gets the entries that `XNACK` released, if their list is still to come.
    ///
    /// Those are pending without an owner, which `XPENDING` shows as an empty name. A consumer of that name keeps them
    /// pending, and anyone can claim them.
    nameless: Option<Consumer>,
    /// The consumer that is being read, without its pending entries, and how many of those are still to come.
    owner: Option<(Consumer, u64)>,
}

impl GroupsDecoder {
    pub fn begin(input: &mut Input<impl BufRead>) -> Result<Self, Fault> {
        Ok(Self { groups_left: input.number()?, ..Self::default() })
    }

    #[inline]
    pub fn has_more(&self) -> bool {
        self.groups_left > 0 || self.open.is_some()
    }

    /// Reads about as much as takes `room` bytes.
    pub fn read_piece(
        &mut self,
        input: &mut Input<impl BufRead>,
        encoding: u8,
        summary: &StreamSummary,
        mut room: usize,
    ) -> Result<Vec<Group>, Fault> {
        let mut piece = Vec::new();
        while self.has_more() && room > 0 {
            let open = match &mut self.open {
                Some(open) => open,
                None => {
                    let open = OpenGroup::read(input, encoding, summary)?;
                    ensure(self.names.insert(open.header.name.clone()), "two groups have one name")?;
                    self.groups_left -= 1;
                    self.open.insert(open)
                }
            };
            piece.push(open.read_part(input, encoding, &mut room)?);
            if !open.has_more() {
                open.pending.check_all_taken()?;
                self.open = None;
            }
        }
        Ok(piece)
    }
}

impl OpenGroup {
    fn read(input: &mut Input<impl BufRead>, encoding: u8, summary: &StreamSummary) -> Result<Self, Fault> {
        let name = input.string()?;
        let last_delivered = id(input)?;
        let entries_read =
            if encoding >= STREAM_WITH_HISTORY { Some(input.number()?) } else { summary.position(last_delivered) };
        let entries_read = entries_read.filter(|&count| i64::try_from(count).is_ok());
        let mut pending = PendingEntries::default();
        for _ in 0..input.number()? {
            let id = raw_id(input.array()?);
            pending.push(PendingEntry { id, delivered_at: input.time()?.unwrap_or(0), deliveries: input.number()? })?;
        }
        let nameless = Consumer { name: Vec::new(), seen_at: 0, active_at: Some(0), pending: Vec::new() };
        Ok(Self {
            header: Group { name, last_delivered, entries_read, pending: Vec::new(), consumers: Vec::new() },
            pending,
            consumers_left: input.number()?,
            names: HashSet::new(),
            nameless: Some(nameless).filter(|_| encoding >= STREAM_WITH_RELEASED_ENTRIES),
            owner: None,
        })
    }

    fn has_more(&self) -> bool {
        self.owner.is_some() || self.consumers_left > 0 || self.nameless.is_some()
    }

    /// Takes what it reads off `room`, which is not zero.
    fn read_part(&mut self, input: &mut Input<impl BufRead>, encoding: u8, room: &mut usize) -> Result<Group, Fault> {
        let mut part = self.header.clone();
        while *room > 0
            && let Some((owner, ids_left)) = self.next_owner(input, encoding)?
        {
            let count = ids_left.min(room.div_ceil(PENDING_LEN) as u64);
            // Only the nameless consumer can come twice in one part.
            let known =
                if owner.name.is_empty() { part.consumers.iter().position(|c| c.name.is_empty()) } else { None };
            let share = match known {
                Some(index) => &mut part.consumers[index],
                None => part.consumers.push_mut(owner.clone()),
            };
            for _ in 0..count {
                let entry = self.pending.take(raw_id(input.array()?))?;
                share.pending.push(entry.id);
                part.pending.push(entry);
            }
            share.pending.sort_unstable();
            *room = room.saturating_sub(HEADER_LEN + owner.name.len() + count as usize * PENDING_LEN);
            self.owner = (count < ids_left).then_some((owner, ids_left - count));
        }
        part.pending.sort_unstable_by_key(|entry| entry.id);
        *room = room.saturating_sub(HEADER_LEN + part.name.len());
        Ok(part)
    }

    /// The consumer whose pending ids come next, and their number.
    fn next_owner(&mut self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<Option<(Consumer, u64)>, Fault> {
        if self.owner.is_some() {
            return Ok(self.owner.take());
        }
        if self.consumers_left == 0 {
            let Some(nameless) = self.nameless.take() else { return Ok(None) };
            let released = input.number()?;
            return Ok((released > 0).then_some((nameless, released)));
        }
        self.consumers_left -= 1;
        let name = input.string()?;
        ensure(self.names.insert(name.clone()), "two consumers have one name")?;
        let seen_at = input.time()?.unwrap_or(0);
        let active_at = if encoding >= STREAM_WITH_ACTIVE_TIMES { input.time()? } else { Some(seen_at) };
        let consumer = Consumer { name, seen_at, active_at, pending: Vec::new() };
        if consumer.name.is_empty()
            && let Some(nameless) = &mut self.nameless
        {
            *nameless = consumer.clone();
        }
        Ok(Some((consumer, input.number()?)))
    }
}

pub(super) fn id(input: &mut Input<impl BufRead>) -> Result<StreamId, Fault> {
    Ok(StreamId { ms: input.number()?, seq: input.number()? })
}

pub(super) fn raw_id(bytes: [u8; 16]) -> StreamId {
    StreamId::from_bits(u128::from_be_bytes(bytes))
}
