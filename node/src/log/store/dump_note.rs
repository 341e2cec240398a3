//! Which `dump.rdb` belongs to the log's data, and which of the two is ahead.
//!
//! A save may overwrite only the very file that the data was loaded from or last saved to. That it is from the same
//! history is not enough: yesterday's backup is too, and somebody may have put it there to undo today's accident.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};

use super::Store;
use crate::system::fs::File;

const NAME: &str = "dump.json";

/// Tells one snapshot from another, however it was copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    len: u64,
    /// The file's last bytes. It covers the time at which the snapshot began, too.
    checksum: u64,
}

impl Fingerprint {
    pub fn of(file: &File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let mut checksum = [0; 8];
        file.read_exact_at(&mut checksum, len.saturating_sub(8))?;
        Ok(Self { len, checksum: u64::from_le_bytes(checksum) })
    }

    pub fn at(path: &Path) -> Option<Self> {
        File::open(path).and_then(|file| Self::of(&file)).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpNote {
    pub file: Fingerprint,
    /// A log that reaches this offset holds all that the snapshot does.
    pub offset: u64,
    /// The number of the log's base, if the log had been switched off before the snapshot began.
    pub outdates: Option<u64>,
}

impl Store {
    /// The number of the base of a log that the data has moved on from.
    pub fn abandoned_base(&self) -> Option<u64> {
        let writer = &self.log.writer;
        self.base_number.lock().filter(|_| !writer.is_persistent() && !writer.is_broken())
    }

    /// What the log's folder says about this snapshot.
    pub fn read_dump_note(&self, file: Fingerprint) -> Option<DumpNote> {
        self.folder.read(NAME).filter(|note: &DumpNote| note.file == file)
    }

    /// Whether the data has grown from this snapshot.
    pub fn owns_dump(&self, file: Fingerprint) -> bool {
        self.dump.lock().is_some_and(|note| note.file == file)
    }

    /// Call it once the log is loaded. Returns whether that has grown from this snapshot.
    pub fn recognize_dump(&self, file: Fingerprint) -> bool {
        let is_included = |note: &DumpNote| note.offset <= self.log.end() && !self.is_disowned.load(SeqCst);
        let note = self.read_dump_note(file).filter(is_included);
        *self.dump.lock() = note;
        if note.is_none() {
            // The log will pass that offset some day, with other records.
            self.folder.remove(NAME);
        }
        note.is_some()
    }

    /// The data was loaded from this snapshot, or saved to it.
    pub fn adopt_dump(&self, note: DumpNote) {
        let mut dump = self.dump.lock();
        *dump = Some(note);
        self.write_dump_note(*dump);
    }

    /// For a snapshot that is about to be put in place. A start must know that it outdates the log from that instant on.
    pub fn note_coming_dump(&self, note: DumpNote) {
        let _dump = self.dump.lock();
        self.write_dump_note(Some(note));
    }

    /// A new base holds whatever the snapshot did, even if a full sync has taken the log's offset back.
    pub(super) fn renew_dump_note(&self) {
        let mut dump = self.dump.lock();
        if let Some(note) = &mut *dump {
            (note.offset, note.outdates) = (note.offset.min(self.log.marks.synced.get()), None);
        }
        self.write_dump_note(*dump);
    }

    /// Failing to is safe: the snapshot will count as somebody else's.
    fn write_dump_note(&self, note: Option<DumpNote>) {
        if self.base_number.lock().is_none() || self.folder.read(NAME) == note {
            return;
        }
        if note.is_none_or(|note| self.folder.replace(NAME, &note).is_err()) {
            self.folder.remove(NAME);
        }
    }
}
