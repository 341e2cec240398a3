//! The steps that change a log's files, each in an order that a crash at any point survives.

mod aside;
mod dump_note;

use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub use dump_note::{DumpNote, Fingerprint};

use super::folder::{self, Base, Folder, LogError, Manifest, TailEntry};
use super::lineage::Lineage;
use super::reader::{Ending, Remainder};
use super::tail::{self, Header, Tail};
use super::{History, Log};
use crate::system::durable;
use crate::system::fs::{self, File};
use crate::system::sync::{Mutex, MutexGuard};

/// What any other file leaves free at the least, so that the log can renew its reserve.
pub const LEAST_SPARE: u64 = 4 * tail::RESERVE;
const MOST_HEADROOM: u64 = 1 << 30;

/// The file with the records just before the base, which a new base outdates.
pub const SAVED_BACKLOG: &str = "backlog.bin";

pub struct Store {
    pub folder: Folder,
    log: Arc<Log>,
    /// What the manifest on disk says.
    manifest: Mutex<Manifest>,
    /// The number of its base, for those who cannot wait for `manifest`.
    base_number: Mutex<Option<u64>>,
    lineage: Arc<Lineage>,
    /// The size of the base, and the log's offset at it.
    base: Mutex<(u64, u64)>,
    /// The `dump.rdb` that the data has grown from, if there is one.
    dump: Mutex<Option<DumpNote>>,
    /// Whether the files hold data that the node has lost, so that a rewrite must not delete them.
    is_disowned: AtomicBool,
}

/// The sole right to change the files. Dropping it deletes what it left unfinished.
pub struct Files<'a> {
    store: &'a Store,
    manifest: MutexGuard<'a, Manifest>,
    /// The number of the base and the tail that it creates.
    number: u64,
    /// Where [`Files::keep_aside`] has put the files that were there.
    kept: Option<PathBuf>,
}

impl Store {
    pub fn new(data_folder: &Path, log: Arc<Log>) -> Self {
        let folder = Folder::within(data_folder);
        let lineage = Arc::new(Lineage::new(folder.clone()));
        Self {
            folder,
            log,
            manifest: Mutex::default(),
            base_number: Mutex::default(),
            lineage,
            base: Mutex::default(),
            dump: Mutex::default(),
            is_disowned: AtomicBool::new(false),
        }
    }

    /// A random number that stays the same across a restart only if the log came through it complete.
    pub fn lineage(&self) -> u64 {
        self.lineage.id()
    }

    /// The size of the base, and of the base with the records after it.
    pub fn sizes(&self) -> (u64, u64) {
        let (size, offset) = *self.base.lock();
        (size, size + self.log.marks.flushed.get().saturating_sub(offset))
    }

    /// The log's offset at its base.
    pub fn base_offset(&self) -> u64 {
        self.base.lock().1
    }

    /// The free space at which the log stops taking writes. It is kept for the way out: deletions, and then a rewrite.
    pub fn headroom(&self) -> u64 {
        if self.log.writer.is_persistent() { self.headroom_for_size() } else { 0 }
    }

    fn headroom_for_size(&self) -> u64 {
        (self.sizes().1 / 8).min(MOST_HEADROOM)
    }

    /// The space that a save or a temporary file must leave free, so that it is not the reason why writes are refused.
    pub fn space_to_spare(&self) -> u64 {
        let headroom = self.headroom();
        headroom + LEAST_SPARE.max(headroom / 4)
    }

    /// Waits for a rewrite or full sync in progress.
    pub fn files(&self) -> Files<'_> {
        self.files_under(self.manifest.lock())
    }

    /// The same, for no longer than `timeout`.
    pub fn files_within(&self, timeout: Duration) -> Option<Files<'_>> {
        self.manifest.try_lock_for(timeout).map(|manifest| self.files_under(manifest))
    }

    fn files_under<'a>(&'a self, manifest: MutexGuard<'a, Manifest>) -> Files<'a> {
        Files { store: self, manifest, number: self.folder.next_number(), kept: None }
    }

    /// Makes the log durable and marks it complete. Nothing may be appended afterwards.
    pub fn close(&self) -> io::Result<()> {
        self.log.flush();
        self.log.writer.sync()?;
        // The second fsync is for the mark that the first has left in the tail's header.
        self.log.writer.sync()?;
        if self.log.writer.is_persistent() {
            self.lineage.note_closed(self.log.marks.synced.get());
        }
        Ok(())
    }

    /// Notes that the data goes on changing without the files.
    pub fn abandon(&self) {
        self.log.writer.detach();
        self.lineage.forget();
    }

    /// Notes that the node goes on without some of the data that its files hold. They will be kept aside, rather than
    /// replaced by a rewrite or a save.
    pub fn disown_files(&self) {
        self.is_disowned.store(true, SeqCst);
        *self.dump.lock() = None;
    }
}

