//! Brings the engine to the state that a log describes.

use std::fs::File;
use std::io::{self, BufReader};
use std::time::{Duration, Instant};

use picket_engine::journal::{Journal, JournalError, Version};
use picket_engine::{Engine, ReplayError, Role};

use super::folder::LogError;
use super::record::{Kind, Record};
use super::store::Files;
use super::{History, keeper, reader};
use crate::Node;
use crate::snapshot::{self, Entries};

/// Counting the keys of 16384 slots is too slow to do for each record.
const OBSERVATION_PERIOD: Duration = Duration::from_millis(10);

/// A record that is intact, and did not do here what it did where it was written.
///
/// [`replay`] returns it inside its [`io::Error`], from which `downcast` gets it back.
#[derive(Debug, thiserror::Error)]
#[error("the record at offset {offset} does not replay: {cause}")]
pub struct Unreplayable {
    /// In the log, as `picket-node log list` prints it.
    pub offset: u64,
    pub cause: ReplayError,
}

impl Unreplayable {
    /// These commands fail only under other `databases` or `cluster-enabled`, which no peer's data would mend.
    fn is_due_to_settings(&self) -> bool {
        const COMMANDS: [&str; 5] = ["select", "move", "copy", "swapdb", "picket.dropslots"];
        let ReplayError::Failed(failures) = &self.cause else { return false };
        failures.iter().any(|failure| COMMANDS.contains(&failure.name.to_ascii_lowercase().as_str()))
    }
}

/// Loads the base and replays the tails into an empty engine, and goes on appending there.
///
/// Returns false if there is no log. On an error the files are as they were. A record that does not replay is an error
/// only for a lone node. Any other comes up as not whole, and so refills.
pub fn load(node: &Node, files: &mut Files<'_>, is_start: bool) -> Result<bool, LogError> {
    let Node { log, store, .. } = node;
    let manifest = files.read_manifest()?;
    let Some(base) = manifest.base else { return Ok(false) };
    let path = store.folder.base_path(base.number);
    let file = File::open(&path).map_err(LogError::at(&path))?;
    snapshot::load(node, BufReader::with_capacity(1 << 20, file))
        .map_err(|error| LogError::unreadable(&path, error))?;

    let from = base.history.end;
    // The manifest has no checksum, and a wrong offset would skip records or repeat them.
    if let Some(stated) = super::base::log_offset(&path).filter(|&stated| stated != from) {
        let reason = format!("it puts {path:?} at offset {from} of the log, and that file says {stated}");
        return Err(LogError::unreadable(&store.folder.manifest_path(), reason));
    }
    log.start_recording();
    log.restart(base.history);
    store.restore_backlog();
    // A node that is not whole is falling back on its files after a full sync that failed, and has no peer to turn to.
    let has_peer = node.cluster.is_watched() || node.config.get().replicaof.is_some();
    let can_refill = has_peer && node.replication.is_whole();
    keeper::observe_load(node, from);
    let mut observed_at = Instant::now();
    let mut first_problem = None;
    let mut has_older_journals = false;
    let ending = reader::read(&store.folder, &manifest.tails, from, |_, run| {
        has_older_journals |= { run }.any(is_of_older_version);
        let _loan = log.borrow(run);
        replay_with(node, run, |problem| {
            if !can_refill || problem.is_due_to_settings() {
                return Err(io::Error::other(problem));
            }
            first_problem.get_or_insert(problem);
            Ok(())
        })?;
        log.flush();
        if observed_at.elapsed() >= OBSERVATION_PERIOD {
            keeper::observe_load(node, from);
            observed_at = Instant::now();
        }
        Ok(())
    })?;
    if let Some(problem) = &first_problem {
        prepare_to_refill(node, problem);
    }
    // No record must go on resting on these: what older journals do can depend on the settings of the next start, and
    // a node that is made a primary by hand would not start again. The rewrite runs once the node is whole.
    if (has_older_journals || first_problem.is_some()) && node.config.get().appendonly {
        node.keeper.request_rewrite();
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
fn prepare_to_refill(node: &Node, problem: &Unreplayable) {
    node.replication.set_whole(false);
    node.store.disown_files();
    tracing::error!(
        "in this node's own log, {problem}; it does not count as a copy until it has refilled from its primary, and \
         its files will be kept. If no other node has the data, stop this one and run it once with --salvage"
    );
}

/// Applies records from the primary, and appends them. It stops after one that does not replay.
pub fn replay<'a>(node: &Node, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    replay_with(node, records, |problem| {
        tracing::error!("{problem}; this replica no longer counts as a copy, and refills by a full sync");
        Err(io::Error::other(problem))
    })
}

