//! Keeps the writes that only this node had in a readable file, before a full sync replaces them.

use std::io::{self, BufWriter, Write};
use std::{fs, path::Path};

use super::Event;
use crate::log::record::{Assembler, Run};
use crate::log::{History, folder, listing, reader};
use crate::{Node, clock};

/// Does nothing if the node's log is a prefix of the `primary`'s, or has nothing to do with it.
pub fn set_aside(node: &Node, primary: &History) {
    node.log.flush();
    let own = node.log.history();
    let Some(from) = own.common_end(primary).filter(|&from| from < own.end) else { return };
    let file = node.config.get().dir.join(format!("unreplicated-{}.txt", clock::unix_ms()));
    match write(node, from, &file) {
        Ok(0) => drop(fs::remove_file(file)),
        Ok(commands) => {
            tracing::warn!("{commands} commands never reached the new primary; they are kept in {file:?}");
            node.replication.emit(Event::Diverged { commands, file });
        }
        Err(error) => tracing::error!("cannot keep the writes that never reached the new primary in {file:?}: {error}"),
    }
}

/// Lists the log from the offset `from` on, and returns the number of commands.
fn write(node: &Node, from: u64, path: &Path) -> io::Result<u64> {
    let mut out = BufWriter::new(folder::create(path)?);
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
        let from = manifest.base.map_or(from, |base| from.max(base.history.end));
        reader::read(&node.store.folder, &manifest.tails, from, list).map_err(io::Error::other)?;
    }
    out.into_inner()?.sync_data()?;
    Ok(commands)
}
