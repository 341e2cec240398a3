//! The front of a [`Reply`](super::Reply) that is not one buffer: bytes that it shares, and placeholders.

use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

/// Bytes that several replies can hold without a copy.
#[derive(Clone)]
pub struct SharedBytes {
    /// `Bytes` does not say how many hold it, and this does.
    buffer: Arc<Bytes>,
    range: Range<usize>,
}

impl SharedBytes {
    /// This holder's part of the buffer's memory. The parts add up to the whole, so a server that counts them neither
    /// evicts clients for copies that do not exist, nor overlooks a buffer that one slow client keeps alive.
    fn memory(&self) -> usize {
        self.buffer.len() / Arc::strong_count(&self.buffer)
    }

    fn split_off(&mut self, at: usize) -> Self {
        let range = self.range.start + at..self.range.end;
        self.range.end = range.start;
        Self { buffer: self.buffer.clone(), range }
    }
}

impl From<Bytes> for SharedBytes {
    fn from(bytes: Bytes) -> Self {
        Self { range: 0..bytes.len(), buffer: Arc::new(bytes) }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes.into_boxed_slice()).into()
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

/// The place of an answer that is not known yet. Nothing behind it can be sent until it is
/// [filled](super::Reply::fill).
#[must_use]
pub struct Placeholder(u64);

pub(super) enum Segment {
    Bytes(SharedBytes),
    Placeholder(u64),
}

impl Segment {
    fn bytes(&self) -> Option<&SharedBytes> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Placeholder(_) => None,
        }
    }

    fn len(&self) -> usize {
        self.bytes().map_or(0, |bytes| bytes.len())
    }
}

/// Most replies never have a segment, so this is small and allocates nothing until the first.
#[derive(Default)]
pub(super) struct Segments {
    #[allow(clippy::box_collection)]
    queue: Option<Box<VecDeque<Segment>>>,
    /// In bytes.
    len: usize,
}

impl Segments {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no segment, not even a placeholder.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| queue.is_empty())
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.queue.as_deref().map_or(0, memory_of)
    }

    /// The bytes before the first placeholder.
    pub fn ready(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map_while(|segment| segment.bytes().map(Deref::deref))
    }

    pub fn has_placeholder(&self) -> bool {
        self.iter().any(|segment| segment.bytes().is_none())
    }

    pub fn push(&mut self, bytes: SharedBytes) {
        if !bytes.is_empty() {
            self.len += bytes.len();
            self.queue().push_back(Segment::Bytes(bytes));
        }
    }

    pub fn push_placeholder(&mut self) -> Placeholder {
        // Segments move from one reply to another, so no reply can number them.
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        self.queue().push_back(Segment::Placeholder(id));
        Placeholder(id)
    }

    /// Removes a placeholder, and returns the segments that were behind it.
    pub fn split_at_placeholder(&mut self, Placeholder(id): Placeholder) -> Option<Self> {
        let queue = self.queue.as_mut()?;
        let index = queue.iter().rposition(|segment| matches!(segment, Segment::Placeholder(its) if *its == id))?;
        let behind = self.split_before(index + 1);
        self.queue().pop_back();
        Some(behind)
    }

    /// Keeps `len` bytes and the placeholders right behind them, and returns the rest.
    pub fn split_off(&mut self, len: usize) -> Self {
        let queue = self.queue();
        let mut left = len;
        let mut index = 0;
        while let Some(segment) = queue.get(index).filter(|segment| segment.len() <= left) {
            left -= segment.len();
            index += 1;
        }
        if left > 0
            && let Some(Segment::Bytes(straddling)) = queue.get_mut(index)
        {
            let rest = straddling.split_off(left);
            index += 1;
            queue.insert(index, Segment::Bytes(rest));
        }
        self.split_before(index)
    }

    pub fn append(&mut self, other: &mut Self) {
        if !other.is_empty() {
            self.len += std::mem::take(&mut other.len);
            self.queue().append(other.queue());
        }
    }

    /// Drops the first `count` bytes, which are [ready](Self::ready).
    pub fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while count > 0 {
            let Some(Segment::Bytes(first)) = self.queue().front_mut() else { panic!("only ready bytes can be sent") };
            let step = count.min(first.len());
            first.range.start += step;
            count -= step;
            if first.is_empty() {
                self.queue().pop_front();
            }
        }
    }

    pub fn free_if_empty(&mut self) {
        if self.is_empty() {
            self.queue = None;
        }
    }

    fn split_before(&mut self, index: usize) -> Self {
        let behind = self.queue().split_off(index);
        let len = behind.iter().map(Segment::len).sum();
        self.len -= len;
        Self { queue: (!behind.is_empty()).then(|| Box::new(behind)), len }
    }

    fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.queue.iter().flat_map(|queue| queue.iter())
    }

    fn queue(&mut self) -> &mut VecDeque<Segment> {
        self.queue.get_or_insert_default()
    }
}

#[inline(never)]
fn memory_of(queue: &VecDeque<Segment>) -> usize {
    let bytes: usize = queue.iter().filter_map(Segment::bytes).map(SharedBytes::memory).sum();
    bytes + queue.capacity() * size_of::<Segment>()
}
