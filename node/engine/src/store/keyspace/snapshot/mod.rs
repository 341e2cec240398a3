//! A snapshot of one instant, taken while writes go on and without a fork.
//!
//! Beginning one flips the mark of each partition that it covers, which leaves all their entries unsaved. A walker
//! then saves entries in short slices, and **a change to an unsaved entry saves it first**. New entries count as saved.
//! A flushed partition is handed to the walker, which frees it as it goes. So each entry comes out once, as it was at
//! the start.
//!
//! Saving a [heavy](heavy) value only begins it. The rest follows in slices, and no writer waits for those.
//!
//! The walker goes at its consumer's pace. What writers leave behind meanwhile takes memory, so once that is much they
//! [call](Keyspace::watch_snapshot) for it to be [taken away](Keyspace::relieve_snapshot).

mod heavy;
mod slice;

use std::task::Waker;

use heavy::HeavyValues;
use picket_protocol::slot::SlotSet;
use picket_rdb::{Version, write};
pub use slice::{Sequence, Slice};

use super::layout::slot_of_partition;
use super::partition::Walk;
use super::{Entry, Keyspace, Partition};
use crate::structures::table::{Bucket, Item};

/// Writers are held while more than this many bytes of records wait to be taken.
const MAX_BACKLOG: usize = 4 << 20;
/// They call for them to be taken well before that.
const CALL_AT: usize = MAX_BACKLOG / 4;

#[derive(Debug, thiserror::Error)]
#[error("another snapshot is running")]
pub struct SnapshotRunning;

/// What is left of a partition that was flushed while the snapshot [might need](Snapshot::may_need) it.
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
    heavy: HeavyValues,
    next_run: Sequence,
    version: Version,
    /// Nobody wants the rest. The walk goes on all the same, to put the marks right.
    is_abandoned: bool,
    /// Whom writers call.
    watcher: Option<Waker>,
    /// They do once heavy values pin this many bytes.
    pinned_allowance: usize,
    /// Whether they have called since the last relief.
    has_called: bool,
    /// Whether a writer waits for memory, however little is pinned.
    is_hurried: bool,
}

impl Snapshot {
    /// A heavy value can be in any partition, walked or not. Its entry must be [noted](Self::note_deleted) as it goes,
    /// and no other thread may touch it while it is being saved.
    pub(super) fn may_need(&self, partition: &Partition) -> bool {
        partition.walk.is_some() || !self.heavy.is_empty()
    }

    pub(super) fn adopt(&mut self, partition: Partition) {
        // Without a walk nothing is left to save, so any database will do.
        let db = partition.walk.map_or(0, |walk| walk.db);
        self.flushed.push(Flushed { db, mark: partition.mark, entries: Box::new(partition.table.into_items()) });
    }

    pub(super) fn look_again(&mut self) {
        self.next_partition = 0;
    }

    /// For a heavy entry that is about to be dropped, and whose value this snapshot may still need.
    pub(super) fn note_deleted(&mut self, entry: &Entry) {
        self.heavy.note_deleted(entry);
        self.call_if_burdened();
    }

    #[inline]
    fn call_if_burdened(&mut self) {
        if !self.has_called && (self.records.len() > CALL_AT || self.pins_too_much()) {
            self.call_watcher();
        }
    }

    #[inline]
    fn pins_too_much(&self) -> bool {
        self.heavy.pinned_bytes() > self.pinned_allowance && !self.heavy.is_empty()
    }

    #[cold]
    fn call_watcher(&mut self) {
        self.has_called = true;
        if let Some(watcher) = &self.watcher {
            watcher.wake_by_ref();
        }
    }

    fn save(&mut self, partition: &mut Partition, position: Bucket) {
        let (Some(Walk { db, .. }), entry) = (partition.walk, partition.table.at_mut(position)) else { return };
        if entry.mark() != partition.mark {
            entry.set_mark(partition.mark);
            self.save_entry(db, entry);
        }
    }

    fn save_entry(&mut self, db: usize, entry: &mut Entry) {
        if self.is_abandoned {
            return;
        }
        self.version = self.version.max(entry.rdb_type().oldest_version());
        if entry.is_heavy() {
            self.heavy.begin(db, entry);
        } else {
            if self.records_db.replace(db) != Some(db) {
                write::select_db(&mut self.records, db);
            }
            entry.save(&mut self.records);
            self.record_count += 1;
        }
    }

