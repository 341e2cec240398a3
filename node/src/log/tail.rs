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
}

impl Tail {
    /// Continues a file of `len` bytes that is open for appending.
    pub fn new(file: File, len: u64) -> Self {
        Self { file: Arc::new(file), len, reserved: len }
    }

    pub fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        (&*self.file).write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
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
