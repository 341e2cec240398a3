//! Digests of data that do not depend on how it is laid out, for comparing one copy with another.

use picket_rdb::{self as rdb, Decoder};

use super::{Entry, Keyspace};
use crate::store::ValueDigest;
use crate::store::digest::{digest, unordered};

impl Entry {
    /// Of the value alone.
    pub fn value_digest(&self) -> u64 {
        let mut body = Vec::new();
        let mut decoder = Decoder::default();
        self.save_value(&mut body);
        let mut digest = ValueDigest::default();
        digest.add(decoder.value(self.rdb_type(), &body).expect("what a type saves can be read"));
        digest.so_far()
    }

    /// Of the key, its deadline and its value.
    pub fn digest(&self) -> u64 {
        digest((self.key(), self.deadline(), self.value_digest()))
    }
}

impl Keyspace {
    /// Of every key that is stored, expired or not, outside hidden slots. Zero if there is none.
    pub fn digest(&self) -> u64 {
        let partitions = self.visible().map(|(index, partition)| (self.database_of(index), &partition.table));
        unordered(partitions.flat_map(|(db, table)| table.iter().map(move |entry| (db, entry.digest()))))
    }
}

/// Of a key as a snapshot holds it, with its database and its deadline.
pub struct KeyDigest {
    key: u64,
    value: ValueDigest,
}

impl KeyDigest {
    /// `key` has the whole value, or its first piece.
    pub fn new(key: rdb::Key) -> Self {
        let mut value = ValueDigest::default();
        value.add(key.value);
        Self { key: digest((key.db, key.name, key.deadline)), value }
    }

    pub fn add_piece(&mut self, piece: rdb::Value) {
        self.value.add(piece);
    }

    pub fn finish(&self) -> u64 {
        digest((self.key, self.value.so_far()))
    }
}
