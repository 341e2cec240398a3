//! The list of what a salvage skipped.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use crate::log::listing;
use crate::log::record::Record;
use crate::system::durable;

/// It waits in a nameless file, since it can be as large as the log.
pub struct Report {
    out: BufWriter<File>,
    len: u64,
}

impl Report {
    pub fn new(data_folder: &Path) -> io::Result<Self> {
        let mut out = BufWriter::new(tempfile::tempfile_in(data_folder)?);
        writeln!(out, "# What picket-node --salvage skipped, and what may be wrong since.")?;
        Ok(Self { out, len: 0 })
    }

    pub fn add(&mut self, fault: impl Display) -> io::Result<()> {
        self.len += 1;
        // It may quote a key or a reply.
        writeln!(self.out, "\n# {}", fault.to_string().replace(char::is_control, " "))
    }

    /// Shows the commands of the record that the last fault is about.
    pub fn quote(&mut self, offset: u64, record: Record<'_>) -> io::Result<()> {
        let mut text = Vec::new();
        // A record that does not parse is shown as far as it does.
        _ = listing::write_record(&mut text, offset, record);
        self.out.write_all(&text)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn save(self, path: &Path) -> io::Result<PathBuf> {
        let mut draft = self.out.into_inner()?;
        draft.rewind()?;
        durable::replace(path, |mut file| io::copy(&mut draft, &mut file).map(drop))?;
        Ok(path.into())
    }
}
