//! The packed form of a sorted set: the number of members as a varint, then their records in order.
//!
//! A record is two strings: the name, and the score as a short integer or else as the eight bytes of its double.

use std::ops::Range;

use super::SortedSet;
use crate::keyspace::Edit;
use crate::settings::Packing;
use crate::structures::packed::{self, Varint};
use crate::structures::ranking::{Cut, Scored};
use crate::structures::short_integer::ShortInteger;

const DOUBLE_WIDTH: usize = size_of::<f64>();

#[derive(Clone, Copy)]
pub(super) struct Small<'a> {
    pub len: usize,
    /// With the header.
    size: usize,
    body: &'a [u8],
}

pub(super) struct Found {
    pub rank: usize,
    pub score: f64,
    pub bytes: Range<usize>,
}

/// The records that are left.
#[derive(Clone, Copy)]
pub(super) struct Records<'a>(&'a [u8]);

impl<'a> Small<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut body = bytes;
        let len = if bytes.is_empty() { 0 } else { packed::take_number(&mut body) as usize };
        Self { len, size: bytes.len(), body }
    }

    #[inline]
    pub fn records(self) -> Records<'a> {
        Records(self.body)
    }

    #[inline]
    pub fn records_from(self, rank: usize) -> Records<'a> {
        self.records().after(rank)
    }

    #[inline]
    pub fn find(self, name: &[u8]) -> Option<Found> {
        let mut records = self.records();
        for rank in 0..self.len {
            let mut here = records;
            if packed::same(records.skip_one(), name) {
                let bytes = self.offset(here)..self.offset(records);
                return here.next().map(|(_, score)| Found { rank, score, bytes });
            }
        }
        None
    }

    #[inline]
    pub fn offset_of(self, cut: Cut) -> usize {
        let mut records = self.records();
        records.skip_to(cut);
        self.offset(records)
    }

    pub fn bytes_of(self, ranks: Range<usize>) -> Range<usize> {
        let first = self.records_from(ranks.start);
        self.offset(first)..self.offset(first.after(ranks.len()))
    }

    #[inline]
    fn offset(self, rest: Records) -> usize {
        self.size - rest.0.len()
    }
}

impl<'a> Records<'a> {
    /// Says how many it passed.
    #[inline]
    pub fn skip_to(&mut self, cut: Cut) -> usize {
        let (mut ahead, mut passed) = (*self, 0);
        while ahead.next().is_some_and(|record| cut.comes_after(record)) {
            (*self, passed) = (ahead, passed + 1);
        }
        passed
    }

    #[inline]
    fn after(mut self, count: usize) -> Self {
        (0..count).for_each(|_| _ = self.skip_one());
        self
    }

    /// Returns its name.
    #[inline]
    fn skip_one(&mut self) -> &'a [u8] {
        let name = packed::take(&mut self.0);
        self.0 = &self.0[1 + usize::from(self.0[0])..];
        name
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let name = packed::take(&mut self.0);
        let width = usize::from(self.0[0]);
        let number = ShortInteger::read(&self.0[1..], width);
        self.0 = &self.0[1 + width..];
        Some((name, if width == DOUBLE_WIDTH { f64::from_bits(number.cast_unsigned()) } else { number as f64 }))
    }
}

/// Whether a set of `len` members that has this name can be packed.
#[inline]
pub(super) fn fits(len: usize, name: &[u8], packing: &Packing) -> bool {
    len <= packing.zset_max_entries && name.len() <= packing.zset_max_value
}

/// `members` are in order.
pub(super) fn pack<'a>(members: impl ExactSizeIterator<Item = Scored<'a>>) -> Vec<u8> {
    let mut bytes = Varint::new(members.len() as u64).to_vec();
    for (name, score) in members {
        packed::push(&mut bytes, name);
        packed::push(&mut bytes, &encode(score));
    }
    bytes
}

#[inline]
pub(super) fn insert(set: &mut Edit<SortedSet>, gap: usize, member: Scored) {
    write_record(set, gap..gap, member);
    change_len(set, 1);
}

/// Rewrites the record at `old`, and moves it to `gap`, which is counted with the old record still in place.
#[inline]
pub(super) fn relocate(set: &mut Edit<SortedSet>, old: Range<usize>, gap: usize, member: Scored) {
    let size = write_record(set, old.clone(), member);
    if gap <= old.start {
        set.packed_mut()[gap..old.start + size].rotate_right(size);
    } else {
        set.packed_mut()[old.start..gap + size - old.len()].rotate_left(size);
    }
}

#[inline]
pub(super) fn remove(set: &mut Edit<SortedSet>, bytes: Range<usize>, count: usize) {
    set.splice(bytes, &[]);
    change_len(set, -count.cast_signed());
}

/// Returns its size.
#[inline]
fn write_record(set: &mut Edit<SortedSet>, over: Range<usize>, (name, score): Scored) -> usize {
    let (prefix, score) = (packed::prefix(name), encode(score));
    // A new key has no header yet.
    let header: &[u8] = if over.start == 0 { &[0] } else { &[] };
    set.splice(over, &[header, &prefix, name, &[score.len() as u8], &score]);
    prefix.len() + name.len() + 1 + score.len()
}

#[inline]
fn change_len(set: &mut Edit<SortedSet>, change: isize) {
    let small = Small::new(set.packed_mut());
    let (header, len) = (0..small.offset(small.records()), small.len.strict_add_signed(change));
    set.splice(header, &[&Varint::new(len as u64)]);
}

#[inline]
fn encode(score: f64) -> ShortInteger {
    let (whole, width) = (score as i64, ShortInteger::width_of(score as i64));
    if whole as f64 == score && width < DOUBLE_WIDTH {
        ShortInteger::with_width(whole, width)
    } else {
        ShortInteger::with_width(score.to_bits().cast_signed(), DOUBLE_WIDTH)
    }
}
