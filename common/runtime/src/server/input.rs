//! What a client has sent, and the server has not yet dealt with.

use bytes::Bytes;

use super::buffer::{KEPT, KEPT_WHEN_SCARCE, is_oversized, is_underused};

const SMALLEST_READ: usize = 1024;

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    /// Takes the place of `bytes` while others may hold a part of it.
    shared: Option<SharedBuffer>,
    /// The bytes before this have been dealt with.
    start: usize,
    /// Whether the last read filled the buffer, so that the next should be larger.
    was_filled: bool,
    /// The most that it has held since the last trim.
    peak: usize,
}

struct SharedBuffer {
    bytes: Bytes,
    capacity: usize,
}

impl Input {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.shared.as_ref().map_or(&self.bytes[..], |shared| &shared.bytes)[self.start..]
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.shared.as_ref().map_or(self.bytes.capacity(), |shared| shared.capacity)
    }

    #[inline]
    pub(super) fn release(&mut self, count: usize) {
        self.start += count;
    }

    /// Whether the buffer is full, so that more probably waits in the socket.
    #[inline]
    pub fn is_full(&self) -> bool {
        !self.has_room()
    }

    /// To be called after each read.
    #[inline]
    pub(super) fn note_read(&mut self) {
        self.was_filled = self.is_full();
    }

    /// The buffer, if it may hold a request of `least` bytes, for one who would keep that request without a copy.
    #[inline]
    pub fn share(&mut self, least: usize) -> Option<Bytes> {
        if self.bytes.len() >= self.start + least {
            let capacity = self.bytes.capacity();
            self.shared = Some(SharedBuffer { bytes: std::mem::take(&mut self.bytes).into(), capacity });
        }
        self.shared.as_ref().map(|shared| shared.bytes.clone())
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.bytes.len() < self.bytes.capacity()
    }

    /// How many bytes making room for a read may have to copy to a new allocation.
    #[inline]
    pub fn next_growth(&self) -> usize {
        if self.has_room() { 0 } else { self.bytes.len() }
    }

    /// Makes room for a read. `missing` says how many bytes the word that is arriving lacks, if one is.
    #[inline]
    pub(super) fn make_room(&mut self, missing: impl FnOnce(&[u8]) -> Option<usize>) {
        let wanted = if std::mem::take(&mut self.was_filled) { (2 * self.bytes.capacity()).min(KEPT / 2) } else { 0 };
        let len = self.bytes.len();
        if len <= KEPT {
            self.bytes.reserve(wanted.max(SMALLEST_READ / 2));
        } else if self.is_full() {
            // It doubles, but not far past the end of a large value. An eighth keeps many of those from being quadratic.
            let step = missing(self.bytes()).map_or(len, |missing| (missing + SMALLEST_READ).clamp(len / 8, len));
            self.bytes.reserve_exact(step);
        }
    }

    /// To read into, after [`make_room`](Self::make_room).
    #[inline]
    pub(super) fn room(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Gives back what it has not needed since the last call.
    pub(super) fn trim(&mut self) {
        self.drop_released();
        if is_underused(self.bytes.capacity(), std::mem::take(&mut self.peak).max(self.bytes.len())) {
            // A new allocation, since a few bytes that are cut down in place can keep a page.
            self.bytes = self.bytes.to_vec();
        }
    }

    pub(super) fn shrink_if_empty(&mut self) {
        if self.bytes.is_empty() {
            self.bytes.shrink_to(KEPT_WHEN_SCARCE);
        }
    }

    /// Takes back a buffer that was shared, and drops what has been dealt with. It comes before any look at its room.
    #[inline]
    pub fn drop_released(&mut self) {
        if let Some(SharedBuffer { bytes: shared, .. }) = self.shared.take() {
            self.bytes = match shared.is_unique() {
                true => shared.into(),
                false => shared[std::mem::take(&mut self.start)..].to_vec(),
            };
        }
        if self.start >= self.bytes.len() - self.start && self.start > 0 {
            let used = self.bytes.len();
            self.peak = self.peak.max(used);
            self.bytes.drain(..std::mem::take(&mut self.start));
            if is_oversized(self.bytes.capacity(), used) {
                self.bytes.shrink_to(KEPT);
            }
        }
    }
}
