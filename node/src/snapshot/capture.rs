//! Takes a snapshot out of the engine, a slice under the lock and the writing of it outside.
//!
//! The consumer may block for as long as it likes. No client waits for it, since the [`Relief`] never does.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use picket_engine::Engine;
use picket_engine::clients::sessions;
use picket_engine::keyspace::Slice;
use picket_protocol::slot::SlotSet;
use picket_rdb::{Checksum, Version, write};

use super::Snapshots;
use super::queue::{Limits, Queue};
use super::relief::Relief;
use crate::log::base::LOG_OFFSET_FIELD;
use crate::shard::LocalShard;
use crate::system::clock::Instant;
use crate::system::sync::MutexGuard;
use crate::system::thread;

/// How much is encoded in one hold of the engine's lock: a fraction of a millisecond's work.
pub(super) const SLICE: usize = 64 << 10;
/// A heavy value that is encoded in more bytes than this is a [long](Run::Long) run.
const LONGEST_WHOLE: usize = 1 << 20;
const MANY_KEYS: usize = 10_000;

/// On a core that it shares with a worker, the kernel would let the walker run on for ten milliseconds or more.
const REST_AFTER: Duration = Duration::from_millis(2);
const REST: Duration = Duration::from_micros(20);

/// What writers pin, and the queue, come on top of `maxmemory`. Each gets this share of it, or else of the
/// cgroup's limit, within the bounds.
const MEMORY_DIVISOR: usize = 32;
const LEAST_MEMORY: usize = 8 << 20;
const MOST_MEMORY: usize = 64 << 20;
const SPILL_ABOVE: usize = 4 << 20;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// A snapshot that is under way. Dropping it gives it up.
pub struct Snapshot<'a> {
    shard: &'a LocalShard,
    preamble: Preamble,
    /// When this thread last gave up the processor.
    rested_at: Instant,
    queue: Arc<Queue>,
    /// Gone once the engine has ended the snapshot.
    relief: Option<Relief>,
    /// Whether the engine has slices that are not in the queue yet.
    has_more: bool,
    _turn: MutexGuard<'a, ()>,
}

/// The RDB records that come before the keys.
#[derive(Default)]
struct Preamble {
    libraries: Vec<u8>,
    sessions: Vec<u8>,
    /// Tells a loader the size of the largest database, if that is worth knowing.
    size_hint: Vec<u8>,
}

impl Preamble {
    /// Function libraries and sessions belong to no slot, so only a snapshot of all data has them.
    fn of(engine: &Engine, slots: Option<&SlotSet>) -> Self {
        let mut libraries = Vec::new();
        if slots.is_none() {
            engine.scripts.library_sources().for_each(|source| write::function_library(&mut libraries, source));
        }
        let mut sessions = Vec::new();
        if slots.is_none() && engine.sessions.count() > 0 {
            write::aux(&mut sessions, sessions::SNAPSHOT_FIELD, &engine.sessions.save());
        }
        let mut size_hint = Vec::new();
        if let Some((db, count)) = engine.keyspace.largest_database().filter(|(_, count)| count.keys >= MANY_KEYS) {
            write::select_db(&mut size_hint, db);
            write::database_size(&mut size_hint, count.keys, count.with_deadline);
        }
        Self { libraries, sessions, size_hint }
    }
}

/// RDB records that begin by selecting their database.
pub enum Run<'a> {
    Whole {
        records: &'a [u8],
        keys: u64,
    },
    /// One huge key, which is encoded as it is read.
    Long(&'a mut dyn BufRead),
}

/// Writes all data as the base of a log. `at_cut` runs under the engine's lock, at the instant that the file shows.
pub fn write(snapshots: &Snapshots, at_cut: impl FnOnce(), sink: &mut impl Write) -> io::Result<()> {
    let mut facts = Vec::new();
    let snapshot = Snapshot::begin(snapshots, None, || {
        write::aux(&mut facts, LOG_OFFSET_FIELD, snapshots.shard.log.end().to_string().as_bytes());
        at_cut();
    });
    write_file(snapshot, &facts, sink)
}

/// Writes an RDB file that no log goes on from. It has all data, or the keys of `slots`, hidden or not, and no function
/// libraries.
pub fn write_standalone(snapshots: &Snapshots, slots: Option<&SlotSet>, sink: &mut impl Write) -> io::Result<()> {
    write_file(Snapshot::begin(snapshots, slots, || ()), &[], sink)
}

fn write_file(snapshot: Snapshot, facts: &[u8], sink: &mut impl Write) -> io::Result<()> {
    let mut frame = Vec::new();
    let mut checksum = Checksum::default();
    let mut emit = |bytes: &[u8]| {
        checksum.update(bytes);
        sink.write_all(bytes)
    };
    write::header(&mut frame, Version::REDIS_7_4);
    emit(&frame)?;
    emit(facts)?;
    snapshot.records(emit)?;
    frame.clear();
    write::end(&mut frame, checksum);
    sink.write_all(&frame)
}

