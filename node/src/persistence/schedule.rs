//! When a snapshot is worth more than the log that it replaces: on the disk, at a shutdown, and for a replica.
//!
//! A rewrite also ends the chance to undo an accident, such as a `FLUSHALL`. So deleting data brings one nearer only
//! where the disk is running out.

use std::time::Duration;

use crate::config::Settings;
use crate::log::store::LEAST_SPARE;
use crate::snapshot::Snapshots;
use crate::snapshot::forecast::Cost;
use crate::system::{fs, space};

/// A second of slow commands counts like this much log toward `auto-aof-rewrite-min-size`: 2 s by default.
const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// At an `auto-aof-rewrite-percentage` of 100, slow commands may add up to this many times what a snapshot takes.
const REPLAY_PER_REWRITE: f64 = 5.0;

/// What a log of small, quick commands takes to replay: 200 MB a second.
const REPLAY_NANOS_PER_BYTE: u64 = 5;
/// Nothing else needs the processor at a shutdown, so a rewrite is worth it for this fraction of the usual least gain.
const SHUTDOWN_DISCOUNT: u32 = 8;

/// A full sync also takes the network and a load, and leaves the replica without its copy meanwhile.
const REPLAY_PER_FULL_SYNC: u32 = 10;
const ALWAYS_REPLAYED: Duration = Duration::from_secs(2);

/// For what is written between two looks at the disk, and the log's reserve.
const SPACE_MARGIN: u64 = 8 << 20;

/// The most data that there has been since the last rewrite.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    base_offset: u64,
    snapshot_time: Duration,
    keys: u64,
}

impl Peak {
    pub fn observe(&mut self, base_offset: u64, snapshot: Cost, keys: u64) {
        if self.base_offset != base_offset {
            *self = Self { base_offset, ..Self::default() };
        }
        self.snapshot_time = self.snapshot_time.max(snapshot.time);
        self.keys = self.keys.max(keys);
    }
}

/// What the decisions about a rewrite go by.
#[derive(Clone, Copy, Default)]
pub struct Situation {
    percentage: u64,
    min_size: u64,
    base: u64,
    tail: u64,
    /// Of the slow commands in the tail.
    replay_cost: Duration,
    snapshot: Cost,
    peak: Peak,
    headroom: u64,
    available: u64,
}

impl Situation {
    pub fn of(snapshots: &Snapshots, settings: &Settings, peak: Peak) -> Self {
        let shard = &snapshots.shard;
        let (base, size) = shard.store.sizes();
        Self {
            percentage: settings.auto_aof_rewrite_percentage,
            min_size: settings.auto_aof_rewrite_min_size as u64,
            base,
            tail: size - base,
            replay_cost: shard.log.replay_cost.since(shard.store.base_offset()),
            snapshot: snapshots.forecast.cost(),
            peak,
            headroom: shard.store.headroom(),
            available: fs::free_space_in(shard.store.folder.path()),
        }
    }

    pub fn calls_for_rewrite(&self) -> bool {
        self.percentage > 0 && (self.has_grown() || self.is_slow_to_replay() || self.is_running_out_of_space())
    }

    /// The time that the next start would spend on the tail, if a rewrite now takes less than half of that.
    pub fn gain_at_shutdown(&self, keys: u64) -> Option<Duration> {
        let replay = self.replay_cost + Duration::from_nanos(self.tail.saturating_mul(REPLAY_NANOS_PER_BYTE));
        let is_worth_it = replay >= (2 * self.peak.snapshot_time).max(self.least_replay_cost() / SHUTDOWN_DISCOUNT);
        // Stopping the node is what many do first when they have deleted the wrong keys.
        let may_follow_accident = keys < self.peak.keys.div_ceil(2);
        (self.percentage > 0 && is_worth_it && !may_follow_accident).then_some(replay)
    }

    /// How much more the log can grow and leave room for a snapshot, if a rewrite would be worth that room by then.
    pub(super) fn slack_for_rewrite(&self) -> Option<u64> {
        let slack = self.available.checked_sub(self.snapshot.bytes + LEAST_SPARE)?;
        (self.percentage > 0 && self.frees_a_fifth_of((self.base + self.tail).saturating_add(slack))).then_some(slack)
    }

    fn has_grown(&self) -> bool {
        self.base + self.tail >= self.min_size
            && self.tail.saturating_mul(100) >= self.base.saturating_mul(self.percentage)
    }

