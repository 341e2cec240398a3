//! Brings the engine to the state that a log describes.

use std::fs::File;
use std::io::{self, BufReader};

use picket_engine::{Engine, ReplayError, Role};

use super::folder::LogError;
use super::record::{Kind, Record};
use super::store::Files;
use super::{History, reader};
use crate::Node;
use crate::snapshot::{self, Entries};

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

/// Loads the base and replays the tails into an empty engine, and goes on appending there.
///
/// Returns false if there is no log. On an error the files are as they were.
pub fn load(node: &Node, files: &mut Files<'_>, is_start: bool) -> Result<bool, LogError> {
    let Node { log, store, .. } = node;
    let manifest = files.read_manifest()?;
    let Some(base) = manifest.base else { return Ok(false) };
    let path = store.folder.base_path(base.number);
    let file = File::open(&path).map_err(LogError::at(&path))?;
    snapshot::load(node, BufReader::with_capacity(1 << 20, file))
        .map_err(|error| LogError::unreadable(&path, error))?;

    let from = base.history.end;
    log.start_recording();
    log.restart(base.history);
    let ending = reader::read(&store.folder, &manifest.tails, from, |_, run| replay(node, run).map(|()| log.flush()))?;
    if is_start {
        files.inherit_lineage(&ending);
    }
    if let Err(error) = files.resume(&ending) {
        log.writer.fail(&error);
    }
    Ok(true)
}

/// Applies records of this log, from the disk or from the primary, and appends them.
pub fn replay<'a>(node: &Node, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    apply(node, records, |_| true)
}

/// Applies records that were made elsewhere as this primary's own, and appends them.
pub fn adopt<'a>(node: &Node, records: impl IntoIterator<Item = Record<'a>>) -> io::Result<()> {
    apply(node, records, |engine| engine.role() == Role::Primary)
}

fn apply<'a>(node: &Node, records: impl IntoIterator<Item = Record<'a>>, may: fn(&Engine) -> bool) -> io::Result<()> {
    let mut records = records.into_iter().peekable();
    let holds_entries = |record: &Record<'_>| record.kind == Kind::Entries;
    while records.peek().is_some() {
        // Entries can be huge, so they are decoded before the lock is taken.
        let decode = |record: Record<'a>| Entries::decode(node, record.body).map(|entries| (record, entries));
        let entries = records.next_if(holds_entries).map(decode).transpose()?;
        node.with_engine(|engine| {
            if !may(engine) {
                return Err(io::Error::other("it is no longer a primary"));
            }
            if let Some((record, mut entries)) = entries {
                node.log.append_record(record);
                entries.insert(engine);
            }
            let plain: Vec<_> = std::iter::from_fn(|| records.next_if(|record| !holds_entries(record))).collect();
            for group in plain.chunks(picket_engine::GROUP) {
                engine.foresee(group.iter().filter(|record| record.kind == Kind::Journal).map(|record| record.body));
                for &record in group {
                    let offset = node.log.end();
                    node.log.append_record(record);
                    if record.kind == Kind::Journal {
                        let replayed = engine.replay(record.time_ms, record.body);
                        replayed.map_err(|cause| io::Error::other(Unreplayable { offset, cause }))?;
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
