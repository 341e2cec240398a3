//! A value as it was read, whatever its encoding. It borrows from the reader's reused buffers.
//!
//! Collections are never empty and scores are never NaN. A damaged payload can still repeat a
//! member or a field, which whoever builds a set from them will notice at no cost.

use std::slice;

use crate::BlobType;

#[derive(Debug)]
pub struct Key<'a> {
    pub db: u64,
    pub name: &'a [u8],
    /// In Unix milliseconds, at most `i64::MAX`. It may have passed.
    pub deadline: Option<u64>,
    pub value: Value<'a>,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    String(&'a [u8]),
    List(Elements<'a>),
    Set(Elements<'a>),
    SortedSet(Members<'a>),
    Hash(Fields<'a>),
    Stream(Stream<'a>),
    Bloom(Bloom<'a>),
    Blob(Blob<'a>),
}

impl Value<'_> {
    /// Whether Redis and Valkey cannot load it.
    pub fn is_pickets_own(&self) -> bool {
        matches!(self, Self::Bloom(_) | Self::Blob(_))
    }
}

/// A value whose bytes only its type understands. It is cut into pieces as a string is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blob<'a> {
    pub blob_type: BlobType,
    pub bytes: &'a [u8],
}

/// Byte strings laid end to end. Integers appear as their decimal text.
#[derive(Clone, Debug)]
pub struct Elements<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) start: usize,
    pub(crate) ends: &'a [usize],
}

impl<'a> Elements<'a> {
    /// Takes the next `count` elements as a run of their own.
    fn split_off_front(&mut self, count: usize) -> Self {
        let (front, rest) = self.ends.split_at(count);
        let taken = Self { ends: front, ..*self };
        self.start = front.last().copied().unwrap_or(self.start);
        self.ends = rest;
        taken
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let end = *self.ends.split_off_first()?;
        Some(&self.bytes[std::mem::replace(&mut self.start, end)..end])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.ends.len(), Some(self.ends.len()))
    }
}

impl ExactSizeIterator for Elements<'_> {}

/// Names, each with its value.
#[derive(Clone, Debug)]
pub struct Pairs<'a>(pub(crate) Elements<'a>);

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().zip(self.0.next())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len() / 2, Some(self.0.len() / 2))
    }
}

impl ExactSizeIterator for Pairs<'_> {}

/// The members of a sorted set with their scores, in no particular order.
pub type Members<'a> = std::iter::Zip<Elements<'a>, std::iter::Copied<slice::Iter<'a, f64>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// In Unix milliseconds. It may have passed.
    pub deadline: Option<u64>,
}

impl Field<'_> {
    /// The latest that Redis allows, in the year 4199. Valkey's later ones are read as this.
    pub const LAST_DEADLINE: u64 = (1 << 46) - 1;
}

/// The fields of a hash.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    pub(crate) pairs: Pairs<'a>,
    /// One a field, or none at all.
    pub(crate) deadlines: slice::Iter<'a, Option<u64>>,
}

impl Fields<'_> {
    pub fn earliest_deadline(&self) -> Option<u64> {
        self.deadlines.clone().flatten().min().copied()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (name, value) = self.pairs.next()?;
        Some(Field { name, value, deadline: self.deadlines.next().copied().flatten() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.pairs.size_hint()
    }
}

impl ExactSizeIterator for Fields<'_> {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    pub const MIN: Self = Self { ms: 0, seq: 0 };
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<Self> {
        self.to_bits().checked_add(1).map(Self::from_bits)
    }

    pub fn previous(self) -> Option<Self> {
        self.to_bits().checked_sub(1).map(Self::from_bits)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u128) -> Self {
        Self { ms: (bits >> 64) as u64, seq: bits as u64 }
    }

    #[inline]
    fn to_bits(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }
}

#[derive(Clone, Debug)]
pub struct Stream<'a> {
    /// In rising order of id, none past `summary.last_id`. There may be none.
    pub entries: StreamEntries<'a>,
    pub summary: StreamSummary,
    /// No two have the same name.
    pub groups: &'a [Group],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamSummary {
    pub length: u64,
    /// Of the oldest entry that is left, or zero.
    pub first_id: StreamId,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

impl StreamSummary {
    /// How many of all the entries ever added lie up to `id`, where that can be told without counting.
    pub fn position(&self, id: StreamId) -> Option<u64> {
        if id == self.last_id || self.length == 0 && id < self.last_id {
            return Some(self.entries_added);
        }
        let is_at_whole_start = self.max_deleted_id < self.first_id && id <= self.first_id;
        let is_before_gap = id != StreamId::MIN && id < self.max_deleted_id;
        (is_at_whole_start && !is_before_gap).then(|| self.entries_added - self.length + u64::from(id == self.first_id))
    }
}

/// The entries of a stream, each with at least one field.
#[derive(Clone, Debug)]
pub struct StreamEntries<'a> {
    /// Each entry's id and its number of fields.
    pub(crate) heads: slice::Iter<'a, (StreamId, usize)>,
    pub(crate) elements: Elements<'a>,
}

impl<'a> Iterator for StreamEntries<'a> {
    type Item = (StreamId, Pairs<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let &(id, fields) = self.heads.next()?;
        Some((id, Pairs(self.elements.split_off_front(2 * fields))))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.heads.size_hint()
    }
}

impl ExactSizeIterator for StreamEntries<'_> {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: Vec<u8>,
    pub last_delivered: StreamId,
    /// `None` when it is unknown.
    pub entries_read: Option<u64>,
    /// In rising order of id. Each belongs to exactly one consumer.
    pub pending: Vec<PendingEntry>,
    /// No two have the same name.
    pub consumers: Vec<Consumer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingEntry {
    pub id: StreamId,
    /// In Unix milliseconds.
    pub delivered_at: u64,
    pub deliveries: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumer {
    pub name: Vec<u8>,
    /// Its last attempt to read or claim, in Unix milliseconds.
    pub seen_at: u64,
    /// Its last successful one, if any.
    pub active_at: Option<u64>,
    /// Its share of the group's pending entries.
    pub pending: Vec<StreamId>,
}

/// A scalable Bloom filter. Its numbers are as they were read, so the filter must check them.
#[derive(Clone, Debug, PartialEq)]
pub struct Bloom<'a> {
    /// How many times larger each layer is than the one before; 0 if the filter does not scale.
    pub expansion: u64,
    /// At least one.
    pub layers: Vec<BloomLayer<'a>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BloomLayer<'a> {
    pub capacity: u64,
    pub items: u64,
    pub hashes: u64,
    pub error_rate: f64,
    pub bits: &'a [u8],
}
