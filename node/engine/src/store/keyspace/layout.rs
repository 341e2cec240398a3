//! Which partition holds a key.

use std::ops::Range;

use picket_protocol::slot::{CLUSTER_DATABASES, SLOT_COUNT, Slot, database_slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// So many numbered databases, with a partition each.
    Databases(usize),
    /// Database 0 is kept slot by slot, so that slots can be counted, moved and dropped. The whole databases follow, with
    /// a partition each.
    Slots,
}

impl Layout {
    pub fn database_count(self) -> usize {
        match self {
            Self::Databases(count) => count,
            Self::Slots => CLUSTER_DATABASES,
        }
    }

    pub(super) fn partition_count(self) -> usize {
        self.partition(self.database_count(), 0)
    }

    /// `key_slot` is zero outside a cluster.
    #[inline(always)]
    pub(super) fn partition(self, database: usize, key_slot: Slot) -> usize {
        match self {
            _ if database == 0 => usize::from(key_slot),
            Self::Databases(_) => database,
            Self::Slots => SLOT_COUNT - 1 + database,
        }
    }

    pub(super) fn partitions_of(self, database: usize) -> Range<usize> {
        self.partition(database, 0)..self.partition(database + 1, 0)
    }

    pub(super) fn database_of(self, partition: usize) -> usize {
        match self {
            Self::Databases(_) => partition,
            Self::Slots => partition.saturating_sub(SLOT_COUNT - 1),
        }
    }
}

/// The slot that a partition of a cluster node belongs to.
pub(super) fn slot_of_partition(partition: usize) -> Slot {
    match Layout::Slots.database_of(partition) {
        0 => partition as Slot,
        database => database_slot(database),
    }
}