impl Files<'_> {
    pub fn read_manifest(&mut self) -> Result<Manifest, LogError> {
        self.remember(self.store.folder.manifest()?.unwrap_or_default());
        Ok(self.manifest.clone())
    }

    /// Keeps the lineage of the previous run if the log that ends so is complete. Call it once, at the start.
    pub fn inherit_lineage(&self, ending: &Ending) {
        if ending.remainder == Remainder::Junk {
            self.store.lineage.forget();
        } else {
            self.store.lineage.inherit(ending.offset);
        }
    }

    /// Trims whatever follows `ending`, and appends there from now on.
    pub fn resume(&mut self, ending: &Ending) -> io::Result<()> {
        let Store { folder, log, .. } = self.store;
        self.take_back();
        let mut manifest = self.manifest.clone();
        let dropped = manifest.tails.split_off(ending.tails);
        manifest.replaced.extend(dropped.iter().map(|tail| tail.number));
        let path = folder.tail_path(manifest.tails.last().ok_or(io::ErrorKind::NotFound)?.number);
        if ending.offset < ending.fsynced {
            let missing = ending.fsynced - ending.offset;
            tracing::error!("{path:?} has lost its last {missing} bytes, although they were fsynced; going on without");
        }
        if ending.remainder != Remainder::Nothing {
            // Failing here ends in a rewrite, which would delete them.
            self.keep_trimmed(&path, ending, &dropped).inspect_err(|_| self.store.disown_files())?;
            tracing::warn!("trimmed what a crash left unfinished in {path:?}, from offset {}", ending.file_len);
        }
        let mut file = fs::open_for_writing(&path)?;
        file.set_len(ending.file_len)?;
        // This also learns of any write that failed on its way to the disk since the last run's last fsync.
        manifest.tails.iter().try_for_each(|tail| File::open(folder.tail_path(tail.number))?.sync_data())?;

        // A tail that ends before the base does cannot be continued, and one of an older format stays as it is.
        let is_new = ending.offset != log.end() || !ending.is_current_format;
        let tail = if is_new {
            manifest.tails.push(TailEntry { number: self.number, is_anchored: true });
            Tail::new(fs::create(&folder.tail_path(self.number))?, 0)
        } else {
            file.seek(SeekFrom::End(0))?;
            Tail::new(file, ending.file_len)
        };
        log.flush_then(|offset| log.writer.attach(tail, is_new, offset))?;
        log.writer.sync()?;
        manifest.tails.iter_mut().for_each(|tail| tail.is_anchored = true);
        if manifest != *self.manifest {
            self.save(manifest)?;
            self.number = folder.next_number();
        }
        self.activate()
    }

    /// Sends the records from now on to a tail that can follow a new base.
    pub fn start_tail(&mut self) -> io::Result<()> {
        let Store { folder, log, .. } = self.store;
        self.keep_if_disowned()?;
        self.ensure_manifest()?;
        if let Some(number) = self.tail_of_failed_rewrite() {
            self.number = number;
            return Ok(());
        }
        let mut tail = Tail::new(fs::create(&folder.tail_path(self.number))?, 0);
        // On a full disk the base needs the space more. The reserve is made up once the old files are gone.
        if !log.writer.is_faulty() {
            tail.reserve(0)?;
        }
        if !log.writer.is_persistent() {
            return log.flush_then(|offset| log.writer.attach(tail, true, offset));
        }
        // The old base stays in use for now, so the manifest must lead on to the new tail before anything goes there.
        let before = self.manifest.clone();
        let number = self.number;
        let extended = |is_anchored| {
            let tails = before.tails.iter().copied().chain([TailEntry { number, is_anchored }]).collect();
            Manifest { tails, ..before.clone() }
        };
        self.save(extended(false))?;
        let continued = log.flush_then(|offset| log.writer.continue_in(tail, offset));
        if let Err(error) = continued {
            if !log.writer.is_broken() {
                log.writer.fail(&error);
            }
            return Err(error);
        }
        log.writer.sync()?;
        if let Some(previous) = before.tails.last() {
            // Failing to only wastes the space until a rewrite succeeds.
            _ = tail::release_reserve(&folder.tail_path(previous.number));
        }
        self.save(extended(true))
    }

    /// The tail in use, if a rewrite that failed has started it and little has gone there since. Using it again keeps
    /// retries from filling the folder with files.
    fn tail_of_failed_rewrite(&self) -> Option<u64> {
        let Store { folder, log, .. } = self.store;
        let [_, .., last] = self.manifest.tails[..] else { return None };
        let is_small = fs::metadata(folder.tail_path(last.number)).is_ok_and(|file| file.len() < tail::RESERVE);
        let is_in_use = last.is_anchored && log.writer.is_persistent();
        let is_free = self.kept.is_none() && !fs::exists(&folder.base_path(last.number));
        (is_small && is_in_use && is_free).then_some(last.number)
    }

    /// It is a draft until [`Files::commit`], so that what a kill leaves of it is known to be litter.
    pub fn create_base(&mut self) -> io::Result<File> {
        self.keep_if_disowned()?;
        self.ensure_manifest()?;
        fs::create(&self.base_draft())
    }

    fn base_draft(&self) -> PathBuf {
        durable::draft_of(&self.store.folder.base_path(self.number))
    }

    /// Replaces the old files with `base`, a snapshot at the end of `history`, and the tail started before that end.
    pub fn commit(&mut self, base: File, history: History) -> io::Result<()> {
        let log = &self.store.log;
        let number = self.number;
        base.sync_data()?;
        log.flush();
        log.writer.sync()?;
        if !log.writer.is_attached() {
            return Err(io::Error::other("the new tail could not be written"));
        }
        let tail_start = Header::read(&File::open(self.store.folder.tail_path(number))?)?.map(|header| header.start);
        fs::rename(self.base_draft(), self.store.folder.base_path(number))?;
        let mut replaced: Vec<_> = match self.kept {
            Some(_) => self.store.folder.numbered_files().into_iter().map(|(number, _)| number).collect(),
            None => self.manifest.numbers().collect(),
        };
        replaced.retain(|&old| old != number);
        replaced.sort_unstable();
        replaced.dedup();
        let tails = vec![TailEntry { number, is_anchored: true }];
        self.save(Manifest { base: Some(Base { number, history, tail_start }), tails, replaced })?;
        self.kept = None;
        // Whatever follows may need the space.
        self.store.folder.remove(SAVED_BACKLOG);
        self.store.folder.sweep(&self.manifest, |old| self.manifest.replaced.contains(&old));
        self.store.renew_dump_note();
        self.activate()
    }

    fn activate(&self) -> io::Result<()> {
        let Store { folder, log, lineage, .. } = self.store;
        if let Some(base) = &self.manifest.base {
            *self.store.base.lock() = (fs::metadata(folder.base_path(base.number))?.len(), base.history.end);
        }
        log.writer.set_headroom(self.store.headroom_for_size());
        lineage.summon_witness();
        log.writer.commit(lineage.clone())?;
        lineage.note_open();
        Ok(())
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
        self.remember(manifest);
        Ok(())
    }

    fn remember(&mut self, manifest: Manifest) {
        *self.store.base_number.lock() = manifest.base.as_ref().map(|base| base.number);
        *self.manifest = manifest;
    }
}

impl Drop for Files<'_> {
    fn drop(&mut self) {
        folder::delete(&self.base_draft());
        // A save that failed may have got as far as the rename, so only the disk knows what is still needed.
        let Ok(Some(on_disk)) = self.store.folder.manifest() else { return };
        let has_loaded = self.store.log.writer.is_persistent();
        let is_litter = |number| number == self.number || has_loaded && self.manifest.replaced.contains(&number);
        self.store.folder.sweep(&on_disk, is_litter);
    }
}
