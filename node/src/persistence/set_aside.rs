//! Saves keys that are about to be dropped or replaced, although nothing shows that another node has them.

use std::io;
use std::path::PathBuf;

use picket_protocol::slot::SlotSet;

use crate::snapshot::{Snapshots, forecast, write_standalone};
use crate::system::clock;
use crate::system::durable::{self, WriteBehind};

/// Writes the keys of `slots`, or all, to a new snapshot in the data folder, and returns its path.
pub fn save(snapshots: &Snapshots, slots: Option<&SlotSet>) -> io::Result<PathBuf> {
    let path = snapshots.shard.config.get().dir.join(format!("set-aside-{}.rdb", clock::unix_ms()));
    let spare = snapshots.shard.store.space_to_spare();
    let saved = durable::replace(&path, |file| {
        if slots.is_none() {
            forecast::check_room(snapshots, spare)?;
        }
        write_standalone(snapshots, slots, &mut WriteBehind::new(file, spare))
    });
    saved.map_err(|error| io::Error::new(error.kind(), format!("cannot set its keys aside in {path:?}: {error}")))?;
    tracing::warn!(
        "keys of which this node may hold the last copy are kept in {path:?}; load it with `cluster-cli import` if \
         you need them, and delete it if not"
    );
    Ok(path)
}
