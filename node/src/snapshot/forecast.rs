//! How large a snapshot would be and how long it would take, told before one is begun.
//!
//! The last snapshot is scaled by how the memory in use has changed since. That is rough, so nothing is refused on it
//! alone: a snapshot that seems too large for the disk is first taken into a counter of bytes.

use std::io::{self, Write};
use std::time::Duration;

use super::Snapshots;
use crate::shard::LocalShard;
use crate::system::clock::Instant;
use crate::system::fs;
use crate::system::space::{self, Shortage};
use crate::system::sync::Mutex;

/// For data that no snapshot has covered yet: 200 MB a second.
const NANOS_PER_BYTE: u64 = 5;
/// A measurement stands until the memory has changed by this fraction.
const TOLERATED_CHANGE: u64 = 16;
/// Or until it is a minute old, and this many times as old as it took.
const LIFETIME_FACTOR: u32 = 200;
const LEAST_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Forecast(Mutex<Knowledge>);

#[derive(Clone, Copy, Default)]
struct Knowledge {
    /// As of the last [`refresh`].
    memory: u64,
    last: Option<Measurement>,
}

#[derive(Clone, Copy)]
struct Measurement {
    memory: u64,
    cost: Cost,
    at: Instant,
}

/// What one snapshot takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub bytes: u64,
    pub time: Duration,
}

impl Forecast {
    /// As of the last [`refresh`]. It waits for nothing.
    pub fn cost(&self) -> Cost {
        self.0.lock().cost()
    }
}

impl Knowledge {
    fn cost(&self) -> Cost {
        let (then, Cost { bytes, time }) = self.last.map_or_else(Default::default, |last| (last.memory, last.cost));
        match self.memory.checked_sub(then) {
            // New data may be of another kind than the old, so it counts in full.
            Some(growth) => Cost { bytes: bytes + growth, time: time + Duration::from_nanos(growth * NANOS_PER_BYTE) },
            None => {
                let share = self.memory as f64 / then as f64;
                Cost { bytes: (bytes as f64 * share) as u64, time: time.mul_f64(share) }
            }
        }
    }

    /// The least size that a snapshot may have, if the last one still tells.
    fn measured_bytes(&self) -> Option<u64> {
        let last = self.last?;
        let stands = self.memory.abs_diff(last.memory) <= last.memory / TOLERATED_CHANGE
            && last.at.elapsed() < LEAST_LIFETIME.max(last.cost.time * LIFETIME_FACTOR);
        stands.then(|| last.cost.bytes.min(self.cost().bytes))
    }
}

/// Looks at the memory in use, and returns what a snapshot would take now.
pub fn refresh(snapshots: &Snapshots) -> Cost {
    let memory = data_memory(&snapshots.shard);
    let mut knowledge = snapshots.forecast.0.lock();
    knowledge.memory = memory;
    knowledge.cost()
}

/// Fails if a snapshot would not leave `spare` bytes of the disk free. It writes nothing, but may take a snapshot.
pub fn check_room(snapshots: &Snapshots, spare: u64) -> Result<(), Shortage> {
    let check = |bytes: u64| {
        if bytes < space::CHECK_STEP {
            return Ok(());
        }
        space::check(bytes + spare, fs::free_space_in(&snapshots.shard.config.get().dir))
    };
    let Err(shortage) = check(refresh(snapshots).bytes) else { return Ok(()) };
    let known = snapshots.forecast.0.lock().measured_bytes();
    let measured = known.or_else(|| Some(measure(snapshots, || (), io::sink()).ok()?.bytes));
    measured.map_or(Err(shortage), check)
}

/// Like [`write`](super::write), and learns from it.
pub fn measure(snapshots: &Snapshots, at_cut: impl FnOnce(), sink: impl Write) -> io::Result<Cost> {
    let mut counter = Counter { sink, bytes: 0 };
    let mut gauge = None;
    let at_cut = || {
        gauge = Some(Gauge::start(&snapshots.shard));
        at_cut();
    };
    super::write(snapshots, at_cut, &mut counter)?;
    Ok(gauge.expect("a snapshot has a cut").finish(snapshots, counter.bytes))
}

/// Measures one snapshot of all data.
pub struct Gauge {
    memory: u64,
    began: Instant,
}

impl Gauge {
    /// Call it at the cut. The wait for a turn is no part of the cost, and later changes are not in the snapshot.
    pub fn start(shard: &LocalShard) -> Self {
        Self { memory: data_memory(shard), began: Instant::now() }
    }

    pub fn finish(self, snapshots: &Snapshots, bytes: u64) -> Cost {
        let cost = Cost { bytes, time: self.began.elapsed() };
        snapshots.forecast.0.lock().last = Some(Measurement { memory: self.memory, cost, at: Instant::now() });
        cost
    }
}

fn data_memory(shard: &LocalShard) -> u64 {
    shard.memory.usage().allocated.saturating_sub(shard.log.memory()) as u64
}

struct Counter<W> {
    sink: W,
    bytes: u64,
}

impl<W: Write> Write for Counter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes).inspect(|&count| self.bytes += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEASURED: Cost = Cost { bytes: 400, time: Duration::from_secs(8) };

    fn with_memory(memory: u64) -> Knowledge {
        Knowledge { memory, last: Some(Measurement { memory: 1000, cost: MEASURED, at: Instant::now() }) }
    }

    #[test]
    fn new_data_counts_in_full_and_deleted_data_in_proportion() {
        assert_eq!(with_memory(1000).cost(), MEASURED);
        assert_eq!(with_memory(1500).cost().bytes, 900);
        assert_eq!(with_memory(250).cost(), Cost { bytes: 100, time: Duration::from_secs(2) });
        assert_eq!(Knowledge { memory: 70, last: None }.cost().bytes, 70);
    }

    #[test]
    fn a_measurement_stands_only_while_the_memory_is_about_the_same() {
        assert_eq!(
            [900, 950, 1050, 1100].map(|memory| with_memory(memory).measured_bytes()),
            [None, Some(380), Some(400), None]
        );
    }
}
