//! Keeps what only this node may have in a file, before a full sync replaces it.
//!
//! Data is a mere copy only if the log that replaces it [continues](History::continues) its own. What the topology says
//! of other nodes is no evidence: it may be stale, and they may die before the sync ends.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use picket_protocol::slot::{Slot, slot_of};

use super::{Event, Replication};
use crate::log::record::{Assembler, Kind, Record, Run};
use crate::log::store::{Files, Fingerprint};
use crate::log::{History, listing, reader};
use crate::moves;
use crate::persistence::dump_file::{self, Origin};
use crate::persistence::set_aside;
use crate::shard::LocalShard;
use crate::system::durable::WriteBehind;
use crate::system::{clock, durable, fs};

/// What earlier attempts at a full sync have left. The next may find another history at the same address, as when the
/// primary has come back empty, so no verdict on the data carries over.
#[derive(Default)]
pub(super) struct Attempts {
    saved: Option<Saved>,
    /// The log of the data that a failed attempt has dropped from memory, and that only the node's files still hold.
    pub unloaded: Option<History>,
    /// Whether the data has been replaced since the start.
    has_succeeded: bool,
}

impl Attempts {
    pub fn note_success(&mut self) {
        *self = Self { has_succeeded: true, ..Self::default() };
    }
}

/// What is in a file already, and need not be saved again.
struct Saved {
    log: History,
    /// The offset from which its commands are listed, or `None` if all its data is in a snapshot.
    from: Option<u64>,
}

/// The sync must not go on.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SetAsideError(#[from] io::Error);

/// Does nothing if the node's own history shows that its data is a copy.
pub fn set_aside(replication: &Replication, files: &mut Files<'_>, primary: &History) -> Result<(), SetAsideError> {
    let shard = &replication.shard;
    let attempts = &replication.attempts;
    if attempts.lock().unloaded.take_if(|log| !primary.continues(log)).is_some() {
        shard.store.disown_files();
    }
    shard.log.flush();
    let own = shard.log.history();
    let has_same_slots = primary.has_slots_of(own.assignment);
    let common_end = own.common_end(primary).filter(|_| has_same_slots);
    let is_copy = primary.continues(&own) || common_end.is_none() && is_saved_copy(replication, &own, primary);
    let is_saved = attempts.lock().saved.as_ref().is_some_and(|saved| saved.log == own && saved.from <= common_end);
    if is_copy || is_saved {
        return Ok(());
    }
    // Changing shards is routine, so it must take neither time nor more room than the sync itself does.
    if own.assignment.is_some() && !has_same_slots && keep_log(shard, files)? {
        return Ok(());
    }
    let from = match common_end.map(|from| keep_commands(replication, from)) {
        Some(Ok(())) => common_end,
        Some(Err(error)) => {
            tracing::warn!("cannot list the writes that never reached the new primary: {error}");
            None
        }
        None => None,
    };
    if from.is_none() {
        keep_snapshot(replication)?;
    }
    attempts.lock().saved = Some(Saved { log: own, from });
    Ok(())
}

pub(super) fn is_empty(shard: &LocalShard) -> bool {
    shard.with_engine(|engine| engine.keyspace.stored_keys() == 0 && engine.scripts.libraries().next().is_none())
}

/// Links the log's files into another folder, if they hold all the data. Returns whether it did.
///
/// A sync that fails takes the links back, so each attempt makes its own.
fn keep_log(shard: &LocalShard, files: &mut Files<'_>) -> io::Result<bool> {
    let is_on_disk = shard.log.writer.sync().is_ok() && shard.log.writer.is_persistent();
    Ok(is_on_disk && !is_empty(shard) && files.keep_aside("replaced")?.is_some())
}

