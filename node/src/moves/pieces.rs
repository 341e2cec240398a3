//! Turns a huge collection into many small records.
//!
//! The target's clients wait for each record to be applied, written and handed to its replicas, so none may be long.

use std::io;

use picket_protocol::resp::{Double, encode_command};
use picket_rdb::{Field, Key, Record, Value};

use crate::log::record::Kind;

const PIECE_LEN: usize = 128 << 10;

/// A lone key that is encoded in more bytes than this is split.
const LONGEST_WHOLE: usize = 1 << 20;

/// Emits the bodies of the records that create the `keys` in `entries`.
pub fn split(entries: &[u8], keys: u64, mut emit: impl FnMut(Kind, &[u8]) -> io::Result<()>) -> io::Result<()> {
    if keys > 1 || entries.len() <= LONGEST_WHOLE {
        return emit(Kind::Entries, entries);
    }
    let mut reader = picket_rdb::read_fragment(entries)?;
    let Some(Record::Key(Key { name, deadline, value, .. })) = reader.next_record()? else {
        return emit(Kind::Entries, entries);
    };
    let mut pieces = Pieces { key: name, emit: |journal: &[u8]| emit(Kind::Journal, journal) };
    match value {
        Value::List(elements) => pieces.add("RPUSH", elements.map(|element| [element]))?,
        Value::Set(members) => pieces.add("SADD", members.map(|member| [member]))?,
        Value::SortedSet(members) => {
            pieces.add(
                "ZADD",
                members.map(|(member, score)| [Double::new(score).as_bytes().to_vec(), member.to_vec()]),
            )?;
        }
        Value::Hash(fields) => {
            pieces.add("HSET", fields.clone().map(|field| [field.name, field.value]))?;
            pieces.expire_fields(fields)?;
        }
        Value::String(_) | Value::Stream(_) | Value::Bloom(_) => return emit(Kind::Entries, entries),
    }
    pieces.add("PEXPIREAT", deadline.map(|deadline| [deadline.to_string()]))
}

struct Pieces<'a, E> {
    key: &'a [u8],
    emit: E,
}

impl<E: FnMut(&[u8]) -> io::Result<()>> Pieces<'_, E> {
    /// Runs `command` on the key with all of `items` as arguments, some at a time.
    fn add<W: AsRef<[u8]>, const N: usize>(
        &mut self,
        command: &str,
        items: impl IntoIterator<Item = [W; N]>,
    ) -> io::Result<()> {
        let (mut items, mut words, mut length, mut journal) = (items.into_iter().peekable(), Vec::new(), 0, Vec::new());
        while let Some(item) = items.next() {
            length += item.iter().map(|word| word.as_ref().len() + "$9\r\n\r\n".len()).sum::<usize>();
            words.extend(item);
            if length >= PIECE_LEN || items.peek().is_none() {
                let all = [command.as_bytes(), self.key].into_iter().chain(words.iter().map(W::as_ref));
                encode_command(&mut journal, all.collect::<Vec<_>>());
                (self.emit)(&journal)?;
                journal.clear();
                words.clear();
                length = 0;
            }
        }
        Ok(())
    }

    fn expire_fields<'f>(&mut self, fields: impl Iterator<Item = Field<'f>>) -> io::Result<()> {
        let mut expiring = fields.filter_map(|field| Some((field.name, field.deadline?.to_string()))).peekable();
        let mut journal = Vec::new();
        while let Some((name, deadline)) = expiring.next() {
            encode_command(&mut journal, [b"HPEXPIREAT", self.key, deadline.as_bytes(), b"FIELDS", b"1", name]);
            if journal.len() >= PIECE_LEN || expiring.peek().is_none() {
                (self.emit)(&journal)?;
                journal.clear();
            }
        }
        Ok(())
    }
}
