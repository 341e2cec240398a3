//! The packed form of a hash:
//!
//! ```text
//! count | earliest deadline + 1, or 0 | the fields in the order of their coming | a slot for each, the last first
//! ```
//!
//! A slot is a byte of the name's hash and the field's size. A search adds up sizes until a hash fits, and so reads
//! hardly any field but the one that it wants. A new field and its slot go in side by side.

use std::ops::Range;

use picket_commands::Millis;

use super::{Field, Hash, field};
use crate::store::Value;
use crate::store::keyspace::Edit;
use crate::structures::block::prefetch;
use crate::structures::packed::{self, Varint, same};
use crate::structures::table::shared_hash;

type Slot = [u8; 2];

/// As a slot's size: the field is at least this long, and must be read to learn more.
const LONG: u8 = u8::MAX;

#[derive(Clone, Copy, Default)]
pub struct Small<'a> {
    pub earliest: Option<Millis>,
    header_size: usize,
    run: &'a [u8],
    slots: &'a [Slot],
}

/// Where a field stands, and what replacing it needs to know.
pub struct FieldSpan {
    span: Range<usize>,
    /// Counted from the last slot.
    index: usize,
    deadline: Option<Millis>,
}

impl<'a> Small<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        if bytes.is_empty() {
            return Self::default();
        }
        let mut rest = bytes;
        let count = packed::take_number(&mut rest) as usize;
        let earliest = packed::take_number(&mut rest).checked_sub(1);
        let (run, slots) = rest.split_at(rest.len() - count * size_of::<Slot>());
        Self { earliest, header_size: bytes.len() - rest.len(), run, slots: slots.as_chunks().0 }
    }

    /// No two have the same name.
    pub fn pack<'f>(fields: impl ExactSizeIterator<Item = Field<'f>> + Clone) -> Vec<u8> {
        let header = header(fields.len(), fields.clone().filter_map(|field| field.deadline).min());
        let slots_start = header.len() + fields.clone().map(field::size).sum::<usize>();
        let mut bytes = vec![0; slots_start + fields.len() * size_of::<Slot>()];
        let (mut room, slots) = bytes.split_at_mut(slots_start);
        packed::fill(&mut room, &[&header]);
        for (field, its_slot) in fields.zip(slots.as_chunks_mut().0.iter_mut().rev()) {
            field::encode(field, &[], |parts| packed::fill(&mut room, parts));
            *its_slot = slot(field);
        }
        bytes
    }

    #[inline]
    pub fn count(self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        field::all(self.run)
    }

    #[inline(always)]
    pub fn find(self, name: &[u8]) -> Option<(Field<'a>, FieldSpan)> {
        const BLOCK: usize = 16;
        let tag = tag(name);
        let mut start = 0;
        let must_read = |&[its_tag, size]: &Slot| (its_tag == tag) | (size == LONG);
        for (blocks_passed, block) in self.slots.rchunks(BLOCK).enumerate() {
            if let Some(whole) = block.as_array::<BLOCK>()
                && !whole.iter().fold(false, |any, slot| any | must_read(slot))
            {
                start += usize::from(whole.iter().map(|&slot| u16::from_le_bytes(slot) >> 8).sum::<u16>());
                continue;
            }
            for (passed, slot) in block.iter().rev().enumerate() {
                if !must_read(slot) {
                    start += usize::from(slot[1]);
                    continue;
                }
                let mut rest = &self.run[start..];
                let field = field::take(&mut rest);
                let end = self.run.len() - rest.len();
                if same(field.name, name) {
                    let index = blocks_passed * BLOCK + passed;
                    return Some((field, FieldSpan { span: start..end, index, deadline: field.deadline }));
                }
                start = end;
            }
        }
        None
    }

    #[inline]
    pub fn prefetch_slots(self) {
        self.slots.rchunks(32).take(8).for_each(|line| prefetch(line.as_ptr()));
    }
}

/// These are for a hash that is packed, and stays so.
impl Edit<'_, Hash> {
    #[inline]
    pub(super) fn append_packed(&mut self, new: Field) {
        let hash = self.small();
        let end = hash.header_size + hash.run.len();
        let header_size = hash.header_size;
        let header = header(hash.count() + 1, earlier(hash.earliest, new.deadline));
        field::encode(new, &slot(new), |parts| self.splice(end..end, parts));
        self.splice(0..header_size, &[&header]);
    }

    /// `new` has the name of the field that it replaces.
    #[inline]
    pub(super) fn replace_packed(&mut self, FieldSpan { span, index, deadline }: FieldSpan, new: Option<Field>) {
        let hash = self.small();
        let count = hash.count();
        let header_size = hash.header_size;
        let old_earliest = hash.earliest;
        let slot_at = header_size + hash.run.len() + (count - 1 - index) * size_of::<Slot>();
        let mut earliest = old_earliest;
        if deadline.is_some() && deadline == old_earliest {
            let others = field::all(&hash.run[..span.start]).chain(field::all(&hash.run[span.end..]));
            earliest = others.filter_map(|field| field.deadline).min();
        }
        let span = header_size + span.start..header_size + span.end;
        if let Some(new) = new {
            earliest = earlier(earliest, new.deadline);
            if field::size(new) != span.len() {
                self.packed_mut()[slot_at + 1] = slot_size(new);
            }
            field::encode(new, &[], |parts| self.splice(span, parts));
        } else {
            self.splice(slot_at..slot_at + size_of::<Slot>(), &[]);
            self.splice(span, &[]);
        }
        if new.is_none() || earliest != old_earliest {
            self.splice(0..header_size, &[&header(count - usize::from(new.is_none()), earliest)]);
        }
    }

    #[inline(always)]
    fn small(&self) -> Small<'_> {
        let Value::Packed(bytes) = self.value() else { unreachable!("the hash is packed") };
        Small::new(bytes)
    }
}

#[inline]
fn header(count: usize, earliest: Option<Millis>) -> Varint {
    Varint::pair(count as u64, earliest.map_or(0, |earliest| earliest + 1))
}

#[inline]
fn earlier(one: Option<Millis>, other: Option<Millis>) -> Option<Millis> {
    one.into_iter().chain(other).min()
}

#[inline]
fn slot(field: Field) -> Slot {
    [tag(field.name), slot_size(field)]
}

#[inline]
fn slot_size(field: Field) -> u8 {
    u8::try_from(field::size(field)).unwrap_or(LONG)
}

#[inline]
fn tag(name: &[u8]) -> u8 {
    shared_hash(name) as u8
}
