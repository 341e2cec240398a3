//! Digests of data that do not depend on how it is laid out, for comparing one copy with another.

use std::hash::{Hash, Hasher};

use picket_rdb::{self as rdb, Decoder};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Db, Entry};
use crate::types::Output;

impl Entry {
    /// Of the value alone.
    pub fn value_digest(&self) -> u64 {
        let (mut body, mut decoder) = (Vec::new(), Decoder::default());
        self.save_value(&mut Output::new(&mut body));
        value_digest(decoder.value(self.rdb_type(), &body).expect("what a type saves can be read"))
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
pub fn record_digest(key: rdb::Key) -> u64 {
    digest((key.db, key.name, key.deadline, value_digest(key.value)))
}

fn value_digest(value: rdb::Value) -> u64 {
    let kind = std::mem::discriminant(&value);
    let contents = match value {
        rdb::Value::String(bytes) => digest(bytes),
        rdb::Value::Bloom(bloom) => {
            let layers = bloom.layers.iter().map(|layer| (layer.capacity, layer.items, layer.hashes, layer.bits));
            digest((bloom.expansion, unordered(layers.enumerate())))
        }
        rdb::Value::List(elements) => unordered(elements.enumerate()),
        rdb::Value::Set(members) => unordered(members),
        rdb::Value::SortedSet(members) => unordered(members.map(|(member, score)| (member, (score + 0.0).to_bits()))),
        rdb::Value::Hash(fields) => unordered(fields.map(|field| (field.name, field.value, field.deadline))),
        rdb::Value::Stream(stream) => {
            let groups = stream.groups.iter().map(|group| {
                let pending = group.pending.iter().map(|entry| (entry.id, entry.deliveries, entry.delivered_at));
                let consumers = group.consumers.iter().map(|consumer| (&consumer.name, &consumer.pending));
                (&group.name, group.last_delivered, group.entries_read, unordered(pending), unordered(consumers))
            });
            let entries = stream.entries.map(|(id, fields)| (id, unordered(fields.enumerate())));
            let summary = stream.summary;
            digest((unordered(entries), unordered(groups), summary.last_id, summary.entries_added))
        }
    };
    digest((kind, contents))
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn unordered(items: impl Iterator<Item: Hash>) -> u64 {
    items.map(digest).fold(0, u64::wrapping_add)
}