/// Applies and appends as much of the records as it can, and tells `report` of each that does not replay.
pub fn replay_leniently<'a>(
    node: &Node,
    records: impl IntoIterator<Item = Record<'a>>,
    mut report: impl FnMut(Unreplayable),
) -> io::Result<()> {
    replay_with(node, records, |problem| {
        report(problem);
        Ok(())
    })
}

/// `on_problem` says whether to go on.
fn replay_with<'a>(
    node: &Node,
    records: impl IntoIterator<Item = Record<'a>>,
    mut on_problem: impl FnMut(Unreplayable) -> io::Result<()>,
) -> io::Result<()> {
    let may_apply = |_: &Engine| Ok(());
    apply(node, records, may_apply, |engine, record| {
        let offset = node.log.end();
        let replayed = engine.replay(record.time_ms, record.body);
        // None of it has run, and in this node's own log it would keep this release from starting.
        if let Err(cause @ ReplayError::Journal(JournalError::LaterVersion(_))) = replayed {
            return Err(io::Error::other(Unreplayable { offset, cause }));
        }
        node.log.append_record(record);
        replayed.or_else(|cause| on_problem(Unreplayable { offset, cause }))
    })
}

/// Applies records that were made elsewhere as this primary's own, and logs what they did here.
pub fn adopt<'a>(node: &Node, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    let may_apply = |engine: &Engine| match engine.role() {
        Role::Primary => Ok(()),
        Role::Replica => Err(io::Error::other("it is no longer a primary")),
    };
    apply(node, records, may_apply, |engine, record| {
        let log = |body: &[u8]| _ = node.log.append_record(Record { body, ..record });
        engine.adopt(record.time_ms, record.body, log).map_err(io::Error::other)
    })
}

/// Applies and appends the records, but leaves both to `run_journal` for those that hold commands.
fn apply<'a>(
    node: &Node,
    records: impl IntoIterator<Item = Record<'a>>,
    may_apply: impl Fn(&Engine) -> io::Result<()>,
    mut run_journal: impl FnMut(&mut Engine, Record<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let mut records = records.into_iter().peekable();
    let holds_entries = |record: &Record<'_>| record.kind == Kind::Entries;
    while records.peek().is_some() {
        // Entries can be huge, so they are decoded before the lock is taken.
        let decode = |record: Record<'a>| Entries::decode(node, record.body).map(|entries| (record, entries));
        let entries = records.next_if(holds_entries).map(decode).transpose()?;
        node.with_room(|engine| -> io::Result<()> {
            may_apply(engine)?;
            if let Some((record, mut entries)) = entries {
                node.log.append_record(record);
                entries.insert(engine);
            }
            let plain: Vec<_> = std::iter::from_fn(|| records.next_if(|record| !holds_entries(record))).collect();
            for group in plain.chunks(picket_engine::GROUP) {
                engine.foresee(group.iter().filter(|record| record.kind == Kind::Journal).map(|record| record.body));
                for &record in group {
                    if record.kind == Kind::Journal {
                        run_journal(engine, record)?;
                    } else {
                        node.log.append_record(record);
                        crate::cluster::hold_if_log_is_ahead(node, engine);
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Forgets all data and the log's past. No file may be attached.
pub fn clear(node: &Node) {
    node.with_engine(|engine| {
        engine.clear();
        node.gate.forgive();
        node.log.restart(History::default());
    });
}
