//! The encoded part of a snapshot that its consumer has not read yet.
//!
//! Several threads write *runs* of RDB records at once, in chunks, and the consumer reads each run whole, in the order
//! in which they began. Normally a run is written no faster than it is read. But a value must be encoded before a
//! client may change it, so when a client waits, writing goes on at full speed and the surplus overflows into nameless
//! files. A thread of its own does that, which leaves nobody else waiting for the disk.
//!
//! Memory is bounded all the same. If it fills because neither the consumer nor the disk takes anything, the snapshot
//! fails: it can be taken again, and the clients cannot wait.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// How many chunks a run may be ahead of the consumer that is reading it, whatever else is queued.
const READ_AHEAD: u64 = 4;
/// Each file is freed once it has been read, so the disk gets its space back while the snapshot goes on.
const SPILL_FILE_LEN: u64 = 256 << 20;
/// Disk space that is left to the log.
const SPARED_DISK_SPACE: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Bytes in memory above which chunks go to the disk.
    pub spill_above: usize,
    /// Bytes in memory at which writing waits.
    pub memory: usize,
    /// How long it waits without any memory being freed.
    pub patience: Duration,
}

/// The place of a chunk in the snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    run: u64,
    index: u64,
}

pub struct Chunk {
    pub bytes: Vec<u8>,
    /// In the last chunk of a run, how many keys the run holds.
    pub keys: Option<u64>,
}

#[derive(Clone)]
struct Spilled {
    file: Arc<File>,
    offset: u64,
    length: usize,
    keys: Option<u64>,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    overflowing: Condvar,
    limits: Limits,
    folder: PathBuf,
}

#[derive(Default)]
struct State {
    /// Shared with the spilling thread while it writes one, so that the consumer need not wait for that.
    in_memory: BTreeMap<Place, Arc<Chunk>>,
    on_disk: BTreeMap<Place, Spilled>,
    memory: usize,
    /// How many chunks have left memory so far.
    departures: u64,
    runs_begun: u64,
    next_to_read: Place,
    is_urgent: bool,
    has_spiller: bool,
    /// Why it was closed.
    closed: Option<String>,
}

impl Queue {
    /// Files appear in `folder` only if they are needed.
    pub fn new(folder: &Path, limits: Limits) -> Arc<Self> {
        let (state, changed, overflowing) = Default::default();
        Arc::new(Self { state, changed, overflowing, limits, folder: folder.to_owned() })
    }

    /// Returns the place of the run's first chunk.
    pub fn begin_run(&self) -> Place {
        let mut state = self.state.lock();
        state.runs_begun += 1;
        Place { run: state.runs_begun - 1, index: 0 }
    }

    /// Clients wait, so writing no longer keeps to the consumer's pace. That lasts until the queue has run empty.
    pub fn hurry(&self) {
        if !mem::replace(&mut self.state.lock().is_urgent, true) {
            self.changed.notify_all();
        }
    }

    /// Waits until a chunk may be pushed at `place`.
    pub fn wait_for_room(self: &Arc<Self>, place: Place) -> io::Result<()> {
        let mut state = self.state.lock();
        loop {
            state.check_open()?;
            let next = state.next_to_read;
            let is_read_soon = place.run == next.run && place.index < next.index + READ_AHEAD;
            if is_read_soon || state.is_urgent && state.memory < self.limits.memory {
                return Ok(());
            }
            if !state.is_urgent {
                self.changed.wait(&mut state);
                continue;
            }
            self.call_spiller(&mut state);
            let before = (state.departures, next);
            let stands_still =
                |state: &mut State| state.closed.is_none() && (state.departures, state.next_to_read) == before;
            self.changed.wait_while_for(&mut state, stands_still, self.limits.patience);
            if stands_still(&mut state) {
                return Err(io::Error::other(
                    "neither its reader nor the disk took any of it, and writers were waiting",
                ));
            }
        }
    }

    /// Never waits. Moves `place` on to the run's next chunk.
    pub fn push(self: &Arc<Self>, place: &mut Place, chunk: Chunk) {
        let mut state = self.state.lock();
        state.memory += chunk.bytes.capacity();
        state.in_memory.insert(*place, Arc::new(chunk));
        place.index += 1;
        self.changed.notify_all();
        if state.is_urgent && state.memory > self.limits.spill_above {
            self.call_spiller(&mut state);
        }
    }

    /// Waits for the next chunk. `None` once every run that has begun is read.
    pub fn pop(&self) -> io::Result<Option<Chunk>> {
        let mut state = self.state.lock();
        let chunk = loop {
            state.check_open()?;
            let next = state.next_to_read;
            if next.run == state.runs_begun {
                state.is_urgent = false;
                return Ok(None);
            }
            if let Some(shared) = state.remove_from_memory(next) {
                let copy = |shared: Arc<Chunk>| Chunk { bytes: shared.bytes.clone(), keys: shared.keys };
                break Arc::try_unwrap(shared).unwrap_or_else(copy);
            }
            if let Some(spilled) = state.on_disk.remove(&next) {
                break MutexGuard::unlocked(&mut state, || spilled.read())?;
            }
            self.changed.wait(&mut state);
        };
        let Place { run, index } = state.next_to_read;
        state.next_to_read = match chunk.keys {
            Some(_) => Place { run: run + 1, index: 0 },
            None => Place { run, index: index + 1 },
        };
        self.changed.notify_all();
        Ok(Some(chunk))
    }

