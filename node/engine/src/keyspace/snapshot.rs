//! A snapshot of one instant, taken while writes go on and without a fork.
//!
//! Beginning one flips the mark of each partition that it covers, which leaves all their entries unsaved. A walker
//! then saves entries in short slices, and **a change to an unsaved entry saves it first**. New entries count as saved.
//! A flushed partition is handed to the walker, which frees it as it goes. So each entry comes out once, as it was at
//! the start.
//!
//! A heavy value is not encoded here. It is shared, and only its own writers wait until it has been encoded. The walker
//! shares one at a time, and what writers save is taken away as soon as they [call](Db::watch_snapshot) for that.

use std::task::Waker;

use picket_protocol::slot::SlotSet;
use picket_rdb::{Version, write};

use super::{Changes, Db, Entry, Partition};
use crate::structures::garbage::Garbage;
use crate::structures::table::{Item, Position};
use crate::types::Output;

/// Writers are held while more than this many bytes wait to be taken.
const MAX_BACKLOG: usize = 4 << 20;
/// They call for them to be taken well before that.
const CALL_AT: usize = MAX_BACKLOG / 4;

pub enum Piece {
    /// RDB records of whole entries. They begin by selecting their database.
    Records { bytes: Vec<u8>, keys: u64 },
    /// To be saved with [`Entry::save`] outside the engine's lock, and dropped as soon as that is done.
    Heavy { db: usize, entry: Entry },
}

#[derive(Debug, thiserror::Error)]
#[error("another snapshot is running")]
pub struct SnapshotRunning;

/// How far a snapshot has come through one partition.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// The partition's database when the snapshot began.
    db: usize,
    cursor: u64,
}

/// What is left of a partition that was flushed before its walk had ended.
struct Flushed {
    db: usize,
    /// That of the entries that need no saving.
    mark: bool,
    entries: Box<dyn Iterator<Item = Entry> + Send>,
}

pub(super) struct Snapshot {
    /// No partition before this one has a walk.
    next_partition: usize,
    flushed: Vec<Flushed>,
    records: Vec<u8>,
    record_count: u64,
    /// The database that `records` ends in.
    records_db: Option<usize>,
    heavy: Vec<Piece>,
    version: Version,
    /// Nobody wants the rest. The walk goes on all the same, to put the marks right.
    is_abandoned: bool,
    /// Whom writers call.
    watcher: Option<Waker>,
    /// Whether they have called since the pieces were last taken.
    has_called: bool,
}

impl Snapshot {
    pub(super) fn adopt(&mut self, partition: Partition) {
        let Some(Walk { db, .. }) = partition.walk else { return };
        self.flushed.push(Flushed { db, mark: partition.mark, entries: Box::new(partition.table.into_items()) });
    }

    pub(super) fn look_again(&mut self) {
        self.next_partition = 0;
    }

    #[cold]
    fn call_watcher(&mut self) {
        self.has_called = true;
        if let Some(watcher) = &self.watcher {
            watcher.wake_by_ref();
        }
    }

    fn save(&mut self, partition: &mut Partition, position: Position) {
        let (Some(Walk { db, .. }), entry) = (partition.walk, partition.table.at_mut(position)) else { return };
        if entry.mark() == partition.mark {
            return;
        }
        entry.set_mark(partition.mark);
        self.save_entry(db, entry);
    }

    fn save_entry(&mut self, db: usize, entry: &Entry) {
        if self.is_abandoned {
            return;
        }
        self.version = self.version.max(entry.rdb_type().oldest_version());
        if entry.is_heavy() {
            self.heavy.push(Piece::Heavy { db, entry: entry.with_key(entry.key()) });
        } else {
            if self.records_db.replace(db) != Some(db) {
                write::select_db(&mut self.records, db);
            }
            entry.save(&mut Output::new(&mut self.records));
            self.record_count += 1;
        }
    }

