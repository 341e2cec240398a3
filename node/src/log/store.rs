//! The steps that change a log's files, each in an order that a crash at any point survives.

use std::fs::{File, OpenOptions};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{io, path::Path};

use parking_lot::{Mutex, MutexGuard};

use super::folder::{self, Base, Folder, LogError, Manifest, TailEntry};
use super::lineage::{self, State};
use super::reader::{Ending, Remainder};
use super::tail::Tail;
use super::{History, Log};

pub struct Store {
    pub folder: Folder,
    log: Arc<Log>,
    /// What the manifest on disk says.
    manifest: Mutex<Manifest>,
    lineage: AtomicU64,
    /// The size of the base, and the log's offset at it.
    base: Mutex<(u64, u64)>,
}

/// The sole right to change the files. Dropping it deletes what it left unfinished.
pub struct Files<'a> {
    store: &'a Store,
    manifest: MutexGuard<'a, Manifest>,
    /// The number of the base and the tail that it creates.
    number: u64,
}

impl Store {
    pub fn new(data_folder: &Path, log: Arc<Log>) -> Self {
        let (manifest, base) = Default::default();
        Self { folder: Folder::within(data_folder), log, manifest, lineage: fastrand::u64(..).into(), base }
    }

    /// A random number that stays the same across a restart only if the log came through it complete.
    pub fn lineage(&self) -> u64 {
        self.lineage.load(SeqCst)
    }

    /// The size of the base, and of the base with the records after it.
    pub fn sizes(&self) -> (u64, u64) {
        let (size, offset) = *self.base.lock();
        (size, size + self.log.marks.flushed.get().saturating_sub(offset))
    }

    /// Waits for a rewrite or full sync in progress.
    pub fn files(&self) -> Files<'_> {
        Files { store: self, manifest: self.manifest.lock(), number: self.folder.next_number() }
    }

    /// Makes the log durable and marks it complete. Nothing may be appended afterwards.
    pub fn close(&self) -> io::Result<()> {
        self.log.flush();
        self.log.writer.sync()?;
        if self.log.writer.is_persistent() {
            lineage::note(&self.folder, self.lineage(), State::Closed { offset: self.log.marks.synced.get() });
        }
        Ok(())
    }

    /// Notes that the data goes on changing without the files.
    pub fn abandon(&self) {
        lineage::forget(&self.folder);
        self.log.writer.detach();
    }
}

impl Files<'_> {
    pub fn read_manifest(&mut self) -> Result<Manifest, LogError> {
        *self.manifest = self.store.folder.manifest()?.unwrap_or_default();
        Ok(self.manifest.clone())
    }

    /// Keeps the lineage of the previous run if the log that ends so is complete. Call it once, at the start.
    pub fn inherit_lineage(&self, ending: &Ending) {
        let kept = lineage::if_complete(&self.store.folder, ending.offset);
        match kept.filter(|_| ending.remainder != Remainder::Junk) {
            Some(lineage) => self.store.lineage.store(lineage, SeqCst),
            None => lineage::forget(&self.store.folder),
        }
    }

    /// Trims whatever follows `ending`, and appends there from now on.
    pub fn resume(&mut self, ending: &Ending) -> io::Result<()> {
        let Store { folder, log, .. } = self.store;
        let mut manifest = self.manifest.clone();
        manifest.tails.truncate(ending.tails);
        let path = folder.tail_path(manifest.tails.last().ok_or(io::ErrorKind::NotFound)?.number);
        let file = OpenOptions::new().append(true).open(&path)?;
        if ending.remainder != Remainder::Nothing {
            tracing::warn!("trimmed what a crash left unfinished in {path:?}, from offset {}", ending.file_len);
        }
        // A tail that ends before the base does has nothing to add to it, and starts afresh.
        let kept = if ending.offset == log.end() { ending.file_len } else { 0 };
        file.set_len(kept)?;
        log.flush_then(|offset| log.writer.attach(Tail::new(file, kept), kept == 0, offset))?;
        manifest.tails.iter_mut().for_each(|tail| tail.is_anchored = true);
        if manifest != *self.manifest {
            manifest.tails.iter().try_for_each(|tail| File::open(folder.tail_path(tail.number))?.sync_data())?;
            self.save(manifest)?;
        }
        self.activate()
    }

    /// Sends the records from now on to a new tail.
    pub fn start_tail(&mut self) -> io::Result<()> {
        let Store { folder, log, .. } = self.store;
        self.ensure_manifest()?;
        let mut tail = Tail::new(folder::create(&folder.tail_path(self.number))?, 0);
        tail.reserve()?;
        let attach = || log.flush_then(|offset| log.writer.attach(tail, true, offset));
        if !log.writer.is_persistent() {
            return attach();
        }
        // The old base stays in use for now, so the manifest must lead on to the new tail before anything goes there.
        let (before, number) = (self.manifest.clone(), self.number);
        let extended = |is_anchored| {
            let tails = before.tails.iter().copied().chain([TailEntry { number, is_anchored }]).collect();
            Manifest { tails, ..before.clone() }
        };
        self.save(extended(false))?;
        attach().inspect_err(|error| log.writer.fail(error))?;
        log.writer.sync()?;
        self.save(extended(true))
    }

    pub fn create_base(&mut self) -> io::Result<File> {
        self.ensure_manifest()?;
        folder::create(&self.store.folder.base_path(self.number))
    }

    /// Replaces the old files with `base`, a snapshot at the end of `history`, and the tail started before that end.
    pub fn commit(&mut self, base: File, history: History) -> io::Result<()> {
        let (log, number) = (&self.store.log, self.number);
        base.sync_data()?;
        log.flush();
        log.writer.sync()?;
        if !log.writer.is_attached() {
            return Err(io::Error::other("the new tail could not be written"));
        }
        let tails = vec![TailEntry { number, is_anchored: true }];
        self.save(Manifest { base: Some(Base { number, history }), tails })?;
        self.activate()
    }

    fn activate(&self) -> io::Result<()> {
        let Store { folder, log, .. } = self.store;
        if let Some(base) = &self.manifest.base {
            *self.store.base.lock() = (folder.base_path(base.number).metadata()?.len(), base.history.end);
        }
        lineage::note(folder, self.store.lineage(), State::open());
        let folder = folder.clone();
        log.writer.commit(move || lineage::forget(&folder))
    }

    /// Numbered files never exist without a manifest, so that its loss cannot pass for a first start.
    fn ensure_manifest(&mut self) -> io::Result<()> {
        match self.store.folder.manifest() {
            Ok(None) => self.save(Manifest::default()),
            _ => Ok(()),
        }
    }

    fn save(&mut self, manifest: Manifest) -> io::Result<()> {
        self.store.folder.save(&manifest)?;
        *self.manifest = manifest;
        Ok(())
    }
}

impl Drop for Files<'_> {
    fn drop(&mut self) {
        // A save that failed may have got as far as the rename, so only the disk knows what is still needed.
        if self.store.folder.next_number() > self.number || self.store.log.writer.is_persistent() {
            self.store.folder.manifest().into_iter().flatten().for_each(|manifest| self.store.folder.sweep(&manifest));
        }
    }
}
