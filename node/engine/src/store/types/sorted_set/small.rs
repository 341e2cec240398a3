//! The packed form of a sorted set: the number of members as a varint, then a [`Run`] of their records in order.
//!
//! A record is the width of its score, the score, and the name. A score is a short integer if it can be, and else the
//! eight bytes of its double.

use std::ops::Range;

use super::SortedSet;
use crate::settings::Packing;
use crate::store::keyspace::Edit;
use crate::structures::deque::Run;
use crate::structures::packed::{self, Varint};
use crate::structures::score_index::{Cut, Direction, Scored};
use crate::structures::short_integer::ShortInteger;

const DOUBLE_WIDTH: usize = size_of::<f64>();

/// A set's records, or the last of them.
#[derive(Clone)]
pub(super) struct Small<'a> {
    run: Run<'a>,
    /// That of the whole value.
    size: usize,
}

pub(super) struct Found {
    pub rank: usize,
    pub score: f64,
    pub bytes: Range<usize>,
}

impl<'a> Small<'a> {
    #[inline]
    pub fn new(mut bytes: &'a [u8]) -> Self {
        let size = bytes.len();
        let len = if bytes.is_empty() { 0 } else { packed::take_number(&mut bytes) as usize };
        Self { run: Run { len, bytes }, size }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.run.len
    }

    /// Where the first record stands.
    #[inline]
    pub fn offset(&self) -> usize {
        self.size - self.run.bytes.len()
    }

    #[inline]
    pub fn range(&self, ranks: Range<usize>, order: Direction) -> Records<'a> {
        let run = match order {
            Direction::Rising => self.run.starting_at(ranks.start),
            Direction::Falling => self.run.split_at(ranks.end, self.run.offset(ranks.end)).0,
        };
        Records { run, left: ranks.len(), order }
    }

    #[inline]
    pub fn find(mut self, name: &[u8]) -> Option<Found> {
        for rank in 0..self.count() {
            let start = self.offset();
            let record = self.run.next()?;
            if packed::same(&record[1 + usize::from(record[0])..], name) {
                return Some(Found { rank, score: decode(record).1, bytes: start..self.offset() });
            }
        }
        None
    }

    /// Leaves out the records before `cut`, and says how many they were.
    #[inline]
    pub fn skip_to(&mut self, cut: Cut) -> usize {
        let mut ahead = self.run.clone();
        let count = self.count();
        while ahead.next().is_some_and(|record| cut.comes_after(decode(record))) {
            self.run = ahead.clone();
        }
        count - self.count()
    }

    pub fn bytes_of(&self, ranks: &Range<usize>) -> Range<usize> {
        let span = self.run.span(ranks);
        self.offset() + span.start..self.offset() + span.end
    }
}

pub struct Records<'a> {
    run: Run<'a>,
    left: usize,
    order: Direction,
}

impl<'a> Iterator for Records<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        self.left = self.left.checked_sub(1)?;
        if self.order == Direction::Rising { self.run.next() } else { self.run.next_back() }.map(decode)
    }
}

/// Whether a set of `count` members that has this name can be packed.
#[inline]
pub(super) fn fits(count: usize, name: &[u8], packing: &Packing) -> bool {
    count <= packing.zset_max_entries && name.len() <= packing.zset_max_value
}

/// `members` are in order.
pub(super) fn pack<'a>(members: impl ExactSizeIterator<Item = Scored<'a>>) -> Vec<u8> {
    let mut bytes = Varint::new(members.len() as u64).to_vec();
    members.for_each(|member| encode(member, |parts| parts.iter().for_each(|part| bytes.extend_from_slice(part))));
    bytes
}

#[inline]
pub(super) fn insert(set: &mut Edit<SortedSet>, gap: usize, member: Scored) {
    if gap == 0 {
        return set.splice(0..0, &[&pack([member].into_iter())]);
    }
    encode(member, |parts| set.splice(gap..gap, parts));
    change_count(set, 1);
}

/// Rewrites the record at `old`, and moves it to `gap`, which is counted with the old record still in place.
#[inline]
pub(super) fn relocate(set: &mut Edit<SortedSet>, old: Range<usize>, gap: usize, member: Scored) {
    let size = encode(member, |parts| {
        set.splice(old.clone(), parts);
        parts.iter().map(|part| part.len()).sum()
    });
    if gap <= old.start {
        set.packed_mut()[gap..old.start + size].rotate_right(size);
    } else {
        set.packed_mut()[old.start..gap + size - old.len()].rotate_left(size);
    }
}

#[inline]
pub(super) fn remove(set: &mut Edit<SortedSet>, bytes: Range<usize>, count: usize) {
    set.splice(bytes, &[]);
    change_count(set, -count.cast_signed());
}

#[inline]
fn change_count(set: &mut Edit<SortedSet>, change: isize) {
    let small = Small::new(set.packed_mut());
    let header = 0..small.offset();
    let count = small.count().strict_add_signed(change);
    set.splice(header, &[&Varint::new(count as u64)]);
}

/// Shows `write` the parts of a record, framed for a run.
#[inline]
fn encode<R>((name, score): Scored, write: impl FnOnce(&[&[u8]]) -> R) -> R {
    let whole = score as i64;
    let width = ShortInteger::width_of(score as i64);
    let score = if whole as f64 == score && width < DOUBLE_WIDTH {
        ShortInteger::with_width(whole, width)
    } else {
        ShortInteger::with_width(score.to_bits().cast_signed(), DOUBLE_WIDTH)
    };
    let length = Varint::new((1 + score.len() + name.len()) as u64);
    write(&[&length, &[score.len() as u8], &score, name, &length.reversed()])
}

#[inline]
fn decode(record: &[u8]) -> Scored<'_> {
    let width = usize::from(record[0]);
    let rest = &record[1..];
    let number = ShortInteger::read(rest, width);
    (&rest[width..], if width == DOUBLE_WIDTH { f64::from_bits(number.cast_unsigned()) } else { number as f64 })
}
