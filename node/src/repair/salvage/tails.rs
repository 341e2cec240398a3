//! Replays every whole record in a log's tails, whatever lies between them and whatever comes of them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use picket_engine::ReplayError;
use picket_runtime::calendar::timestamp;

use super::SalvageError;
use super::report::Report;
use crate::log::folder::{Base, Folder, TailEntry};
use crate::log::reader::scan::{self, Stretch};
use crate::log::record::Record;
use crate::log::tail::{HEADER_LEN, Header};
use crate::persistence::replay;
use crate::persistence::replay::Unreplayable;
use crate::shard::LocalShard;

/// For when it is not known how much of the first tail the snapshot holds.
pub const MAY_REPEAT: &str = " Writes that came while the last rewrite waited to begin may have been applied twice.";

/// Starts where `base` ends, and returns how many records did not replay as they should.
pub fn replay(shard: &LocalShard, base: &Base, tails: &[TailEntry], report: &mut Report) -> Result<u64, SalvageError> {
    let from = base.history.end;
    let mut replay = Replay { shard, report, from, offset: from, last_time_ms: None, failed_records: 0 };
    for (index, tail) in tails.iter().enumerate() {
        // Only the first tail overlaps the base.
        let expected_start = if index == 0 { base.tail_start } else { Some(replay.offset.max(from)) };
        let path = shard.store.folder.tail_path(tail.number);
        match File::open(&path) {
            Ok(file) => replay.tail(&path, &file, expected_start)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                replay.report.add(format_args!("{path:?} is missing, with the writes {}.", replay.when()))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(replay.failed_records)
}

/// The offset of a tail's first record, if its header is intact.
pub fn start_of(folder: &Folder, tail: &TailEntry) -> Option<u64> {
    Some(Header::read(&File::open(folder.tail_path(tail.number)).ok()?).ok()??.start)
}

struct Replay<'a> {
    shard: &'a LocalShard,
    report: &'a mut Report,
    /// The records before this offset are in the base.
    from: u64,
    /// Of the next record.
    offset: u64,
    last_time_ms: Option<u64>,
    failed_records: u64,
}

impl Replay<'_> {
    fn tail(&mut self, path: &Path, file: &File, expected_start: Option<u64>) -> Result<(), SalvageError> {
        let header = Header::read(file)?;
        if let Some(Header { start, .. }) = header {
            let reached = self.offset.max(self.from);
            let when = self.when();
            if start > reached {
                self.report.add(format_args!("The log lacks the offsets {reached} to {start}: writes {when}."))?;
            }
            self.offset = start;
        } else {
            let caveat = if expected_start.is_some() { "" } else { MAY_REPEAT };
            self.report.add(format_args!("{path:?} has a damaged header.{caveat}"))?;
            self.offset = expected_start.unwrap_or(self.from);
        }
        scan::scan(file, header.map_or(0, |header| header.first_byte()), |stretch| {
            match stretch {
                Stretch::Junk(bytes) => {
                    // A header takes up no offsets.
                    let first_byte = if bytes.start == 0 { HEADER_LEN as u64 } else { bytes.start };
                    self.offset += bytes.end.saturating_sub(first_byte);
                    self.skip(path, bytes)?;
                }
                Stretch::Records { mut run, .. } => {
                    run.try_for_each(|record| self.record(record))?;
                    self.shard.log.flush();
                }
            }
            Ok(())
        })
    }

    fn skip(&mut self, path: &Path, Range { start, end }: Range<u64>) -> io::Result<()> {
        if self.offset <= self.from && start > 0 {
            return self
                .report
                .add(format_args!("{path:?} is damaged at offset {start}, where the snapshot has it all."));
        }
        let len = end - start;
        let when = self.when();
        self.report.add(format_args!("{path:?} is damaged at offset {start}. Skipped {len} bytes, with writes {when}."))
    }

    fn record(&mut self, record: Record<'_>) -> Result<(), SalvageError> {
        let offset = self.offset;
        self.offset += record.encoded_len() as u64;
        self.last_time_ms = Some(record.time_ms);
        if offset < self.from {
            return Ok(());
        }
        let mut problem = None;
        let replayed = replay::leniently(self.shard, [record], |found| problem = Some(found.cause));
        let faults = match (replayed.map_err(io::Error::downcast::<Unreplayable>), problem) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(ReplayError::Failed(commands))) => {
                commands.iter().map(|command| format!("skipped its command {command}")).collect()
            }
            (Ok(()), Some(cause)) => vec![cause.to_string()],
            // The one record that even a lenient replay refuses.
            (Err(Ok(later)), _) => return Err(SalvageError::LaterRelease(Unreplayable { offset, ..later })),
            (Err(Err(error)), _) => vec![format!("skipped it, since {error}")],
        };
        self.failed_records += 1;
        for fault in faults {
            self.report.add(format_args!("The record at offset {offset}: {fault}."))?;
        }
        Ok(self.report.quote(offset, record)?)
    }

    /// The time of what comes next.
    fn when(&self) -> String {
        match self.last_time_ms {
            Some(time_ms) => format!("from {} UTC on", timestamp(time_ms)),
            None => "that came first after the snapshot".into(),
        }
    }
}
