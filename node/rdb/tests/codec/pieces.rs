//! A reader that works in pieces gives what one that reads whole values does.

use std::collections::BTreeSet;

use picket_rdb::write::StreamWriter;
use picket_rdb::{DatabaseSize, Decoder, Group, PendingEntry, Piece, Reader, Record, StreamId, StreamSummary};
use picket_rdb::{Value, ValueType, read_fragment, write};

use crate::{SERVERS, snapshot_of};

/// The parts are in the order in which they were read.
#[derive(PartialEq)]
struct Contents {
    key: Vec<u8>,
    parts: Vec<String>,
    /// Of a stream: its groups, their consumers, and each pending entry with its owner.
    groups: BTreeSet<String>,
}

impl Contents {
    fn add(&mut self, value: Value) {
        if let Value::Stream(stream) = &value {
            self.groups.extend(stream.groups.iter().flat_map(facts));
        }
        self.parts.extend(parts(value));
    }
}

fn facts(Group { name, last_delivered, entries_read, pending, consumers }: &Group) -> Vec<String> {
    let mut facts = vec![show((name, last_delivered, entries_read))];
    for consumer in consumers {
        facts.push(show((name, &consumer.name, consumer.seen_at, consumer.active_at)));
        let owned = pending.iter().filter(|entry| consumer.pending.contains(&entry.id));
        facts.extend(owned.map(|entry| show((name, &consumer.name, entry))));
    }
    facts
}

fn show(part: impl std::fmt::Debug) -> String {
    format!("{part:?}")
}

/// Also gives the number of pieces that came after a first.
fn keys_and_parts(mut reader: Reader<&[u8]>) -> (Vec<Contents>, usize) {
    let mut keys: Vec<Contents> = Vec::new();
    let mut later_pieces = 0;
    while let Some(record) = reader.next_record().unwrap() {
        match record {
            Record::Key(key) | Record::Piece(Piece { key, is_first: true, .. }) => {
                keys.push_mut(Contents { key: key.name.to_vec(), parts: Vec::new(), groups: BTreeSet::new() })
                    .add(key.value);
            }
            Record::Piece(piece) => {
                keys.last_mut().unwrap().add(piece.key.value);
                later_pieces += 1;
            }
            _ => {}
        }
    }
    (keys, later_pieces)
}

fn parts(value: Value) -> Vec<String> {
    match value {
        Value::String(bytes) => bytes.iter().map(show).collect(),
        Value::List(elements) | Value::Set(elements) => elements.map(show).collect(),
        Value::SortedSet(members) => members.map(show).collect(),
        Value::Hash(fields) => fields.map(show).collect(),
        Value::Stream(stream) => stream.entries.map(|(id, fields)| show((id, fields.collect::<Vec<_>>()))).collect(),
        Value::Blob(blob) => blob.bytes.iter().map(show).collect(),
        Value::Bloom(filter) => filter.layers.iter().flat_map(|layer| layer.bits).map(show).collect(),
    }
}

#[test]
fn every_encoding_of_real_servers_reads_the_same_in_pieces() {
    for server in SERVERS {
        let file = snapshot_of(server);
        let (whole, _) = keys_and_parts(Reader::new(&file[..]).unwrap());
        let (joined, later_pieces) = keys_and_parts(Reader::new(&file[..]).unwrap().in_pieces(4));
        assert!(later_pieces > 0 && joined == whole, "{server}");
    }
}

#[test]
fn the_declared_size_of_a_database_is_told_once() {
    let mut records = Vec::new();
    write::select_db(&mut records, 3);
    write::database_size(&mut records, 70_000, 5);
    let mut reader = read_fragment(&records[..]).unwrap();
    assert!(reader.next_record().unwrap().is_none());
    assert_eq!(reader.take_declared_size(), Some(DatabaseSize { db: 3, keys: 70_000 }));
    assert_eq!(reader.take_declared_size(), None);
}

fn pending_entry(number: u64) -> PendingEntry {
    let id = StreamId { ms: 1_700_000_000_000 + number / 3, seq: number % 3 };
    PendingEntry { id, delivered_at: number.pow(4), deliveries: number % 70 }
}

/// The body of a stream that has no entries and one group. The numbers are those of [`pending_entry`].
fn stream_with(pending: &[u64], shares: &[&[u64]]) -> Vec<u8> {
    let mut body = Vec::new();
    let writer = StreamWriter::begin(&mut body, ValueType::StreamWithHistory, 0);
    writer.summary(&mut body, &StreamSummary::default(), 1);
    writer.group(&mut body, b"group", StreamId::MIN, None, pending.len());
    pending.iter().for_each(|&number| writer.pending_entry(&mut body, pending_entry(number)));
    write::length(&mut body, shares.len());
    for (index, share) in shares.iter().enumerate() {
        writer.consumer(&mut body, index.to_string().as_bytes(), 7, None, share.len());
        share.iter().for_each(|&number| writer.pending_id(&mut body, pending_entry(number).id));
    }
    body
}

#[test]
fn a_large_group_comes_in_short_parts_with_each_entry_beside_its_owner() {
    let all: Vec<u64> = (0..1000).collect();
    let (even, odd): (Vec<u64>, Vec<u64>) = all.iter().partition(|number| *number % 2 == 0);
    let mut record = Vec::new();
    write::key(&mut record, b"key", None, ValueType::StreamWithHistory);
    record.extend(stream_with(&all, &[&even, &odd]));

    let mut reader = read_fragment(&record[..]).unwrap().in_pieces(2000);
    let mut shares = [Vec::new(), Vec::new()];
    while let Some(record) = reader.next_record().unwrap() {
        let Record::Piece(piece) = record else { panic!("the group came whole") };
        let Value::Stream(stream) = piece.key.value else { panic!("not a stream") };
        let [part] = stream.groups else { panic!("not one group") };
        assert!(part.pending.len() < 50 && part.pending.is_sorted_by_key(|entry| entry.id));
        for consumer in &part.consumers {
            let owned = part.pending.iter().filter(|entry| consumer.pending.contains(&entry.id));
            shares[usize::from(consumer.name == b"1")].extend(owned.copied());
        }
    }
    assert_eq!(shares, [even, odd].map(|numbers| numbers.into_iter().map(pending_entry).collect::<Vec<_>>()));
}

#[test]
fn each_pending_entry_must_have_exactly_one_owner() {
    let mut decoder = Decoder::default();
    let mut is_read =
        |pending, shares| decoder.value(ValueType::StreamWithHistory, &stream_with(pending, shares)).is_ok();
    assert!(!is_read(&[1, 3], &[&[1]]));
    assert!(!is_read(&[1, 3], &[&[1], &[1]]));
    assert!(!is_read(&[1, 3], &[&[1], &[0]]));
    assert!(!is_read(&[1, 3], &[&[1], &[2]]));
    assert!(!is_read(&[1, 3], &[&[1], &[4]]));
    assert!(!is_read(&[3, 1], &[&[1], &[3]]));
    assert!(!is_read(&[1, 1], &[&[1], &[1]]));
    assert!(is_read(&[1, 3], &[&[3, 1], &[]]));
}
