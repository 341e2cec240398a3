//! Reads a stream, and checks that its entries and its summary agree with each other.

use std::io::BufRead;

use super::arena::{Arena, recycle};
use super::groups::{GroupsDecoder, id, raw_id};
use super::input::Input;
use super::packed::{Packed, Packing};
use crate::error::ensure;
use crate::format::encoding::{STREAM_WITH_HISTORY, STREAM_WITH_PRODUCERS};
use crate::format::stream_flag;
use crate::{Elements, Fault, Group, Stream, StreamEntries, StreamId, StreamSummary};

/// Entries share their field names, so a crafted node could unfold to the square of its size.
/// Real streams stay far below this many bytes for each byte read, plus the allowance.
const MAX_UNFOLDING: u64 = 256;
const UNFOLDING_ALLOWANCE: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct StreamDecoder {
    /// The entries of this piece.
    heads: Vec<(StreamId, usize)>,
    /// Of the stream as far as it has been read.
    summary: StreamSummary,
    /// Those of this piece.
    groups: Vec<Group>,
    later_groups: GroupsDecoder,
    /// Where in the input the stream begins.
    start: u64,
    /// The bytes of its names and values so far.
    unfolded: u64,
}

impl StreamDecoder {
    pub fn begin(&mut self, offset: u64) {
        self.summary = StreamSummary::default();
        self.start = offset;
        self.unfolded = 0;
    }

    pub fn begin_piece(&mut self) {
        recycle(&mut self.heads);
        self.groups.clear();
    }

    /// Whether the nodes have been read, and not all of the groups.
    #[inline]
    pub fn has_more_groups(&self) -> bool {
        self.later_groups.has_more()
    }

    /// Reads what follows the nodes, or goes on with that, until the groups of this piece take about `piece_len` bytes.
    pub fn read_end(&mut self, input: &mut Input<impl BufRead>, encoding: u8, piece_len: usize) -> Result<(), Fault> {
        if !self.has_more_groups() {
            self.summary = self.read_summary(input, encoding)?;
            self.later_groups = GroupsDecoder::begin(input)?;
        }
        self.groups = self.later_groups.read_piece(input, encoding, &self.summary, piece_len)?;
        if !self.has_more_groups() && encoding >= STREAM_WITH_PRODUCERS {
            skip_producers(input)?;
        }
        Ok(())
    }

    pub fn last_read<'a>(&'a self, elements: Elements<'a>) -> Stream<'a> {
        let first_id = self.heads.first().map_or(StreamId::MIN, |&(id, _)| id);
        let summary = StreamSummary { length: self.heads.len() as u64, first_id, ..self.summary };
        Stream { entries: StreamEntries { heads: self.heads.iter(), elements }, summary, groups: &self.groups }
    }

    pub fn read_node(&mut self, input: &mut Input<impl BufRead>, arena: &mut Arena) -> Result<(), Fault> {
        let base = input.string()?.try_into().map_err(|_| Fault::Damaged("a stream node's id is malformed"))?;
        let listpack = input.string()?;
        let allowed = (input.offset() - self.start) * MAX_UNFOLDING + UNFOLDING_ALLOWANCE - self.unfolded;
        let len_before = arena.byte_len();
        self.unfold(raw_id(base), &listpack, arena, len_before + allowed as usize)?;
        self.unfolded += (arena.byte_len() - len_before) as u64;
        Ok(())
    }

    fn unfold(&mut self, base: StreamId, listpack: &[u8], arena: &mut Arena, budget: usize) -> Result<(), Fault> {
        let mut items = Packed::open(Packing::Listpack, listpack)?;
        let live = items.integer()?;
        let deleted = items.integer()?;
        let shared_names = (0..items.integer()?).map(|_| items.item()).collect::<Result<Vec<_>, _>>()?;
        ensure(items.integer()? == 0, "a stream node's header is malformed")?;

        let entries_before = self.heads.len();
        for _ in 0..live.saturating_add(deleted) {
            let flags = items.integer()?;
            let ms = base.ms.wrapping_add_signed(items.integer()?);
            let seq = base.seq.wrapping_add_signed(items.integer()?);
            let shares_names = flags & stream_flag::SAME_FIELDS != 0;
            let fields = if shares_names { shared_names.len() } else { items.integer()? as usize };
            ensure(fields > 0, "a stream entry has no field")?;

            let is_live = flags & stream_flag::DELETED == 0;
            let mut shared_names = shared_names.iter().copied().filter(|_| shares_names);
            for _ in 0..fields {
                let name = shared_names.next().map_or_else(|| items.item(), Ok)?;
                let value = items.item()?;
                if is_live {
                    arena.push(name);
                    arena.push(value);
                }
            }
            if is_live {
                self.add_entry(StreamId { ms, seq }, fields)?;
            }
            let _items_in_entry = items.integer()?;
            ensure(arena.byte_len() <= budget, "a stream unfolds to an unreasonable size")?;
        }
        let is_counted_right = items.next()?.is_none() && (self.heads.len() - entries_before) as i64 == live;
        ensure(is_counted_right, "a stream node miscounts its entries")
    }

    fn add_entry(&mut self, id: StreamId, fields: usize) -> Result<(), Fault> {
        let summary = &mut self.summary;
        ensure(summary.length == 0 || summary.last_id < id, "a stream's ids are out of order")?;
        if summary.length == 0 {
            summary.first_id = id;
        }
        summary.last_id = id;
        summary.length += 1;
        summary.entries_added += 1;
        self.heads.push((id, fields));
        Ok(())
    }

    fn read_summary(&self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<StreamSummary, Fault> {
        let length = input.number()?;
        let mut summary = StreamSummary { last_id: id(input)?, ..self.summary };
        if encoding >= STREAM_WITH_HISTORY {
            let _recorded_first_id = id(input)?;
            summary.max_deleted_id = id(input)?;
            summary.entries_added = input.number()?;
        }
        ensure(length == summary.length, "a stream miscounts its entries")?;
        ensure((length..=i64::MAX as u64).contains(&summary.entries_added), "a stream miscounts its history")?;
        ensure(self.summary.last_id <= summary.last_id, "a stream's ids are out of order")?;
        Ok(summary)
    }
}

/// Passes over the short-lived memory of `XADD IDMP`, a form that Picket does not have.
fn skip_producers(input: &mut Input<impl BufRead>) -> Result<(), Fault> {
    input.skip_numbers(2)?;
    for _ in 0..input.number()? {
        input.string()?;
        for _ in 0..input.number()? {
            input.string()?;
            id(input)?;
        }
    }
    input.skip_numbers(2)
}
