//! A replica's thread that loads a full sync and then replays its primary's log.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};

use super::inbox::{Inbox, Parcel};
use super::spill::Spill;
use super::{LinkState, divergence};
use crate::config::AppendFsync;
use crate::durable::WriteBehind;
use crate::log::record::Assembler;
use crate::log::store::Files;
use crate::log::{History, recovery};
use crate::{Node, snapshot};

/// Works until the inbox is closed and empty. With a `snapshot`, the data is replaced first.
pub fn run(node: &Node, inbox: &Inbox, snapshot: Option<History>) -> io::Result<()> {
    let mut assembler = Assembler::default();
    if let Some(history) = snapshot {
        let mut spill = Spill::new(&node.config.get().dir, node.store.space_to_spare());
        full_sync(node, inbox, history, &mut spill)?;
        catch_up(node, inbox, spill, &mut assembler)?;
        node.replication.set_link(LinkState::Up);
    }
    while let Some(parcel) = inbox.take() {
        assembler.push(&parcel.log);
        apply(node, &mut assembler)?;
    }
    Ok(())
}

fn apply(node: &Node, assembler: &mut Assembler) -> io::Result<()> {
    let mut apply_all = || {
        while let Some(run) = assembler.next_run()? {
            let _loan = node.log.borrow(run);
            recovery::replay(node, run)?;
            node.log.flush();
        }
        Ok(())
    };
    let outcome = apply_all().inspect_err(|_| _ = node.replication.set_whole(false));
    if node.config.get().appendfsync == AppendFsync::Always {
        node.log.writer.need_sync(node.log.end());
    }
    node.log.writer.remind();
    outcome
}

/// Replays the log that arrived during the snapshot. The link is read meanwhile, at half the pace of the replay.
fn catch_up(node: &Node, inbox: &Inbox, mut spill: Spill, assembler: &mut Assembler) -> io::Result<()> {
    let mut taken = 0;
    let start = node.log.end();
    while assembler.fill_from(&mut spill)? {
        apply(node, assembler)?;
        if !spill.is_empty()
            && 2 * taken <= node.log.end() - start
            && let Some(parcel) = inbox.take_now()
        {
            taken += parcel.log.len() as u64;
            spill.push(&parcel.log)?;
        }
    }
    Ok(())
}

fn full_sync(node: &Node, inbox: &Inbox, history: History, spill: &mut Spill) -> io::Result<()> {
    let mut files = node.store.files();
    divergence::set_aside(node, &history).map_err(io::Error::other)?;
    let _loading = node.conditions.begin_loading();
    let base = replace_data(node, &mut files, |files| {
        let base = node
            .config
            .get()
            .appendonly
            .then(|| files.create_base().map(|file| WriteBehind::new(file, node.store.space_to_spare())));
        let mut incoming = Incoming { inbox, parcel: Parcel::default(), consumed: 0, spill, base };
        snapshot::load(node, &mut incoming)?;
        io::copy(&mut incoming, &mut io::sink()).and(Ok(incoming.base))
    })?;

    node.log.restart(history.clone());
    let stored = base
        .map(|base| base.and_then(|base| files.start_tail().and_then(|()| files.commit(base.into_inner(), history))));
    if !matches!(stored, Some(Ok(()))) {
        node.store.abandon();
        stored.and_then(Result::err).inspect(|error| node.log.writer.fail(error));
    }
    node.replication.set_whole(true);
    Ok(())
}

/// Empties the node and has `load` fill it. The node is not whole until the caller says so.
///
/// The old files stay until new ones are complete, and are loaded again if `load` fails.
pub fn replace_data<T>(
    node: &Node,
    files: &mut Files<'_>,
    load: impl FnOnce(&mut Files<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let can_fall_back = node.log.writer.sync().is_ok() && node.log.writer.is_persistent();
    let was_whole = node.replication.set_whole(false);
    let old_log = node.log.history();
    // Data that was loaded from a snapshot comes with no log.
    let was_empty = old_log.end == 0 && divergence::is_empty(node);
    node.log.writer.detach();
    recovery::clear(node);
    let attempts = &node.replication.attempts;
    load(files).inspect(|_| attempts.lock().note_success()).map_err(|error| {
        recovery::clear(node);
        let is_restored = can_fall_back && fall_back(node, files);
        if !is_restored {
            node.store.abandon();
        }
        if !is_restored && !was_empty {
            attempts.lock().unloaded = Some(old_log);
        }
        node.replication.set_whole(was_whole && (is_restored || was_empty));
        io::Error::new(error.kind(), format!("the full sync failed: {error}"))
    })
}

fn fall_back(node: &Node, files: &mut Files<'_>) -> bool {
    let restored = recovery::load(node, files, false);
    restored.unwrap_or_else(|error| {
        tracing::error!("cannot return to the data from before the full sync: {error}");
        recovery::clear(node);
        false
    })
}

/// Reads the snapshot out of the inbox. It copies it to the new base, and sets the log that comes between aside.
struct Incoming<'a> {
    inbox: &'a Inbox,
    parcel: Parcel,
    consumed: usize,
    spill: &'a mut Spill,
    /// `None` with no log on disk. A disk that fails does not stop the sync.
    base: Option<io::Result<WriteBehind<File>>>,
}

impl BufRead for Incoming<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.parcel.snapshot.len() && !self.parcel.ends_snapshot {
            self.parcel = self.inbox.take().ok_or_else(|| io::Error::other("the link ended first"))?;
            self.consumed = 0;
            self.spill.push(&self.parcel.log)?;
            if let Some(Ok(file)) = &mut self.base
                && let Err(error) = file.write_all(&self.parcel.snapshot)
            {
                self.base = Some(Err(error));
            }
        }
        Ok(&self.parcel.snapshot[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl Read for Incoming<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}
