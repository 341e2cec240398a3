//! Writes the log to its tail file, fsyncs it for everyone who waits at once, and knows when the disk fails.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::lineage::Lineage;
use super::marks::{Mark, Marks};
use super::stopwatch::Stopwatch;
use super::tail::{self, Tail};
use crate::system::atomic::{AtomicEnum, Variants};
use crate::system::clock::Instant;
use crate::system::fs::File;
use crate::system::space;
use crate::system::sync::{Condvar, Mutex};

/// How long a reply waits at the least for a rewrite to mend a broken log.
const MENDING_PERIOD: Duration = Duration::from_secs(2);

pub struct Writer {
    state: Mutex<State>,
    /// Held during an fsync, and wherever the file is replaced, so that none is credited to the wrong file.
    syncing: Mutex<()>,
    sync_time: Stopwatch,
    /// Apart from `state`, which is held while the disk is written.
    fault: Mutex<Option<Fault>>,
    /// Whether there is a `fault`. A disk that is only short of space has one while the files are still complete.
    is_faulty: AtomicBool,
    files: AtomicEnum<Files>,
    /// How often they have become broken.
    breakages: AtomicU64,
    /// While it is broken: the offset up to which nobody waits for a rewrite to store the records.
    given_up: Mark,
    /// When the current one began, and where the log ended then.
    mending_period: Mutex<Option<(Instant, u64)>>,
    /// Writes are refused when the disk has no more than this many bytes free.
    headroom: AtomicU64,
    sync_wanted: Mark,
    /// The part of that without which the node cannot answer.
    sync_needed: Mark,
    has_work: Mutex<bool>,
    wakeup: Condvar,
    marks: Arc<Marks>,
}

/// What the files are worth as a copy of the log.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    /// The log is not kept on disk, or not yet.
    Unused,
    Complete,
    /// They have missed records.
    Broken,
}

impl Variants for Files {
    const ALL: &[Self] = &[Self::Unused, Self::Complete, Self::Broken];
}

struct Fault {
    text: String,
    lacks_space: bool,
}

#[derive(Default)]
struct State {
    tail: Option<Tail>,
    /// The tail's predecessor, until its last records are on the disk.
    retired: Option<Arc<File>>,
    /// The offset at which the tail ends.
    end: u64,
    /// The bytes past that, of a flush that is written in pieces.
    unfinished: u64,
    /// Is told how far the files go, for as long as they are a complete copy of the log.
    lineage: Option<Arc<Lineage>>,
}

impl State {
    fn switch_to(&mut self, tail: Tail, offset: u64) {
        self.retired = self.tail.replace(tail).map(|old| old.file());
        self.end = offset;
        self.unfinished = 0;
    }
}

impl Writer {
    pub(super) fn new(marks: Arc<Marks>) -> Self {
        Self {
            state: Mutex::default(),
            syncing: Mutex::default(),
            sync_time: Stopwatch::default(),
            fault: Mutex::default(),
            is_faulty: AtomicBool::new(false),
            files: AtomicEnum::new(Files::Unused),
            breakages: AtomicU64::new(0),
            given_up: Mark::default(),
            mending_period: Mutex::default(),
            headroom: AtomicU64::new(0),
            sync_wanted: Mark::default(),
            sync_needed: Mark::default(),
            has_work: Mutex::new(false),
            wakeup: Condvar::new(),
            marks,
        }
    }

    /// Whether a restart would find everything that was flushed.
    pub fn is_persistent(&self) -> bool {
        self.files.get() == Files::Complete
    }

    /// Whether records could not be written. Only a rewrite mends that.
    pub fn is_broken(&self) -> bool {
        self.files.get() == Files::Broken
    }

    /// Zero unless it is broken, and then a number that tells this time from any other.
    pub fn breakage(&self) -> u64 {
        if self.is_broken() { self.breakages.load(SeqCst) } else { 0 }
    }

    pub fn is_attached(&self) -> bool {
        self.state.lock().tail.is_some()
    }

    /// Whether the disk is full or failing.
    pub fn is_faulty(&self) -> bool {
        self.is_faulty.load(SeqCst)
    }

    pub fn fault(&self) -> Option<String> {
        self.is_faulty().then(|| self.fault.lock().as_ref().map(|fault| fault.text.clone())).flatten()
    }

