//! The one log, which goes to the disk and to its [`Readers`].
//!
//! Records are appended in memory under the engine lock, so whoever holds that lock sees a log that describes the
//! data exactly. A *flush* then writes all that has gathered, with one system call, and offers it to the readers.
//! An *offset* counts the bytes of all records since the data set began, and is the same on every copy.

pub mod base;
pub mod folder;
mod history;
mod lineage;
pub mod listing;
mod locked;
pub mod marks;
pub mod pace;
mod pending;
pub mod reader;
mod readers;
pub mod record;
mod replay_cost;
mod stopwatch;
pub mod store;
pub mod tail;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
pub use history::{Era, History, LogPoint};
pub use locked::Locked;
use marks::Marks;
use pace::Pace;
pub use pending::{Pending, Piece};
use picket_engine::journal;
use picket_protocol::topology::{Assignment, Epoch, Position};
pub use readers::Readers;
use record::{Kind, Record, Run};
use replay_cost::ReplayCost;
use stopwatch::Stopwatch;
pub use writer::Writer;

use crate::system::clock;
use crate::system::sync::Mutex;

pub struct Log {
    /// Held while a record is copied, which can take long. Taken before `head`.
    unflushed: Mutex<Pending>,
    /// The bytes of large records that are not yet flushed.
    shared_len: AtomicUsize,
    /// See [`Log::borrow`].
    borrowed: Mutex<Bytes>,
    /// Never held for long, so the control runtime may read it.
    head: Mutex<Head>,
    /// The bytes on their way out. Holding it makes a thread the one that flushes.
    flushing: Mutex<Pending>,
    /// Runs while `flushing` is held.
    flush_time: Stopwatch,
    is_recording: AtomicBool,
    readers: Arc<dyn Readers>,
    pub marks: Arc<Marks>,
    pub writer: Writer,
    pub replay_cost: ReplayCost,
    pub pace: Pace,
}

#[derive(Default)]
struct Head {
    history: History,
    /// Whether another node may hold a copy of the log.
    is_shared: bool,
}

/// Ends a [`Log::borrow`] when dropped.
#[must_use]
pub struct Loan<'a>(&'a Log);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *self.0.borrowed.lock() = Bytes::new();
    }
}

impl Log {
    /// An empty log that records nothing yet.
    pub fn new(marks: Arc<Marks>, readers: Arc<dyn Readers>) -> Arc<Self> {
        Arc::new(Self {
            unflushed: Mutex::default(),
            shared_len: AtomicUsize::new(0),
            borrowed: Mutex::default(),
            head: Mutex::default(),
            flushing: Mutex::default(),
            flush_time: Stopwatch::default(),
            is_recording: AtomicBool::new(false),
            readers,
            writer: Writer::new(marks.clone()),
            marks,
            replay_cost: ReplayCost::default(),
            pace: Pace::default(),
        })
    }

    /// False while there is neither a file nor a replica to write for. Journals need not be built then.
    pub fn is_recording(&self) -> bool {
        self.is_recording.load(SeqCst)
    }

    /// Takes effect for certain only once the caller has held the engine lock.
    pub fn start_recording(&self) {
        self.is_recording.store(true, SeqCst);
    }

    /// Records from now on and for good, and keeps a full backlog, since other nodes may hold a copy.
    pub fn share(&self) {
        self.head.lock().is_shared = true;
        self.start_recording();
        self.readers.retain();
    }

    pub fn is_shared(&self) -> bool {
        self.head.lock().is_shared
    }

    /// Stops unless the log is shared, and forgets the past that no copy can follow from any more.
    pub fn stop_recording(&self, locked: Locked) {
        let mut head = self.head.lock();
        if head.is_shared {
            return;
        }
        self.is_recording.store(false, SeqCst);
        head.history.eras.clear();
        drop(head);
        self.begin_era(locked, Epoch::default());
    }

    /// Logs what a batch changed, and returns the log's end.
    pub fn append(&self, locked: Locked, time_ms: u64, journal: &[u8]) -> u64 {
        if journal.is_empty() || !self.is_recording() {
            return self.end();
        }
        self.append_record(locked, Record { kind: Kind::Journal, time_ms, body: journal })
    }

    /// The same for a large journal, which is not copied.
    pub fn append_large(&self, _: Locked, time_ms: u64, journal: Vec<Bytes>) {
        if !self.is_recording() {
            return;
        }
        let header = record::header_of_pieces(Kind::Journal, time_ms, &journal);
        let body_len: usize = journal.iter().map(Bytes::len).sum();
        let mut unflushed = self.unflushed.lock();
        self.push_shared(&mut unflushed, &header, journal);
        let history = &mut self.head.lock().history;
        history.end += (header.len() + body_len) as u64;
        self.marks.end.set(history.end);
    }