impl<'a> Snapshot<'a> {
    /// Waits for the snapshot before it to end. `at_cut` runs under the engine's lock.
    pub fn begin(snapshots: &'a Snapshots, slots: Option<&SlotSet>, at_cut: impl FnOnce()) -> Self {
        Self::begin_with(snapshots, slots, |_| at_cut())
    }

    pub fn begin_with(snapshots: &'a Snapshots, slots: Option<&SlotSet>, at_cut: impl FnOnce(&mut Engine)) -> Self {
        Self::take_up(snapshots, snapshots.take_turn(), |engine| {
            engine.keyspace.begin_snapshot(slots).expect("snapshots take turns");
            let preamble = Preamble::of(engine, slots);
            at_cut(engine);
            preamble
        })
    }

    /// Takes up one that the engine began while `turn` was held. It has the keys only.
    pub(super) fn begun(snapshots: &'a Snapshots, turn: MutexGuard<'a, ()>) -> Self {
        Self::take_up(snapshots, turn, |_| Preamble::default())
    }

    fn take_up(
        snapshots: &'a Snapshots,
        turn: MutexGuard<'a, ()>,
        begin: impl FnOnce(&mut Engine) -> Preamble,
    ) -> Self {
        let shard = &snapshots.shard;
        let settings = shard.config.get();
        let limit = Some(settings.maxmemory).filter(|&limit| limit != 0).or(shard.memory.system_limit().of_cgroup());
        let memory = limit.map_or(MOST_MEMORY, |limit| (limit / MEMORY_DIVISOR).clamp(LEAST_MEMORY, MOST_MEMORY));
        let spared_disk_space = shard.store.space_to_spare();
        let limits = Limits { spill_above: SPILL_ABOVE, memory, timeout: QUEUE_TIMEOUT, spared_disk_space };
        let queue = Queue::new(&settings.dir, limits);
        *snapshots.queue.lock() = Arc::downgrade(&queue);
        shard.set_snapshot_buffer(Arc::downgrade(&queue));
        let relief = Relief::start(shard.clone(), queue.clone());
        let preamble = shard.with_engine(|engine| {
            let preamble = begin(engine);
            engine.keyspace.watch_snapshot(relief.waker(), memory);
            preamble
        });
        Self { shard, preamble, rested_at: Instant::now(), queue, relief: Some(relief), has_more: true, _turn: turn }
    }

    /// Hands out every record, cut into slices of bounded size. Returns the oldest version that holds them.
    pub fn records(mut self, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Version> {
        emit(&self.preamble.sessions)?;
        emit(&self.preamble.libraries)?;
        emit(&self.preamble.size_hint)?;
        while let Some(slice) = self.next_slice()? {
            emit(&slice.bytes)?;
        }
        let version = self.end();
        Ok(if self.preamble.libraries.is_empty() { version } else { version.max(Version::REDIS_7_0) })
    }

    /// Hands out the keys in runs. Each must be read to its end.
    pub fn runs(mut self, mut emit: impl FnMut(Run) -> io::Result<()>) -> io::Result<()> {
        while let Some(mut start) = self.next_slice()? {
            while start.keys.is_none() && start.bytes.len() <= LONGEST_WHOLE {
                let next = self.next_of_run()?;
                start.bytes.extend_from_slice(&next.bytes);
                start.keys = next.keys;
            }
            match start.keys {
                Some(keys) => emit(Run::Whole { records: &start.bytes, keys })?,
                None => emit(Run::Long(&mut LongRun { snapshot: &mut self, slice: start, consumed: 0 }))?,
            }
        }
        self.end();
        Ok(())
    }

    /// The walk goes on only when all before it has been taken, so a slow consumer costs no memory by itself.
    fn next_slice(&mut self) -> io::Result<Option<Slice>> {
        loop {
            let slice = self.queue.pop()?;
            if slice.is_some() || !self.has_more {
                return Ok(slice);
            }
            if self.rested_at.elapsed() > REST_AFTER {
                thread::sleep(REST);
                self.rested_at = Instant::now();
            }
            self.has_more =
                self.queue.fill_from(self.shard, |keyspace, slices| keyspace.advance_snapshot(SLICE, slices));
        }
    }

    fn next_of_run(&mut self) -> io::Result<Slice> {
        Ok(self.next_slice()?.expect("a run has a last slice"))
    }

    fn end(&mut self) -> Version {
        self.relief = None;
        self.shard.with_engine(|engine| {
            engine.wake_held();
            engine.keyspace.end_snapshot()
        })
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        if self.relief.is_some() {
            self.queue.close("it was dropped");
            self.shard.with_engine(|engine| engine.keyspace.abandon_snapshot());
            while self.queue.fill_from(self.shard, |keyspace, slices| keyspace.advance_snapshot(SLICE, slices)) {}
            self.end();
        }
    }
}

struct LongRun<'s, 'a> {
    snapshot: &'s mut Snapshot<'a>,
    slice: Slice,
    consumed: usize,
}

impl BufRead for LongRun<'_, '_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.slice.bytes.len() && self.slice.keys.is_none() {
            self.slice = self.snapshot.next_of_run()?;
            self.consumed = 0;
        }
        Ok(&self.slice.bytes[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl Read for LongRun<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