    fn take_records(&mut self) -> Option<Slice> {
        self.records_db.take()?;
        let sequence = self.next_run;
        self.next_run = sequence.next_run();
        let keys = Some(std::mem::take(&mut self.record_count));
        Some(Slice { sequence, bytes: std::mem::take(&mut self.records), keys })
    }

    /// Saves about `budget` bytes of entries, or stops at heavy ones. Says whether any partition is left.
    fn walk(&mut self, partitions: &mut [Partition], budget: usize) -> bool {
        let enough = self.records.len() + budget;
        let mut positions = Vec::new();
        let mut walked = 0;
        // Entries that were saved already cost time too.
        while self.heavy.is_empty() && self.records.len() < enough && walked < budget / 32 + 1 {
            let Some(partition) = partitions.get_mut(self.next_partition) else { return false };
            walked += self.step(partition, &mut positions, enough);
            self.next_partition += usize::from(partition.walk.is_none());
        }
        true
    }

    /// Walks a few entries further, and says how many. It stops early once `records` has `enough` bytes.
    fn step(&mut self, partition: &mut Partition, positions: &mut Vec<Bucket>, enough: usize) -> usize {
        let Some(walk) = partition.walk else { return 0 };
        self.records.reserve((enough + enough / 4).saturating_sub(self.records.len()));
        positions.clear();
        let cursor = partition.table.scan(walk.cursor, 32, |position, entry| {
            entry.prefetch();
            positions.push(position);
        });
        positions.iter().for_each(|&position| _ = partition.table.at(position).prefetch_value());
        for &position in positions.iter() {
            if self.records.len() >= enough {
                // The next step starts at the same cursor, and passes over what is saved.
                return positions.len();
            }
            self.save(partition, position);
        }
        partition.walk = (cursor != 0).then_some(Walk { cursor, ..walk });
        positions.len()
    }
}

