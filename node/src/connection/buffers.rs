//! A connection's two buffers. They grow with what really arrives, and give memory back when it is over.

use std::io;
use std::time::Instant;

use bytes::Bytes;
use picket_engine::journal::SHARED_FROM;
use picket_protocol::resp::Reply;
use picket_runtime::net::Stream;

use super::Traffic;
use crate::config::OutputLimit;

const SMALLEST_READ: usize = 1024;
/// A buffer keeps up to this much between requests.
const KEPT: usize = 128 * 1024;
/// The same while clients are short of memory.
const KEPT_WHEN_SCARCE: usize = 16 * 1024;
/// A larger buffer is not kept for its next use.
const HUGE: usize = 4 << 20;

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    /// Takes the place of `bytes`, with its capacity, while the log may hold a part of it.
    shared: Option<(Bytes, usize)>,
    /// The bytes before this have been dealt with.
    start: usize,
    /// Whether the last read filled the buffer, so that more probably waits.
    was_filled: bool,
    /// The most that it has held since the last trim.
    peak: usize,
}

impl Input {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.shared.as_ref().map_or(&self.bytes[..], |(bytes, _)| bytes)[self.start..]
    }

    pub fn memory(&self) -> usize {
        self.shared.as_ref().map_or(self.bytes.capacity(), |&(_, capacity)| capacity)
    }

    pub fn release(&mut self, count: usize) {
        self.start += count;
    }

    pub fn was_filled(&mut self) -> bool {
        self.was_filled = self.bytes.len() == self.bytes.capacity();
        self.was_filled
    }

    /// The buffer, if it may hold a request so large that the log should share it and not copy it.
    #[inline]
    pub fn share(&mut self) -> Option<Bytes> {
        if self.bytes.len() >= self.start + SHARED_FROM {
            let capacity = self.bytes.capacity();
            self.shared = Some((std::mem::take(&mut self.bytes).into(), capacity));
        }
        self.shared.as_ref().map(|(bytes, _)| bytes.clone())
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes.len() < self.bytes.capacity()
    }

    /// How many bytes [`make_room`](Self::make_room) may have to copy to a new allocation.
    #[inline]
    pub fn next_growth(&self) -> usize {
        if self.has_room() { 0 } else { self.bytes.len() }
    }

    /// Makes room for a read. `missing` says how many bytes the word that is arriving lacks, if one is.
    #[inline]
    pub fn make_room(&mut self, missing: impl FnOnce(&[u8]) -> Option<usize>) {
        let wanted = if std::mem::take(&mut self.was_filled) { (2 * self.bytes.capacity()).min(KEPT / 2) } else { 0 };
        let (len, free) = (self.bytes.len(), self.bytes.capacity() - self.bytes.len());
        if len <= KEPT {
            self.bytes.reserve(wanted.max(SMALLEST_READ / 2));
        } else if free == 0 {
            // It doubles, but not far past the end of a large value. An eighth keeps many of those from being quadratic.
            let step = missing(self.bytes()).map_or(len, |missing| (missing + SMALLEST_READ).clamp(len / 8, len));
            self.bytes.reserve_exact(step);
        }
    }

    /// To read into, after [`make_room`](Self::make_room).
    pub fn room(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Gives back what it has not needed since the last call.
    pub fn trim(&mut self) {
        self.drop_released();
        trim(&mut self.bytes, std::mem::take(&mut self.peak));
    }

    pub fn shrink_if_empty(&mut self) {
        shrink_if_empty(&mut self.bytes);
    }

    /// Takes the buffer back from the log, and drops what has been dealt with. It comes before any look at its room.
    #[inline]
    pub fn drop_released(&mut self) {
        if let Some((shared, _)) = self.shared.take() {
            self.bytes = match shared.is_unique() {
                true => shared.into(),
                false => shared[std::mem::take(&mut self.start)..].to_vec(),
            };
        }
        if self.start >= self.bytes.len() - self.start && self.start > 0 {
            let used = self.bytes.len();
            self.peak = self.peak.max(used);
            self.bytes.drain(..std::mem::take(&mut self.start));
            shrink_if_oversized(&mut self.bytes, used);
        }
    }
}

