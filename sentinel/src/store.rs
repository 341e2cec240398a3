//! What a sentinel keeps in its data folder: its id, Raft's log, and a snapshot of the committed state.

mod disk;
mod image;
mod log;
mod machine;
mod progress;

use std::path::Path;
use std::sync::Arc;

use picket_protocol::topology::SentinelId;

pub use self::disk::OpenError;
use self::disk::{Contents, Disk};
pub use self::image::Image;
use self::log::{Log, Memory};
pub use self::machine::Machine;
pub use self::progress::{HighWater, Progress};

pub struct Store {
    pub id: SentinelId,
    pub log: Log,
    pub machine: Machine,
    pub progress: Arc<Progress>,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let (disk, Contents { id, vote, committed, purged, entries, image }) = Disk::open(folder)?;
        let disk = Arc::new(disk);
        let log = Log::new(Memory { vote, committed, purged, entries }, Arc::clone(&disk));
        Ok(Self { id, log, progress: Arc::clone(&disk.progress), machine: Machine::new(image, disk) })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use openraft::entry::RaftEntry;
    use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::{RaftLogReader, RaftSnapshotBuilder, StorageError};
    use picket_protocol::topology::Shard;
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::raft_types::{Entry, LogId, Types, Vote};

    struct InFreshFolder;

    impl StoreBuilder<Types, Log, Machine, TempDir> for InFreshFolder {
        async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
            let folder = tempdir().unwrap();
            let store = Store::open(folder.path()).unwrap();
            Ok((folder, store.log, store.machine))
        }
    }

    fn log_id(term: u64, index: u64) -> LogId {
        openraft::testing::log_id::<Types>(term, 1, index)
    }

    fn blanks(term: u64, indexes: std::ops::Range<u64>) -> Vec<Entry> {
        indexes.map(|index| Entry::new_blank(log_id(term, index))).collect()
    }

    #[tokio::test]
    async fn passes_the_storage_suite_of_openraft() {
        Suite::test_all(InFreshFolder).await.unwrap();
    }

    #[tokio::test]
    async fn everything_survives_reopening() {
        let folder = tempdir().unwrap();
        let Store { id, mut log, mut machine, .. } = Store::open(folder.path()).unwrap();
        log.save_vote(&Vote::new(2, 1)).await.unwrap();
        log.blocking_append(blanks(1, 0..9)).await.unwrap();
        log.truncate_after(Some(log_id(1, 4))).await.unwrap();
        log.blocking_append(blanks(2, 5..7)).await.unwrap();
        machine.apply(stream::iter(blanks(1, 0..4).into_iter().map(|entry| Ok((entry, None))))).await.unwrap();
        machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        log.purge(log_id(1, 2)).await.unwrap();
        log.save_committed(Some(log_id(2, 5))).await.unwrap();
        drop((log, machine));

        let mut store = Store::open(folder.path()).unwrap();
        let kept: Vec<_> = store.log.try_get_log_entries(..).await.unwrap().iter().map(|entry| entry.log_id).collect();
        assert_eq!(kept, [log_id(1, 3), log_id(1, 4), log_id(2, 5), log_id(2, 6)]);
        assert_eq!(store.id, id);
        let high_water = HighWater { vote: Some(Vote::new(2, 1).leader_id), log: Some(log_id(2, 6)) };
        assert_eq!(store.progress.high_water(), high_water);
        assert_eq!(store.log.read_vote().await.unwrap(), Some(Vote::new(2, 1)));
        assert_eq!(store.log.read_committed().await.unwrap(), Some(log_id(2, 5)));
        assert_eq!(store.log.get_log_state().await.unwrap().last_purged_log_id, Some(log_id(1, 2)));
        assert_eq!(store.machine.applied_state().await.unwrap().0, Some(log_id(1, 3)));
    }

    /// The fixture is what `kill -9` left of a sentinel after two reshards, two handovers and a failover. It holds a
    /// snapshot and a log beyond it. Never replace it: add another for a new format.
    #[tokio::test]
    async fn a_folder_of_the_first_format_still_opens() {
        let folder = tempdir().unwrap();
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/sentinel.redb");
        std::fs::copy(fixture, folder.path().join(disk::FILE_NAME)).unwrap();
        let Store { mut log, mut machine, .. } = Store::open(folder.path()).unwrap();
        let snapshot_end = machine.applied_state().await.unwrap().0.unwrap().index;
        let tail = log.try_get_log_entries(snapshot_end + 1..).await.unwrap();
        machine.apply(stream::iter(tail.into_iter().map(|entry| Ok((entry, None))))).await.unwrap();

        let image = Arc::clone(&machine.subscribe().borrow());
        let topology = &image.state.topology;
        let describe =
            |shard: &Shard| format!("{shard}: {} [{}]", topology.primary_of(shard).profile.address, shard.slots);
        assert_eq!(
            topology.shards.values().map(describe).collect::<Vec<_>>(),
            [
                "shard 1: 127.0.0.1:22201 [200-8191]",
                "shard 2: 127.0.0.1:22202 [0-199,8192-16383]",
                "group mymaster: 127.0.0.1:22206 []",
            ]
        );
        assert_eq!(topology.setting(topology.group("mymaster"), "down-after-milliseconds"), Some("2000"));
    }

    #[test]
    fn an_empty_folder_makes_a_new_sentinel() {
        let id = || Store::open(tempdir().unwrap().path()).unwrap().id;
        assert_ne!(id(), id());
    }
}
