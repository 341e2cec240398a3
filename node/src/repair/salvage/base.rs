//! Loads what can be read of a damaged snapshot.
//!
//! RDB has one checksum, at its end, and no framing. But each slice of a snapshot of Picket's opens by naming its
//! database, so reading can start again there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use picket_rdb::{Fault, Piece, Reader, Record, Value, Version, write};

use super::report::Report;
use crate::log::reader::scan::read_at;
use crate::shard::LocalShard;
use crate::snapshot::{Entries, PIECE_LEN};

const HEADER_LEN: u64 = write::HEADER_LEN as u64;
/// The code that ends a file, and its checksum.
const END_LEN: u64 = 9;
const WINDOW: u64 = 1 << 20;
/// Enough for [`picket_rdb::selected_database`] at a window's last byte.
const WINDOW_OVERLAP: u64 = 32;

/// How many keys must follow one another before their start is taken for that of a slice.
const CONVINCING_KEYS: usize = 8;

pub fn load(shard: &LocalShard, path: &Path, report: &mut Report) -> io::Result<()> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return report.add(format_args!("{path:?} is missing, with all that was written before the last rewrite."));
        }
        opened => opened?,
    };
    if Reader::new(BufReader::new(&file)).is_err() {
        report.add(format_args!("{path:?} has a damaged header."))?;
    }
    let databases = shard.with_engine(|engine| engine.keyspace.database_count()) as u64;
    let snapshot = Snapshot { shard, path, len: file.metadata()?.len(), file, databases };
    let mut start = Some(HEADER_LEN);
    while let Some(byte) = start
        && let Some((damage, fault)) = snapshot.load_from(byte, report)?
    {
        start = snapshot.slice_after(damage)?;
        let skipped = start.unwrap_or(snapshot.len).saturating_sub(damage);
        report.add(format_args!(
            "{path:?} is damaged at offset {damage}: {fault}. Skipped {skipped} bytes of keys. The last key before them \
             may be wrong."
        ))?;
    }
    Ok(())
}

struct Snapshot<'a> {
    shard: &'a LocalShard,
    path: &'a Path,
    file: File,
    len: u64,
    databases: u64,
}

impl Snapshot<'_> {
    /// Returns where it had to stop short of the end, and why.
    fn load_from(&self, start: u64, report: &mut Report) -> io::Result<Option<(u64, Fault)>> {
        let shard = self.shard;
        let path = self.path;
        let mut reader = self.reader_at(start)?;
        let mut entries = Entries::new(shard);
        // These are of the key that is being read, which is loaded whole or not at all.
        let mut byte = start;
        let mut keys_before = 0;
        let mut is_skipped = false;
        let stop = loop {
            if !reader.is_within_value() {
                (byte, keys_before, is_skipped) = (start + reader.offset() - HEADER_LEN, entries.waiting(), false);
            }
            let loaded = match reader.next_record() {
                Ok(Some(_)) if is_skipped => continue,
                // Zeros read as one empty key after another.
                Ok(Some(Record::Key(key)))
                    if key.name.is_empty() && matches!(key.value, Value::String([])) && self.has_zeros_at(byte) =>
                {
                    break Some((byte, Fault::Damaged("it reads as zeros")));
                }
                Ok(Some(record)) => entries.take_in(shard, record),
                Ok(None) if byte + END_LEN == self.len => break None,
                Ok(None) => break Some((byte, Fault::Damaged("it ends before the file does"))),
                Err(error) => match error.fault {
                    Fault::Io(cause) => return Err(cause),
                    // Once something is skipped, the checksum cannot match.
                    Fault::Checksum if start + error.offset - HEADER_LEN == self.len => {
                        if start == HEADER_LEN {
                            report.add(format_args!(
                                "{path:?} fails its checksum. All its keys were loaded, but some name, value or \
                                 deadline is wrong, and nothing tells which."
                            ))?;
                        }
                        break None;
                    }
                    fault => break Some((byte, fault)),
                },
            };
            if let Err(error) = loaded {
                report.add(format_args!("Skipped what {path:?} has at offset {byte}: {error}"))?;
                entries.truncate(keys_before);
                is_skipped = true;
            }
        };
        entries.truncate(keys_before);
        shard.with_engine(|engine| entries.insert(engine));
        Ok(stop)
    }

    fn has_zeros_at(&self, byte: u64) -> bool {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, byte).is_ok() && bytes == [0; 8]
    }

    fn slice_after(&self, damage: u64) -> io::Result<Option<u64>> {
        for start in (damage + 1..self.len).step_by(WINDOW as usize) {
            let window = read_at(&self.file, start, WINDOW + WINDOW_OVERLAP)?;
            for (byte, index) in (start..start + WINDOW).zip(0..window.len()) {
                // The damage may be in a huge value, very many of whose bytes look like the code that selects.
                let db = picket_rdb::selected_database(&window[index..]);
                if db.is_some_and(|db| db < self.databases) && self.starts_slice(byte)? {
                    return Ok(Some(byte));
                }
            }
        }
        Ok(None)
    }

    fn starts_slice(&self, byte: u64) -> io::Result<bool> {
        let mut reader = self.reader_at(byte)?;
        let mut count = 0;
        while count < CONVINCING_KEYS {
            match reader.next_record() {
                Ok(Some(Record::Piece(Piece { is_first: false, .. }))) => {}
                Ok(Some(Record::Key(key) | Record::Piece(Piece { key, .. })))
                    if key.db < self.databases && (count > 0 || !key.name.is_empty()) =>
                {
                    count += 1;
                }
                Err(error) if matches!(error.fault, Fault::Checksum) => {
                    return Ok(count > 0 && byte + error.offset - HEADER_LEN == self.len);
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Reads as if the file's header came right before `byte`.
    fn reader_at(&self, byte: u64) -> io::Result<Reader<impl BufRead>> {
        let mut header = Vec::new();
        write::header(&mut header, Version::REDIS_7_4);
        (&self.file).seek(SeekFrom::Start(byte))?;
        let reader = Reader::new(Cursor::new(header).chain(BufReader::new(&self.file)))?;
        Ok(reader.in_pieces(PIECE_LEN).with_file_len(HEADER_LEN + self.len.saturating_sub(byte)))
    }
}
