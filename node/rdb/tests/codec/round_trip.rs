//! What the writers append is what the reader gives back.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use picket_rdb::write::{self, ExpiringHashWriter, FileWriter, StreamWriter};
use picket_rdb::{Bloom, BloomLayer, Checksum, Decoder, StreamId, StreamSummary, Value, ValueType, Version};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::{contents, describe};

/// Strings on both sides of each length at which an encoding changes.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![20 => 0..3_usize, 2 => 62..66_usize, 2 => 123..130_usize, 1 => 4094..4098_usize, 1 => 16_376..16_386_usize];
    (len, b'a'..b'c').prop_map(|(len, byte)| vec![byte; len])
}

fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

type Entries = BTreeMap<StreamId, Vec<(Vec<u8>, Vec<u8>)>>;

fn entries() -> impl Strategy<Value = Entries> {
    btree_map((number(), number()).prop_map(|(ms, seq)| StreamId { ms, seq }), vec((bytes(), bytes()), 1..3), 1..8)
}

proptest! {
    #[test]
    fn integers_come_back_as_their_digits(value in number(), negative: bool) {
        let (value, mut body) = (if negative { !value } else { value } as i64, Vec::new());
        write::integer(&mut body, value);
        prop_assert_eq!(describe(Decoder::default().value(ValueType::String, &body).unwrap()), value.to_string());
    }

    #[test]
    fn field_deadlines_come_back(fields in vec((bytes(), prop::option::of(number().prop_map(|at| at >> 1))), 1..5)) {
        let (earliest, mut body) = (fields.iter().filter_map(|field| field.1).min().unwrap_or(0), Vec::new());
        let writer = ExpiringHashWriter::begin(&mut body, fields.len(), earliest);
        fields.iter().for_each(|(name, deadline)| writer.field(&mut body, name, b"", *deadline));

        let mut decoder = Decoder::default();
        let Ok(Value::Hash(read)) = decoder.value(ValueType::HashWithDeadlines, &body) else { panic!("not a hash") };
        prop_assert_eq!(read.map(|field| (field.name.to_vec(), field.deadline)).collect::<Vec<_>>(), fields);
    }

    #[test]
    fn stream_entries_come_back(entries in entries(), trimmed in 0..2_u64) {
        let (first_id, last_id) = (*entries.keys().next().unwrap(), *entries.keys().last().unwrap());
        let length = entries.len() as u64;
        let summary = StreamSummary { length, first_id, last_id, entries_added: length + trimmed, ..Default::default() };
        let (value_type, mut body) = (StreamWriter::value_type(&summary, 0, false), Vec::new());
        let writer = StreamWriter::begin(&mut body, value_type, 1);
        writer.node(&mut body, entries.iter().map(|(&id, fields)| (id, fields.iter().cloned())));
        writer.summary(&mut body, &summary, 0);

        let mut decoder = Decoder::default();
        let Ok(Value::Stream(read)) = decoder.value(value_type, &body) else { panic!("not a stream") };
        let owned = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
        prop_assert_eq!(read.summary, summary);
        prop_assert_eq!(read.entries.map(|(id, fields)| (id, fields.map(owned).collect())).collect::<Entries>(), entries);
    }
}

#[test]
fn a_bloom_filter_comes_back() {
    let layer = |bits| BloomLayer { capacity: 100, items: 7, hashes: 8, error_rate: 0.01, bits };
    let (bloom, mut payload) = (Bloom { expansion: 2, layers: vec![layer(b"one"), layer(b"other")] }, Vec::new());
    write::payload(&mut payload, &Value::Bloom(bloom.clone()));
    assert!(matches!(Decoder::default().payload(&payload), Ok(Value::Bloom(read)) if read == bloom));
}

#[test]
fn a_file_written_in_pieces_has_the_right_checksum() {
    let (mut first, mut second, mut checksum) = (Vec::new(), Vec::new(), Checksum::default());
    write::header(&mut first, Version::REDIS_7_0);
    write::function_library(&mut first, b"code");
    checksum.update(&first);
    write::select_db(&mut second, 70_000);
    write::key(&mut second, b"key", Some(5), ValueType::String);
    write::string(&mut second, b"value");
    write::end(&mut second, checksum);
    assert_eq!(contents(&[first, second].concat()[..]).unwrap(), ["70000/key@5: value", "library of 4 bytes"]);
}

#[test]
fn a_file_can_choose_its_version_last() {
    let mut records = Vec::new();
    write::key(&mut records, b"key", None, ValueType::String);
    write::string(&mut records, b"value");
    let mut writer = FileWriter::new(Cursor::new(Vec::new())).unwrap();
    writer.write_all(&records).unwrap();
    let file = writer.finish(Version::REDIS_7_2).unwrap().into_inner();
    assert!(file.starts_with(b"REDIS0011"));
    assert_eq!(contents(&file[..]).unwrap(), ["0/key: value"]);
}

#[test]
fn a_blob_reads_back_whole_and_in_pieces() {
    use picket_rdb::{Blob, BlobType, PayloadReader, Seal};

    let blob = Blob { blob_type: BlobType::new(b"xy", 3), bytes: b"0123456789" };
    let mut payload = Vec::new();
    write::payload(&mut payload, &Value::Blob(blob));
    assert!(matches!(Decoder::default().payload(&payload), Ok(Value::Blob(read)) if read == blob));

    let seal = Seal::check([&payload[..]]).unwrap();
    let mut reader = PayloadReader::new(&payload[..], seal, 4).unwrap();
    let mut pieces = Vec::new();
    while let Some((Value::Blob(piece), extent)) = reader.next_piece().unwrap() {
        assert_eq!((piece.blob_type, extent.whole_len), (blob.blob_type, 10));
        pieces.push(piece.bytes.to_vec());
    }
    assert_eq!(pieces, [&b"0123"[..], b"4567", b"89"]);
}
