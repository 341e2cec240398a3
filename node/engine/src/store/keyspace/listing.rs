//! Views of many keys at once. They leave out hidden slots, and may reveal any claim.

use picket_protocol::slot::{Slot, SlotSet};

use super::layout::slot_of_partition;
use super::{Db, Entry, Keyspace, Partition};
use crate::structures::table::CURSOR_BITS;

/// What INFO shows of a database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyCount {
    pub keys: usize,
    pub with_deadline: usize,
}

impl Keyspace {
    /// In all databases.
    pub fn total_keys(&self) -> usize {
        self.visible().map(|(_, partition)| partition.table.len()).sum()
    }

    /// The same with the keys that are hidden, because the node does not serve their slots.
    pub fn stored_keys(&self) -> usize {
        self.partitions.iter().map(|partition| partition.table.len()).sum()
    }

    /// The database that has the most keys. A cluster node has none to speak of, since each slot has its own table.
    pub fn largest_database(&self) -> Option<(usize, KeyCount)> {
        let databases = self.partitions.iter().enumerate().filter(|_| !self.is_cluster());
        let (db, partition) = databases.max_by_key(|(_, partition)| partition.table.len())?;
        Some((db, KeyCount { keys: partition.table.len(), with_deadline: partition.volatile }))
    }

    /// How many keys of database 0 a cluster node holds in `slot`, hidden or not.
    pub fn count_in_slot(&self, slot: Slot) -> usize {
        self.partitions[usize::from(slot)].table.len()
    }

    /// The same of all databases.
    pub fn count_in_slots(&self, slots: &SlotSet) -> usize {
        self.by_slot().filter(|(slot, _)| slots.contains(*slot)).map(|(_, partition)| partition.table.len()).sum()
    }

    pub fn entries_in_slot(&self, slot: Slot) -> impl Iterator<Item = &Entry> {
        self.partitions[usize::from(slot)].table.iter()
    }

    /// Hides every other slot of a cluster node.
    pub(crate) fn show_only(&mut self, is_shown: impl Fn(Slot) -> bool) {
        for (index, partition) in self.partitions.iter_mut().enumerate() {
            partition.hidden = !is_shown(slot_of_partition(index));
        }
    }

    /// The slots of a cluster node that hold keys, hidden or not.
    pub fn occupied_slots(&self) -> SlotSet {
        self.by_slot().filter(|(_, partition)| !partition.table.is_empty()).map(|(slot, _)| slot).collect()
    }

    /// The partitions of a cluster node.
    pub(super) fn by_slot(&self) -> impl Iterator<Item = (Slot, &Partition)> {
        self.partitions.iter().enumerate().map(|(index, partition)| (slot_of_partition(index), partition))
    }

    pub(super) fn visible(&self) -> impl Iterator<Item = (usize, &Partition)> {
        self.partitions.iter().enumerate().filter(|(_, partition)| !partition.hidden)
    }
}

impl Db<'_> {
    /// Of the selected database. Keys that have expired but are not yet deleted count too.
    pub fn count(&mut self) -> KeyCount {
        self.keyspace.changes.claims.see_all();
        self.selected_partitions().fold(KeyCount::default(), |sum, (_, partition)| KeyCount {
            keys: sum.keys + partition.table.len(),
            with_deadline: sum.with_deadline + partition.volatile,
        })
    }

    /// In milliseconds, among the first keys of the selected database that have a deadline.
    pub fn average_ttl(&self) -> u64 {
        let volatile = self.selected_partitions().filter(|(_, partition)| partition.volatile > 0);
        let deadlines =
            volatile.flat_map(|(_, partition)| partition.table.iter()).take(256).filter_map(Entry::deadline);
        let left: Vec<_> = deadlines.filter_map(|deadline| deadline.checked_sub(self.now())).collect();
        left.iter().map(|ttl| ttl / left.len() as u64).sum()
    }

    /// The live keys of the selected database.
    pub fn entries(&mut self) -> impl Iterator<Item = &Entry> {
        self.keyspace.changes.claims.see_all();
        let db = &*self;
        db.selected_partitions().flat_map(|(_, partition)| partition.table.iter()).filter(|entry| db.is_live(entry))
    }

    /// One step of SCAN: looks at about `count` keys, visits those that are live, and returns the next cursor.
    pub fn scan(&mut self, cursor: u64, count: usize, mut visit: impl FnMut(&Entry)) -> u64 {
        self.keyspace.changes.claims.see_all();
        let mut expired = Vec::new();
        let next = self.scan_stored(cursor, count, |entry| {
            if self.is_live(entry) { visit(entry) } else { expired.push(entry.key().to_vec()) }
        });
        for key in expired {
            self.find(&key);
        }
        next
    }

    fn scan_stored(&self, cursor: u64, count: usize, mut visit: impl FnMut(&Entry)) -> u64 {
        let first_slot = if self.is_sharded() { (cursor >> CURSOR_BITS) as usize } else { 0 };
        let mut inner = cursor & ((1 << CURSOR_BITS) - 1);
        let mut left = count;
        for (slot, partition) in self.selected_partitions().skip_while(|(slot, _)| *slot < first_slot) {
            if slot > first_slot {
                inner = 0;
            }
            if left > 0 {
                inner = partition.table.scan(inner, left, |_, entry| {
                    left = left.saturating_sub(1);
                    visit(entry);
                });
                if inner == 0 {
                    continue;
                }
            }
            if !partition.table.is_empty() {
                return (slot as u64) << CURSOR_BITS | inner;
            }
        }
        0
    }

    /// It may have expired.
    pub fn random_key(&mut self) -> Option<Vec<u8>> {
        let keys = self.count().keys;
        let mut rng = self.rng().fork();
        let mut rank = rng.usize(..keys.max(1));
        let mut tables = self.selected_partitions().map(|(_, partition)| &partition.table);
        let table = tables.find(|table| rank.checked_sub(table.len()).map(|rest| rank = rest).is_none())?;
        Some(table.at(table.random(&mut rng)?).key().to_vec())
    }

    /// With their slots, which are 0 unless the database is sharded.
    fn selected_partitions(&self) -> impl Iterator<Item = (usize, &Partition)> {
        let range = self.layout.partitions_of(self.selected());
        self.partitions[range].iter().enumerate().filter(|(_, partition)| !partition.hidden)
    }
}
