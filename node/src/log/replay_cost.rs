//! How long the commands in a stretch of the log took to run, which is about how long they will take to replay.
//!
//! The size of a record says little about that: `SINTERSTORE` is 50 bytes, whatever its sets hold. Commands that take
//! constant time are left out, since bytes are a good measure of those.

use std::collections::VecDeque;
use std::time::Duration;

use crate::system::sync::Mutex;

/// Batches are gathered into spans of about this much work, and an answer may be short by one span.
const RESOLUTION: Duration = Duration::from_millis(20);
/// Older work is forgotten. This many hold 10 minutes at the very least.
const MOST_SPANS: usize = 1 << 16;

#[derive(Default)]
pub struct ReplayCost(Mutex<Profile>);

#[derive(Default)]
struct Profile {
    spans: VecDeque<Span>,
    total: Duration,
}

struct Span {
    start: u64,
    /// The total when it began.
    before: Duration,
}

impl ReplayCost {
    /// Notes a batch whose records begin at the offset `start`.
    pub fn add(&self, start: u64, cost: Duration) {
        let Profile { spans, total } = &mut *self.0.lock();
        if spans.back().is_none_or(|last| *total + cost - last.before > RESOLUTION) {
            if spans.len() == MOST_SPANS {
                spans.pop_front();
            }
            spans.push_back(Span { start, before: *total });
        }
        *total += cost;
    }

    /// The work in the records from `offset` on.
    pub fn since(&self, offset: u64) -> Duration {
        let Profile { spans, total } = &*self.0.lock();
        let first = spans.get(spans.partition_point(|span| span.start < offset));
        first.map_or(Duration::ZERO, |span| *total - span.before)
    }

    /// The least offset since which there is no more work than `limit`.
    pub fn oldest_within(&self, limit: Duration) -> u64 {
        let Profile { spans, total } = &*self.0.lock();
        let too_old = spans.partition_point(|span| *total - span.before > limit);
        too_old.checked_sub(1).map_or(0, |last| spans[last].start + 1)
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = Profile::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn one_slow_command_counts_exactly_for_those_who_lack_it() {
        let cost = ReplayCost::default();
        cost.add(0, MS);
        cost.add(100, 5000 * MS);
        cost.add(200, MS);
        assert_eq!([0, 100, 101, 300].map(|offset| cost.since(offset).as_millis()), [5002, 5001, 1, 0]);
        assert_eq!([6000, 5001, 1000].map(|limit| cost.oldest_within(limit * MS)), [0, 1, 101]);
    }

    #[test]
    fn many_short_commands_add_up() {
        let cost = ReplayCost::default();
        (0..10_000).for_each(|offset| cost.add(offset, MS));
        assert!((3993 * MS - RESOLUTION..=3993 * MS).contains(&cost.since(6007)));
        assert_eq!(cost.0.lock().spans.len(), 500);
    }
}
