//! Reads the records in a log's tails, and tells a crash's leftovers from damage. It changes nothing.

pub mod scan;

use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use super::folder::{Folder, LogError, TailEntry};
use super::lineage;
use super::record::{self, Assembler, Run};
use super::tail::{self, Header};
use crate::system::fs::File;

/// What follows the last good record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Remainder {
    #[default]
    Nothing,
    /// The start of a record. A process that is killed while it writes leaves this, and nobody was told of it.
    Unfinished,
    /// Bytes that are no record, or a later tail that does not join up. A power cut leaves this, perhaps with whole
    /// records after it.
    Junk,
}

/// Where the records of a log end.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// How many of the tails hold them.
    pub tails: usize,
    /// The length of the good part of the last of those.
    pub file_len: u64,
    pub offset: u64,
    pub remainder: Remainder,
    /// How far that tail says that the log was fsynced. It is past `offset` if the file was cut short afterwards.
    pub fsynced: u64,
    /// Whether that tail has the format that this release writes.
    pub is_current_format: bool,
}

/// Passes `visit` the records from the offset `from` on, in runs, each with its offset. It may fail with a reason.
pub fn read(
    folder: &Folder,
    tails: &[TailEntry],
    from: u64,
    mut visit: impl FnMut(u64, Run<'_>) -> io::Result<()>,
) -> Result<Ending, LogError> {
    let mut ending = Ending::default();
    let mut previous = None;
    for entry in tails {
        let path = folder.tail_path(entry.number);
        let file = File::open(&path).map_err(LogError::at(&path))?;
        let header = Header::read(&file).map_err(LogError::at(&path))?;
        let joins = |header: &Header| (ending.offset..=ending.offset.max(from)).contains(&header.start);
        let is_anchored = entry.is_anchored || header.is_some_and(|header| header.fsynced.unwrap_or(0) > 0);
        match (header.filter(joins), previous) {
            (Some(header), _) => TailFile { folder, path: &path, file, header }.read(from, &mut ending, &mut visit)?,
            (None, Some(_)) if !is_anchored => {
                if file.metadata().map_err(LogError::at(&path))?.len() > 0 {
                    ending.remainder = Remainder::Junk;
                }
                break;
            }
            (None, Some(path)) if header.is_some() => return Err(LogError::Damaged { path, byte: ending.file_len }),
            (None, _) => return Err(LogError::Damaged { path, byte: 0 }),
        }
        previous = Some(path);
    }
    Ok(ending)
}

struct TailFile<'a> {
    folder: &'a Folder,
    path: &'a Path,
    file: File,
    header: Header,
}

