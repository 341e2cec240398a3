//! Keeps what only this node may have in a file, before a full sync replaces it.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, path::Path};

use picket_engine::Engine;

use super::Event;
use crate::durable::WriteBehind;
use crate::log::record::{Assembler, Run};
use crate::log::{History, folder, listing, reader};
use crate::{Node, clock, set_aside};

/// Does nothing if the node's own history shows that its data is a copy. The sync must not go on if this fails.
pub fn set_aside(node: &Node, primary: &History) -> io::Result<()> {
    node.log.flush();
    let own = node.log.history();
    if node.replication.set_aside.lock().as_ref() == Some(&own) {
        return Ok(());
    }
    match own.common_end(primary) {
        Some(from) if from == own.end => {}
        Some(from) => keep_commands(node, from).or_else(|error| {
            tracing::warn!("cannot list the writes that never reached the new primary: {error}");
            keep_snapshot(node)
        })?,
        None if is_copy_of_another_shard(node, &own) || is_saved_copy(node, &own, primary) => {}
        None => keep_snapshot(node)?,
    }
    *node.replication.set_aside.lock() = Some(own);
    Ok(())
}

/// Whether it comes from another shard, which still has all that this log holds.
fn is_copy_of_another_shard(node: &Node, own: &History) -> bool {
    let topology = node.cluster.topology();
    let Some((logged, shard)) = own.assignment.zip(topology.shard_of(node.cluster.me.node)) else { return false };
    logged.shard != shard.id && logged.is_kept_by_its_shard(&topology) && !own.has_run_alone()
}

/// Without a log on disk, a replica restarts with a snapshot and no history. That is taken for an old copy of the
/// primary's data if the primary's history reaches back to before it was saved.
fn is_saved_copy(node: &Node, own: &History, primary: &History) -> bool {
    let settings = node.config.get();
    let is_replica = node.cluster.is_watched() || settings.replicaof.is_some();
    let saved = fs::metadata(settings.dir.join(&settings.dbfilename)).and_then(|file| file.modified());
    let began = primary.eras.first().map(|era| UNIX_EPOCH + Duration::from_millis(era.began_ms));
    let has_no_history = !settings.appendonly && own.assignment.is_none() && own.eras.len() <= 1;
    is_replica && has_no_history && began.zip(saved.ok()).is_some_and(|(began, saved)| began < saved)
}

fn keep_commands(node: &Node, from: u64) -> io::Result<()> {
    let file = node.config.get().dir.join(format!("unreplicated-{}.txt", clock::unix_ms()));
    let commands = write(node, from, &file).inspect_err(|_| _ = fs::remove_file(&file))?;
    if commands == 0 {
        return fs::remove_file(file);
    }
    tracing::warn!("{commands} commands never reached the new primary; they are kept in {file:?}");
    node.replication.emit(Event::Diverged { commands, file });
    Ok(())
}

/// A node with no persistence at all has been told that its data need not outlast it.
fn keep_snapshot(node: &Node) -> io::Result<()> {
    let settings = node.config.get();
    let is_disposable = !settings.appendonly && settings.save.is_empty();
    let is_empty = |engine: &mut Engine| engine.db.stored_keys() == 0 && engine.libraries().next().is_none();
    if is_disposable || node.with_engine(is_empty) {
        return Ok(());
    }
    let file = set_aside::save(node, None)?;
    node.replication.emit(Event::Diverged { commands: 0, file });
    Ok(())
}

/// Lists the log from the offset `from` on, and returns the number of commands.
fn write(node: &Node, from: u64, path: &Path) -> io::Result<u64> {
    let mut out = BufWriter::new(WriteBehind::new(folder::create(path)?, node.store.space_to_spare()));
    writeln!(out, "# Writes that this node had and its new primary did not, from offset {from} on.")?;
    let mut commands = 0;
    let mut list = |mut offset, run: Run<'_>| {
        for record in run {
            commands += listing::write_record(&mut out, offset, record)?;
            offset += record.encoded_len() as u64;
        }
        Ok(())
    };
    if let Some(mut tap) = node.log.fanout.tap(from) {
        let (mut assembler, mut offset) = (Assembler::default(), from);
        while assembler.fill_from(&mut tap)? {
            while let Some(run) = assembler.next_run()? {
                list(offset, run)?;
                offset += run.bytes().len() as u64;
            }
        }
    } else {
        let manifest = node.store.folder.manifest().ok().flatten().filter(|_| node.log.writer.is_persistent());
        let manifest = manifest.ok_or_else(|| io::Error::other("they are older than the backlog"))?;
        if manifest.base.is_some_and(|base| base.history.end > from) {
            return Err(io::Error::other("they are older than the last rewrite of the log"));
        }
        reader::read(&node.store.folder, &manifest.tails, from, list).map_err(io::Error::other)?;
    }
    out.into_inner()?.into_inner().sync_data()?;
    Ok(commands)
}