    fn is_slow_to_replay(&self) -> bool {
        let tolerated = self.peak.snapshot_time.as_secs_f64() * REPLAY_PER_REWRITE * self.percentage as f64 / 100.0;
        self.replay_cost > self.least_replay_cost() && self.replay_cost.as_secs_f64() >= tolerated
    }

    /// The log is rewritten while a snapshot still fits beside it, if that frees a fifth of it.
    fn is_running_out_of_space(&self) -> bool {
        let snapshot = self.snapshot.bytes;
        self.available < snapshot + snapshot / 2 + 2 * self.headroom + SPACE_MARGIN
            && self.frees_a_fifth_of(self.base + self.tail)
    }

    fn frees_a_fifth_of(&self, log_size: u64) -> bool {
        log_size >= self.snapshot.bytes + self.snapshot.bytes / 4 + space::CHECK_STEP
    }

    fn least_replay_cost(&self) -> Duration {
        Duration::from_secs_f64(self.min_size as f64 / BYTES_PER_SECOND)
    }
}

/// The least offset from which a replica catches up by the log about as soon as by a full sync. It waits for nothing.
pub fn oldest_worth_replaying(snapshots: &Snapshots) -> u64 {
    let limit = ALWAYS_REPLAYED.max(REPLAY_PER_FULL_SYNC * snapshots.forecast.cost().time);
    snapshots.shard.log.replay_cost.oldest_within(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;
    const SECOND: Duration = Duration::from_secs(1);
    const KEYS: u64 = 1000;

    /// Default settings, a large disk, and a log that was just rewritten.
    fn node_with(megabytes: u64) -> Situation {
        let snapshot = Cost { bytes: megabytes * MB, time: Duration::from_millis(5 * megabytes) };
        let mut peak = Peak::default();
        peak.observe(0, snapshot, KEYS);
        let base = snapshot.bytes;
        Situation {
            percentage: 100,
            min_size: 64 * MB,
            base,
            snapshot,
            peak,
            available: u64::MAX,
            ..Situation::default()
        }
    }

    #[test]
    fn slow_commands_bring_a_rewrite_in_proportion_to_what_it_costs() {
        let is_due = |node, seconds| Situation { replay_cost: seconds * SECOND, ..node }.calls_for_rewrite();
        assert_eq!([1, 3].map(|seconds| is_due(node_with(1), seconds)), [false, true]);
        assert_eq!([24, 26].map(|seconds| is_due(node_with(1000), seconds)), [false, true]);
        assert!(!is_due(Situation { percentage: 200, ..node_with(1000) }, 26));
        assert!(!is_due(Situation { min_size: 1024 * MB, ..node_with(1) }, 26));
    }

    #[test]
    fn a_shutdown_rewrites_only_a_tail_that_is_long_for_its_node() {
        let gain = |node, tail| Situation { tail: tail * MB, ..node }.gain_at_shutdown(KEYS).is_some();
        assert_eq!([10, 60].map(|tail| gain(node_with(1), tail)), [false, true]);
        assert!(!gain(Situation { replay_cost: 3 * SECOND, ..node_with(1000) }, 60));
    }

    #[test]
    fn a_small_disk_brings_a_rewrite_only_if_that_frees_something() {
        let is_due = |tail| Situation { tail: tail * MB, available: 20 * MB, ..node_with(10) }.calls_for_rewrite();
        assert_eq!([0, 3, 4].map(is_due), [false, false, true]);
    }

    #[test]
    fn writers_are_paced_only_for_a_rewrite_that_fits_and_frees_something() {
        let slack =
            |tail, free| Situation { tail: tail * MB, available: free * MB, ..node_with(100) }.slack_for_rewrite();
        assert_eq!([slack(0, 150), slack(30, 110)], [Some(46 * MB), Some(6 * MB)]);
        assert_eq!([slack(0, 110), slack(30, 100)], [None, None]);
    }

    #[test]
    fn a_flush_stays_in_the_log() {
        let mut flushed = Situation { replay_cost: 20 * SECOND, snapshot: Cost::default(), ..node_with(1000) };
        flushed.peak.observe(0, flushed.snapshot, 0);
        assert!(!flushed.calls_for_rewrite());
        assert_eq!((flushed.gain_at_shutdown(0), flushed.gain_at_shutdown(KEYS)), (None, Some(20 * SECOND)));
    }

    #[test]
    fn a_percentage_of_zero_stops_every_rewrite() {
        let node =
            Situation { percentage: 0, tail: 1000 * MB, replay_cost: 1000 * SECOND, available: 0, ..node_with(1) };
        assert!(!node.calls_for_rewrite() && node.gain_at_shutdown(KEYS).is_none());
    }
}
