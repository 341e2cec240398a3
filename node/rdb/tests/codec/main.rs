//! The codec against files that real servers wrote, against its own output, and against damage.

mod damage;
mod pieces;
mod real_servers;
mod round_trip;

use std::io::BufRead;

use picket_rdb::{Error, Field, Reader, Record, Stream, StreamId, Value};

const SERVERS: [&str; 5] = ["redis-6.2", "redis-7.0", "redis-7.4", "redis-8.8", "valkey-9.1"];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn snapshot_of(server: &str) -> Vec<u8> {
    fixture(&format!("{server}/dump.rdb"))
}

/// A line for each key and library of a file, sorted.
fn contents(file: impl BufRead) -> Result<Vec<String>, Error> {
    let (mut reader, mut lines) = (Reader::new(file)?, Vec::new());
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Key(key) => {
                let name = format!("{}/{}{}", key.db, key.name.escape_ascii(), until(key.deadline));
                lines.push(format!("{name}: {}", describe(key.value)));
            }
            Record::FunctionLibrary(code) => lines.push(format!("library of {} bytes", code.len())),
            _ => {}
        }
    }
    lines.sort();
    Ok(lines)
}

fn describe(value: Value<'_>) -> String {
    let field = |field: Field<'_>| format!("{}={}{}", text(field.name), text(field.value), until(field.deadline));
    let (kind, mut items): (_, Vec<_>) = match value {
        Value::String(bytes) => return text(bytes),
        Value::List(elements) => return format!("list {}", elements.map(text).collect::<Vec<_>>().join(" ")),
        Value::Stream(stream) => return describe_stream(stream),
        Value::Blob(blob) => return format!("{blob:?}"),
        Value::Bloom(bloom) => return format!("{bloom:?}"),
        Value::Set(members) => ("set", members.map(text).collect()),
        Value::SortedSet(members) => ("zset", members.map(|(name, score)| format!("{}={score}", text(name))).collect()),
        Value::Hash(fields) => ("hash", fields.map(field).collect()),
    };
    items.sort();
    format!("{kind} {}", items.join(" "))
}

fn describe_stream(stream: Stream<'_>) -> String {
    let id = |StreamId { ms, seq }| format!("{ms}-{seq}");
    let mut words = vec![format!("stream to {}", id(stream.summary.last_id))];
    for (entry, fields) in stream.entries {
        words.push(id(entry));
        words.extend(fields.map(|(name, value)| format!("{}={}", text(name), text(value))));
    }
    for group in stream.groups {
        words.push(format!("'{}' at {}", text(&group.name), id(group.last_delivered)));
        for consumer in &group.consumers {
            words.push(format!("'{}' holds", text(&consumer.name)));
            words.extend(consumer.pending.iter().copied().map(id));
        }
    }
    words.join(" ")
}

fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string().replace(&"x".repeat(70), "LONG")
}

fn until(deadline: Option<u64>) -> String {
    deadline.map(|deadline| format!("@{deadline}")).unwrap_or_default()
}