    /// Walks a few entries further, and says how many. It stops at a heavy one.
    fn step(&mut self, partition: &mut Partition, positions: &mut Vec<Position>) -> usize {
        let Some(walk) = partition.walk else { return 0 };
        positions.clear();
        let cursor = partition.table.scan(walk.cursor, 32, |position, entry| {
            entry.prefetch();
            positions.push(position);
        });
        positions.iter().for_each(|&position| _ = partition.table.at(position).prefetch_value());
        for &position in positions.iter() {
            self.save(partition, position);
            if !self.heavy.is_empty() {
                // The next step starts at the same cursor, and passes over what is saved.
                return positions.len();
            }
        }
        partition.walk = (cursor != 0).then_some(Walk { cursor, ..walk });
        positions.len()
    }
}

impl Changes {
    /// Must come before any change to the entry.
    #[inline]
    pub(super) fn save_first(&mut self, partition: &mut Partition, position: Position) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.save(partition, position);
            if !snapshot.has_called && (!snapshot.heavy.is_empty() || snapshot.records.len() > CALL_AT) {
                snapshot.call_watcher();
            }
        }
    }

    /// Saves and discards about `budget` bytes of what was flushed. It stops at a heavy entry.
    fn save_flushed(&mut self, budget: usize) {
        let mut spent = 0;
        while spent <= budget
            && let Some(snapshot) = self.snapshot.as_mut().filter(|snapshot| snapshot.heavy.is_empty())
            && let Some(Flushed { db, mark, entries }) = snapshot.flushed.last_mut()
        {
            let (db, mark, Some(entry)) = (*db, *mark, entries.next()) else {
                snapshot.flushed.pop();
                continue;
            };
            if entry.mark() != mark {
                snapshot.save_entry(db, &entry);
            }
            spent += entry.memory();
            self.discard(entry);
        }
    }
}

impl Db {
    /// Begins a snapshot of some slots of a cluster node, or of everything.
    pub fn begin_snapshot(&mut self, slots: Option<&SlotSet>) -> Result<(), SnapshotRunning> {
        if self.changes.snapshot.is_some() {
            return Err(SnapshotRunning);
        }
        for index in 0..self.partitions.len() {
            let db = self.database_of(index);
            let partition = &mut self.partitions[index];
            if !partition.table.is_empty() && slots.is_none_or(|slots| slots.contains(index as u16)) {
                partition.mark = !partition.mark;
                partition.walk = Some(Walk { db, cursor: 0 });
            }
        }
        self.changes.snapshot = Some(Snapshot {
            next_partition: 0,
            flushed: Vec::new(),
            records: Vec::new(),
            record_count: 0,
            records_db: None,
            heavy: Vec::new(),
            version: Version::REDIS_5,
            is_abandoned: false,
            watcher: None,
            has_called: false,
        });
        Ok(())
    }

    /// Has `watcher` woken when writers have saved pieces that should be [taken](Self::take_saved) and encoded now,
    /// and whenever one is held for the snapshot.
    pub fn watch_snapshot(&mut self, watcher: Waker) {
        if let Some(snapshot) = &mut self.changes.snapshot {
            snapshot.watcher = Some(watcher);
            snapshot.has_called = false;
        }
    }

    /// Saves about `budget` more bytes, and adds all that is ready to `pieces`. Says whether there is more to come.
    pub fn advance_snapshot(&mut self, budget: usize, pieces: &mut Vec<Piece>) -> bool {
        let Some(snapshot) = &mut self.changes.snapshot else { return false };
        if !snapshot.flushed.is_empty() {
            self.changes.save_flushed(budget);
            self.take_saved(pieces);
            return true;
        }
        let (mut walked, mut positions, enough) = (0, Vec::new(), snapshot.records.len() + budget);
        snapshot.records.reserve(budget + budget / 4);
        let mut has_more = true;
        // Entries that were saved already cost time too.
        while has_more && snapshot.heavy.is_empty() && snapshot.records.len() < enough && walked < budget / 32 + 1 {
            if let Some(partition) = self.partitions.get_mut(snapshot.next_partition) {
                walked += snapshot.step(partition, &mut positions);
                snapshot.next_partition += usize::from(partition.walk.is_none());
            } else {
                has_more = false;
            }
        }
        self.take_saved(pieces);
        has_more
    }

