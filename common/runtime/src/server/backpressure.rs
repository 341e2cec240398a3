//! When a client's requests wait for it to read its replies, so that the server does not take ever more memory.
//!
//! A slow reader cannot be told quickly from one that has stopped. Its kernel asks for more only once a good part of its
//! buffer is free, which takes 13 s at 10 KB a second, and longer with a buffer that has grown. So a client that seems
//! to have stopped is given little, but is given up on only after `client-stall-timeout`.

use std::time::Duration;

use super::Connection;

/// Replies are sent once there are this many bytes of them, though more requests wait.
pub const SEND_AT: usize = 64 * 1024;

/// A client that has read nothing for this long may be waiting, on another connection, for what its requests do.
const RUN_AHEAD_AFTER: Duration = Duration::from_secs(5);
/// So they run, until this many bytes of replies wait.
const MOST_AHEAD: usize = 16 << 20;

/// What the server can afford for one client now.
#[derive(Clone, Copy, Debug)]
pub struct Backpressure {
    /// By how many bytes the client's memory may still grow. `None` if it is past its limit.
    pub headroom: Option<usize>,
    /// Whether the clients together are short of memory.
    pub is_scarce: bool,
    pub stall_timeout: Duration,
    pub input_limit: usize,
}

impl Backpressure {
    /// Whether the requests of a client that [is behind](Connection::is_behind) should wait.
    pub fn must_pause(&self, connection: &Connection) -> bool {
        let silence = connection.activity.since_output();
        if silence >= self.stall_timeout {
            return false;
        }
        if !self.allows(connection.output.next_growth()) {
            return true;
        }
        let unsent = connection.output.unsent();
        let unread = connection.input.bytes().len();
        let runs_ahead = silence >= RUN_AHEAD_AFTER && unsent < MOST_AHEAD && !self.is_scarce;
        // The next read can double the input, and the server's own pause must not take a client over its limit.
        let nears_input_limit = unread >= self.input_limit / 4;
        // It costs less to keep requests than their replies, unless they are the larger.
        unsent >= unread && !runs_ahead && !nears_input_limit
    }

    /// Whether further requests of a paused client should stay in the socket. That blocks a client that sends all before
    /// it reads any, so it is done only in place of closing the connection.
    pub fn must_stop_reading(&self, connection: &Connection) -> bool {
        connection.input.is_full() && !self.allows(connection.input.memory())
    }

    fn allows(&self, growth: usize) -> bool {
        self.headroom.is_some_and(|headroom| growth <= headroom)
    }
}

impl Connection {
    /// Whether requests wait to run while many replies wait to be read.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.parser.waiting() > 0 && self.output.unsent() >= SEND_AT
    }
}
