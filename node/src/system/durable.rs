//! Files that must reach the disk: replaced in one step, and written out as they grow.

use std::borrow::Borrow;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::fs::{self, File};
use super::space;
use super::sync::Mutex;
use super::writeback::Writeback;

/// Whatever has this extension is overwritten or deleted, so it is none that a person would give to a file.
const DRAFT: &str = "picket-draft";

/// Fills an empty file, at the disk's pace. The last fsync is then short, and so are the log's.
///
/// It fails before it fills the disk. A file that cannot be finished is emptied, which gives its space back at once.
pub struct WriteBehind<F> {
    file: F,
    spare: u64,
    written: u64,
    writeback: Writeback,
}

impl<F> WriteBehind<F> {
    /// It leaves `spare` bytes of the disk free.
    pub fn new(file: F, spare: u64) -> Self {
        Self { file, spare, written: 0, writeback: Writeback::default() }
    }

    pub fn into_inner(self) -> F {
        self.file
    }
}

impl<F: Borrow<File>> WriteBehind<F> {
    fn write_if_room(&self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.file.borrow();
        let len = bytes.len() as u64;
        if self.written % space::CHECK_STEP + len >= space::CHECK_STEP {
            space::check(len + self.spare, fs::free_space(file))?;
        }
        file.write(bytes)
    }
}

impl<F: Borrow<File>> Write for WriteBehind<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.write_if_room(bytes).inspect_err(|error| {
            if space::is_lacking(error) {
                _ = self.file.borrow().set_len(0);
            }
        })?;
        self.written += count as u64;
        self.writeback.keep_pace(self.file.borrow(), self.written)?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: Seek> Seek for WriteBehind<F> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

/// `fill` writes the new content. A crash leaves either that or the old, and a failure leaves no trace.
pub fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = draft_of(path);
    let replaced = fs::create(&draft).and_then(|file| {
        fill(&file)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    });
    replaced.inspect_err(|_| _ = fs::remove_file(&draft))?;
    sync_name(path)
}

/// The name that a file has until it is complete.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension(DRAFT)
}

/// Deletes what a killed process left unfinished in `folder`. Nothing may be writing there.
pub fn remove_drafts(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for draft in paths.filter(|path| path.extension().is_some_and(|extension| extension == DRAFT)) {
        match fs::remove_file(&draft) {
            Ok(()) => tracing::info!("deleted {draft:?}, which the last run did not finish"),
            Err(error) => tracing::warn!("cannot delete {draft:?}, which the last run did not finish: {error}"),
        }
    }
}

/// A small file that both the node and people write, so that the node must not overwrite what it has not seen.
#[derive(Default)]
pub struct EditableFile {
    /// What it held when the node started, or last wrote it.
    known: Mutex<Vec<u8>>,
}

impl EditableFile {
    pub fn note_loaded(&self, text: &[u8]) {
        *self.known.lock() = text.into();
    }

    /// Like [`replace`], but a file that was edited meanwhile is kept under another name.
    pub fn replace(&self, path: &Path, text: &[u8]) -> io::Result<()> {
        let mut known = self.known.lock();
        replace(path, |mut file| {
            file.write_all(text)?;
            if fs::exists(path) && !fs::read(path).is_ok_and(|found| found == *known || found == text) {
                let kept = keep(path, "kept")?;
                tracing::warn!("{path:?} was edited while the node ran, and that version is kept as {kept:?}");
            }
            Ok(())
        })?;
        *known = text.into();
        Ok(())
    }
}

/// Gives a file that is about to be replaced a second name, which ends in `suffix` or in that and a number.
pub fn keep(path: &Path, suffix: &str) -> io::Result<PathBuf> {
    let kept = unused_name(path, suffix);
    link_or_copy(path, &kept)?;
    sync_name(&kept).and(Ok(kept))
}

/// Makes the name of a file or folder survive a power cut.
pub fn sync_name(path: &Path) -> io::Result<()> {
    fs::sync_folder(&path.with_file_name("."))
}

/// Gives a file a second name that is not in use. Where there are no hard links, that takes a copy.
pub fn link_or_copy(original: &Path, name: &Path) -> io::Result<()> {
    if fs::hard_link(original, name).is_ok() {
        return Ok(());
    }
    let mut source = File::open(original)?;
    replace(name, |mut copy| io::copy(&mut source, &mut copy).map(drop))
}

/// `path.suffix` or, if that exists, `path.suffix-2` and so on.
pub fn unused_name(path: &Path, suffix: &str) -> PathBuf {
    let numbered = (2..).map(|number| path.with_added_extension(format!("{suffix}-{number}")));
    let mut names = std::iter::once(path.with_added_extension(suffix)).chain(numbered);
    names.find(|name| !fs::is_name_taken(name)).expect("there is no end of numbers")
}
