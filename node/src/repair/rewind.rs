//! `picket-node log`: lists a node's log, and copies it up to a position, to undo an accident.
//!
//! The node's folder is only read, so the node may be running.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use picket_engine::journal::Journal;

use crate::log::folder::{Base, Folder, LogError, Manifest, TailEntry};
use crate::log::record::{Kind, Record};
use crate::log::{History, listing, reader, tail};
use crate::system::durable;
use crate::system::fs::{self, File};

/// Lists a node's log, or restores its data as it was at a position.
#[derive(Parser)]
#[command(bin_name = "picket-node log")]
pub struct Tool {
    #[command(subcommand)]
    action: Action,
    /// The node's data folder
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
}

#[derive(Subcommand)]
enum Action {
    /// Print each record's offset and time, then its commands
    List {
        /// Start at this offset
        #[arg(long, value_name = "OFFSET", default_value_t = 0)]
        from: u64,
    },
    /// Make a new data folder with everything that came before a record
    Restore {
        /// The record's offset, as `list` prints it
        #[arg(long, value_name = "OFFSET")]
        before: u64,
        /// Also keep this many of that record's first commands
        #[arg(long, value_name = "COUNT", default_value_t = 0)]
        keep: usize,
        /// A folder that does not exist yet
        #[arg(long, value_name = "DIR")]
        into: PathBuf,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum RewindError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{0:?} has no log; name a node's data folder with --dir")]
    NoLog(PathBuf),
    #[error("no record starts at offset {wanted}; the log now goes from offset {start} to {end}")]
    NoRecord { wanted: u64, start: u64, end: u64 },
    #[error("cannot make the new folder {path:?}: {cause}")]
    Target { path: PathBuf, cause: io::Error },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Tool {
    pub fn run(self) -> Result<(), RewindError> {
        let folder = Folder::within(&self.dir);
        let Some(Manifest { base: Some(base), tails, .. }) = folder.manifest()? else {
            return Err(RewindError::NoLog(self.dir));
        };
        let log = Source { folder, base, tails };
        match self.action {
            Action::List { from } => match log.list(from) {
                Err(RewindError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome,
            },
            Action::Restore { before, keep, into } => {
                let target_error = |cause| RewindError::Target { path: into.clone(), cause };
                fs::create_private_dir(&into).map_err(target_error)?;
                log.restore(before, keep, &into).inspect_err(|_| _ = fs::remove_dir_all(&into))?;
                Ok(writeln!(io::stdout(), "Restored. Start a node on it with: picket-node --dir {into:?}")?)
            }
        }
    }
}

struct Source {
    folder: Folder,
    base: Base,
    tails: Vec<TailEntry>,
}

impl Source {
    fn list(&self, from: u64) -> Result<(), RewindError> {
        let mut out = BufWriter::new(io::stdout().lock());
        writeln!(out, "# what came before offset {} is in a snapshot, and cannot be undone", self.base.history.end)?;
        let read = self.visit(|offset, record| match offset >= from {
            true => listing::write_record(&mut out, offset, record).map(drop),
            false => Ok(()),
        });
        out.flush()?;
        read.map(drop)
    }

    /// The copy has no past in common with the original, so no primary will take it for a replica that lags.
    fn restore(&self, before: u64, keep: usize, into: &Path) -> Result<(), RewindError> {
        const NUMBER: u64 = 1;
        let copy = Folder::within(into);
        // The manifest comes last, so that no node starts on a copy that was interrupted.
        copy.create()?;
        let source_base = self.folder.base_path(self.base.number);
        let mut base = fs::create(&copy.base_path(NUMBER))?;
        io::copy(&mut File::open(&source_base).map_err(LogError::at(&source_base))?, &mut base)?;
        let mut records = BufWriter::new(fs::create(&copy.tail_path(NUMBER))?);
        // The offsets go on from the one that the snapshot states.
        let history = History { end: self.base.history.end, ..History::default() };
        records.write_all(&tail::header(history.end))?;

        let mut reached = self.base.history.end;
        let mut is_found = false;
        let mut encoded = Vec::new();
        let read = self.visit(|offset, record| {
            reached = offset + record.encoded_len() as u64;
            is_found |= offset == before;
            if offset > before || record.kind == Kind::EraStart || offset == before && record.kind != Kind::Journal {
                return Ok(());
            }
            let kept = (offset == before).then(|| first_commands(record.body, keep)).transpose()?;
            let body = kept.as_deref().unwrap_or(record.body);
            encoded.clear();
            Record { body, ..record }.encode(&mut encoded);
            records.write_all(&encoded)
        });
        // Damage past the position does not matter.
        let is_reached = is_found || reached == before;
        match read {
            Err(RewindError::Log(_)) if is_reached => {}
            outcome => outcome?,
        }
        if !is_reached {
            return Err(RewindError::NoRecord { wanted: before, start: self.base.history.end, end: reached });
        }
        records.flush()?;
        [&base, records.get_ref()].into_iter().try_for_each(File::sync_data)?;
        let base = Some(Base { number: NUMBER, tail_start: Some(history.end), history });
        let tails = vec![TailEntry { number: NUMBER, is_anchored: true }];
        copy.save(&Manifest { base, tails, ..Manifest::default() })?;
        Ok(durable::sync_name(into)?)
    }

    fn visit(&self, mut visit: impl FnMut(u64, Record<'_>) -> io::Result<()>) -> Result<(), RewindError> {
        let mut visited = Ok(());
        let read = reader::read(&self.folder, &self.tails, self.base.history.end, |mut offset, mut run| {
            visited = run.try_for_each(|record| {
                let start = offset;
                offset += record.encoded_len() as u64;
                visit(start, record)
            });
            visited.as_ref().map_err(|error| error.kind().into()).copied()
        });
        visited?;
        Ok(read.map(drop)?)
    }
}

fn first_commands(body: &[u8], mut count: usize) -> io::Result<Vec<u8>> {
    let journal = Journal::parse(body).map_err(io::Error::other)?;
    let mut len = 0;
    listing::for_each_command(body, |command| {
        len += if count > 0 { command.encoded().len() } else { 0 };
        count = count.saturating_sub(1);
        Ok(())
    })?;
    Ok(journal.with_commands(&journal.commands[..len]).encode())
}
