//! The file that records are appended to.

use std::io::{self, Write};
use std::{fs::File, sync::Arc};

use crate::platform;

/// The version of the manifest, the tail files and the records in them.
pub const FORMAT: u32 = 1;
pub const HEADER_LEN: usize = 24;

const MAGIC: &[u8; 8] = b"PICKETLG";

/// The disk space held in advance, at the least. A disk that fills up is noticed while the writes that were already
/// executed still fit.
pub const RESERVE: u64 = 1 << 20;

/// The page cache is asked to let go of the file in steps of this size.
const RELEASE_STEP: u64 = 4 << 20;

/// What opens a tail whose first record has the offset `start`.
pub fn header(start: u64) -> Vec<u8> {
    let mut header = [MAGIC.as_slice(), &FORMAT.to_le_bytes(), &start.to_le_bytes()].concat();
    header.extend(crc_fast::crc32_iscsi(&header).to_le_bytes());
    header
}

/// The offset that an intact header names.
pub fn parse_header(bytes: &[u8; HEADER_LEN]) -> Option<u64> {
    let start = u64::from_le_bytes(*bytes[12..].first_chunk()?);
    (header(start) == bytes).then_some(start)
}

pub struct Tail {
    file: Arc<File>,
    len: u64,
    reserved: u64,
    released: u64,
}

impl Tail {
    /// Continues a file of `len` bytes that is open for appending.
    pub fn new(file: File, len: u64) -> Self {
        Self { file: Arc::new(file), len, reserved: len, released: 0 }
    }

    pub fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        (&*self.file).write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn has_pages_to_release(&self) -> bool {
        self.len >= self.released + RELEASE_STEP
    }

    /// Work for the thread that may wait for the disk. Nobody reads the log back while the node runs, so its pages
    /// are better used again at once, for its next records, than left to push the rest of the page cache out.
    pub fn release_pages(&mut self) -> impl FnOnce() + use<> {
        self.released = self.len - self.len % RELEASE_STEP;
        let (file, length) = (self.file(), self.released);
        move || platform::start_writeback(&file, 0, length)
    }

    /// Renews the reserve if it runs low.
    pub fn reserve(&mut self) -> io::Result<()> {
        if self.reserved < self.len + RESERVE {
            platform::reserve(&self.file, self.len, 2 * RESERVE)?;
            self.reserved = self.len + 2 * RESERVE;
        }
        Ok(())
    }
}