impl TailFile<'_> {
    fn read(
        &self,
        from: u64,
        ending: &mut Ending,
        visit: &mut impl FnMut(u64, Run<'_>) -> io::Result<()>,
    ) -> Result<(), LogError> {
        let path = self.path;
        let header = self.header;
        (&self.file).seek(SeekFrom::Start(header.first_byte())).map_err(LogError::at(path))?;
        let mut assembler = Assembler::default();
        let mut offset = header.start;
        let remainder = loop {
            match assembler.next_run() {
                Ok(Some(mut run)) => {
                    while offset < from
                        && let Some(record) = run.next()
                    {
                        offset += record.encoded_len() as u64;
                    }
                    visit(offset, run).map_err(|cause| LogError::Refused { path: path.into(), cause })?;
                    offset += run.bytes().len() as u64;
                }
                Ok(None) => {
                    if !assembler.fill_from(&self.file).map_err(LogError::at(path))? {
                        break if assembler.is_empty() { Remainder::Nothing } else { Remainder::Unfinished };
                    }
                }
                Err(record::Corrupt) => {
                    if self.is_torn_at(offset).map_err(LogError::at(path))? {
                        break Remainder::Junk;
                    }
                    return Err(LogError::Damaged { path: path.into(), byte: self.byte_of(offset) });
                }
            }
        };
        *ending = Ending {
            tails: ending.tails + 1,
            file_len: self.byte_of(offset),
            offset,
            remainder,
            fsynced: header.fsynced.unwrap_or(0),
            is_current_format: header.format == tail::FORMAT,
        };
        Ok(())
    }

    /// Whether the bad record at `offset` is where the writing broke off, rather than damage.
    fn is_torn_at(&self, offset: u64) -> io::Result<bool> {
        let byte = self.byte_of(offset);
        if self.header.fsynced.is_some_and(|fsynced| offset < fsynced) {
            // Zeros up to the end say no more than a shorter file would, and there is nothing in them to salvage.
            return scan::is_cut_short(&self.file, byte);
        }
        let Some(next) = scan::header_after_record(&self.file, byte)? else { return Ok(true) };
        if self.header.fsynced.is_none() {
            return Ok(false);
        }
        // Between fsyncs, pages reach the disk in any order, so a power cut can leave anything before a good record.
        // Without one, only a volume that went away loses pages, and that leaves holes.
        Ok(!lineage::was_open_in_this_boot(self.folder) || scan::has_hole(&self.file, byte..next)?)
    }

    fn byte_of(&self, offset: u64) -> u64 {
        offset - self.header.start + self.header.first_byte()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::super::lineage::Lineage;
    use super::super::record::{Kind, Record};
    use super::scan::Stretch;
    use super::*;

    const RECORD_LEN: usize = record::HEADER_LEN + 8;

    /// A tail that holds the records with these numbers.
    fn tail_of(numbers: std::ops::Range<u64>) -> Vec<u8> {
        let mut bytes = tail::header(numbers.start * RECORD_LEN as u64);
        numbers.for_each(|n| Record { kind: Kind::Journal, time_ms: n, body: &n.to_le_bytes() }.encode(&mut bytes));
        bytes
    }

    /// The same, once the records before the number `fsynced` have been fsynced.
    fn fsynced_tail(numbers: std::ops::Range<u64>, fsynced: u64) -> Vec<u8> {
        let file = file_of(&tail_of(numbers));
        tail::mark_fsynced(&file, fsynced * RECORD_LEN as u64);
        scan::read_at(&file, 0, u64::MAX).unwrap()
    }

    fn file_of(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    fn byte_of(number: usize) -> usize {
        tail::HEADER_LEN + number * RECORD_LEN
    }

    /// After a power cut.
    fn outcome(tails: &[(&[u8], bool)], from: u64) -> Result<(Vec<u64>, Remainder), u64> {
        outcome_after(|_| (), tails, from)
    }

    /// The numbers of the records read from record `from` on, or the offset of the damage.
    fn outcome_after(run: fn(&Lineage), tails: &[(&[u8], bool)], from: u64) -> Result<(Vec<u64>, Remainder), u64> {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::within(root.path());
        folder.create().unwrap();
        run(&Lineage::new(folder.clone()));
        let entries = (1..).zip(tails).map(|(number, &(bytes, is_anchored))| {
            fs::write(folder.tail_path(number), bytes).unwrap();
            TailEntry { number, is_anchored }
        });
        let mut numbers = Vec::new();
        let visit = |_, run: Run<'_>| {
            numbers.extend(run.map(|record| record.time_ms));
            Ok(())
        };
        match read(&folder, &entries.collect::<Vec<_>>(), from * RECORD_LEN as u64, visit) {
            Ok(ending) => Ok((numbers, ending.remainder)),
            Err(LogError::Damaged { byte, .. }) => Err(byte),
            Err(error) => panic!("{error}"),
        }
    }

    #[test]
    fn a_tail_that_is_cut_or_zeroed_anywhere_yields_its_whole_records() {
        let whole = fsynced_tail(0..16, 8);
        for kept in 0..16 * RECORD_LEN {
            let mut bytes = whole[..tail::HEADER_LEN + kept].to_vec();
            let remainder = if kept % RECORD_LEN == 0 { Remainder::Nothing } else { Remainder::Unfinished };
            assert_eq!(outcome(&[(&bytes, true)], 0), Ok(((0..(kept / RECORD_LEN) as u64).collect(), remainder)));

            bytes.resize(4096, 0);
            let intact = (bytes.iter().zip(&whole).take_while(|(a, b)| a == b).count() - tail::HEADER_LEN) / RECORD_LEN;
            assert_eq!(outcome(&[(&bytes, true)], 0), Ok(((0..intact as u64).collect(), Remainder::Junk)));
        }
    }

    #[test]
    fn damage_to_what_was_fsynced_is_refused_with_its_offset() {
        const MARK: std::ops::Range<usize> = 24..tail::HEADER_LEN;
        for byte in (0..MARK.start).chain(MARK.end..byte_of(3)) {
            // A journal ends in a line break, never in zeros.
            let mut bytes = tail::header(0);
            (0..3).for_each(|_| Record { kind: Kind::Journal, time_ms: 1, body: b"123456\r\n" }.encode(&mut bytes));
            bytes[MARK].copy_from_slice(&fsynced_tail(0..3, 3)[MARK]);
            bytes[byte] ^= 0x10;
            let start = byte.checked_sub(tail::HEADER_LEN).map_or(0, |within| byte - within % RECORD_LEN);
            assert_eq!(outcome(&[(&bytes, true)], 0), Err(start as u64));
        }
    }

    #[test]
    fn a_hole_is_a_torn_tail_only_past_the_last_fsync() {
        let first_lost = (1024 - tail::HEADER_LEN) / RECORD_LEN;
        for run in [|_: &Lineage| (), Lineage::note_open] {
            let holed = |fsynced: usize| {
                let mut bytes = fsynced_tail(0..100, fsynced as u64);
                bytes[byte_of(first_lost)..1536].fill(0);
                outcome_after(run, &[(&bytes, true)], 0)
            };
            assert_eq!(holed(first_lost), Ok(((0..first_lost as u64).collect(), Remainder::Junk)));
            assert_eq!(holed(first_lost + 1), Err(byte_of(first_lost) as u64));
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn other_bytes_past_the_last_fsync_are_damage_unless_the_power_may_have_failed() {
        let mut bytes = fsynced_tail(0..9, 2);
        bytes[byte_of(5) + 3] ^= 1;
        assert_eq!(outcome(&[(&bytes, true)], 0), Ok((vec![0, 1, 2, 3, 4], Remainder::Junk)));
        assert_eq!(outcome_after(Lineage::note_open, &[(&bytes, true)], 0), Err(byte_of(5) as u64));
    }

    #[test]
    fn with_a_damaged_mark_everything_counts_as_fsynced() {
        let mut bytes = tail_of(0..100);
        bytes[tail::HEADER_LEN - 1] ^= 1;
        assert_eq!(outcome(&[(&bytes, true)], 0), Ok(((0..100).collect(), Remainder::Nothing)));
        bytes[byte_of(3)..1024].fill(0);
        assert_eq!(outcome(&[(&bytes, true)], 0), Err(byte_of(3) as u64));
    }

    #[test]
    fn a_scan_skips_only_the_damaged_record_and_not_into_its_value() {
        let (mut bytes, other_log) = (tail_of(0..2), tail_of(50..53));
        Record { kind: Kind::Journal, time_ms: 2, body: &other_log }.encode(&mut bytes);
        let damaged = byte_of(2) as u64..bytes.len() as u64;
        bytes.extend(&tail_of(3..7)[tail::HEADER_LEN..]);
        bytes[byte_of(2) + record::HEADER_LEN] ^= 1;
        bytes[damaged.end as usize + RECORD_LEN + 9] ^= 1;

        let (mut numbers, mut junk) = (Vec::new(), Vec::new());
        let visit = |stretch: Stretch<'_>| {
            match stretch {
                Stretch::Records { run, .. } => numbers.extend(run.map(|record| record.time_ms)),
                Stretch::Junk(bytes) => junk.push(bytes),
            }
            io::Result::Ok(())
        };
        scan::scan(&file_of(&bytes), tail::HEADER_LEN as u64, visit).unwrap();
        assert_eq!(numbers, [0, 1, 3, 5, 6]);
        let fourth = damaged.end + RECORD_LEN as u64;
        assert_eq!(junk, [damaged, fourth..fourth + RECORD_LEN as u64]);
    }

    #[test]
    fn a_gap_between_tails_is_a_crash_only_before_the_later_one_is_anchored() {
        let (first, short, second) = (tail_of(0..3), tail_of(0..2), tail_of(3..5));
        assert_eq!(outcome(&[(&first, true), (&second, false)], 1), Ok((vec![1, 2, 3, 4], Remainder::Nothing)));
        assert_eq!(outcome(&[(&first, true), (b"", false)], 0), Ok((vec![0, 1, 2], Remainder::Nothing)));
        assert_eq!(outcome(&[(&short, true), (&second, false)], 0), Ok((vec![0, 1], Remainder::Junk)));
        assert_eq!(outcome(&[(&short, true), (&second, true)], 0), Err(short.len() as u64));
        assert_eq!(outcome(&[(&short, true), (&fsynced_tail(3..5, 4), false)], 0), Err(short.len() as u64));
        assert_eq!(outcome(&[(&second, true)], 2), Err(0));
    }
}