    /// For as long as the loan lasts, a large record of `run` is appended without a copy.
    pub fn borrow(&self, run: Run<'_>) -> Option<Loan<'_>> {
        *self.borrowed.lock() = run.buffer?.clone();
        Some(Loan(self))
    }

    /// Returns the log's end.
    pub fn append_record(&self, _: Locked, record: Record<'_>) -> u64 {
        let mut unflushed = self.unflushed.lock();
        if record.body.len() >= journal::SHARED_FROM
            && let Some(body) = journal::share(&self.borrowed.lock(), record.body)
        {
            self.push_shared(&mut unflushed, &record.header(), [body]);
        } else {
            record.encode(&mut unflushed.copied);
        }
        let history = &mut self.head.lock().history;
        history.append(record);
        self.marks.end.set(history.end);
        history.end
    }

    fn push_shared(&self, unflushed: &mut Pending, header: &[u8], body: impl IntoIterator<Item = Bytes>) {
        unflushed.copied.extend_from_slice(header);
        for piece in body {
            self.shared_len.fetch_add(piece.len(), SeqCst);
            unflushed.push_shared(piece);
        }
    }

    fn clear(&self, records: &mut Pending) {
        let shared_len = records.shared_len();
        records.clear();
        if shared_len > 0 {
            self.shared_len.fetch_sub(shared_len, SeqCst);
        }
    }

    /// Logs that this node leads from here on.
    pub fn begin_era(&self, locked: Locked, epoch: Epoch) {
        self.append_record(
            locked,
            Record { kind: Kind::EraStart, time_ms: clock::unix_ms(), body: &Era::opening(epoch) },
        );
    }

    pub fn append_assignment(&self, locked: Locked, assignment: Assignment) {
        let body = &serde_json::to_vec(&assignment).expect("it is plain data");
        self.append_record(locked, Record { kind: Kind::Assignment, time_ms: clock::unix_ms(), body });
    }

    /// Continues the log of a snapshot that replaces all data. No file may be attached.
    pub fn restart(&self, history: History) {
        let _flushing = self.flushing.lock();
        self.clear(&mut self.unflushed.lock());
        self.readers.restart_at(history.end);
        self.replay_cost.clear();
        self.marks.synced.set(0);
        self.marks.end.set(history.end);
        self.marks.flushed.set(history.end);
        self.head.lock().history = history;
        self.marks.notify();
    }

    pub fn end(&self) -> u64 {
        self.marks.end.get()
    }

    pub fn position(&self) -> Position {
        let history = &self.head.lock().history;
        history.position_at(history.end)
    }

    /// What a power cut would leave. With no log on disk it is the end.
    pub fn durable(&self) -> Position {
        if !self.writer.is_persistent() {
            return self.position();
        }
        self.head.lock().history.position_at(self.marks.synced.get())
    }

    /// The bytes that its buffers hold. The two that take turns in a flush are about alike.
    pub fn memory(&self) -> usize {
        self.readers.memory() + self.shared_len.load(SeqCst) + 2 * self.unflushed.lock().copied.capacity()
    }

    /// Whether a flush would free large buffers.
    pub fn holds_large_records(&self) -> bool {
        self.shared_len.load(SeqCst) > 0
    }

    pub fn history(&self) -> History {
        self.head.lock().history.clone()
    }

    pub fn assignment(&self) -> Option<Assignment> {
        self.head.lock().history.assignment
    }

    /// For how long replies have been waiting for one write or one fsync.
    pub fn disk_stall(&self) -> Duration {
        self.flush_time.elapsed().max(self.writer.awaited_sync_time())
    }

    /// Why writes must be refused for now, if the disk is full or failing.
    pub fn disk_fault(&self) -> Option<String> {
        self.writer.fault()
    }

    /// Writes everything that was appended. Never call it under the engine lock or on the control runtime.
    pub fn flush(&self) {
        self.flush_then(|_| ());
    }

    /// Flushes, and runs `then` with the flushed offset before any more is written.
    pub fn flush_then<T>(&self, then: impl FnOnce(u64) -> T) -> T {
        let mut buffer = self.flushing.lock();
        let outcome = self.flush_time.time(|| then(self.write_out(&mut buffer)));
        drop(buffer);
        self.marks.notify();
        outcome
    }

    /// Flushes unless another thread is at it, which then notifies the waiters when it is done.
    pub fn try_flush(&self) {
        let Some(mut buffer) = self.flushing.try_lock() else { return };
        if self.marks.flushed.get() < self.end() {
            self.flush_time.time(|| self.write_out(&mut buffer));
        }
        drop(buffer);
        self.marks.notify();
    }

    fn write_out(&self, buffer: &mut Pending) -> u64 {
        let end = {
            let mut unflushed = self.unflushed.lock();
            std::mem::swap(&mut *unflushed, buffer);
            self.end()
        };
        if !buffer.is_empty() {
            // The file comes first, so that a primary that is killed here is not behind its replicas.
            let mut pieces = buffer.pieces().peekable();
            while let Some(piece) = pieces.next() {
                // An fsync between two pieces must not vouch for a part of a record.
                let whole_up_to = if pieces.peek().is_some() { self.marks.flushed.get() } else { end };
                self.writer.write(piece.bytes(), whole_up_to);
            }
            drop(pieces);
            self.readers.publish_records(buffer);
            self.marks.flushed.set(end);
            self.clear(buffer);
        }
        end
    }
}
