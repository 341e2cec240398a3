//! Applies a log's records to the engine, and appends them to this node's own log.

use std::io::{self};

use picket_engine::journal::JournalError;
use picket_engine::{Engine, ReplayError, Role};

use crate::log::record::{Kind, Record};
use crate::log::{History, Locked};
use crate::shard::LocalShard;
use crate::snapshot::Entries;

/// A record that is intact, and did not do here what it did where it was written.
///
/// [`strictly`] returns it inside its [`io::Error`], from which `downcast` gets it back.
#[derive(Debug, thiserror::Error)]
#[error("the record at offset {offset} does not replay: {cause}")]
pub struct Unreplayable {
    /// In the log, as `picket-node log list` prints it.
    pub offset: u64,
    pub cause: ReplayError,
}

impl Unreplayable {
    /// These commands fail only under other `databases` or `cluster-enabled`, which no peer's data would mend.
    pub(super) fn is_due_to_settings(&self) -> bool {
        const COMMANDS: [&str; 5] = ["select", "move", "copy", "swapdb", "picket.dropslots"];
        let ReplayError::Failed(failures) = &self.cause else { return false };
        failures.iter().any(|failure| COMMANDS.contains(&failure.name.to_ascii_lowercase().as_str()))
    }
}

/// Applies records from the primary, and appends them. It stops after one that does not replay.
pub fn strictly<'a>(shard: &LocalShard, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    replay_with(shard, records, |problem| {
        tracing::error!("{problem}; this replica no longer counts as a copy, and refills by a full sync");
        Err(io::Error::other(problem))
    })
}

/// Applies and appends as much of the records as it can, and tells `report` of each that does not replay.
pub fn leniently<'a>(
    shard: &LocalShard,
    records: impl IntoIterator<Item = Record<'a>>,
    mut report: impl FnMut(Unreplayable),
) -> io::Result<()> {
    replay_with(shard, records, |problem| {
        report(problem);
        Ok(())
    })
}

/// `on_problem` says whether to go on.
pub(super) fn replay_with<'a>(
    shard: &LocalShard,
    records: impl IntoIterator<Item = Record<'a>>,
    mut on_problem: impl FnMut(Unreplayable) -> io::Result<()>,
) -> io::Result<()> {
    let may_apply = |_: &Engine| Ok(());
    apply(shard, records, may_apply, |engine, locked, record| {
        let offset = shard.log.end();
        let replayed = engine.replay(record.time_ms, record.body);
        // None of it has run, and in this node's own log it would keep this release from starting.
        if let Err(cause @ ReplayError::Journal(JournalError::LaterVersion(_))) = replayed {
            return Err(io::Error::other(Unreplayable { offset, cause }));
        }
        shard.log.append_record(locked, record);
        replayed.or_else(|cause| on_problem(Unreplayable { offset, cause }))
    })
}

/// Applies records that were made elsewhere as this primary's own, and logs what they did here.
pub fn adopt<'a>(shard: &LocalShard, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    let may_apply = |engine: &Engine| match engine.role() {
        Role::Primary => Ok(()),
        Role::Replica => Err(io::Error::other("it is no longer a primary")),
    };
    apply(shard, records, may_apply, |engine, locked, record| {
        let log = |body: &[u8]| _ = shard.log.append_record(locked, Record { body, ..record });
        engine.adopt(record.time_ms, record.body, log).map_err(io::Error::other)
    })
}

/// Applies and appends the records, but leaves both to `run_journal` for those that hold commands.
fn apply<'a>(
    shard: &LocalShard,
    records: impl IntoIterator<Item = Record<'a>>,
    may_apply: impl Fn(&Engine) -> io::Result<()>,
    mut run_journal: impl FnMut(&mut Engine, Locked, Record<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let mut records = records.into_iter().peekable();
    let holds_entries = |record: &Record<'_>| record.kind == Kind::Entries;
    while records.peek().is_some() {
        // Entries can be huge, so they are decoded before the lock is taken.
        let decode = |record: Record<'a>| Entries::decode(shard, record.body).map(|entries| (record, entries));
        let entries = records.next_if(holds_entries).map(decode).transpose()?;
        shard.with_room(|engine, locked| -> io::Result<()> {
            may_apply(engine)?;
            if let Some((record, mut entries)) = entries {
                shard.log.append_record(locked, record);
                entries.insert(engine);
            }
            let plain: Vec<_> = std::iter::from_fn(|| records.next_if(|record| !holds_entries(record))).collect();
            for group in plain.chunks(picket_engine::GROUP) {
                engine.prefetch_journals(
                    group.iter().filter(|record| record.kind == Kind::Journal).map(|record| record.body),
                );
                for &record in group {
                    if record.kind == Kind::Journal {
                        run_journal(engine, locked, record)?;
                    } else {
                        shard.log.append_record(locked, record);
                        shard.hold_if_log_is_ahead(engine);
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Forgets all data and the log's past. No file may be attached.
pub fn clear(shard: &LocalShard) {
    shard.with_lock(|engine, locked| {
        engine.clear();
        shard.gate.release_tickets(locked);
        shard.log.restart(History::default());
    });
}
