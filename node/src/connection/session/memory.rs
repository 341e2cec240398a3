//! A session's part in `maxmemory-clients`: it counts its buffers, and waits instead of taking memory that is not there.

use std::time::Duration;

use picket_engine::Engine;
use picket_runtime::server::{Backpressure, Disconnect};
use tokio::time::{Instant, sleep};

use super::{HOLD_RETRY, Session, Wait};
use crate::shard::{LocalShard, client_memory};

const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(5);

impl Session {
    /// Whether requests should wait for a client that is behind with reading.
    pub(super) fn must_pause(&self) -> bool {
        self.connection.is_behind()
            && self.shard.client_memory.has_backpressure()
            && self.backpressure().must_pause(&self.connection)
    }

    fn backpressure(&self) -> Backpressure {
        let settings = self.settings.borrow();
        Backpressure {
            headroom: self.shard.client_memory.most_for_one().checked_sub(self.memory.bytes()),
            is_scarce: self.shard.client_memory.is_scarce(),
            stall_timeout: settings.client_stall_timeout,
            input_limit: settings.client_query_buffer_limit,
        }
    }

    /// Makes room for the next read, if the node can afford it.
    pub(super) async fn prepare_to_read(&mut self) -> Result<(), Disconnect> {
        self.connection.input.drop_released();
        if self.is_paused && self.backpressure().must_stop_reading(&self.connection) {
            return Ok(());
        }
        let growth = self.connection.input.next_growth();
        if growth >= client_memory::LARGE {
            // Boxed, so that other sessions are no larger for it.
            Box::pin(wait_for_memory(&self.shard, growth)).await;
            Box::pin(self.shard.batch(|engine| client_memory::review_before(&self.shard, engine, growth))).await;
            if self.memory.is_evicted() {
                return Err(Disconnect::Abort);
            }
        }
        if self.shard.client_memory.is_scarce() {
            self.connection.shrink_empty_buffers();
        }
        self.connection.make_room();
        Ok(())
    }

    /// The size of the largest request that is about to run, if it is large.
    #[inline]
    pub(super) fn large_request(&self) -> Option<usize> {
        if self.connection.input.bytes().len() < client_memory::LARGE || self.is_paused {
            return None;
        }
        let sizes = self.connection.requests().iter().map(|request| request.encoded().len());
        sizes.max().filter(|&bytes| bytes >= client_memory::LARGE)
    }

    pub(super) fn count_buffers(&self) {
        let bytes = self.connection.memory();
        if self.memory.set_connection_bytes(bytes).abs_diff(bytes) >= client_memory::LARGE {
            // The estimate sees only what batches allocate and free.
            self.shard.memory.invalidate();
            // Also after a fall, since freed pages stay with the process until a review finds it short of memory.
            self.shard.client_memory.ask_for_review();
        }
    }

    /// Brings the client's account up to date, and fails if the client has been evicted.
    pub(super) fn check_memory(&self) -> Result<(), Disconnect> {
        self.count_buffers();
        let activity = &self.connection.activity;
        let waits_for_node = !matches!(self.wait, Wait::Nothing) && self.connection.output.unsent() == 0;
        let is_still = activity.is_idle() && activity.idle_time() >= self.settings.borrow().client_stall_timeout;
        self.memory.set_stalled(is_still && !waits_for_node);
        if self.shard.client_memory.is_review_due() {
            self.shard.try_batch(|engine| client_memory::review(&self.shard, engine));
        }
        if self.memory.is_evicted() { Err(Disconnect::Abort) } else { Ok(()) }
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
