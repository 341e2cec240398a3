//! `picket-node --salvage`: makes a log that starts out of one that does not, and skips only what it must.
//!
//! All that can be read is replayed in memory, and written as a new log with a history of its own. No primary takes
//! that for a replica that lags, and no sentinel for a complete copy.

mod advice;
mod base;
mod layout;
mod report;
mod tails;

use std::io;
use std::path::PathBuf;

pub use advice::advice;
use layout::WrongLayout;
use picket_protocol::topology::Epoch;
use picket_runtime::startup::{FolderLock, StartError};
use report::Report;

use crate::commands;
use crate::config::Config;
use crate::log::base::log_offset;
use crate::log::folder::{Base, Folder, LogError, Manifest, TailEntry};
use crate::log::{History, reader};
use crate::node::Node;
use crate::persistence::replay::Unreplayable;
use crate::shard::Runtimes;
use crate::system::clock;

/// Among a node's usual arguments, it has the node salvage its log and exit.
pub const FLAG: &str = "--salvage";

#[derive(Debug, thiserror::Error)]
pub enum SalvageError {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}; nothing was changed")]
    Log(#[from] LogError),
    #[error("{0:?} has no log; give the node's usual settings, or name its data folder with --dir")]
    NoLog(PathBuf),
    #[error("{0}; nothing was changed")]
    Layout(#[from] WrongLayout),
    #[error("{0}; nothing was changed")]
    LaterRelease(Unreplayable),
    #[error("cannot salvage the log: {0}; none of its files was deleted")]
    Io(#[from] io::Error),
}

/// Returns what to tell the user.
pub fn run(config: Config) -> Result<String, SalvageError> {
    let settings = config.get();
    let folder = Folder::within(&settings.dir);
    if folder.numbered_files().is_empty() {
        return Err(SalvageError::NoLog(settings.dir.clone()));
    }
    let _lock = FolderLock::acquire(&settings.dir)?;
    let mut report = Report::new(&settings.dir)?;
    let manifest = find_manifest(&folder, &mut report)?;
    let Some(mut base) = manifest.base else { return Err(SalvageError::NoLog(settings.dir.clone())) };
    layout::check(&folder, &settings)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let runtimes = Runtimes { control: runtime.handle().clone(), workers: runtime.handle().clone() };
    let node = Node::open(config, commands::FAMILIES, runtimes)?;
    let base_path = folder.base_path(base.number);
    let faults_before = report.len();
    base::load(&node.shard, &base_path, &mut report)?;
    // An intact snapshot has a checksum for what it says, and the manifest has none.
    if report.len() == faults_before
        && let Some(stated) = log_offset(&base_path).filter(|&stated| stated != base.history.end)
    {
        report.add(format_args!("The manifest has a wrong offset for {base_path:?}, so that file's own was used."))?;
        base.history.end = stated;
    }
    let has_failed_so_far = !report.is_empty();
    let failed_records = tails::replay(&node.shard, &base, &manifest.tails, &mut report)?;
    // What a crash has left at the end is in the report too, but a start deals with that.
    let is_readable = || reader::read(&folder, &manifest.tails, base.history.end, |_, _| Ok(())).is_ok();
    if !has_failed_so_far && failed_records == 0 && is_readable() {
        return Ok(format!("The log in {:?} needs no salvage, and was not changed.", folder.path()));
    }

    let faults = report.len();
    let report = report.save(&settings.dir.join(format!("salvage-{}.txt", clock::unix_ms())))?;
    let kept = replace_log(&node)?;
    let keys = node.shard.with_engine(|engine| engine.keyspace.total_keys());
    // Freeing the data key by key would only delay the exit.
    std::mem::forget(node);
    Ok(format!(
        "Salvaged {keys} keys. Start the node as usual.\n\
         What was skipped or may be wrong ({faults} in all) is listed in {report:?}.\n\
         The original files are kept in {kept:?}."
    ))
}

/// The manifest or, failing that, the best guess at it.
fn find_manifest(folder: &Folder, report: &mut Report) -> Result<Manifest, SalvageError> {
    let mut files = folder.numbered_files();
    files.sort();
    // A later base may be unfinished, while the tails lead from the first one to the end.
    let first_base = files.iter().find(|(number, path)| *path == folder.base_path(*number)).map(|(number, _)| *number);
    let fault = match folder.manifest() {
        Ok(Some(Manifest { base: Some(Base { number, .. }), .. }))
            if !folder.base_path(number).exists()
                && first_base.is_some_and(|other| is_followed(folder, other, number)) =>
        {
            format!("the manifest names {:?}, which is missing", folder.base_path(number))
        }
        Ok(manifest) => return Ok(manifest.unwrap_or_default()),
        Err(error @ (LogError::Missing(_) | LogError::Unreadable { .. })) => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    let number = first_base.or(files.first().map(|(number, _)| *number)).unwrap_or_default();
    let tails = files.iter().filter(|(tail, path)| *tail >= number && *path == folder.tail_path(*tail));
    let tails: Vec<_> = tails.map(|&(number, _)| TailEntry { number, is_anchored: true }).collect();
    let stated_end = log_offset(&folder.base_path(number));
    let caveat = if stated_end.is_some() { "" } else { tails::MAY_REPEAT };
    report
        .add(format_args!("{fault}. The files were read in the order of their numbers, from {number} on.{caveat}"))?;
    let end = stated_end.or_else(|| tails::start_of(folder, tails.first()?)).unwrap_or(0);
    Ok(Manifest {
        base: Some(Base { number, history: History { end, ..History::default() }, tail_start: None }),
        tails,
        replaced: Vec::new(),
    })
}

/// Whether the base `other` is a later log's, rather than an unfinished rewrite of the log whose base is `missing`.
fn is_followed(folder: &Folder, other: u64, missing: u64) -> bool {
    folder.tail_path(other).exists() && !folder.tail_path(missing).exists()
}

/// Returns where the old files are.
fn replace_log(node: &Node) -> io::Result<PathBuf> {
    let shard = &node.shard;
    let mut files = shard.store.files();
    let kept = files.keep_aside("damaged")?.ok_or(io::ErrorKind::NotFound)?;
    shard.store.abandon();
    shard.with_lock(|_, locked| {
        shard.log.restart(History::default());
        shard.log.begin_era(locked, Epoch::default());
    });
    node.rewriter.rewrite(&mut files)?;
    shard.store.close()?;
    Ok(kept)
}
