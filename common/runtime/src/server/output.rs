//! The replies that a client has not yet been sent.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use picket_protocol::resp::Reply;

use super::buffer::{HUGE, KEPT, KEPT_WHEN_SCARCE, is_oversized, is_underused};
use crate::net::Stream;

/// Of one vectored write.
const MOST_PIECES: usize = 64;

/// One class of `client-output-buffer-limit`. A limit of 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_for: Duration,
}

pub(super) struct OverLimit;

#[derive(Default)]
pub struct Output {
    pub reply: Reply,
    /// How many bytes at the front of `reply` the socket has taken.
    sent: usize,
    over_soft_limit_since: Option<Instant>,
    /// The most that it has held since the last trim.
    peak: usize,
}

impl Output {
    pub(super) fn new(reply: Reply) -> Self {
        Self { reply, ..Self::default() }
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.reply.len() - self.sent
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.reply.memory()
    }

    /// By how much the next few replies may enlarge it.
    pub(super) fn next_growth(&self) -> usize {
        if self.reply.room() < 2 * KEPT { self.memory() } else { 0 }
    }

    /// After a batch that found `unsent_before` bytes. A buffer grows by doubling, and the room behind a large reply
    /// would count against its client. Many small replies keep that room, or adding them would be quadratic.
    #[inline]
    pub fn fit_large_reply(&mut self, unsent_before: usize) {
        let added = self.unsent().saturating_sub(unsent_before);
        if added > HUGE && added >= self.reply.len() / 2 {
            self.reply.shrink_to(self.reply.len() + KEPT);
        }
    }

    /// Writes what the socket takes without waiting, and returns how much that was.
    #[inline]
    pub(super) fn send_some(&mut self, socket: &Stream) -> io::Result<usize> {
        if self.unsent() == 0 {
            return Ok(0);
        }
        let written = match self.reply.as_slice() {
            Some(bytes) => socket.try_write(&[IoSlice::new(&bytes[self.sent..])]),
            None => self.write_segments(socket),
        };
        let count = match written {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            written => written?,
        };
        self.sent += count;
        let used = self.reply.len();
        let dropped = self.reply.drop_sent(self.sent);
        self.sent -= dropped;
        if dropped >= self.reply.len() {
            self.peak = self.peak.max(used);
            if is_oversized(self.memory(), used) {
                self.reply.shrink_to(KEPT);
            }
        }
        Ok(count)
    }

    #[cold]
    fn write_segments(&self, socket: &Stream) -> io::Result<usize> {
        let mut pieces: Vec<_> = self.reply.chunks().take(MOST_PIECES).map(IoSlice::new).collect();
        let mut pieces = &mut pieces[..];
        IoSlice::advance_slices(&mut pieces, self.sent);
        if pieces.is_empty() { Ok(0) } else { socket.try_write(pieces) }
    }

    /// Whether there are bytes to send that wait for nothing but the socket.
    #[inline]
    pub(super) fn can_send(&self) -> bool {
        // What has been sent and not yet dropped is less than the first chunk.
        self.unsent() > 0 && (self.reply.as_slice().is_some() || self.reply.chunks().next().is_some())
    }

    /// Gives back what it has not needed since the last call.
    pub(super) fn trim(&mut self) {
        if is_underused(self.memory(), std::mem::take(&mut self.peak).max(self.reply.len())) {
            self.reply.reallocate();
        }
    }

    pub(super) fn shrink_if_empty(&mut self) {
        if self.reply.is_empty() {
            self.reply.shrink_to(KEPT_WHEN_SCARCE);
        }
    }

    /// Stops the clock of the soft limit, for a caller that skips [`check_limit`](Self::check_limit) while nothing waits.
    #[inline]
    pub(super) fn note_drained(&mut self) {
        self.over_soft_limit_since = None;
    }

    /// Starts or stops the clock of the soft limit, and fails if the client must be closed.
    pub(super) fn check_limit(&mut self, limit: OutputLimit) -> Result<(), OverLimit> {
        let unsent = self.unsent();
        if limit.hard != 0 && unsent > limit.hard {
            return Err(OverLimit);
        }
        if limit.soft == 0 || unsent <= limit.soft {
            self.over_soft_limit_since = None;
            return Ok(());
        }
        let since = self.over_soft_limit_since.get_or_insert_with(Instant::now);
        if since.elapsed() > limit.soft_for { Err(OverLimit) } else { Ok(()) }
    }
}
