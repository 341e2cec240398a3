//! Files that must reach the disk: replaced in one step, and written out as they grow.

use std::borrow::Borrow;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::log::folder;
use crate::platform;

const WRITEBACK_STEP: u64 = 8 << 20;

/// Fills an empty file, and keeps the disk busy meanwhile. The last fsync is then short, and so are the log's.
pub struct WriteBehind<F> {
    file: F,
    written: u64,
    handed_over: u64,
}

impl<F> WriteBehind<F> {
    pub fn new(file: F) -> Self {
        Self { file, written: 0, handed_over: 0 }
    }

    pub fn into_inner(self) -> F {
        self.file
    }
}

impl<F: Borrow<File>> Write for WriteBehind<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.borrow().write(bytes)?;
        self.written += count as u64;
        if self.written >= self.handed_over + WRITEBACK_STEP {
            platform::start_writeback(self.file.borrow(), self.handed_over, WRITEBACK_STEP);
            self.handed_over += WRITEBACK_STEP;
        }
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
    let draft = path.with_added_extension("new");
    let replaced = folder::create(&draft).and_then(|file| {
        fill(&file)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    });
    replaced.inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(path.with_file_name("."))?.sync_all()
}

/// `path.suffix` or, if that exists, `path.suffix-2` and so on.
pub fn unused_name(path: &Path, suffix: &str) -> PathBuf {
    let numbered = (2..).map(|number| path.with_added_extension(format!("{suffix}-{number}")));
    let mut names = std::iter::once(path.with_added_extension(suffix)).chain(numbered);
    names.find(|name| !name.exists()).expect("there is no end of numbers")
}
