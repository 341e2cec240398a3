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
        digest.result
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
        digest((self.key, self.value.result))
    }
}

/// Collections are summed, so it does not matter where they are cut into pieces. Strings and the consumer groups
/// of streams are cut alike on every node.
#[derive(Default)]
struct ValueDigest {
    sum: u64,
    /// How many parts of an ordered value have been added.
    count: usize,
    /// The sum of a stream's groups.
    groups: u64,
    /// Of the pieces so far.
    result: u64,
}

impl ValueDigest {
    fn add(&mut self, piece: rdb::Value) {
        let kind = std::mem::discriminant(&piece);
        let contents = match piece {
            rdb::Value::String(bytes) => self.add_up(digest(bytes).wrapping_add(self.result)),
            rdb::Value::Bloom(bloom) => {
                let layers = bloom.layers.iter().map(|layer| (layer.capacity, layer.items, layer.hashes, layer.bits));
                digest((bloom.expansion, self.add_in_order(layers)))
            }
            rdb::Value::List(elements) => self.add_in_order(elements),
            rdb::Value::Set(members) => self.add_up(unordered(members)),
            rdb::Value::SortedSet(members) => {
                self.add_up(unordered(members.map(|(member, score)| (member, (score + 0.0).to_bits()))))
            }
            rdb::Value::Hash(fields) => {
                self.add_up(unordered(fields.map(|field| (field.name, field.value, field.deadline))))
            }
            rdb::Value::Stream(stream) => {
                let groups = stream.groups.iter().map(|group| {
                    let pending = group.pending.iter().map(|entry| (entry.id, entry.deliveries, entry.delivered_at));
                    let consumers = group.consumers.iter().map(|consumer| (&consumer.name, &consumer.pending));
                    (&group.name, group.last_delivered, group.entries_read, unordered(pending), unordered(consumers))
                });
                self.groups = self.groups.wrapping_add(unordered(groups));
                let entries = stream.entries.map(|(id, fields)| (id, unordered(fields.enumerate())));
                let summary = stream.summary;
                digest((self.add_up(unordered(entries)), self.groups, summary.last_id, summary.entries_added))
            }
        };
        self.result = digest((kind, contents));
    }

    /// Returns the sum so far.
    fn add_up(&mut self, parts: u64) -> u64 {
        self.sum = self.sum.wrapping_add(parts);
        self.sum
    }

    fn add_in_order(&mut self, parts: impl ExactSizeIterator<Item: Hash>) -> u64 {
        let numbers = self.count..;
        self.count += parts.len();
        self.add_up(unordered(numbers.zip(parts)))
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