    /// Adds all that is ready to `pieces`, and walks no further.
    pub fn take_saved(&mut self, pieces: &mut Vec<Piece>) {
        let Some(snapshot) = &mut self.changes.snapshot else { return };
        if snapshot.records_db.take().is_some() {
            let keys = std::mem::take(&mut snapshot.record_count);
            pieces.push(Piece::Records { bytes: std::mem::take(&mut snapshot.records), keys });
        }
        pieces.append(&mut snapshot.heavy);
        snapshot.has_called = false;
    }

    /// Makes the rest of the snapshot come out empty, and fast. It must still be advanced to its end.
    pub fn abandon_snapshot(&mut self) {
        if let Some(snapshot) = &mut self.changes.snapshot {
            snapshot.is_abandoned = true;
            let mut pieces = Vec::new();
            self.take_saved(&mut pieces);
            self.changes.garbage.push(Garbage::in_parts(pieces));
        }
    }

    /// To be called once nothing more is to come and the last piece is dropped. Returns the oldest RDB version that
    /// holds what was saved.
    pub fn end_snapshot(&mut self) -> Version {
        assert!(self.partitions.iter().all(|partition| partition.walk.is_none()), "a snapshot is walked to its end");
        let version = self.changes.snapshot.take().map_or(Version::REDIS_5, |snapshot| snapshot.version);
        self.changes.release_pinned();
        version
    }

    #[inline]
    pub fn is_snapshot_running(&self) -> bool {
        self.changes.snapshot.is_some()
    }

    /// The bytes that only the snapshot keeps alive. Too high a figure only makes writers wait for the snapshot sooner.
    #[inline]
    pub fn snapshot_memory(&self) -> usize {
        match &self.changes.snapshot {
            None => 0,
            // Only a walk could tell how much was flushed.
            Some(snapshot) if !snapshot.flushed.is_empty() => usize::MAX,
            Some(snapshot) => self.changes.pinned.bytes() + snapshot.records.capacity(),
        }
    }

    /// Has the snapshot let go of some of its [memory](Self::snapshot_memory) soon, however slow its consumer is.
    pub(crate) fn hurry_snapshot(&mut self) {
        if self.changes.snapshot.as_ref().is_some_and(|snapshot| snapshot.records.len() < CALL_AT) {
            self.changes.save_flushed(CALL_AT / 4);
        }
        if let Some(snapshot) = &mut self.changes.snapshot {
            snapshot.call_watcher();
        }
    }

    /// Whether a write to `keys` must wait for the snapshot. If it did not, it would have to copy a heavy value.
    pub(crate) fn snapshot_holds<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>) -> bool {
        let is_full = self.changes.snapshot.as_ref().is_some_and(|snapshot| snapshot.records.len() > MAX_BACKLOG);
        let mut keys = keys.peekable();
        // Work that names no key may touch any, and in a cluster the rest keeps to its slot.
        let mut holds = is_full && (keys.peek().is_none() || !self.is_cluster());
        for key in keys {
            let spot = self.locate(key);
            holds |= is_full && self.partitions[spot.partition].walk.is_some();
            if let Some(position) = spot.position.filter(|_| self.entry_at(spot).is_some_and(Entry::is_heavy)) {
                self.changes.save_first(&mut self.partitions[spot.partition], position);
                holds |= self.entry_at(spot).is_some_and(Entry::is_shared);
            }
        }
        if holds && let Some(snapshot) = &mut self.changes.snapshot {
            snapshot.call_watcher();
        }
        holds
    }
}
