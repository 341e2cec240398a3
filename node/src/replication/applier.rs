//! A replica's thread that loads a full sync and then replays its primary's log.

use std::io::{self, BufRead, Read, Write};

use super::inbox::{Chunk, Inbox};
use super::{LinkState, Replication, divergence};
use crate::config::AppendFsync;
use crate::log::History;
use crate::log::record::Assembler;
use crate::log::store::Files;
use crate::persistence::rewriter::Rewriter;
use crate::persistence::{recovery, replay};
use crate::shard::LocalShard;
use crate::snapshot;
use crate::system::durable::WriteBehind;
use crate::system::fs::File;
use crate::system::spill::Spill;

/// Works until the inbox is closed and empty. With a `snapshot`, the data is replaced first.
pub fn run(replication: &Replication, inbox: &Inbox, snapshot: Option<History>) -> io::Result<()> {
    let shard = &replication.shard;
    let mut assembler = Assembler::default();
    if let Some(history) = snapshot {
        let mut spill = Spill::new(&shard.config.get().dir, shard.store.space_to_spare());
        full_sync(replication, inbox, history, &mut spill)?;
        catch_up(shard, inbox, spill, &mut assembler)?;
        replication.set_link(LinkState::Up);
    }
    while let Some(chunk) = inbox.take() {
        assembler.push(&chunk.log);
        apply(shard, &mut assembler)?;
    }
    Ok(())
}

fn apply(shard: &LocalShard, assembler: &mut Assembler) -> io::Result<()> {
    let mut apply_all = || {
        while let Some(run) = assembler.next_run()? {
            let _loan = shard.log.borrow(run);
            replay::strictly(shard, run)?;
            shard.log.flush();
        }
        Ok(())
    };
    let outcome = apply_all().inspect_err(|_| _ = shard.conditions.set_whole(false));
    if shard.config.get().appendfsync == AppendFsync::Always {
        shard.log.writer.need_sync(shard.log.end());
    }
    shard.log.writer.notify_if_sync_due();
    outcome
}

/// Replays the log that arrived during the snapshot. The link is read meanwhile, at half the pace of the replay.
fn catch_up(shard: &LocalShard, inbox: &Inbox, mut spill: Spill, assembler: &mut Assembler) -> io::Result<()> {
    let mut taken = 0;
    let start = shard.log.end();
    while assembler.fill_from(&mut spill)? {
        apply(shard, assembler)?;
        if !spill.is_empty()
            && 2 * taken <= shard.log.end() - start
            && let Some(chunk) = inbox.take_now()
        {
            taken += chunk.log.len() as u64;
            spill.push(&chunk.log)?;
        }
    }
    Ok(())
}

fn full_sync(replication: &Replication, inbox: &Inbox, history: History, spill: &mut Spill) -> io::Result<()> {
    let shard = &replication.shard;
    let mut files = shard.store.files();
    divergence::set_aside(replication, &mut files, &history).map_err(io::Error::other)?;
    let _loading = shard.conditions.begin_loading();
    let base = replace_data(replication, &mut files, |files| {
        let base = shard
            .config
            .get()
            .appendonly
            .then(|| files.create_base().map(|file| WriteBehind::new(file, shard.store.space_to_spare())));
        let mut incoming = Incoming { inbox, chunk: Chunk::default(), consumed: 0, spill, base };
        snapshot::load(shard, &mut incoming)?;
        io::copy(&mut incoming, &mut io::sink()).and(Ok(incoming.base))
    })?;

    shard.log.restart(history.clone());
    let stored = base
        .map(|base| base.and_then(|base| files.start_tail().and_then(|()| files.commit(base.into_inner(), history))));
    if !matches!(stored, Some(Ok(()))) {
        shard.store.abandon();
        stored.and_then(Result::err).inspect(|error| shard.log.writer.fail(error));
    }
    shard.conditions.set_whole(true);
    Ok(())
}

/// Empties the node and has `load` fill it. The node is not whole until the caller says so.
///
/// The old files stay until new ones are complete, and are loaded again if `load` fails.
pub fn replace_data<T>(
    replication: &Replication,
    files: &mut Files<'_>,
    load: impl FnOnce(&mut Files<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let shard = &replication.shard;
    let can_fall_back = shard.log.writer.sync().is_ok() && shard.log.writer.is_persistent();
    let was_whole = shard.conditions.set_whole(false);
    let old_log = shard.log.history();
    // Data that was loaded from a snapshot comes with no log.
    let was_empty = old_log.end == 0 && divergence::is_empty(shard);
    shard.log.writer.detach();
    replay::clear(shard);
    let attempts = &replication.attempts;
    load(files).inspect(|_| attempts.lock().note_success()).map_err(|error| {
        replay::clear(shard);
        let is_restored = can_fall_back && fall_back(&replication.rewriter, files);
        if !is_restored {
            shard.store.abandon();
        }
        if !is_restored && !was_empty {
            attempts.lock().unloaded = Some(old_log);
        }
        shard.conditions.set_whole(was_whole && (is_restored || was_empty));
        io::Error::new(error.kind(), format!("the full sync failed: {error}"))
    })
}

fn fall_back(rewriter: &Rewriter, files: &mut Files<'_>) -> bool {
    let restored = recovery::load(rewriter, files, false);
    restored.unwrap_or_else(|error| {
        tracing::error!("cannot return to the data from before the full sync: {error}");
        replay::clear(&rewriter.shard);
        false
    })
}

/// Reads the snapshot out of the inbox. It copies it to the new base, and sets the log that comes between aside.
struct Incoming<'a> {
    inbox: &'a Inbox,
    chunk: Chunk,
    consumed: usize,
    spill: &'a mut Spill,
    /// `None` with no log on disk. A disk that fails does not stop the sync.
    base: Option<io::Result<WriteBehind<File>>>,
}

impl BufRead for Incoming<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.chunk.snapshot.len() && !self.chunk.ends_snapshot {
            self.chunk = self.inbox.take().ok_or_else(|| io::Error::other("the link ended first"))?;
            self.consumed = 0;
            self.spill.push(&self.chunk.log)?;
            if let Some(Ok(file)) = &mut self.base
                && let Err(error) = file.write_all(&self.chunk.snapshot)
            {
                self.base = Some(Err(error));
            }
        }
        Ok(&self.chunk.snapshot[self.consumed..])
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