/// Without a log on disk, a replica restarts with a snapshot and no history. The snapshot says where in the log it was
/// saved, which speaks for the data until the node leads or completes a sync.
fn is_saved_copy(replication: &Replication, own: &History, primary: &History) -> bool {
    let shard = &replication.shard;
    let settings = shard.config.get();
    let has_led = own.assignment.is_some() || own.eras.len() > 1;
    // Any other node forgets its eras when its log is switched off.
    let has_started_as_replica = shard.membership.is_watched() || settings.replicaof.is_some();
    if settings.appendonly || !has_started_as_replica || has_led || replication.attempts.lock().has_succeeded {
        return false;
    }
    let dump = dump_file::path(&settings);
    // A start prefers a log that goes on from the snapshot, even if no log is kept from then on.
    let is_from_log = shard.store.abandoned_base().is_some();
    let is_loaded = !is_from_log && Fingerprint::at(&dump).is_some_and(|file| shard.store.owns_dump(file));
    let Origin { log_point, assignment, .. } = Origin::of(&dump);
    is_loaded && log_point.is_some_and(|point| primary.has_passed(point)) && primary.has_slots_of(assignment)
}

fn keep_commands(replication: &Replication, from: u64) -> io::Result<()> {
    let shard = &replication.shard;
    let file = shard.config.get().dir.join(format!("unreplicated-{}.txt", clock::unix_ms()));
    let keep = || -> io::Result<u64> {
        let Listed { commands, slots_with_pieces } = write(shard, from, &file)?;
        if !slots_with_pieces.is_empty() {
            set_aside::save(&replication.snapshots, Some(&slots_with_pieces.into_iter().collect()))?;
        }
        Ok(commands)
    };
    let commands = keep().inspect_err(|_| _ = fs::remove_file(&file))?;
    if commands == 0 {
        return fs::remove_file(file);
    }
    tracing::warn!("{commands} commands never reached the new primary; they are kept in {file:?}");
    replication.emit(Event::Diverged { commands, file });
    Ok(())
}

fn keep_snapshot(replication: &Replication) -> io::Result<()> {
    let settings = replication.shard.config.get();
    if is_empty(&replication.shard) {
        return Ok(());
    }
    // With no persistence at all, the data need not outlast the node. What somebody has saved all the same must.
    if !settings.appendonly && settings.save.is_empty() {
        replication.shard.store.disown_files();
        return Ok(());
    }
    let file = set_aside::save(&replication.snapshots, None)?;
    replication.emit(Event::Diverged { commands: 0, file });
    Ok(())
}

#[derive(Default)]
struct Listed {
    commands: u64,
    /// Huge values arrive from a slot move by a command that no client may send, so a list cannot bring them back.
    slots_with_pieces: BTreeSet<Slot>,
}

impl Listed {
    fn note_pieces(&mut self, record: Record<'_>) -> io::Result<()> {
        if record.kind != Kind::Journal {
            return Ok(());
        }
        listing::for_each_in_database(record.body, |database, command| {
            if command[0].eq_ignore_ascii_case(moves::PIECE) {
                self.slots_with_pieces.insert(slot_of(database, &command[1]));
            }
            Ok(())
        })
    }
}

/// Lists the log from the offset `from` on.
fn write(shard: &LocalShard, from: u64, path: &Path) -> io::Result<Listed> {
    let mut out = BufWriter::new(WriteBehind::new(fs::create(path)?, shard.store.space_to_spare()));
    writeln!(out, "# Writes that this node had and its new primary did not, from offset {from} on.")?;
    let mut listed = Listed::default();
    let mut list = |mut offset, run: Run<'_>| {
        for record in run {
            listed.commands += listing::write_record(&mut out, offset, record)?;
            listed.note_pieces(record)?;
            offset += record.encoded_len() as u64;
        }
        Ok(())
    };
    if let Some(mut tap) = shard.fanout.tap(from) {
        let mut assembler = Assembler::default();
        let mut offset = from;
        while assembler.fill_from(&mut tap)? {
            while let Some(run) = assembler.next_run()? {
                list(offset, run)?;
                offset += run.bytes().len() as u64;
            }
        }
    } else {
        let manifest = shard.store.folder.manifest().ok().flatten().filter(|_| shard.log.writer.is_persistent());
        let manifest = manifest.ok_or_else(|| io::Error::other("they are older than the backlog"))?;
        if manifest.base.is_some_and(|base| base.history.end > from) {
            return Err(io::Error::other("they are older than the last rewrite of the log"));
        }
        reader::read(&shard.store.folder, &manifest.tails, from, list).map_err(io::Error::other)?;
    }
    out.into_inner()?.into_inner().sync_data()?;
    durable::sync_name(path)?;
    Ok(listed)
}
