//! Takes over data that is not in Picket's log: snapshots, and Redis's append-only files and streams.
//!
//! The originals are only read.

mod aof;
pub mod provenance;
pub mod replayer;

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::dump_file::{self, Origin};
use crate::log::folder::Manifest;
use crate::log::reader;
use crate::log::store::{DumpNote, Files, Fingerprint};
use crate::shard::LocalShard;
use crate::snapshot;
use crate::system::clock::Instant;
use crate::system::fs::{self, File};

const READ_BUFFER: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot load {path:?}: {cause}; nothing was changed")]
pub struct ImportError {
    path: PathBuf,
    cause: io::Error,
}

impl ImportError {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self { path: path.into(), cause }
    }
}

/// Whether to start from Picket's log, if there is one. What is wrong with a log is for its loader to report.
///
/// With `appendonly no` the snapshot counts, as in Redis, but not one that is older than the log.
pub fn prefers_log(shard: &LocalShard) -> bool {
    let settings = shard.config.get();
    let folder = &shard.store.folder;
    let dump = dump_file::path(&settings);
    let (Some(file), Ok(Some(Manifest { base: Some(base), tails, .. }))) = (Fingerprint::at(&dump), folder.manifest())
    else {
        return true;
    };
    let note = shard.store.read_dump_note(file);
    if note.is_some_and(|note| note.outdates == Some(base.number)) {
        return false;
    }
    if settings.appendonly {
        return true;
    }
    let mut last_time_ms = None;
    let read = reader::read(folder, &tails, base.history.end, |_, run| {
        last_time_ms = run.last().map(|record| record.time_ms).or(last_time_ms);
        Ok(())
    });
    let Ok(ending) = read else { return true };
    if note.is_some_and(|note| note.offset <= ending.offset.max(base.history.end)) {
        return true;
    }
    // Neither is known to include the other, so the one that is not loaded will be kept. Clocks only choose which.
    let last_record = last_time_ms.and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
    let log_time = last_record.or_else(|| last_change([folder.base_path(base.number)]));
    log_time.is_none_or(|log_time| log_time >= Origin::of(&dump).began_at)
}

/// After a start from the log: finds out whether a save may overwrite the snapshot that lies beside it.
pub fn pass_over_dump(shard: &LocalShard) {
    let dump = dump_file::path(&shard.config.get());
    let log = shard.store.folder.path();
    if Fingerprint::at(&dump).is_some_and(|file| !shard.store.recognize_dump(file)) {
        tracing::warn!(
            "starting from {log:?} and not from {dump:?}, which a save will keep under another name; to start from \
             that snapshot, put it in a folder of its own"
        );
    }
}

/// After a start from other files: sets aside a log that lies beside them.
pub fn pass_over_log(shard: &LocalShard, files: &mut Files<'_>) {
    let log = shard.store.folder.path();
    if matches!(shard.store.folder.manifest(), Ok(Some(Manifest { base: Some(_), .. }))) {
        match files.retire() {
            Ok(retired) => tracing::warn!("starting from the snapshot and not from the older log, now {retired:?}"),
            Err(error) => tracing::warn!("starting from the snapshot, and cannot set the older {log:?} aside: {error}"),
        }
    }
}

/// Loads the data folder's snapshot or its Redis append-only file, if it has either.
pub fn load_files(shard: &LocalShard) -> Result<(), ImportError> {
    let settings = shard.config.get();
    let began = Instant::now();
    let dump = Some(dump_file::path(&settings)).filter(|path| fs::is_name_taken(path));
    let aof = if dump.is_none() || settings.appendonly { aof::find(&settings)? } else { Vec::new() };
    // An append-only file may be a leftover. It is one if the snapshot began after its last change, or is Picket's own:
    // that came after the move, whatever a copy has since done to the files' times.
    let aof_time = last_change(&aof).unwrap_or_else(SystemTime::now);
    let is_later = |origin: Origin| origin.is_picket || origin.began_at > aof_time;
    let loaded = match (dump, aof.last()) {
        (Some(dump), last) if last.is_none() || is_later(Origin::of(&dump)) => {
            let load = |file| snapshot::load(shard, BufReader::with_capacity(READ_BUFFER, file));
            File::open(&dump).and_then(load).map_err(ImportError::at(&dump))?;
            if let Some(file) = Fingerprint::at(&dump) {
                shard.store.adopt_dump(DumpNote { file, offset: 0, outdates: None });
            }
            if let Some(last) = last {
                tracing::warn!("starting from {dump:?} and not from the older {last:?}, which stays as it is");
            }
            dump
        }
        (_, Some(last)) => aof::load(shard, &aof).and(Ok(last.clone()))?,
        _ => return Ok(()),
    };
    let keys = shard.with_engine(|engine| engine.keyspace.total_keys());
    tracing::info!("loaded {keys} keys from {loaded:?} in {:.2?}", began.elapsed());
    Ok(())
}

fn last_change(files: impl IntoIterator<Item: AsRef<Path>>) -> Option<SystemTime> {
    files.into_iter().filter_map(|file| fs::metadata(file).ok()?.modified().ok()).max()
}
