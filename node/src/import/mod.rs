//! Takes over data that is not in Picket's log: snapshots, Redis's append-only files, and a running Redis or Valkey.
//!
//! The originals are only read.

mod aof;
mod follow;
mod replayer;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

pub use follow::follow;

use crate::node::Node;
use crate::snapshot;
use crate::snapshot::dump_file::{self, Origin};

const READ_BUFFER: usize = 256 << 10;
/// Files are stamped by a coarse clock, so one that was written later can seem a little earlier.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(100);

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

/// Whether to start from Picket's log, if there is one.
///
/// With `appendonly no` the snapshot counts, as in Redis, but not one that is older than the log.
pub fn prefers_log(node: &Node) -> bool {
    let settings = node.config.get();
    let (dump, log) = (dump_file::path(&settings), node.store.folder.path());
    let log_files = fs::read_dir(log).into_iter().flatten().flatten().map(|entry| entry.path());
    let Some(log_time) = last_change(log_files) else { return true };
    let origin = Origin::of(&dump);
    let dump_is_newer = origin.began_at > log_time + FILE_CLOCK_LAG;
    if dump_is_newer && !(settings.appendonly && origin.is_picket) {
        let (loaded, ignored) = if settings.appendonly { (log, &*dump) } else { (&*dump, log) };
        tracing::warn!("starting from {loaded:?} and not from {ignored:?}; move one away to use the other");
    }
    settings.appendonly || !dump_is_newer
}

/// Sets a log aside once a snapshot has overtaken it, so that switching `appendonly` on cannot bring old data back.
pub fn retire_outdated_log(node: &Node) {
    let log = node.store.folder.path();
    if node.config.get().appendonly || !matches!(node.store.folder.manifest(), Ok(Some(_))) {
        return;
    }
    let _files = node.store.files();
    if !node.log.writer.is_attached() {
        let retired = crate::durable::unused_name(log, "outdated");
        match fs::rename(log, &retired) {
            Ok(()) => tracing::info!("the snapshot is newer than the log, which is now {retired:?} and can be deleted"),
            Err(error) => tracing::warn!("cannot set the outdated {log:?} aside: {error}"),
        }
    }
}

/// Loads the data folder's snapshot or its Redis append-only file, if it has either.
pub fn load_files(node: &Node) -> Result<(), ImportError> {
    let (settings, began) = (node.config.get(), Instant::now());
    let dump = Some(dump_file::path(&settings)).filter(|path| path.symlink_metadata().is_ok());
    let aof = if dump.is_none() || settings.appendonly { aof::find(&settings)? } else { Vec::new() };
    // An append-only file may be a leftover. It is one if the snapshot began after its last change, or is Picket's own:
    // that came after the move, whatever a copy has since done to the files' times.
    let aof_time = last_change(&aof).unwrap_or_else(SystemTime::now);
    let is_later = |origin: Origin| origin.is_picket || origin.began_at > aof_time;
    let loaded = match (dump, aof.last()) {
        (Some(dump), last) if last.is_none() || is_later(Origin::of(&dump)) => {
            let load = |file| snapshot::load(node, BufReader::with_capacity(READ_BUFFER, file));
            File::open(&dump).and_then(load).map_err(ImportError::at(&dump))?;
            dump
        }
        (_, Some(last)) => aof::load(node, &aof).and(Ok(last.clone()))?,
        _ => return Ok(()),
    };
    let keys = node.with_engine(|engine| engine.db.total_keys());
    tracing::info!("loaded {keys} keys from {loaded:?} in {:.2?}", began.elapsed());
    Ok(())
}

fn last_change(files: impl IntoIterator<Item: AsRef<Path>>) -> Option<SystemTime> {
    files.into_iter().filter_map(|file| fs::metadata(file).ok()?.modified().ok()).max()
}
