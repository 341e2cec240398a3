//! Turns a huge value into many small records.
//!
//! The target's clients wait for each record to be applied, written and handed to its replicas, so none may be long.
//! Nobody sees the value half built, since the target hides the slot until it is its own.

use std::io::{self, BufRead};

use picket_engine::journal::Journal;
use picket_protocol::resp::encode_command;
use picket_rdb::{Extent, Key, Piece, Record, Value, write};

const PIECE_LEN: usize = 128 << 10;

/// Reads the record of one key, and emits the bodies of the journal records that create it.
pub fn split(record: impl BufRead, emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut reader = picket_rdb::read_fragment(record)?.in_pieces(PIECE_LEN);
    let mut pieces = Pieces { commands: Vec::new(), database: 0, emit };
    let mut expiry = None;
    while let Some(record) = reader.next_record()? {
        let (Key { db, name, deadline, value }, extent) = match record {
            Record::Piece(Piece { key, extent, .. }) => (key, extent),
            Record::Key(key) => (key, Extent::default()),
            _ => continue,
        };
        expiry = deadline.map(|deadline| (name.to_vec(), deadline.to_string()));
        pieces.database = db;
        pieces.add(name, &value, extent)?;
    }
    if let Some((key, deadline)) = expiry {
        encode_command(&mut pieces.commands, [b"PEXPIREAT", &key[..], deadline.as_bytes()]);
    }
    pieces.flush()
}

struct Pieces<E> {
    /// Those of the next record.
    commands: Vec<u8>,
    database: u64,
    emit: E,
}

impl<E: FnMut(&[u8]) -> io::Result<()>> Pieces<E> {
    fn add(&mut self, key: &[u8], value: &Value, extent: Extent) -> io::Result<()> {
        let mut payload = Vec::new();
        write::payload(&mut payload, value);
        let [offset, whole_len] = [extent.offset, extent.whole_len].map(|number| number.to_string());
        encode_command(&mut self.commands, [super::PIECE, key, offset.as_bytes(), whole_len.as_bytes(), &payload]);
        // Short elements take less room here than the reader counted for them.
        if self.commands.len() >= PIECE_LEN / 4 { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.commands.is_empty() {
            let mut commands = Vec::new();
            if self.database != 0 {
                encode_command(&mut commands, ["SELECT", &self.database.to_string()]);
            }
            commands.append(&mut self.commands);
            (self.emit)(&Journal::new(&commands).encode())?;
        }
        Ok(())
    }
}
