//! Tells whether a log came through a restart complete.
//!
//! A killed process loses nothing that it had written, but a restarted kernel may. So a note beside the log names the
//! boot during which it was open, or the offset at which it was closed, and is removed when the log misses a record.

use std::fs;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::platform;

const NAME: &str = "lineage.json";

#[derive(Serialize, Deserialize)]
struct Note {
    lineage: u64,
    state: State,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Open { boot_id: Option<String> },
    Closed { offset: u64 },
}

impl State {
    pub fn open() -> Self {
        Self::Open { boot_id: platform::boot_id() }
    }
}

/// The lineage of a log that was read up to `offset`, if nothing can be missing from it.
pub fn if_complete(folder: &Folder, offset: u64) -> Option<u64> {
    let Note { lineage, state } = serde_json::from_slice(&fs::read(folder.path().join(NAME)).ok()?).ok()?;
    let is_same_boot = platform::boot_id().is_some() && state == State::open();
    (is_same_boot || state == State::Closed { offset }).then_some(lineage)
}

/// Failing to is safe: the log will count as incomplete.
pub fn note(folder: &Folder, lineage: u64, state: State) {
    if folder.replace(NAME, &Note { lineage, state }).is_err() {
        forget(folder);
    }
}

/// Needs no free space.
pub fn forget(folder: &Folder) {
    if let Err(error) = fs::remove_file(folder.path().join(NAME))
        && error.kind() != std::io::ErrorKind::NotFound
    {
        tracing::warn!("cannot mark the log in {:?} as incomplete: {error}", folder.path());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_complete_within_its_boot_or_as_it_was_closed() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::within(root.path());
        fs::create_dir(folder.path()).unwrap();
        let after = |state, offset| {
            note(&folder, 7, state);
            if_complete(&folder, offset)
        };
        assert_eq!(after(State::open(), 100), platform::boot_id().map(|_| 7));
        assert_eq!(after(State::Open { boot_id: Some("an earlier boot".into()) }, 100), None);
        assert_eq!(after(State::Closed { offset: 100 }, 99), None);
        assert_eq!(after(State::Closed { offset: 100 }, 100), Some(7));
        forget(&folder);
        assert_eq!(if_complete(&folder, 100), None);
    }
}
