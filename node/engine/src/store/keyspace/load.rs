//! Filling the keyspace from a snapshot. None of it is part of any record, since the log starts over with the snapshot.

use super::{Context, Entry, Expiry, Keyspace};
use crate::structures::table::Table;

impl Keyspace {
    /// Empties everything, hidden or not.
    pub(crate) fn clear(&mut self) {
        let checksum = self.changes.journal.checksum;
        let everything = 0..self.partitions.len();
        self.db(&mut Context::new(0, Expiry::Ignore)).clear(everything);
        self.changes.journal.checksum = checksum;
    }

    /// Lays an empty database out for the `keys` that are about to be loaded, which spares it all growing. The tables
    /// of a cluster node are small, and are loaded one by one.
    pub fn reserve(&mut self, db: usize, keys: usize) {
        if !self.is_cluster()
            && let Some(partition) = self.partitions.get_mut(db)
            && partition.table.is_empty()
            && partition.walk.is_none()
        {
            partition.table = Table::with_capacity(keys);
        }
    }

    /// The entries are not announced, and may have expired.
    pub fn load(&mut self, database: usize, entries: impl IntoIterator<Item = Entry>) {
        let mut entries = entries.into_iter();
        let mut group = Vec::new();
        loop {
            group.extend(entries.by_ref().take(16).map(|entry| (self.key_hash(entry.key()), entry)));
            if group.is_empty() {
                return;
            }
            self.prefetch(database, &mut group, |(key_hash, _)| Some(key_hash));
            for (key_hash, entry) in group.drain(..) {
                let lookup = self.search(database, entry.key(), key_hash).0;
                if let Some(old) = self.remove_at(lookup) {
                    self.discard(old);
                }
                self.insert_at(lookup, entry);
            }
        }
    }
}
