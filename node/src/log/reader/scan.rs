//! Finds the whole records in a file that has other bytes between them.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::log::record::{self, Assembler, Run};
use crate::system::fs::File;

const WINDOW: u64 = 1 << 20;
/// The least that a disk writes or loses at once.
const SECTOR: u64 = 512;

pub enum Stretch<'a> {
    Records { byte: u64, run: Run<'a> },
    Junk(Range<u64>),
}

/// Passes `visit` all of a file from the byte `start` on, where a record should be.
pub fn scan<E: From<io::Error>>(
    mut file: &File,
    start: u64,
    mut visit: impl FnMut(Stretch<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let len = file.metadata()?.len();
    let mut visited = start;
    let mut candidate = Some(start);
    while let Some(mut byte) = candidate {
        file.seek(SeekFrom::Start(byte))?;
        let mut assembler = Assembler::default();
        loop {
            match assembler.next_run() {
                Ok(Some(run)) => {
                    if visited < byte {
                        visit(Stretch::Junk(visited..byte))?;
                    }
                    visit(Stretch::Records { byte, run })?;
                    byte += run.bytes().len() as u64;
                    visited = byte;
                }
                Ok(None) => {
                    if !assembler.fill_from(file)? {
                        break;
                    }
                }
                Err(record::Corrupt) => break,
            }
        }
        // A header that was only found by searching may be part of a value, so its length is not to be trusted.
        candidate = if byte == visited { header_after_record(file, byte)? } else { header_from(file, byte + 1)? };
    }
    if visited < len { visit(Stretch::Junk(visited..len)) } else { Ok(()) }
}

/// Whether there is a whole record anywhere from the byte `start` on.
pub fn has_records(file: &File, start: u64) -> io::Result<bool> {
    let mut is_found = false;
    scan(file, start, |stretch| {
        is_found |= matches!(stretch, Stretch::Records { .. });
        io::Result::Ok(())
    })?;
    Ok(is_found)
}

/// The next intact header after the bad record at `byte`.
///
/// If only its body is bad, none of that is searched: a value may hold anything, even the records of some other log.
pub(super) fn header_after_record(file: &File, byte: u64) -> io::Result<Option<u64>> {
    let header = read_at(file, byte, record::HEADER_LEN as u64)?;
    let next = byte + record::declared_len(&header).unwrap_or(1) as u64;
    if next < file.metadata()?.len() { header_from(file, next) } else { Ok(None) }
}

fn header_from(file: &File, mut byte: u64) -> io::Result<Option<u64>> {
    loop {
        let bytes = read_at(file, byte, WINDOW + record::HEADER_LEN as u64)?;
        if let Some(index) = bytes.windows(record::HEADER_LEN).position(|at| record::declared_len(at).is_some()) {
            return Ok(Some(byte + index as u64));
        }
        if bytes.len() as u64 <= WINDOW {
            return Ok(None);
        }
        byte += WINDOW;
    }
}

/// Whether the rest of the file, from `byte` on, is at most the start of a record and then zeros.
pub(super) fn is_cut_short(file: &File, byte: u64) -> io::Result<bool> {
    let mut end = file.metadata()?.len();
    while end > byte {
        let start = end.saturating_sub(WINDOW).max(byte);
        if let Some(last) = read_at(file, start, end - start)?.iter().rposition(|&byte| byte != 0) {
            end = start + last as u64 + 1;
            break;
        }
        end = start;
    }
    let header = read_at(file, byte, record::HEADER_LEN as u64)?;
    Ok(end - byte < record::declared_len(&header).unwrap_or(record::HEADER_LEN) as u64)
}

/// Whether `bytes`, which open with a bad record, look as if a sector never got them. It then reads as zeros, apart from
/// what earlier records had put there.
pub(super) fn has_hole(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    let mut start = bytes.start;
    while let end = (start + 1).next_multiple_of(SECTOR)
        && end <= bytes.end
    {
        if read_at(file, start, end - start)?.iter().all(|&byte| byte == 0) {
            return Ok(true);
        }
        start = end;
    }
    Ok(false)
}

/// Fewer than `len` bytes at the end of the file.
pub fn read_at(mut file: &File, byte: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(byte))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
