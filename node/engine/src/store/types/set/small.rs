//! The packed form of a set: a header, then integers of one width in rising order, or else a run of strings.
//!
//! The header is a varint: eight times the number of members, plus the integers' width in bytes less one. A width of
//! one stands for strings.

use std::ops::Range;

use picket_protocol::resp::parse_integer;

use super::Member;
use crate::settings::Packing;
use crate::structures::packed::{self, Varint};
use crate::structures::short_integer::ShortInteger;

const STRINGS: usize = 1;

#[derive(Clone, Copy)]
pub(super) struct Small<'a> {
    pub len: usize,
    width: usize,
    body_at: usize,
    body: &'a [u8],
}

/// `None` if the members are too many or too long.
pub(super) fn pack(members: &[Member], packing: &Packing) -> Option<Vec<u8>> {
    if members.len() <= packing.set_max_intset_entries
        && let Some(mut numbers) = members.iter().map(|member| parse_integer(member)).collect::<Option<Vec<_>>>()
    {
        numbers.sort_unstable();
        return Some(pack_integers(&numbers));
    }
    if members.len() > packing.set_max_entries || members.iter().any(|member| member.len() > packing.set_max_value) {
        return None;
    }
    let mut bytes = header(members.len(), STRINGS).to_vec();
    members.iter().for_each(|member| packed::push(&mut bytes, member));
    Some(bytes)
}

/// `numbers` are in rising order.
pub(super) fn pack_integers(numbers: &[i64]) -> Vec<u8> {
    let extremes = numbers.first().into_iter().chain(numbers.last());
    let width = extremes.map(|&number| ShortInteger::width_of(number)).fold(2, usize::max);
    let mut bytes = header(numbers.len(), width).to_vec();
    bytes.reserve(numbers.len() * width + size_of::<i64>());
    for number in numbers {
        // Copying a whole word and taking some back is quicker than copying a varying length.
        bytes.extend_from_slice(&number.to_le_bytes());
        bytes.truncate(bytes.len() + width - size_of::<i64>());
    }
    bytes
}

#[inline]
fn header(len: usize, width: usize) -> Varint {
    Varint::new((len << 3 | (width - 1)) as u64)
}

impl<'a> Small<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut body = bytes;
        let header = if bytes.is_empty() { 0 } else { packed::take_number(&mut body) as usize };
        Self { len: header >> 3, width: (header & 7) + 1, body_at: bytes.len() - body.len(), body }
    }

    #[inline]
    pub fn holds_integers(self) -> bool {
        self.width != STRINGS
    }

    /// Where the header stands, and what it should be for `len` members.
    #[inline]
    pub fn header_for(self, len: usize) -> (Range<usize>, Varint) {
        (0..self.body_at, header(len, self.width))
    }

    #[inline]
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let strings = if self.holds_integers() { &[] } else { self.body };
        self.integers().map(Member::from).chain(packed::strings(strings).map(Member::Text))
    }

    /// None in a set of strings.
    #[inline]
    pub fn integers(self) -> impl Iterator<Item = i64> {
        (0..if self.holds_integers() { self.len } else { 0 }).map(move |index| self.integer_at(index))
    }

    pub fn member_at(self, index: usize) -> Option<Member<'a>> {
        if self.holds_integers() {
            (index < self.len).then(|| self.integer_at(index).into())
        } else {
            packed::strings(self.body).nth(index).map(Member::Text)
        }
    }

    /// The member's bytes; or else where it would go, unless the set would have to change its form.
    #[inline]
    pub fn find(self, member: &[u8]) -> Result<Range<usize>, Option<usize>> {
        if !self.holds_integers() {
            let found = packed::find(self.body, member);
            let takes_it = || self.len > 0 || parse_integer(member).is_none();
            return found
                .map(|range| self.body_at + range.start..self.body_at + range.end)
                .ok_or_else(|| takes_it().then_some(self.body_at + self.body.len()));
        }
        let number =
            parse_integer(member).filter(|&number| ShortInteger::width_of(number) <= self.width).ok_or(None)?;
        let index = self.count_below(number);
        let at = self.body_at + index * self.width;
        if index < self.len && self.integer_at(index) == number { Ok(at..at + self.width) } else { Err(Some(at)) }
    }

    #[inline]
    pub fn has_room(self, member: &[u8], packing: &Packing) -> bool {
        if self.holds_integers() {
            self.len < packing.set_max_intset_entries
        } else {
            self.len < packing.set_max_entries && member.len() <= packing.set_max_value
        }
    }

    /// `None` in a set of strings.
    #[inline]
    pub fn as_integer(self, member: &[u8]) -> Option<ShortInteger> {
        let number = self.holds_integers().then(|| parse_integer(member)).flatten()?;
        Some(ShortInteger::with_width(number, self.width))
    }

    #[inline]
    fn count_below(self, number: i64) -> usize {
        let mut low = 0;
        let mut span = self.len;
        while span > 0 {
            let half = span / 2;
            low += usize::from(self.integer_at(low + half) < number) * (span - half);
            span = half;
        }
        low
    }

    #[inline]
    pub fn integer_at(self, index: usize) -> i64 {
        ShortInteger::read(&self.body[index * self.width..], self.width)
    }
}