    /// Whether the fault is a full disk.
    pub fn lacks_space(&self) -> bool {
        self.fault.lock().as_ref().is_some_and(|fault| fault.lacks_space)
    }

    /// Of a broken log: whether those who wait for the records up to `offset` should stop.
    pub fn has_given_up_on(&self, offset: u64) -> bool {
        offset <= self.given_up.get()
    }

    /// Gives up on the records that no rewrite has stored in one to two [`MENDING_PERIOD`]s. Call it now and then.
    pub fn end_long_waits(&self) {
        let mut period = self.mending_period.lock();
        if !self.is_broken() {
            *period = None;
        } else if period.is_none_or(|(began, _)| began.elapsed() >= MENDING_PERIOD)
            && let Some((_, end_then)) = period.replace((Instant::now(), self.marks.end.get()))
        {
            self.given_up.raise(end_then);
            self.marks.notify();
        }
    }

    pub fn set_headroom(&self, bytes: u64) {
        self.headroom.store(bytes, SeqCst);
    }

    /// Lets a rewrite on a full disk have the space that was held in advance.
    pub fn release_reserve(&self) {
        if let Some(tail) = &mut self.state.lock().tail {
            tail.release_reserve();
        }
    }

    /// For how long an fsync has been running.
    pub fn sync_time(&self) -> Duration {
        self.sync_time.elapsed()
    }

    /// The same, if replies wait for it.
    pub(super) fn awaited_sync_time(&self) -> Duration {
        if self.is_unsynced(&self.sync_needed) { self.sync_time() } else { Duration::ZERO }
    }

    /// Writes to `tail` from now on. Call it from [`Log::flush_then`](super::Log::flush_then), with that offset.
    pub fn attach(&self, mut tail: Tail, is_new: bool, offset: u64) -> io::Result<()> {
        if is_new {
            tail.append(&tail::header(offset))?;
        }
        self.state.lock().switch_to(tail, offset);
        Ok(())
    }

    /// The same for a new tail that the manifest lists after the present one. It fails if that has broken meanwhile, since
    /// a start would take the gap between the two for damage.
    pub fn continue_in(&self, mut tail: Tail, offset: u64) -> io::Result<()> {
        tail.append(&tail::header(offset))?;
        let mut state = self.state.lock();
        if state.tail.is_none() {
            return Err(io::Error::other(self.fault().unwrap_or_default()));
        }
        state.switch_to(tail, offset);
        Ok(())
    }

