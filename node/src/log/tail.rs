//! The file that records are appended to.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crc_fast::crc32_iscsi as checksum;

use crate::system::fs::{self, File};
use crate::system::{platform, space};

/// The version of the manifest, the tail files and the records in them.
pub const FORMAT: u32 = 2;
pub const OLDEST_FORMAT: u32 = 1;

pub const HEADER_LEN: usize = FIXED_LEN + MARK_LEN;
/// The part of the header that never changes. Format 1 has no other.
const FIXED_LEN: usize = 24;
const MARK_LEN: usize = 12;

const MAGIC: &[u8; 8] = b"PICKETLG";

/// The disk space held in advance, at the least. A disk that fills up is noticed while the writes that were already
/// executed still fit.
pub const RESERVE: u64 = 1 << 20;

/// The page cache is asked to let go of the file in steps of this size.
const RELEASE_STEP: u64 = 4 << 20;

/// The start of the file stays in the page cache, or each change of the header would have to read it first.
const NEVER_RELEASED: u64 = 64 << 10;

/// What opens a tail whose first record has the offset `start`.
pub fn header(start: u64) -> Vec<u8> {
    [fixed_part(FORMAT, start), fsync_mark(0)].concat()
}

fn fixed_part(format: u32, start: u64) -> Vec<u8> {
    with_checksum([MAGIC.as_slice(), &format.to_le_bytes(), &start.to_le_bytes()].concat())
}

fn fsync_mark(offset: u64) -> Vec<u8> {
    with_checksum(offset.to_le_bytes().into())
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// Notes in a tail's header that an fsync has just made the log durable up to `offset`.
///
/// The mark needs no fsync of its own. It is written after the fact, so it is true whenever it reaches the disk, and
/// the next fsync takes it along. Being in the file's first bytes, it is also true of a copy of a growing file.
pub fn mark_fsynced(file: &File, offset: u64) {
    // If this fails, the mark before it is still true.
    _ = file.write_all_at(&fsync_mark(offset), FIXED_LEN as u64);
}

/// Gives back the disk space that was held in advance for a tail which gets no more records.
pub fn release_reserve(path: &Path) -> io::Result<()> {
    let file = fs::open_for_writing(path)?;
    file.set_len(file.metadata()?.len())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub format: u32,
    /// The offset of the first record.
    pub start: u64,
    /// The log was fsynced at least up to this offset. `None` in format 1, and if the mark is damaged.
    pub fsynced: Option<u64>,
}

impl Header {
    /// Reads a file that was just opened. `None` if its header is cut short or damaged.
    pub fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        file.take(HEADER_LEN as u64).read_to_end(&mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (fixed, mark) = bytes.split_at_checked(FIXED_LEN)?;
        let start = u64::from_le_bytes(*fixed[12..].first_chunk()?);
        let format = (OLDEST_FORMAT..=FORMAT).find(|&format| fixed_part(format, start) == fixed)?;
        if format == 1 {
            return Some(Self { format, start, fsynced: None });
        }
        let mark = mark.get(..MARK_LEN)?;
        let offset = u64::from_le_bytes(*mark.first_chunk()?);
        Some(Self { format, start, fsynced: (fsync_mark(offset) == mark).then_some(offset) })
    }

    /// Where in the file the first record is.
    pub fn first_byte(&self) -> u64 {
        (if self.format == 1 { FIXED_LEN } else { HEADER_LEN }) as u64
    }
}

pub struct Tail {
    file: Arc<File>,
    len: u64,
    reserved: u64,
    released: u64,
}

impl Tail {
    /// Continues a file of `len` bytes whose cursor is at its end. With `O_APPEND`, its header could not be changed.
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
        let file = self.file();
        let length = self.released - NEVER_RELEASED;
        move || platform::start_writeback(&file, NEVER_RELEASED, length)
    }

    pub fn is_reserve_low(&self) -> bool {
        self.reserved < self.len + RESERVE
    }

    /// Fills up the reserve, unless that would leave less than `headroom` bytes of the disk free.
    pub fn reserve(&mut self, headroom: u64) -> io::Result<()> {
        let wanted = self.len + 2 * RESERVE;
        space::check(wanted - self.reserved.max(self.len) + headroom, fs::free_space(&self.file))?;
        platform::reserve(&self.file, self.len, 2 * RESERVE)?;
        self.reserved = wanted;
        Ok(())
    }

    pub fn release_reserve(&mut self) {
        if self.file.set_len(self.len).is_ok() {
            self.reserved = self.len;
        }
    }

    /// After an append that failed: gives back the space of that, of the reserve, and of the last `unfinished` bytes.
    pub fn close_without(self, unfinished: u64) {
        // If this fails, the next start trims them.
        _ = self.file.set_len(self.len - unfinished);
    }
}
