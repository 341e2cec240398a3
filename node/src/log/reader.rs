//! Reads the records in a log's tails, and tells a crash's leftovers from damage. It changes nothing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::folder::{Folder, LogError, TailEntry};
use super::record::{self, Assembler, Run};
use super::tail;

/// What follows the last good record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    Nothing,
    /// The start of a record. A process that is killed while it writes leaves this, and nobody was told of it.
    Unfinished,
    /// Bytes that are no record, or a later tail that does not join up. A power cut leaves this.
    Junk,
}

/// Where the records of a log end.
#[derive(Debug, PartialEq, Eq)]
pub struct Ending {
    /// How many of the tails hold them.
    pub tails: usize,
    /// The length of the good part of the last of those.
    pub file_len: u64,
    pub offset: u64,
    pub remainder: Remainder,
}

/// Passes `visit` the records from the offset `from` on, in runs, each with its offset. It may fail with a reason.
pub fn read(
    folder: &Folder,
    tails: &[TailEntry],
    from: u64,
    mut visit: impl FnMut(u64, Run<'_>) -> io::Result<()>,
) -> Result<Ending, LogError> {
    let mut ending = Ending { tails: 0, file_len: 0, offset: 0, remainder: Remainder::Nothing };
    let mut previous = None;
    for entry in tails {
        let path = folder.tail_path(entry.number);
        let mut file = File::open(&path).map_err(LogError::at(&path))?;
        let header = read_header(&mut file).map_err(LogError::at(&path))?;
        let joins = |start: &u64| (ending.offset..=ending.offset.max(from)).contains(start);
        match (header.filter(joins), previous) {
            (Some(start), _) => read_tail(&path, file, start, from, &mut ending, &mut visit)?,
            (None, Some(_)) if !entry.is_anchored => {
                ending.remainder = if header.is_some() { Remainder::Junk } else { ending.remainder };
                break;
            }
            (None, Some(path)) if header.is_some() => return Err(LogError::Damaged { path, byte: ending.file_len }),
            (None, _) => return Err(LogError::Damaged { path, byte: 0 }),
        }
        previous = Some(path);
    }
    Ok(ending)
}

fn read_header(file: &mut File) -> io::Result<Option<u64>> {
    let mut header = [0; tail::HEADER_LEN];
    match file.read_exact(&mut header) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| tail::parse_header(&header)),
    }
}

fn read_tail(
    path: &Path,
    mut file: File,
    start: u64,
    from: u64,
    ending: &mut Ending,
    visit: &mut impl FnMut(u64, Run<'_>) -> io::Result<()>,
) -> Result<(), LogError> {
    let (mut assembler, mut offset) = (Assembler::default(), start);
    let byte_of = |offset| offset - start + tail::HEADER_LEN as u64;
    let remainder = loop {
        match assembler.next_run() {
            Ok(Some(mut run)) => {
                while offset < from
                    && let Some(record) = run.next()
                {
                    offset += record.encoded_len() as u64;
                }
                let in_context = |error| format!("{error}, in the records from offset {}", byte_of(offset));
                visit(offset, run).map_err(|error| LogError::unreadable(path, in_context(error)))?;
                offset += run.bytes().len() as u64;
            }
            Ok(None) => {
                if !assembler.fill_from(&mut file).map_err(LogError::at(path))? {
                    break if assembler.is_empty() { Remainder::Nothing } else { Remainder::Unfinished };
                }
            }
            Err(record::Corrupt) => match has_record_after(&mut file, byte_of(offset)).map_err(LogError::at(path))? {
                true => return Err(LogError::Damaged { path: path.into(), byte: byte_of(offset) }),
                false => break Remainder::Junk,
            },
        }
    };
    *ending = Ending { tails: ending.tails + 1, file_len: byte_of(offset), offset, remainder };
    Ok(())
}

fn has_record_after(file: &mut File, byte: u64) -> io::Result<bool> {
    file.seek(SeekFrom::Start(byte + 1))?;
    let mut window = Vec::new();
    while file.take(1 << 20).read_to_end(&mut window)? > 0 {
        if window.windows(record::HEADER_LEN).any(record::starts_record) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(record::HEADER_LEN));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::record::{Kind, Record};
    use super::*;

    const RECORD_LEN: usize = record::HEADER_LEN + 8;

    /// A tail that holds the records with these numbers.
    fn tail_of(numbers: std::ops::Range<u64>) -> Vec<u8> {
        let mut bytes = tail::header(numbers.start * RECORD_LEN as u64);
        numbers.for_each(|n| Record { kind: Kind::Journal, time_ms: n, body: &n.to_le_bytes() }.encode(&mut bytes));
        bytes
    }

    /// The numbers of the records read from record `from` on, or the offset of the damage.
    fn outcome(tails: &[(&[u8], bool)], from: u64) -> Result<(Vec<u64>, Remainder), u64> {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::within(root.path());
        fs::create_dir(folder.path()).unwrap();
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
        let whole = tail_of(0..16);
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
    fn damage_before_the_last_record_is_refused_with_its_offset() {
        for byte in 0..tail::HEADER_LEN + 2 * RECORD_LEN {
            let mut bytes = tail_of(0..3);
            bytes[byte] ^= 0x10;
            let start = byte.checked_sub(tail::HEADER_LEN).map_or(0, |within| byte - within % RECORD_LEN);
            assert_eq!(outcome(&[(&bytes, true)], 0), Err(start as u64));
        }
    }

    #[test]
    fn a_gap_between_tails_is_a_crash_only_before_the_later_one_is_anchored() {
        let (first, short, second) = (tail_of(0..3), tail_of(0..2), tail_of(3..5));
        assert_eq!(outcome(&[(&first, true), (&second, false)], 1), Ok((vec![1, 2, 3, 4], Remainder::Nothing)));
        assert_eq!(outcome(&[(&first, true), (b"", false)], 0), Ok((vec![0, 1, 2], Remainder::Nothing)));
        assert_eq!(outcome(&[(&short, true), (&second, false)], 0), Ok((vec![0, 1], Remainder::Junk)));
        assert_eq!(outcome(&[(&short, true), (&second, true)], 0), Err(short.len() as u64));
        assert_eq!(outcome(&[(&second, true)], 2), Err(0));
    }
}
