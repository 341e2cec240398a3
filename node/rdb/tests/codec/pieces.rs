//! A reader that works in pieces gives what one that reads whole values does.

use picket_rdb::{DatabaseSize, Piece, Reader, Record, Value, read_fragment, write};

use crate::{SERVERS, snapshot_of};

/// The parts are in the order in which they were read.
type KeyAndParts = (Vec<u8>, Vec<String>);

/// Also gives the number of pieces that came after a first.
fn keys_and_parts(mut reader: Reader<&[u8]>) -> (Vec<KeyAndParts>, usize) {
    let mut keys: Vec<KeyAndParts> = Vec::new();
    let mut later_pieces = 0;
    while let Some(record) = reader.next_record().unwrap() {
        match record {
            Record::Key(key) | Record::Piece(Piece { key, is_first: true, .. }) => {
                keys.push((key.name.to_vec(), parts(key.value)));
            }
            Record::Piece(piece) => {
                keys.last_mut().unwrap().1.extend(parts(piece.key.value));
                later_pieces += 1;
            }
            _ => {}
        }
    }
    (keys, later_pieces)
}

fn parts(value: Value) -> Vec<String> {
    fn show(part: impl std::fmt::Debug) -> String {
        format!("{part:?}")
    }
    match value {
        Value::String(bytes) => bytes.iter().map(show).collect(),
        Value::List(elements) | Value::Set(elements) => elements.map(show).collect(),
        Value::SortedSet(members) => members.map(show).collect(),
        Value::Hash(fields) => fields.map(show).collect(),
        Value::Stream(stream) => {
            let entries = stream.entries.map(|(id, fields)| show((id, fields.collect::<Vec<_>>())));
            entries.chain(stream.groups.iter().map(show)).collect()
        }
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
