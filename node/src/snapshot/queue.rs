//! The encoded part of a snapshot that its consumer has not read yet.
//!
//! The engine's slices come out of order, and the consumer reads them in order. Normally one is made only when the
//! consumer needs it. But what writers leave behind is [taken at once](super::relief), and the surplus overflows into
//! nameless files. A thread of its own does that, which leaves nobody else waiting for the disk.
//!
//! Memory is bounded all the same. If it fills because neither the consumer nor the disk takes anything, the snapshot
//! fails: it can be taken again, and the clients cannot wait.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, mem};

use picket_engine::keyspace::{Keyspace, Sequence, Slice};

use crate::shard::{Buffer, LocalShard};
use crate::system::fs::{self, File};
use crate::system::sync::{Condvar, Mutex, MutexGuard};
use crate::system::writeback::Writeback;
use crate::system::{space, thread};

/// Each file is freed once it has been read, so the disk gets its space back while the snapshot goes on.
const SPILL_FILE_LEN: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Bytes in memory above which slices go to the disk.
    pub spill_above: usize,
    /// Bytes in memory at which writing waits.
    pub memory: usize,
    /// How long it waits without any memory being freed.
    pub timeout: Duration,
    /// Disk space that is left to the log.
    pub spared_disk_space: u64,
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
    in_memory: BTreeMap<Sequence, Arc<Slice>>,
    on_disk: BTreeMap<Sequence, Spilled>,
    memory: usize,
    /// How many slices have been read or spilled so far.
    departures: u64,
    next_to_read: Sequence,
    has_spiller: bool,
    /// Why it was closed.
    closed: Option<String>,
}

impl Queue {
    /// Files appear in `folder` only if they are needed.
    pub fn new(folder: &Path, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            overflowing: Condvar::new(),
            limits,
            folder: folder.to_owned(),
        })
    }

    /// Queues the slices that `take` gets from the engine, and returns what it says. It never waits for the queue.
    ///
    /// They are queued under the engine's lock, so a slice that the consumer does not find has not been made yet.
    pub fn fill_from(&self, shard: &LocalShard, take: impl FnOnce(&mut Keyspace, &mut Vec<Slice>) -> bool) -> bool {
        let answer = shard.with_engine(|engine| {
            let mut slices = Vec::new();
            let answer = take(&mut engine.keyspace, &mut slices);
            slices.into_iter().for_each(|slice| self.push(slice));
            engine.wake_held();
            answer
        });
        shard.give_way();
        answer
    }

    fn push(&self, slice: Slice) {
        let mut state = self.state.lock();
        if state.closed.is_none() {
            state.memory += slice.bytes.capacity();
            state.in_memory.insert(slice.sequence, Arc::new(slice));
        }
    }

    /// Has the surplus go to the disk, and waits until there is memory for more.
    pub fn wait_for_room(self: &Arc<Self>) -> io::Result<()> {
        self.spill_surplus();
        let mut state = self.state.lock();
        loop {
            state.check_open()?;
            if state.memory < self.limits.memory {
                return Ok(());
            }
            let before = state.departures;
            let stands_still = |state: &mut State| state.closed.is_none() && state.departures == before;
            self.changed.wait_while_for(&mut state, stands_still, self.limits.timeout);
            if stands_still(&mut state) {
                return Err(io::Error::other("neither its reader nor the disk took any of it, and writes went on"));
            }
        }
    }

    /// The next slice in order, if it is there.
    pub fn pop(&self) -> io::Result<Option<Slice>> {
        let mut state = self.state.lock();
        state.check_open()?;
        let next = state.next_to_read;
        let slice = if let Some(shared) = state.remove_from_memory(next) {
            Arc::unwrap_or_clone(shared)
        } else if let Some(spilled) = state.on_disk.remove(&next) {
            MutexGuard::unlocked(&mut state, || spilled.read(next))?
        } else {
            return Ok(None);
        };
        state.next_to_read = if slice.keys.is_some() { next.next_run() } else { next.next_in_run() };
        state.departures += 1;
        self.changed.notify_all();
        Ok(Some(slice))
    }

    /// Frees what is queued, and makes every wait fail with `reason`. The first reason stays.
    pub fn close(&self, reason: &str) {
        let mut state = self.state.lock();
        state.closed.get_or_insert_with(|| reason.to_owned());
        let slices = (mem::take(&mut state.in_memory), mem::take(&mut state.on_disk));
        state.memory = 0;
        self.changed.notify_all();
        self.overflowing.notify_all();
        drop(state);
        drop(slices);
    }

    pub fn has_overflowed(&self) -> bool {
        self.state.lock().has_spiller
    }

    /// Has slices go to the disk if there are too many. The first time starts the thread. Nobody joins it, since it may
    /// hang with its disk.
    pub fn spill_surplus(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.memory <= self.limits.spill_above {
            return;
        }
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
        let mut newest_file = Weak::new();
        let mut offset = 0;
        let mut writeback = Writeback::default();
        while let Some((sequence, slice)) = self.wait_for_surplus() {
            let file = match newest_file.upgrade() {
                Some(file) if offset < SPILL_FILE_LEN => file,
                _ => {
                    offset = 0;
                    writeback = Writeback::default();
                    Arc::new(fs::nameless_file_in(&self.folder)?)
                }
            };
            newest_file = Arc::downgrade(&file);
            let length = slice.bytes.len();
            space::check(length as u64 + self.limits.spared_disk_space, fs::free_space(&file))?;
            file.write_all_at(&slice.bytes, offset)?;
            writeback.start(&file, offset);
            let mut state = self.state.lock();
            // The consumer may have got to it meanwhile.
            if state.remove_from_memory(sequence).is_some() {
                state.on_disk.insert(sequence, Spilled { file: file.clone(), offset, length, keys: slice.keys });
                offset += length as u64;
                state.departures += 1;
                self.changed.notify_all();
            }
        }
        Ok(())
    }

    /// The slice in memory that will be read last, once there are too many. `None` when the queue is closed.
    fn wait_for_surplus(&self) -> Option<(Sequence, Arc<Slice>)> {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| state.closed.is_none() && state.memory <= self.limits.spill_above;
        self.overflowing.wait_while(&mut state, is_idle);
        state.check_open().ok()?;
        state.in_memory.last_key_value().map(|(&sequence, slice)| (sequence, slice.clone()))
    }
}

