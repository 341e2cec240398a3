//! Digests of data that do not depend on how it is laid out, for comparing one copy with another.

use std::hash::{Hash, Hasher};

use picket_rdb::{self as rdb, Decoder};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Db, Entry};

impl Entry {
    /// Of the value alone.
    pub fn value_digest(&self) -> u64 {
        let (mut body, mut decoder) = (Vec::new(), Decoder::default());
        self.save_value(&mut body);
        let mut digest = ValueDigest::default();
        digest.add(decoder.value(self.rdb_type(), &body).expect("what a type saves can be read"));
        digest.finish()
    }

    /// Of the key, its deadline and its value.
    pub fn digest(&self) -> u64 {
        digest((self.key(), self.deadline(), self.value_digest()))
    }
}

impl Db {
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
        digest((self.key, self.value.finish()))
    }
}

/// It is a sum, so it does not matter where a collection is cut into pieces. Strings are cut alike on every node.
#[derive(Default)]
struct ValueDigest {
    sum: u64,
    /// How many parts of an ordered value have been added.
    count: usize,
    /// Of what only the last piece tells.
    ending: u64,
}

impl ValueDigest {
    fn add(&mut self, piece: rdb::Value) {
        self.ending = digest(std::mem::discriminant(&piece));
        let sum = match piece {
            rdb::Value::String(bytes) => self.in_order([bytes].into_iter()),
            rdb::Value::Bloom(bloom) => self.in_order(
                bloom
                    .layers
                    .iter()
                    .map(|layer| (bloom.expansion, layer.capacity, layer.items, layer.hashes, layer.bits)),
            ),
            rdb::Value::List(elements) => self.in_order(elements),
            rdb::Value::Set(members) => unordered(members),
            rdb::Value::SortedSet(members) => {
                unordered(members.map(|(member, score)| (member, (score + 0.0).to_bits())))
            }
            rdb::Value::Hash(fields) => unordered(fields.map(|field| (field.name, field.value, field.deadline))),
            rdb::Value::Stream(stream) => {
                let groups = stream.groups.iter().map(|group| {
                    let pending = group.pending.iter().map(|entry| (entry.id, entry.deliveries, entry.delivered_at));
                    let consumers = group.consumers.iter().map(|consumer| (&consumer.name, &consumer.pending));
                    (&group.name, group.last_delivered, group.entries_read, unordered(pending), unordered(consumers))
                });
                self.ending = digest((unordered(groups), stream.summary.last_id, stream.summary.entries_added));
                unordered(stream.entries.map(|(id, fields)| (id, unordered(fields.enumerate()))))
            }
        };
        self.sum = self.sum.wrapping_add(sum);
    }

    fn in_order(&mut self, parts: impl ExactSizeIterator<Item: Hash>) -> u64 {
        let numbers = self.count..;
        self.count += parts.len();
        unordered(numbers.zip(parts))
    }

    fn finish(&self) -> u64 {
        digest((self.sum, self.ending))
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn unordered(items: impl Iterator<Item: Hash>) -> u64 {
    items.map(digest).fold(0, u64::wrapping_add)
}
