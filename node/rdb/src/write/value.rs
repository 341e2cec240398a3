//! Writes a neutral value again, in the oldest encoding that holds it.

use super::{
    ExpiringHashWriter, StreamWriter, blob, bloom_header, bloom_layer, key_in_encoding, length, module_end, score,
    seal_payload, string, time,
};
use crate::format::encoding::VALKEY_HASH_WITH_DEADLINES;
use crate::{Key, Stream, Value, ValueType, Version};

const ENTRIES_PER_STREAM_NODE: usize = 100;

impl Value<'_> {
    fn value_type(&self) -> ValueType {
        match self {
            Self::String(_) => ValueType::String,
            Self::List(_) => ValueType::List,
            Self::Set(_) => ValueType::Set,
            Self::SortedSet(_) => ValueType::SortedSet,
            Self::Hash(fields) if fields.earliest_deadline().is_some() => ValueType::HashWithDeadlines,
            Self::Hash(_) => ValueType::Hash,
            Self::Stream(stream) => {
                let mut consumers = stream.groups.iter().flat_map(|group| &group.consumers);
                let has_active_times = consumers.any(|consumer| consumer.active_at != Some(consumer.seen_at));
                StreamWriter::value_type(&stream.summary, stream.groups.len(), has_active_times)
            }
            Self::Bloom(_) | Self::Blob(_) => ValueType::Module,
        }
    }
}

/// Whose encoding to use where the two differ: for the deadlines of hash fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Redis,
    Valkey,
}

/// Writes a key's whole record, and returns the oldest version that holds it.
pub fn record(out: &mut Vec<u8>, key: &Key<'_>, dialect: Dialect) -> Version {
    match (&key.value, key.value.value_type()) {
        (Value::Hash(fields), ValueType::HashWithDeadlines) if dialect == Dialect::Valkey => {
            key_in_encoding(out, key.name, key.deadline, VALKEY_HASH_WITH_DEADLINES);
            length(out, fields.len());
            for field in fields.clone() {
                string(out, field.name);
                string(out, field.value);
                time(out, field.deadline.unwrap_or(u64::MAX));
            }
            Version::VALKEY_9
        }
        (value, value_type) => {
            super::key(out, key.name, key.deadline, value_type);
            body(out, value);
            value_type.oldest_version()
        }
    }
}

/// Writes `value` as `DUMP` would give it.
pub fn payload(out: &mut Vec<u8>, value: &Value<'_>) {
    let start = out.len();
    let value_type = value.value_type();
    out.push(value_type as u8);
    body(out, value);
    seal_payload(out, start, value_type.oldest_version());
}

fn body(out: &mut Vec<u8>, value: &Value<'_>) {
    match value.clone() {
        Value::String(bytes) => string(out, bytes),
        Value::List(elements) | Value::Set(elements) => {
            length(out, elements.len());
            elements.for_each(|element| string(out, element));
        }
        Value::SortedSet(members) => {
            length(out, members.len());
            for (member, its_score) in members {
                string(out, member);
                score(out, its_score);
            }
        }
        Value::Hash(fields) => {
            if let Some(earliest) = fields.earliest_deadline() {
                let writer = ExpiringHashWriter::begin(out, fields.len(), earliest);
                fields.for_each(|field| writer.field(out, field.name, field.value, field.deadline));
            } else {
                length(out, fields.len());
                fields.flat_map(|field| [field.name, field.value]).for_each(|bytes| string(out, bytes));
            }
        }
        Value::Stream(stream) => stream_body(out, value.value_type(), stream),
        Value::Blob(value) => blob(out, value.blob_type, value.bytes),
        Value::Bloom(bloom) => {
            bloom_header(out, bloom.expansion, bloom.layers.len());
            for layer in &bloom.layers {
                bloom_layer(out, layer);
                out.extend_from_slice(layer.bits);
            }
            module_end(out);
        }
    }
}

fn stream_body(out: &mut Vec<u8>, value_type: ValueType, Stream { mut entries, summary, groups }: Stream<'_>) {
    let nodes = entries.len().div_ceil(ENTRIES_PER_STREAM_NODE);
    let writer = StreamWriter::begin(out, value_type, nodes);
    for _ in 0..nodes {
        writer.node(out, entries.clone().take(ENTRIES_PER_STREAM_NODE));
        entries.nth(ENTRIES_PER_STREAM_NODE - 1);
    }
    writer.summary(out, &summary, groups.len());
    for group in groups {
        writer.group(out, &group.name, group.last_delivered, group.entries_read, group.pending.len());
        group.pending.iter().for_each(|&entry| writer.pending_entry(out, entry));
        length(out, group.consumers.len());
        for consumer in &group.consumers {
            writer.consumer(out, &consumer.name, consumer.seen_at, consumer.active_at, consumer.pending.len());
            consumer.pending.iter().for_each(|&id| writer.pending_id(out, id));
        }
    }
}
