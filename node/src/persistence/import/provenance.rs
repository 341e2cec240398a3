//! Remembers that the data is a copy of a Redis's stream, and up to where, so that a full sync from further along that
//! stream need not set it aside.
//!
//! A note in the data folder carries that across a restart. It is written before the commands are applied, so no kill
//! leaves files that are ahead of it. It is fsynced only at a shutdown, so it names the very files that it vouches for:
//! a power cut can leave an older note, but then the log has another lineage, and a later snapshot another fingerprint.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use picket_runtime::psync::Progress;
use serde::{Deserialize, Serialize};

use crate::log::store::Fingerprint;
use crate::persistence::dump_file;
use crate::shard::LocalShard;
use crate::system::fs::{self, File};
use crate::system::sync::Mutex;

const NAME: &str = "followed.json";

/// The note is overwritten in place, so it is padded to one length, which is a sector's.
const NOTE_LEN: usize = 512;

pub struct Provenance {
    shard: Arc<LocalShard>,
    followed: Mutex<Option<Followed>>,
}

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

impl Provenance {
    pub fn new(shard: Arc<LocalShard>) -> Self {
        Self { shard, followed: Mutex::default() }
    }

    /// Whether the data is only a copy of the stream, from no later than `progress`.
    pub fn is_included_in(&self, progress: &Progress) -> bool {
        let followed = self.followed.lock();
        followed
            .as_ref()
            .is_some_and(|followed| followed.era == last_era(&self.shard) && progress.includes(&followed.bound))
    }

    /// Call it before the stream is applied up to `bound`.
    pub fn advance(&self, bound: Progress) {
        let mut followed = self.followed.lock();
        let note = followed.take().and_then(|followed| followed.note);
        followed.insert(Followed { bound, era: last_era(&self.shard), note }).save(&self.shard);
    }

    /// Call it once the data is loaded, before the node takes a role.
    pub fn recall(&self, is_from_log: bool) {
        let note = fs::read(path(&self.shard)).ok().and_then(|json| serde_json::from_slice::<Note>(&json).ok());
        let describes_data = |note: &Note| {
            if is_from_log {
                note.era == last_era(&self.shard) && note.lineage == self.shard.store.lineage()
            } else {
                note.dump.is_some_and(|dump| self.shard.store.owns_dump(dump))
            }
        };
        match note.filter(describes_data) {
            Some(note) => self.advance(note.bound),
            None => _ = fs::remove_file(path(&self.shard)),
        }
    }

    /// Call it at a shutdown, after the last save.
    pub fn close(&self) {
        let mut followed = self.followed.lock();
        let Some(followed) = followed.as_mut().filter(|followed| followed.era == last_era(&self.shard)) else { return };
        followed.save(&self.shard);
        if followed.note.as_ref().is_some_and(|note| note.sync_data().is_err()) {
            followed.discard_note(&self.shard);
        }
    }
}

impl Followed {
    fn save(&mut self, shard: &LocalShard) {
        if self.write_note(shard).is_err() {
            self.discard_note(shard);
        }
    }

    fn write_note(&mut self, shard: &LocalShard) -> io::Result<()> {
        let settings = shard.config.get();
        let dump = if settings.appendonly { None } else { Fingerprint::at(&dump_file::path(&settings)) };
        let dump = dump.filter(|&dump| shard.store.owns_dump(dump));
        let note = Note { bound: self.bound.clone(), era: self.era, lineage: shard.store.lineage(), dump };
        let mut json = serde_json::to_vec(&note)?;
        json.resize(json.len().max(NOTE_LEN), b' ');
        let file = self.note.take().map_or_else(|| fs::create(&path(shard)), Ok)?;
        self.note.insert(file).write_all_at(&json, 0)
    }

    /// Going without is safe: the data will be set aside after a restart.
    fn discard_note(&mut self, shard: &LocalShard) {
        self.note = None;
        _ = fs::remove_file(path(shard));
    }
}

fn last_era(shard: &LocalShard) -> Option<u64> {
    shard.log.history().eras.last().map(|era| era.id)
}

fn path(shard: &LocalShard) -> PathBuf {
    shard.config.get().dir.join(NAME)
}
