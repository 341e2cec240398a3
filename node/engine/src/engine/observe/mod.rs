//! What operators see of commands as they run: timings, the slow log, latency events and MONITOR.
//!
//! Reading the clock twice costs a third of a GET. So quick commands are timed one in [`SAMPLE_EVERY`], and counted
//! that many times over, unless the thresholds are low enough to catch them.

mod hot_keys;
mod latency;
mod monitor;
mod slowlog;

use picket_commands::{Flags, Resolved};
use picket_protocol::resp::Args;

use crate::clients::ClientKey;
use crate::clients::transaction::is_exec;
use crate::engine::Engine;
use crate::engine::call::{Family, Nesting};
use crate::store::keyspace::Context;

pub(super) const FAMILIES: &[Family] = &[hot_keys::FAMILY, slowlog::FAMILY, latency::FAMILY, monitor::FAMILY];

const SAMPLE_EVERY: u64 = 32;
/// A command whose request or reply is longer than this is not quick.
const QUICK_BYTES: usize = 16 * 1024;
/// A quick command never takes this many microseconds.
const QUICK_MICROS: u64 = 1000;

#[derive(Default)]
pub(super) struct Observers {
    slowlog: slowlog::SlowLog,
    latency: latency::Events,
    pub monitors: Vec<ClientKey>,
    /// See [`BatchEnd::write_micros`](super::BatchEnd::write_micros).
    pub write_micros: u64,
    /// The clock's last reading in this batch. Only quick commands have run since.
    last_reading: u64,
    /// Not even those, so the end of the last command serves as the start of the next.
    is_reading_fresh: bool,
}

/// When a timed command started, and for how many it stands.
#[derive(Clone, Copy)]
pub(super) struct Timer {
    start: u64,
    weight: u64,
}

impl Observers {
    pub fn note_clock(&mut self, micros: u64) {
        self.last_reading = micros;
        self.is_reading_fresh = true;
    }

    /// A command whose reply has turned out long is timed after all.
    #[inline(always)]
    pub fn late_timer(&self, reply_len: usize) -> Option<Timer> {
        (reply_len > QUICK_BYTES).then_some(Timer { start: self.last_reading, weight: 1 })
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn start_observing(
        &mut self,
        client: ClientKey,
        nesting: Nesting,
        resolved: Resolved,
        request: Args,
    ) -> Option<Timer> {
        if !self.observers.monitors.is_empty() {
            self.feed_monitors(client, nesting, resolved, request);
        }
        let is_quick = resolved.command.flags.intersects(Flags::FAST | Flags::QUICK)
            && request.encoded().len() < QUICK_BYTES
            && self.keyspace.settings.slowlog_threshold_micros >= QUICK_MICROS;
        let calls = self.stats.commands[resolved.id.index()].calls;
        let weight = if is_quick && calls >= SAMPLE_EVERY { SAMPLE_EVERY } else { 1 };
        let is_fresh =
            std::mem::take(&mut self.observers.is_reading_fresh) && !is_quick && nesting == Nesting::TopLevel;
        let start = || if is_fresh { self.observers.last_reading } else { self.host.micros() };
        (weight == 1 || calls.is_multiple_of(SAMPLE_EVERY)).then(|| Timer { start: start(), weight })
    }

    #[inline(never)]
    pub(super) fn record_time(
        &mut self,
        timer: Timer,
        client: ClientKey,
        context: &Context,
        resolved: Resolved,
        request: Args,
    ) {
        self.observers.note_clock(self.host.micros());
        let micros = self.observers.last_reading.saturating_sub(timer.start);
        self.stats.record_time(resolved.id, micros, if micros < QUICK_MICROS { timer.weight } else { 1 });
        // A script or a transaction has not written itself: only its commands are replayed.
        if timer.weight == 1 && context.effects.wrote {
            self.observers.write_micros += micros;
        }
        // The commands of a transaction are logged one by one.
        if micros >= self.keyspace.settings.slowlog_threshold_micros && !is_exec(resolved) {
            self.observers.slowlog.record(&self.keyspace, &self.clients[client], resolved, request, micros);
        }
        let event = if resolved.command.flags.contains(Flags::FAST) { "fast-command" } else { "command" };
        self.observers.latency.record(&self.keyspace, event, micros / 1000);
    }
}

/// The words of a request, with those that may be passwords hidden.
fn shown_words<'a>(resolved: Resolved, request: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let shown = if resolved.command.flags.contains(Flags::SECRET) { resolved.name_words as usize } else { usize::MAX };
    request.enumerate().map(move |(index, word)| if index < shown { word } else { b"(redacted)" })
}