    /// Notes that the manifest now leads to the attached tail. Fails if that tail broke meanwhile.
    pub(super) fn commit(&self, lineage: Arc<Lineage>) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.tail.is_none() {
            lineage.forget();
            return Err(io::Error::other(self.fault().unwrap_or_default()));
        }
        lineage.note_written(state.end);
        state.lineage = Some(lineage);
        self.files.set(Files::Complete);
        self.renew_reserve(&mut state);
        drop(state);
        self.marks.notify();
        Ok(())
    }

    /// Stops writing to the disk, and forgets its faults.
    pub fn detach(&self) {
        let _syncing = self.syncing.lock();
        *self.state.lock() = State::default();
        *self.fault.lock() = None;
        self.sync_wanted.set(0);
        self.sync_needed.set(0);
        self.files.set(Files::Unused);
        self.is_faulty.store(false, SeqCst);
        self.marks.notify();
    }

    pub(super) fn write(&self, bytes: &[u8], end: u64) {
        let mut state = self.state.lock();
        match state.tail.as_mut().map(|tail| tail.append(bytes)) {
            Some(Ok(())) => {
                state.unfinished = if end == state.end { state.unfinished + bytes.len() as u64 } else { 0 };
                state.end = end;
                if let Some(lineage) = &state.lineage {
                    lineage.note_written(end);
                }
                if !self.is_faulty() && state.tail.as_ref().is_some_and(Tail::is_reserve_low) {
                    self.renew_reserve(&mut state);
                }
                if state.tail.as_ref().is_some_and(Tail::has_pages_to_release) {
                    self.notify();
                }
            }
            Some(Err(error)) => {
                state.tail.take().expect("it was written to").close_without(state.unfinished);
                self.give_up(&mut state, &error);
            }
            None => {}
        }
    }

    /// Lets writes in again if the disk was only short of space and has some now.
    pub fn retry_reserve(&self) {
        if self.is_faulty() && !self.is_broken() {
            self.renew_reserve(&mut self.state.lock());
        }
    }

    /// Gives up on the files because of `error`, until a rewrite succeeds.
    pub fn fail(&self, error: &io::Error) {
        self.give_up(&mut self.state.lock(), error);
        self.marks.notify();
    }

    /// Asks for an fsync as soon as the log is flushed up to `offset`.
    pub fn want_sync(&self, offset: u64) {
        self.sync_wanted.raise(offset);
        self.notify_if_sync_due();
    }

    /// The same, for a node that cannot answer without it. Only such an fsync makes a slow disk count as hung.
    pub fn need_sync(&self, offset: u64) {
        self.sync_needed.raise(offset);
        self.want_sync(offset);
    }

    /// Blocks until there is work for the disk, or for `timeout`. Returns whether an fsync is due for somebody.
    pub fn wait_for_work(&self, timeout: Duration) -> bool {
        let mut has_work = self.has_work.lock();
        if !*has_work {
            self.wakeup.wait_for(&mut has_work, timeout);
        }
        *has_work = false;
        self.is_sync_wanted()
    }

    /// Wakes [`Writer::wait_for_work`] if an fsync is due.
    pub fn notify_if_sync_due(&self) {
        if self.is_sync_wanted() {
            self.notify();
        }
    }

    /// Has the disk start on what was written, without waiting for an fsync to be due.
    pub fn write_behind(&self) {
        let release =
            self.state.lock().tail.as_mut().filter(|tail| tail.has_pages_to_release()).map(Tail::release_pages);
        release.into_iter().for_each(|release| release());
    }

    /// Blocks until everything written so far is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let (files, end) = {
            let mut state = self.state.lock();
            let Some(file) = state.tail.as_ref().map(Tail::file) else { return Ok(()) };
            ([state.retired.take(), Some(file)], state.end)
        };
        let synced = self.sync_time.time(|| files.iter().flatten().try_for_each(|file| file.sync_data()));
        synced.inspect_err(|error| self.fail(error))?;
        if let [_, Some(tail)] = &files {
            tail::mark_fsynced(tail, end);
        }
        self.marks.synced.set(end);
        self.marks.notify();
        Ok(())
    }

    fn notify(&self) {
        *self.has_work.lock() = true;
        self.wakeup.notify_one();
    }

    fn is_sync_wanted(&self) -> bool {
        self.is_unsynced(&self.sync_wanted)
    }

    fn is_unsynced(&self, mark: &Mark) -> bool {
        self.marks.synced.get() < mark.get().min(self.marks.flushed.get())
    }

    fn renew_reserve(&self, state: &mut State) {
        if let Some(outcome) = state.tail.as_mut().map(|tail| tail.reserve(self.headroom.load(SeqCst))) {
            self.set_fault(outcome.err().as_ref());
        }
    }

    fn give_up(&self, state: &mut State, error: &io::Error) {
        state.tail = None;
        state.retired = None;
        if let Some(lineage) = state.lineage.take() {
            lineage.forget();
        }
        self.set_fault(Some(error));
        if !self.is_broken() {
            self.given_up.set(self.marks.end.get());
            self.breakages.fetch_add(1, SeqCst);
        }
        self.files.set(Files::Broken);
    }

    fn set_fault(&self, error: Option<&io::Error>) {
        if error.is_none() && !self.is_faulty() {
            return;
        }
        let fault = error.map(|error| Fault { text: error.to_string(), lacks_space: space::is_lacking(error) });
        let before = std::mem::replace(&mut *self.fault.lock(), fault);
        match (before, error) {
            (None, Some(error)) => tracing::error!("cannot write the log, so writes are refused: {error}"),
            (Some(_), None) => tracing::info!("the log can be written again"),
            _ => {}
        }
        self.is_faulty.store(error.is_some(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_tail_continues_one_that_has_broken() {
        let new_tail = || Tail::new(tempfile::tempfile().unwrap(), 0);
        let writer = Writer::new(Arc::default());
        writer.attach(new_tail(), true, 0).unwrap();
        writer.continue_in(new_tail(), 0).unwrap();
        writer.fail(&io::Error::other("no space"));
        assert_eq!(writer.continue_in(new_tail(), 100).unwrap_err().to_string(), "no space");
        assert!(!writer.is_attached());
    }
}
