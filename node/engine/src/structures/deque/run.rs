//! Strings laid end to end with their length on both sides, so that they can be walked from either end.

use std::ops::Range;

use crate::structures::packed::{self, Varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Left,
    Right,
}

impl End {
    /// The indexes of the `count` elements at this end, or of all `len` if there are no more.
    #[inline]
    pub fn range(self, count: usize, len: usize) -> Range<usize> {
        match self {
            Self::Left => 0..count.min(len),
            Self::Right => len.saturating_sub(count)..len,
        }
    }
}

/// An element on its way into a run.
pub struct Framed<'a> {
    length: Varint,
    element: &'a [u8],
    reversed_length: Varint,
}

impl<'a> Framed<'a> {
    #[inline(always)]
    pub fn new(element: &'a [u8]) -> Self {
        let length = packed::prefix(element);
        Self { length, element, reversed_length: length.reversed() }
    }

    #[inline]
    pub fn parts(&self) -> [&[u8]; 3] {
        [&self.length, self.element, &self.reversed_length]
    }

    #[inline]
    pub fn size(&self) -> usize {
        2 * self.length.len() + self.element.len()
    }

    /// `room` is of this element's size.
    #[inline]
    pub(super) fn write_to(&self, room: &mut [u8]) {
        match (&*self.length, room) {
            (&[length], [first, middle @ .., last]) => {
                *first = length;
                *last = length;
                middle.copy_from_slice(self.element);
            }
            (_, mut room) => packed::fill(&mut room, &self.parts()),
        }
    }
}

/// Adds the element that `write` appends to the bytes of a run.
#[inline]
pub fn append(run: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = run.len();
    run.push(0);
    write(run);
    let length = packed::prefix(&run[start + 1..]);
    if let [short] = *length {
        run[start] = short;
        run.push(short);
    } else {
        run.splice(start..=start, length.iter().copied());
        run.extend_from_slice(&length.reversed());
    }
}

/// As an iterator it gives up its elements.
#[derive(Clone, Default)]
pub struct Run<'a> {
    pub len: usize,
    pub bytes: &'a [u8],
}

impl Run<'_> {
    /// Where the element at `index` starts, found from the nearer end.
    #[inline]
    pub fn offset(&self, index: usize) -> usize {
        let mut rest = self.clone();
        if index <= self.len / 2 {
            (0..index).for_each(|_| _ = rest.next());
            self.bytes.len() - rest.bytes.len()
        } else {
            (index..self.len).for_each(|_| _ = rest.next_back());
            rest.bytes.len()
        }
    }

    #[inline]
    pub fn span(&self, indexes: &Range<usize>) -> Range<usize> {
        let start = self.offset(indexes.start);
        let rest = Run { len: self.len - indexes.start, bytes: &self.bytes[start..] };
        start..start + rest.offset(indexes.len())
    }

    #[inline]
    pub fn starting_at(&self, index: usize) -> Self {
        self.split_at(index, self.offset(index)).1
    }

    /// The element at `index` starts at `offset`.
    #[inline]
    pub fn split_at(&self, index: usize, offset: usize) -> (Self, Self) {
        let (before, after) = self.bytes.split_at(offset);
        (Self { len: index, bytes: before }, Self { len: self.len - index, bytes: after })
    }

    /// Leaves out up to `most` copies of `element`, those nearest to `end`. If there are any, it says how many, and
    /// gives the bytes that are left.
    pub fn without(&self, element: &[u8], end: End, most: usize) -> Option<(usize, Vec<u8>)> {
        let copies = self.clone().filter(|candidate| packed::same(candidate, element)).count();
        let doomed = Some(end.range(most, copies)).filter(|doomed| !doomed.is_empty())?;
        let size = Framed::new(element).size();
        let mut kept = Vec::with_capacity(self.bytes.len() - doomed.len() * size);
        let mut rest = self.clone();
        let mut kept_to = 0;
        for copy in 0..doomed.end {
            rest.find(|candidate| packed::same(candidate, element));
            if copy >= doomed.start {
                let copy_end = self.bytes.len() - rest.bytes.len();
                kept.extend_from_slice(&self.bytes[kept_to..copy_end - size]);
                kept_to = copy_end;
            }
        }
        kept.extend_from_slice(&self.bytes[kept_to..]);
        Some((doomed.len(), kept))
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.len = self.len.checked_sub(1)?;
        let before = self.bytes.len();
        let element = packed::take(&mut self.bytes);
        self.bytes = &self.bytes[before - self.bytes.len() - element.len()..];
        Some(element)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Run<'_> {}

impl<'a> DoubleEndedIterator for Run<'a> {
    #[inline]
    fn next_back(&mut self) -> Option<&'a [u8]> {
        self.len = self.len.checked_sub(1)?;
        let mut backwards = self.bytes.iter().rev();
        let size = Varint::read(&mut backwards) as usize;
        let end = backwards.len();
        let length_size = self.bytes.len() - backwards.len();
        let element = &self.bytes[end - size..end];
        self.bytes = &self.bytes[..end - size - length_size];
        Some(element)
    }
}
