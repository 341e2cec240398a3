//! Remembers that the data is a copy of a Redis's stream, and up to where, so that a full sync from further along that
//! stream need not set it aside.
//!
//! A note in the data folder carries that across a restart. It is written before the commands are applied, so no kill
//! leaves files that are ahead of it. It is fsynced only at a shutdown, so it names the very files that it vouches for:
//! a power cut can leave an older note, but then the log has another lineage, and a later snapshot another fingerprint.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use parking_lot::Mutex;
use picket_runtime::psync::Progress;
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::log::folder;
use crate::log::store::Fingerprint;
use crate::snapshot::dump_file;

const NAME: &str = "followed.json";

/// The note is overwritten in place, so it is padded to one length, which is a sector's.
const NOTE_LEN: usize = 512;

#[derive(Default)]
pub struct Provenance(Mutex<Option<Followed>>);

struct Followed {
    /// The data holds nothing from beyond this.
    bound: Progress,
    /// The log's last. Any other source of changes, such as a promotion, begins another.
    era: Option<u64>,
    note: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    bound: Progress,
    era: Option<u64>,
    lineage: u64,
    /// Only of a node that keeps no log.
    dump: Option<Fingerprint>,
}

/// Whether the data is only a copy of the stream, from no later than `progress`.
pub fn is_included_in(node: &Node, progress: &Progress) -> bool {
    let followed = node.provenance.0.lock();
    followed.as_ref().is_some_and(|followed| followed.era == last_era(node) && progress.includes(&followed.bound))
}

/// Call it before the stream is applied up to `bound`.
pub fn advance(node: &Node, bound: Progress) {
    let mut followed = node.provenance.0.lock();
    let note = followed.take().and_then(|followed| followed.note);
    followed.insert(Followed { bound, era: last_era(node), note }).save(node);
}

/// Call it once the data is loaded, before the node takes a role.
pub fn recall(node: &Node, is_from_log: bool) {
    let note = fs::read(path(node)).ok().and_then(|json| serde_json::from_slice::<Note>(&json).ok());
    let describes_data = |note: &Note| {
        if is_from_log {
            note.era == last_era(node) && note.lineage == node.store.lineage()
        } else {
            note.dump.is_some_and(|dump| node.store.owns_dump(dump))
        }
    };
    match note.filter(describes_data) {
        Some(note) => advance(node, note.bound),
        None => _ = fs::remove_file(path(node)),
    }
}

/// Call it at a shutdown, after the last save.
pub fn close(node: &Node) {
    let mut followed = node.provenance.0.lock();
    let Some(followed) = followed.as_mut().filter(|followed| followed.era == last_era(node)) else { return };
    followed.save(node);
    if followed.note.as_ref().is_some_and(|note| note.sync_data().is_err()) {
        followed.discard_note(node);
    }
}

impl Followed {
    fn save(&mut self, node: &Node) {
        if self.write_note(node).is_err() {
            self.discard_note(node);
        }
    }

    fn write_note(&mut self, node: &Node) -> io::Result<()> {
        let settings = node.config.get();
        let dump = if settings.appendonly { None } else { Fingerprint::at(&dump_file::path(&settings)) };
        let dump = dump.filter(|&dump| node.store.owns_dump(dump));
        let note = Note { bound: self.bound.clone(), era: self.era, lineage: node.store.lineage(), dump };
        let mut json = serde_json::to_vec(&note)?;
        json.resize(json.len().max(NOTE_LEN), b' ');
        let file = self.note.take().map_or_else(|| folder::create(&path(node)), Ok)?;
        self.note.insert(file).write_all_at(&json, 0)
    }

    /// Going without is safe: the data will be set aside after a restart.
    fn discard_note(&mut self, node: &Node) {
        self.note = None;
        _ = fs::remove_file(path(node));
    }
}

fn last_era(node: &Node) -> Option<u64> {
    node.log.history().eras.last().map(|era| era.id)
}

fn path(node: &Node) -> PathBuf {
    node.config.get().dir.join(NAME)
}