impl Buffer for Queue {
    fn bytes(&self) -> usize {
        self.state.lock().memory
    }
}

impl State {
    fn check_open(&self) -> io::Result<()> {
        match &self.closed {
            Some(reason) => Err(io::Error::other(format!("the snapshot was given up: {reason}"))),
            None => Ok(()),
        }
    }

    fn remove_from_memory(&mut self, sequence: Sequence) -> Option<Arc<Slice>> {
        let slice = self.in_memory.remove(&sequence)?;
        self.memory -= slice.bytes.capacity();
        Some(slice)
    }
}

impl Spilled {
    fn read(self, sequence: Sequence) -> io::Result<Slice> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        Ok(Slice { sequence, bytes, keys: self.keys })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE_LEN: usize = 1000;
    const SLICES_IN_A_RUN: u8 = 100;

    fn queue(folder: &Path, timeout: Duration) -> Arc<Queue> {
        Queue::new(folder, Limits { spill_above: 2 * SLICE_LEN, memory: 8 * SLICE_LEN, timeout, spared_disk_space: 0 })
    }

    /// Writes two runs in turns, while nothing is read. Each slice is filled with its number in the order of reading.
    fn write_two_runs(queue: &Arc<Queue>) -> io::Result<()> {
        let mut runs = [(Sequence::default(), 0), (Sequence::default().next_run(), SLICES_IN_A_RUN)];
        for index in 0..SLICES_IN_A_RUN {
            for (sequence, first) in &mut runs {
                queue.wait_for_room()?;
                let keys = (index + 1 == SLICES_IN_A_RUN).then_some(1);
                queue.push(Slice { sequence: *sequence, bytes: vec![*first + index; SLICE_LEN], keys });
                *sequence = sequence.next_in_run();
                assert!(queue.bytes() <= queue.limits.memory);
            }
        }
        Ok(())
    }

    #[test]
    fn runs_that_nobody_reads_overflow_to_the_disk_and_come_out_whole() {
        let folder = tempfile::tempdir().unwrap();
        let queue = queue(folder.path(), Duration::from_secs(60));
        write_two_runs(&queue).unwrap();
        for number in 0..2 * SLICES_IN_A_RUN {
            assert_eq!(queue.pop().unwrap().unwrap().bytes, [number; SLICE_LEN]);
        }
        assert!(queue.pop().unwrap().is_none());
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
        queue.close("the test is over");
    }

    #[test]
    fn with_no_reader_and_no_disk_the_wait_ends_in_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let queue = queue(&folder.path().join("missing"), Duration::from_millis(20));
        assert!(write_two_runs(&queue).unwrap_err().to_string().contains("writes went on"));
    }
}