#[derive(Default)]
pub struct Output {
    pub reply: Reply,
    sent: usize,
    over_soft_limit_since: Option<Instant>,
    /// The most that it has held since the last trim.
    peak: usize,
}

impl Output {
    pub fn new(reply: Reply) -> Self {
        Self { reply, ..Self::default() }
    }

    /// Adds a reply that was made elsewhere, and so can no longer be refused.
    pub fn add(&mut self, reply: &Reply) {
        self.reply.bytes.extend_from_slice(&reply.bytes);
    }

    pub fn unsent(&self) -> usize {
        self.reply.bytes.len() - self.sent
    }

    pub fn memory(&self) -> usize {
        self.reply.bytes.capacity()
    }

    /// By how much the next few replies may enlarge it.
    pub fn next_growth(&self) -> usize {
        if self.memory() - self.reply.bytes.len() < 2 * KEPT { self.memory() } else { 0 }
    }

    /// After a batch that found `unsent_before` bytes. A buffer grows by doubling, and the room behind a large reply
    /// would count against its client. Many small replies keep that room, or adding them would be quadratic.
    #[inline]
    pub fn fit_large_reply(&mut self, unsent_before: usize) {
        let added = self.unsent().saturating_sub(unsent_before);
        if added > HUGE && added >= self.reply.bytes.len() / 2 {
            self.reply.bytes.shrink_to(self.reply.bytes.len() + KEPT);
        }
    }

    /// Writes what the socket takes without waiting, and returns how much that was.
    pub fn send_some(&mut self, socket: &Stream, traffic: &Traffic) -> io::Result<usize> {
        if self.unsent() == 0 {
            return Ok(0);
        }
        let count = match socket.try_write(&[io::IoSlice::new(&self.reply.bytes[self.sent..])]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            written => written?,
        };
        self.sent += count;
        traffic.count_output(count);
        if self.sent >= self.unsent() {
            let used = self.reply.bytes.len();
            self.peak = self.peak.max(used);
            self.reply.bytes.drain(..std::mem::take(&mut self.sent));
            shrink_if_oversized(&mut self.reply.bytes, used);
        }
        Ok(count)
    }

    /// Gives back what it has not needed since the last call.
    pub fn trim(&mut self) {
        trim(&mut self.reply.bytes, std::mem::take(&mut self.peak));
    }

    pub fn shrink_if_empty(&mut self) {
        shrink_if_empty(&mut self.reply.bytes);
    }

    pub fn note_drained(&mut self) {
        self.over_soft_limit_since = None;
    }

    pub fn is_over(&mut self, limit: OutputLimit) -> bool {
        let passes = |bytes: usize| bytes != 0 && self.unsent() > bytes;
        let (passes_hard, passes_soft) = (passes(limit.hard), passes(limit.soft));
        self.over_soft_limit_since = passes_soft.then(|| self.over_soft_limit_since.unwrap_or_else(Instant::now));
        passes_hard || self.over_soft_limit_since.is_some_and(|since| since.elapsed() > limit.soft_for)
    }
}

/// A buffer that was far larger than its last use needed is cut down, and a huge one in any case.
fn shrink_if_oversized(buffer: &mut Vec<u8>, used: usize) {
    if buffer.capacity() > HUGE || buffer.capacity() > KEPT.max(8 * used) {
        buffer.shrink_to(KEPT);
    }
}

fn shrink_if_empty(buffer: &mut Vec<u8>) {
    if buffer.is_empty() {
        buffer.shrink_to(KEPT_WHEN_SCARCE);
    }
}

fn trim(buffer: &mut Vec<u8>, peak: usize) {
    let needed = peak.max(buffer.len());
    if buffer.capacity() > 4 * needed {
        // A new allocation, since a few bytes that are cut down in place can keep a page.
        *buffer = buffer.to_vec();
    }
}