    /// Frees what is queued, and makes every wait fail with `reason`. The first reason stays.
    pub fn close(&self, reason: &str) {
        let mut state = self.state.lock();
        state.closed.get_or_insert_with(|| reason.to_owned());
        let chunks = (mem::take(&mut state.in_memory), mem::take(&mut state.on_disk));
        state.memory = 0;
        self.changed.notify_all();
        self.overflowing.notify_all();
        drop(state);
        drop(chunks);
    }

    pub fn memory(&self) -> usize {
        self.state.lock().memory
    }

    pub fn check_open(&self) -> io::Result<()> {
        self.state.lock().check_open()
    }

    /// The first call starts the thread. Nobody joins it, since it may hang with its disk.
    fn call_spiller(self: &Arc<Self>, state: &mut State) {
        if mem::replace(&mut state.has_spiller, true) {
            self.overflowing.notify_one();
            return;
        }
        let complain = |error| tracing::warn!("a snapshot cannot overflow to the disk, so writers may wait: {error}");
        let queue = self.clone();
        let spill = move || queue.spill().unwrap_or_else(complain);
        if let Err(error) = thread::Builder::new().name("snapshot-spill".into()).spawn(spill) {
            complain(error);
        }
    }

    fn spill(&self) -> io::Result<()> {
        let (mut newest_file, mut offset) = (Weak::new(), 0);
        while let Some((place, chunk)) = self.wait_for_surplus() {
            let file = match newest_file.upgrade() {
                Some(file) if offset < SPILL_FILE_LEN => file,
                _ => {
                    offset = 0;
                    Arc::new(tempfile::tempfile_in(&self.folder)?)
                }
            };
            newest_file = Arc::downgrade(&file);
            let length = chunk.bytes.len();
            let space = rustix::fs::fstatvfs(&file)?;
            if space.f_bavail.saturating_mul(space.f_frsize) < length as u64 + SPARED_DISK_SPACE {
                return Err(io::ErrorKind::StorageFull.into());
            }
            file.write_all_at(&chunk.bytes, offset)?;
            let mut state = self.state.lock();
            // The consumer may have got to it meanwhile.
            if state.remove_from_memory(place).is_some() {
                state.on_disk.insert(place, Spilled { file: file.clone(), offset, length, keys: chunk.keys });
                offset += length as u64;
                self.changed.notify_all();
            }
        }
        Ok(())
    }

    /// The chunk in memory that will be read last, once there are too many. `None` when the queue is closed.
    fn wait_for_surplus(&self) -> Option<(Place, Arc<Chunk>)> {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.closed.is_none() && state.memory <= self.limits.spill_above;
        self.overflowing.wait_while(&mut state, is_idle);
        state.check_open().ok()?;
        state.in_memory.last_key_value().map(|(&place, chunk)| (place, chunk.clone()))
    }
}

impl State {
    fn check_open(&self) -> io::Result<()> {
        match &self.closed {
            Some(reason) => Err(io::Error::other(format!("the snapshot was given up: {reason}"))),
            None => Ok(()),
        }
    }

    fn remove_from_memory(&mut self, place: Place) -> Option<Arc<Chunk>> {
        let chunk = self.in_memory.remove(&place)?;
        self.memory -= chunk.bytes.capacity();
        self.departures += 1;
        Some(chunk)
    }
}

impl Spilled {
    fn read(self) -> io::Result<Chunk> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        Ok(Chunk { bytes, keys: self.keys })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNK_LEN: usize = 1000;
    const CHUNKS_IN_A_RUN: u8 = 100;

    fn urgent_queue(folder: &Path, patience: Duration) -> Arc<Queue> {
        let queue = Queue::new(folder, Limits { spill_above: 2 * CHUNK_LEN, memory: 8 * CHUNK_LEN, patience });
        queue.hurry();
        queue
    }

    /// Writes two runs in turns, while nothing is read. Each chunk is filled with its number in the order of reading.
    fn write_two_runs(queue: &Arc<Queue>) -> io::Result<()> {
        let mut runs = [(queue.begin_run(), 0), (queue.begin_run(), CHUNKS_IN_A_RUN)];
        for index in 0..CHUNKS_IN_A_RUN {
            for (place, first) in &mut runs {
                queue.wait_for_room(*place)?;
                let keys = (index + 1 == CHUNKS_IN_A_RUN).then_some(1);
                queue.push(place, Chunk { bytes: vec![*first + index; CHUNK_LEN], keys });
                assert!(queue.state.lock().memory <= queue.limits.memory + READ_AHEAD as usize * CHUNK_LEN);
            }
        }
        Ok(())
    }

    #[test]
    fn runs_that_nobody_reads_overflow_to_the_disk_and_come_out_whole() {
        let folder = tempfile::tempdir().unwrap();
        let queue = urgent_queue(folder.path(), Duration::from_secs(60));
        write_two_runs(&queue).unwrap();
        for number in 0..2 * CHUNKS_IN_A_RUN {
            assert_eq!(queue.pop().unwrap().unwrap().bytes, [number; CHUNK_LEN]);
        }
        assert!(queue.pop().unwrap().is_none());
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
        queue.close("the test is over");
    }

    #[test]
    fn with_no_reader_and_no_disk_the_wait_ends_in_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let queue = urgent_queue(&folder.path().join("missing"), Duration::from_millis(20));
        assert!(write_two_runs(&queue).unwrap_err().to_string().contains("writers were waiting"));
    }
}
