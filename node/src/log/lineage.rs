//! Tells whether a log came through a restart complete.
//!
//! A log's files cannot prove that by themselves: an older copy of them, or what a detached volume had got of them, is
//! just as consistent. So there are two pieces of evidence.
//!
//! - A note beside the log names its lineage, and either the offset at which it was closed or the boot during which it
//!   was open. It is removed when the log misses a record.
//! - A [`Witness`] in shared memory knows how far the log was written. It outlasts the process and owes nothing to the
//!   volume.
//!
//! A log that was open is complete only if its witness says so. One that was closed is, unless a witness says otherwise.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::system::platform;
use crate::system::witness::{Testimony, Witness};

const NAME: &str = "lineage.json";

#[derive(Serialize, Deserialize)]
struct Note {
    lineage: u64,
    state: State,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Open { boot_id: Option<String> },
    Closed { offset: u64 },
}

impl State {
    fn is_open_in_this_boot(&self) -> bool {
        matches!(self, Self::Open { boot_id } if boot_id.is_some() && *boot_id == platform::boot_id())
    }
}

/// Whether it is certain that no power cut has ended the run that last wrote to the log.
pub fn was_open_in_this_boot(folder: &Folder) -> bool {
    folder.read::<Note>(NAME).is_some_and(|note| note.state.is_open_in_this_boot())
}

pub struct Lineage {
    folder: Folder,
    id: AtomicU64,
    /// Set when the log is first kept on disk. `None` where there is no shared memory.
    witness: OnceLock<Option<Witness>>,
}

impl Lineage {
    pub fn new(folder: Folder) -> Self {
        Self { folder, id: fastrand::u64(..).into(), witness: OnceLock::new() }
    }

    /// A random number that stays the same across a restart only if the log came through it complete.
    pub fn id(&self) -> u64 {
        self.id.load(SeqCst)
    }

    /// Carries on the previous run's lineage if nothing can be missing from a log that was read up to `end`.
    pub fn inherit(&self, end: u64) {
        let Some(Note { lineage, state }) = self.folder.read(NAME) else { return };
        let is_as_closed = matches!(state, State::Closed { offset } if offset == end);
        let is_complete = match Witness::ask(lineage) {
            Testimony::Written(offset) => end >= offset && (is_as_closed || state.is_open_in_this_boot()),
            Testimony::Absent => is_as_closed,
            Testimony::Incomplete => false,
        };
        if is_complete {
            self.id.store(lineage, SeqCst);
        } else {
            tracing::info!("nothing proves that the log has all that was written to it, so it counts as incomplete");
            self.forget();
        }
    }

    /// Comes before [`Lineage::note_written`], which is too frequent to do this.
    pub fn summon_witness(&self) {
        self.witness.get_or_init(|| {
            let summoned = Witness::summon(self.id(), self.folder.path());
            summoned.inspect_err(|error| tracing::warn!("after a kill, the log will count as incomplete: {error}")).ok()
        });
    }

    /// The files hold all of the log up to `offset`. Call it before anybody is told of those records.
    #[inline]
    pub fn note_written(&self, offset: u64) {
        if let Some(Some(witness)) = self.witness.get() {
            witness.note_written(offset);
        }
    }

    pub fn note_open(&self) {
        self.note(State::Open { boot_id: platform::boot_id() });
    }

    pub fn note_closed(&self, offset: u64) {
        self.note(State::Closed { offset });
    }

    /// The files are missing records. This needs no free space, and holds even on a disk that has turned read-only.
    pub fn forget(&self) {
        if let Some(Some(witness)) = self.witness.get() {
            witness.note_incomplete();
        }
        self.folder.remove(NAME);
    }

    /// Failing to is safe: the log will count as incomplete.
    fn note(&self, state: State) {
        if self.folder.replace(NAME, &Note { lineage: self.id(), state }).is_err() {
            self.folder.remove(NAME);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;
    use crate::system::witness;

    /// Whether a log that is read up to `end` is complete, after a run that wrote 100 bytes and then did `last`.
    fn is_complete(end: u64, last: impl FnOnce(&Lineage)) -> bool {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::within(root.path());
        folder.create().unwrap();
        let before = Lineage::new(folder.clone());
        before.summon_witness();
        before.note_written(100);
        before.note_open();
        last(&before);
        let id = before.id();
        drop(before);

        let after = Lineage::new(folder);
        after.inherit(end);
        _ = fs::remove_file(witness::path(id).unwrap());
        after.id() == id
    }

    fn lose_witness(lineage: &Lineage) {
        fs::remove_file(witness::path(lineage.id()).unwrap()).unwrap();
    }

    #[test]
    fn an_open_log_is_complete_only_if_it_goes_as_far_as_its_witness_saw() {
        assert!(is_complete(100, |_| ()));
        assert!(is_complete(140, |_| ()), "killed between a write and the note of it");
        assert!(!is_complete(99, |_| ()));
        assert!(!is_complete(100, lose_witness));
        assert!(!is_complete(100, |run| run.note(State::Open { boot_id: Some("an earlier boot".into()) })));
    }

    #[test]
    fn a_closed_log_is_complete_as_it_was_closed_unless_a_later_run_went_on() {
        assert!(is_complete(100, |run| run.note_closed(100)));
        assert!(!is_complete(140, |run| run.note_closed(100)));
        assert!(!is_complete(60, |run| run.note_closed(60)));
        assert!(is_complete(100, |run| {
            run.note_closed(100);
            lose_witness(run);
        }));
    }

    #[test]
    fn a_log_that_missed_a_record_is_incomplete_even_if_its_note_stays() {
        assert!(!is_complete(100, |run| {
            run.forget();
            run.note_open();
        }));
    }

    #[test]
    fn a_copy_of_a_log_that_is_in_use_is_incomplete() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::within(root.path());
        folder.create().unwrap();
        let running = Lineage::new(folder.clone());
        let copy = Lineage::new(folder);
        running.summon_witness();
        running.note_written(100);
        running.note_open();
        copy.inherit(100);
        lose_witness(&running);
        assert_ne!(copy.id(), running.id());
    }
}
