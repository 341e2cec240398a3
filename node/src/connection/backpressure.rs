//! When a connection waits instead of taking more memory: for its client to read, or for the node to free some.
//!
//! A slow reader cannot be told quickly from one that has stopped. Its kernel asks for more only once a good part of its
//! buffer is free, which takes 13 s at 10 KB a second, and longer with a buffer that has grown. So a client that seems
//! to have stopped is given little, but is given up on only after `client-stall-timeout`.

use std::time::Duration;

use picket_engine::Engine;
use tokio::time::{Instant, sleep};

use super::{Connection, HOLD_RETRY, SEND_AT};
use crate::shard::{LocalShard, client_memory};

/// A client that has read nothing for this long may be waiting, on another connection, for what its requests do.
const RUN_AHEAD_AFTER: Duration = Duration::from_secs(5);
/// So they run, until this many bytes of replies wait.
const MOST_AHEAD: usize = 16 << 20;
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(5);

impl Connection {
    /// Whether requests should wait for a client that is behind with reading.
    pub(super) fn must_pause(&self) -> bool {
        let (unsent, clients) = (self.output.unsent(), &self.shard.client_memory);
        if self.parser.waiting() == 0 || unsent < SEND_AT || !clients.has_backpressure() {
            return false;
        }
        let (settings, silence) = (self.settings.borrow(), self.activity.since_output());
        if silence >= settings.client_stall_timeout {
            return false;
        }
        if !self.may_grow_by(self.output.next_growth()) {
            return true;
        }
        let unread = self.input.bytes().len();
        let runs_ahead = silence >= RUN_AHEAD_AFTER && unsent < MOST_AHEAD && !clients.is_scarce();
        // The next read can double the input, and the node's own pause must not take a client over its limit.
        let nears_input_limit = unread >= settings.client_query_buffer_limit / 4;
        // It costs less to keep requests than their replies, unless they are the larger.
        unsent >= unread && !runs_ahead && !nears_input_limit
    }

    /// Whether further requests should stay in the socket. That blocks a client that sends all before it reads any, so
    /// it is done only in place of closing the connection.
    pub(super) fn must_stop_reading(&self) -> bool {
        self.is_paused && !self.input.has_room() && !self.may_grow_by(self.input.memory())
    }

    fn may_grow_by(&self, bytes: usize) -> bool {
        self.memory.bytes() + bytes <= self.shard.client_memory.most_for_one()
    }
}

/// Before `bytes` are allocated in a cgroup: waits while they do not fit, and memory is on its way out.
///
/// It waits for twice as much. A reply cannot wait, since its size is known only once its command runs, so room
/// is left for another client to read a value as large.
pub(super) async fn wait_for_memory(shard: &LocalShard, bytes: usize) {
    if !shard.memory.system_limit().is_cgroup {
        return;
    }
    let is_short = || shard.memory.spare(|| shard.uncounted_buffers()) < 2 * bytes as isize;
    let should_wait = |engine: &mut Engine| is_short() && client_memory::release_memory(shard, engine) && is_short();
    let deadline = Instant::now() + LONGEST_WAIT_FOR_MEMORY;
    while shard.batch(should_wait).await.0 && Instant::now() < deadline {
        shard.log.try_flush();
        sleep(HOLD_RETRY).await;
        shard.memory.invalidate();
    }
}
