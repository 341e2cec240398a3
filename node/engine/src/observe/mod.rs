//! What operators see of commands as they run: timings, the slow log, latency events and MONITOR.
//!
//! Reading the clock twice costs a third of a GET. So quick commands are timed one in [`SAMPLE_EVERY`], and counted
//! that many times over, unless the thresholds are low enough to catch them.

mod latency;
mod monitor;
mod slowlog;

use picket_protocol::resp::Args;

use crate::clients::ClientKey;
use crate::command::{Family, Flags, Resolved};
use crate::engine::Engine;
use crate::transaction::is_exec;

pub(crate) const FAMILIES: [Family; 3] = [slowlog::FAMILY, latency::FAMILY, monitor::FAMILY];

const SAMPLE_EVERY: u64 = 32;
/// A command whose request or reply is longer than this is not quick.
const QUICK_BYTES: usize = 16 * 1024;
/// A quick command never takes this many microseconds.
const QUICK_MICROS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Observers {
    slowlog: slowlog::SlowLog,
    latency: latency::Events,
    pub monitors: Vec<ClientKey>,
    /// See [`BatchEnd::write_micros`](crate::engine::BatchEnd::write_micros).
    pub write_micros: u64,
    /// The clock's last reading in this batch. Only quick commands have run since.
    last_reading: u64,
    /// Not even those, so the end of the last command serves as the start of the next.
    is_reading_fresh: bool,
}

/// When a timed command started, and for how many it stands.
#[derive(Clone, Copy)]
pub(crate) struct Timer {
    start: u64,
    weight: u64,
}

impl Engine {
    pub(crate) fn note_clock(&mut self, micros: u64) {
        (self.observers.last_reading, self.observers.is_reading_fresh) = (micros, true);
    }

    #[inline(always)]
    pub(crate) fn start_observing(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Option<Timer> {
        if !self.observers.monitors.is_empty() {
            self.feed_monitors(client, resolved, request);
        }
        let is_quick = resolved.command.flags.intersects(Flags::FAST | Flags::QUICK)
            && request.encoded().len() < QUICK_BYTES
            && self.db.settings.slowlog_threshold_micros >= QUICK_MICROS;
        let calls = self.stats.commands[resolved.id.index()].calls;
        let weight = if is_quick && calls >= SAMPLE_EVERY { SAMPLE_EVERY } else { 1 };
        let is_fresh = std::mem::take(&mut self.observers.is_reading_fresh) && !is_quick && self.depth == 0;
        let start = || if is_fresh { self.observers.last_reading } else { self.host.micros() };
        (weight == 1 || calls.is_multiple_of(SAMPLE_EVERY)).then(|| Timer { start: start(), weight })
    }

    #[inline(always)]
    pub(crate) fn finish_observing(
        &mut self,
        timer: Option<Timer>,
        client: ClientKey,
        resolved: Resolved,
        request: Args,
        reply_len: usize,
    ) {
        let turned_out_long =
            || (reply_len > QUICK_BYTES).then_some(Timer { start: self.observers.last_reading, weight: 1 });
        if let Some(timer) = timer.or_else(turned_out_long) {
            self.record_time(timer, client, resolved, request);
        }
    }

    #[inline(never)]
    fn record_time(&mut self, timer: Timer, client: ClientKey, resolved: Resolved, request: Args) {
        self.note_clock(self.host.micros());
        let micros = self.observers.last_reading.saturating_sub(timer.start);
        self.stats.record_time(resolved.id, micros, if micros < QUICK_MICROS { timer.weight } else { 1 });
        // A script or a transaction has not written itself: only its commands are replayed.
        if timer.weight == 1 && self.db.changes.command.wrote {
            self.observers.write_micros += micros;
        }
        // The commands of a transaction are logged one by one.
        if micros >= self.db.settings.slowlog_threshold_micros && !is_exec(resolved) {
            self.log_slow_command(client, resolved, request, micros);
        }
        let event = if resolved.command.flags.contains(Flags::FAST) { "fast-command" } else { "command" };
        self.note_latency(event, micros / 1000);
    }
}

/// The words of a request, with those that may be passwords hidden.
fn shown_words<'a>(resolved: Resolved, request: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let shown = if resolved.command.flags.contains(Flags::SECRET) { resolved.name_words as usize } else { usize::MAX };
    request.enumerate().map(move |(index, word)| if index < shown { word } else { b"(redacted)" })
}
