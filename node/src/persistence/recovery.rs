//! Brings the engine to the state that a log describes.

use std::io::{self, BufReader};
use std::time::Duration;

use picket_engine::journal::{Journal, Version};

use super::replay::{Unreplayable, replay_with};
use super::rewriter::Rewriter;
use crate::log::base;
use crate::log::folder::LogError;
use crate::log::reader;
use crate::log::record::{Kind, Record};
use crate::log::store::Files;
use crate::shard::LocalShard;
use crate::snapshot::{self};
use crate::system::clock::Instant;
use crate::system::fs::File;

/// Counting the keys of 16384 slots is too slow to do for each record.
const OBSERVATION_PERIOD: Duration = Duration::from_millis(10);

/// Loads the base and replays the tails into an empty engine, and goes on appending there.
///
/// Returns false if there is no log. On an error the files are as they were. A record that does not replay is an error
/// only for a lone node. Any other comes up as not whole, and so refills.
pub fn load(rewriter: &Rewriter, files: &mut Files<'_>, is_start: bool) -> Result<bool, LogError> {
    let LocalShard { log, fanout, store, .. } = &*rewriter.shard;
    let manifest = files.read_manifest()?;
    let Some(base) = manifest.base else { return Ok(false) };
    let path = store.folder.base_path(base.number);
    let file = File::open(&path).map_err(LogError::at(&path))?;
    snapshot::load(&rewriter.shard, BufReader::with_capacity(1 << 20, file))
        .map_err(|error| LogError::unreadable(&path, error))?;

    let from = base.history.end;
    // The manifest has no checksum, and a wrong offset would skip records or repeat them.
    if let Some(stated) = base::log_offset(&path).filter(|&stated| stated != from) {
        let reason = format!("it puts {path:?} at offset {from} of the log, and that file says {stated}");
        return Err(LogError::unreadable(&store.folder.manifest_path(), reason));
    }
    log.start_recording();
    log.restart(base.history);
    fanout.restore_backlog(log, &store.folder);
    // A node that is not whole is falling back on its files after a full sync that failed, and has no peer to turn to.
    let has_peer = rewriter.shard.membership.is_watched() || rewriter.shard.config.get().replicaof.is_some();
    let can_refill = has_peer && rewriter.shard.conditions.is_whole();
    rewriter.observe_load(from);
    let mut observed_at = Instant::now();
    let mut first_problem = None;
    let mut has_older_journals = false;
    let ending = reader::read(&store.folder, &manifest.tails, from, |_, run| {
        has_older_journals |= { run }.any(is_of_older_version);
        let _loan = log.borrow(run);
        replay_with(&rewriter.shard, run, |problem| {
            if !can_refill || problem.is_due_to_settings() {
                return Err(io::Error::other(problem));
            }
            first_problem.get_or_insert(problem);
            Ok(())
        })?;
        log.flush();
        if observed_at.elapsed() >= OBSERVATION_PERIOD {
            rewriter.observe_load(from);
            observed_at = Instant::now();
        }
        Ok(())
    })?;
    if let Some(problem) = &first_problem {
        prepare_to_refill(&rewriter.shard, problem);
    }
    // No record must go on resting on these: what older journals do can depend on the settings of the next start, and
    // a node that is made a primary by hand would not start again. The rewrite runs once the node is whole.
    if (has_older_journals || first_problem.is_some()) && rewriter.shard.config.get().appendonly {
        rewriter.request_rewrite();
    }
    if is_start {
        files.inherit_lineage(&ending);
    }
    if let Err(error) = files.resume(&ending) {
        log.writer.fail(&error);
    }
    Ok(true)
}

fn is_of_older_version(record: Record<'_>) -> bool {
    record.kind == Kind::Journal && Journal::parse(record.body).is_ok_and(|journal| journal.version < Version::CURRENT)
}

/// The files stay in place until a full sync has new ones. Otherwise another restart would find an empty node that
/// believes itself whole.
fn prepare_to_refill(shard: &LocalShard, problem: &Unreplayable) {
    shard.conditions.set_whole(false);
    shard.store.disown_files();
    tracing::error!(
        "in this node's own log, {problem}; it does not count as a copy until it has refilled from its primary, and \
         its files will be kept. If no other node has the data, stop this one and run it once with --salvage"
    );
}