impl Keyspace {
    /// Must come before any change to the entry. Returns its partition.
    #[inline(always)]
    pub(super) fn save_first(&mut self, partition: usize, position: Bucket) -> &mut Partition {
        let partition = &mut self.partitions[partition];
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.save(partition, position);
            snapshot.call_if_burdened();
        }
        partition
    }

    /// Saves and discards about `budget` bytes of what was flushed.
    fn save_flushed(&mut self, budget: usize) {
        let mut spent = 0;
        while spent <= budget
            && let Some(snapshot) = &mut self.snapshot
            && let Some(Flushed { db, mark, entries }) = snapshot.flushed.last_mut()
        {
            let (db, mark, Some(mut entry)) = (*db, *mark, entries.next()) else {
                snapshot.flushed.pop();
                continue;
            };
            if entry.mark() != mark {
                snapshot.save_entry(db, &mut entry);
            }
            spent += entry.memory();
            self.discard(entry);
        }
    }

    /// Begins a snapshot of some slots of a cluster node, or of everything.
    pub fn begin_snapshot(&mut self, slots: Option<&SlotSet>) -> Result<(), SnapshotRunning> {
        if self.snapshot.is_some() {
            return Err(SnapshotRunning);
        }
        for index in 0..self.partitions.len() {
            let db = self.database_of(index);
            let partition = &mut self.partitions[index];
            if !partition.table.is_empty() && slots.is_none_or(|slots| slots.contains(slot_of_partition(index))) {
                partition.mark = !partition.mark;
                partition.walk = Some(Walk { db, cursor: 0 });
            }
        }
        self.snapshot = Some(Snapshot {
            next_partition: 0,
            flushed: Vec::new(),
            records: Vec::new(),
            record_count: 0,
            records_db: None,
            heavy: HeavyValues::default(),
            next_run: Sequence::default(),
            version: Version::REDIS_5,
            is_abandoned: false,
            watcher: None,
            pinned_allowance: usize::MAX,
            has_called: false,
            is_hurried: false,
        });
        Ok(())
    }

    /// Has `watcher` woken when the snapshot wants [relief](Self::relieve_snapshot): when writers have saved many
    /// records, have left heavy values with more than `pinned_allowance` bytes, or wait for memory.
    pub fn watch_snapshot(&mut self, watcher: Waker, pinned_allowance: usize) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.watcher = Some(watcher);
            snapshot.pinned_allowance = pinned_allowance;
            snapshot.has_called = false;
        }
    }

    /// Saves about `budget` more bytes, of what the consumer lacks first, and adds them to `slices`. Says whether there
    /// is more to come.
    pub fn advance_snapshot(&mut self, budget: usize, slices: &mut Vec<Slice>) -> bool {
        if self.snapshot.as_ref().is_some_and(|snapshot| snapshot.heavy.is_empty()) {
            self.save_flushed(budget);
        }
        let Some(snapshot) = &mut self.snapshot else { return false };
        let has_partitions = !snapshot.flushed.is_empty() || snapshot.walk(&mut self.partitions, budget);
        // Behind an open run they would only wait in the consumer's queue.
        if !snapshot.heavy.has_open_run() {
            slices.extend(snapshot.take_records());
        }
        slices.extend(snapshot.heavy.next_in_order(budget, &mut snapshot.next_run, &mut self.garbage));
        has_partitions
    }

    /// Adds to `slices` what writers have saved, and about `budget` bytes of the heavy values that pin memory. It walks
    /// no further. Says whether it should be called again.
    pub fn relieve_snapshot(&mut self, budget: usize, slices: &mut Vec<Slice>) -> bool {
        let Some(snapshot) = &mut self.snapshot else { return false };
        slices.extend(snapshot.take_records());
        if std::mem::take(&mut snapshot.is_hurried) || snapshot.pins_too_much() {
            slices.extend(snapshot.heavy.next_to_free(budget, &mut snapshot.next_run, &mut self.garbage));
        }
        snapshot.has_called = snapshot.pins_too_much();
        snapshot.has_called
    }

    /// Makes the rest of the snapshot come out empty, and fast. It must still be advanced to its end.
    pub fn abandon_snapshot(&mut self) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.is_abandoned = true;
            snapshot.take_records();
            snapshot.heavy.abandon(&mut self.garbage);
        }
    }

    /// To be called once nothing more is to come. Returns the oldest RDB version that holds what was saved.
    pub fn end_snapshot(&mut self) -> Version {
        assert!(self.partitions.iter().all(|partition| partition.walk.is_none()), "a snapshot is walked to its end");
        let Some(snapshot) = self.snapshot.take() else { return Version::REDIS_5 };
        assert!(snapshot.heavy.is_empty() && snapshot.records.is_empty(), "all that was saved has been taken");
        snapshot.version
    }

    #[inline]
    pub fn is_snapshot_running(&self) -> bool {
        self.snapshot.is_some()
    }

    /// The bytes that only the snapshot keeps alive. Too high a figure only makes writers wait for the snapshot sooner.
    #[inline]
    pub fn snapshot_memory(&self) -> usize {
        match &self.snapshot {
            None => 0,
            // Only a walk could tell how much was flushed.
            Some(snapshot) if !snapshot.flushed.is_empty() => usize::MAX,
            Some(snapshot) => snapshot.heavy.pinned_bytes() + snapshot.records.capacity(),
        }
    }

    /// Has the snapshot let go of some of its [memory](Self::snapshot_memory) soon, however slow its consumer is.
    pub(crate) fn hurry_snapshot(&mut self) {
        if self.snapshot.as_ref().is_some_and(|snapshot| snapshot.records.len() < CALL_AT) {
            self.save_flushed(CALL_AT / 4);
        }
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.is_hurried = true;
            snapshot.call_watcher();
        }
    }

    /// Whether a write to `keys` must wait, because it may add to records that nobody is taking.
    pub(crate) fn snapshot_holds<'k>(&mut self, database: usize, keys: impl Iterator<Item = &'k [u8]>) -> bool {
        if self.snapshot.as_ref().is_none_or(|snapshot| snapshot.records.len() <= MAX_BACKLOG) {
            return false;
        }
        let mut keys = keys.peekable();
        // Work that names no key may touch any, and in a cluster the rest keeps to its slot.
        let holds = keys.peek().is_none()
            || !self.is_cluster()
            || keys
                .any(|key| self.partitions[self.layout.partition(database, self.known_hash(key).slot)].walk.is_some());
        if holds && let Some(snapshot) = &mut self.snapshot {
            snapshot.call_watcher();
        }
        holds
    }
}
