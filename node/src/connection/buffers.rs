//! A connection's two buffers. They grow with what really arrives, and give memory back when it is over.

use std::io;
use std::time::Instant;

use picket_protocol::net::Stream;
use picket_protocol::resp::Reply;

use super::Traffic;
use crate::config::OutputLimit;

const SMALLEST_READ: usize = 1024;
/// A buffer keeps up to this much between requests.
const KEPT: usize = 128 * 1024;

pub struct Input {
    bytes: Vec<u8>,
    /// The bytes before this have been dealt with.
    start: usize,
    /// Whether the last read filled the buffer, so that more probably waits.
    was_filled: bool,
}

impl Input {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0, was_filled: false }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn release(&mut self, count: usize) {
        self.start += count;
    }

    pub fn was_filled(&mut self) -> bool {
        self.was_filled = self.bytes.len() == self.bytes.capacity();
        self.was_filled
    }

    /// The buffer, with room for a read.
    pub fn room(&mut self) -> &mut Vec<u8> {
        if self.start >= self.bytes.len() - self.start && self.start > 0 {
            let used = self.bytes.len();
            self.bytes.drain(..std::mem::take(&mut self.start));
            shrink_if_oversized(&mut self.bytes, used);
        }
        let wanted = if std::mem::take(&mut self.was_filled) { (2 * self.bytes.capacity()).min(KEPT / 2) } else { 0 };
        self.bytes.reserve(wanted.max(SMALLEST_READ / 2));
        &mut self.bytes
    }
}

#[derive(Default)]
pub struct Output {
    pub reply: Reply,
    sent: usize,
    over_soft_limit_since: Option<Instant>,
}

impl Output {
    pub fn unsent(&self) -> usize {
        self.reply.bytes.len() - self.sent
    }

    /// Writes what the socket takes without waiting.
    pub fn send_some(&mut self, socket: &Stream, traffic: &Traffic) -> io::Result<()> {
        if self.unsent() == 0 {
            return Ok(());
        }
        match socket.try_write(&[io::IoSlice::new(&self.reply.bytes[self.sent..])]) {
            Ok(count) => {
                self.sent += count;
                traffic.count_output(count);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if self.sent >= self.unsent() {
            let used = self.reply.bytes.len();
            self.reply.bytes.drain(..std::mem::take(&mut self.sent));
            shrink_if_oversized(&mut self.reply.bytes, used);
        }
        Ok(())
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
    const HUGE: usize = 4 << 20;
    if buffer.capacity() > HUGE || buffer.capacity() > KEPT.max(8 * used) {
        buffer.shrink_to(KEPT);
    }
}
