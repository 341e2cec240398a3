//! What real servers wrote from `fixtures/commands.txt` reads back as those commands left it.

use std::io::BufReader;

use picket_rdb::{Decoder, Reader, Record, Value, Version, write};

use crate::{SERVERS, contents, describe, fixture, snapshot_of};

const EVERYWHERE: [&str; 17] = [
    "0/compressed: LONG",
    "0/expiring@4102444800000: soon",
    "0/int16: -3000",
    "0/int32: -2000000000",
    "0/int64: 9000000000",
    "0/int8: -5",
    "0/intset: set -2 1 70000",
    "0/large-hash: hash a=1 b=LONG",
    "0/large-set: set LONG a",
    "0/large-zset: zset LONG=inf a=0.1",
    "0/list: list a 0 12 100 -100 -3000 30000 -8000000 2000000000 -9000000000 LONG",
    "0/small-hash: hash a=1 b=two",
    "0/small-set: set 7 a",
    "0/small-zset: zset 7=3 a=1.5 b=-inf",
    "0/stream: stream to 4-0 1-5 a=1 3-0 b=3 c=4 4-0 a=5 'group' at 1-5 'consumer' holds 1-5",
    r"0/text: two\x00words\xff",
    "3/elsewhere: here",
];

fn expected(server: &str) -> Vec<String> {
    let deadline = if ["redis-6.2", "redis-7.0"].contains(&server) { "" } else { "@4102444800000" };
    let mut lines = EVERYWHERE.map(String::from).to_vec();
    lines.push(format!("0/small-timed: hash a=1{deadline} b=2"));
    lines.push(format!("0/large-timed: hash a=1{deadline} b=LONG"));
    lines.extend((server != "redis-6.2").then(|| "library of 78 bytes".into()));
    lines.sort();
    lines
}

#[test]
fn every_servers_snapshot_reads_alike_through_any_buffer() {
    for server in SERVERS {
        for capacity in [1, 7, 4096] {
            let read = contents(BufReader::with_capacity(capacity, &snapshot_of(server)[..]));
            assert_eq!(read.unwrap(), expected(server), "{server}");
        }
    }
}

#[test]
fn reading_stops_at_the_end_of_the_snapshot() {
    let file = fixture("redis-6.2/appendonly.aof");
    let mut rest = &file[..];
    contents(&mut rest).unwrap();
    assert!(rest.starts_with(b"*2\r\n$6\r\nSELECT"));
}

#[test]
fn each_value_survives_being_written_again() {
    let mut decoder = Decoder::default();
    for file in SERVERS.map(snapshot_of) {
        let mut reader = Reader::new(&file[..]).unwrap();
        while let Some(record) = reader.next_record().unwrap() {
            let Record::Key(key) = record else { continue };
            let mut payload = Vec::new();
            write::payload(&mut payload, &key.value);
            let again = decoder.payload(&payload).unwrap();
            if let (Value::Stream(before), Value::Stream(after)) = (&key.value, &again) {
                assert_eq!((before.summary, before.groups), (after.summary, after.groups));
            }
            assert_eq!(describe(again), describe(key.value));
        }
    }
}

#[test]
fn entries_released_by_xnack_stay_pending() {
    let stream = describe(Decoder::default().payload(&fixture("redis-8.8-released-stream.payload")).unwrap());
    assert!(stream.ends_with("'g' at 2-1 'c' holds 2-1 '' holds 1-1"), "{stream}");
}

#[test]
fn what_cannot_be_held_is_named() {
    let array = Decoder::default().payload(&fixture("redis-8.8-array.payload")).unwrap_err();
    assert_eq!(array.to_string(), "Picket cannot hold an array");

    let json = b"REDIS0009\x07\x03a\nb\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03";
    let expected = r#"Picket cannot hold a value of the module type ReJSON-RL (at byte 23, in the key "a\nb")"#;
    assert_eq!(contents(&json[..]).unwrap_err().to_string(), expected);
    assert!(contents(&b"REDIS0015\xFF"[..]).unwrap_err().to_string().starts_with("RDB version 15 is not"));
}

#[test]
fn the_oldest_encodings_and_the_hints_of_newer_ones_are_read() {
    let file = [
        &b"REDIS0004"[..],
        b"\xF7\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03\x02\x02\x05\x01x\x03\0\0\0\0\x00",
        b"\xF4\x01\x01\x00\xFD\x02\0\0\0\xF8\x05\xF9\xFF",
        b"\x09\x01h\x08\x01\x01a\x01\x01b?\xFF",
        b"\x03\x01z\x02\x01a\x031.5\x01b\xFE",
        b"\x02\x05empty\x00\xFF",
    ];
    assert_eq!(contents(&file.concat()[..]).unwrap(), ["0/h@2000: hash a=b", "0/z: zset a=1.5 b=inf"]);
}

#[test]
fn a_listpack_length_of_all_ones_is_read_in_both_of_its_forms() {
    let member = [b'y'; 16_378];
    for trailer in [&b"\x7F\xFF"[..], b"\x00\xFF\xFF"] {
        let items = [&b"\x01\x00\xF0\xFA\x3F\0\0"[..], &member, trailer, b"\xFF"].concat();
        let mut payload = vec![20];
        write::string(&mut payload, &[&(items.len() as u32 + 4).to_le_bytes()[..], &items].concat());
        write::seal_payload(&mut payload, 0, Version::REDIS_7_2);
        assert_eq!(describe(Decoder::default().payload(&payload).unwrap()).len(), "set ".len() + member.len());
    }
}
