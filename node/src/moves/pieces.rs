//! Turns a huge value into many small records.
//!
//! The target's clients wait for each record to be applied, written and handed to its replicas, so none may be long.
//! Nobody sees the value half built, since the target hides the slot until it is its own.

use std::io;

use picket_engine::journal::Journal;
use picket_protocol::resp::{Double, encode_command};
use picket_rdb::write::{self, Dialect};
use picket_rdb::{Bloom, Field, Key, Record, Stream, StreamId, StreamSummary, Value};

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
    let mut pieces = Pieces { key: name, commands: Vec::new(), emit };
    match value {
        Value::String(bytes) => pieces.add_string(bytes)?,
        Value::List(elements) => pieces.add_items("RPUSH", elements.map(|element| [element]))?,
        Value::Set(members) => pieces.add_items("SADD", members.map(|member| [member]))?,
        Value::SortedSet(members) => {
            let pairs = members.map(|(member, score)| [Double::new(score).as_bytes().to_vec(), member.to_vec()]);
            pieces.add_items("ZADD", pairs)?;
        }
        Value::Hash(fields) => {
            pieces.add_items("HSET", fields.clone().map(|field| [field.name, field.value]))?;
            pieces.expire_fields(fields)?;
        }
        Value::Stream(stream) if can_be_rebuilt(&stream) => pieces.add_stream(stream)?,
        Value::Stream(_) => return (pieces.emit)(Kind::Entries, entries),
        Value::Bloom(filter) => pieces.add_filter(&filter)?,
    }
    if let Some(deadline) = deadline {
        pieces.add("PEXPIREAT", [deadline.to_string()])?;
    }
    pieces.flush()
}

/// RESTORE accepts ids that XADD and XSETID refuse.
fn can_be_rebuilt(Stream { summary, .. }: &Stream) -> bool {
    summary.first_id != StreamId::MIN && summary.max_deleted_id <= summary.last_id
}

struct Pieces<'a, E> {
    key: &'a [u8],
    /// Those of the next record.
    commands: Vec<u8>,
    emit: E,
}

impl<E: FnMut(Kind, &[u8]) -> io::Result<()>> Pieces<'_, E> {
    /// Runs `command` on the key.
    fn add<W: AsRef<[u8]>>(&mut self, command: &str, arguments: impl AsRef<[W]>) -> io::Result<()> {
        let words = [command.as_bytes(), self.key].into_iter().chain(arguments.as_ref().iter().map(W::as_ref));
        encode_command(&mut self.commands, words.collect::<Vec<_>>());
        if self.commands.len() >= PIECE_LEN { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.commands.is_empty() {
            (self.emit)(Kind::Journal, &Journal::new(&self.commands).encode())?;
            self.commands.clear();
        }
        Ok(())
    }

    /// Runs `command` with all of `items` as arguments, some at a time.
    fn add_items<W: AsRef<[u8]>, const N: usize>(
        &mut self,
        command: &str,
        items: impl Iterator<Item = [W; N]>,
    ) -> io::Result<()> {
        let (mut items, mut words, mut length) = (items.peekable(), Vec::new(), 0);
        while let Some(item) = items.next() {
            length += item.iter().map(|word| word.as_ref().len() + "$9\r\n\r\n".len()).sum::<usize>();
            words.extend(item);
            if length >= PIECE_LEN || items.peek().is_none() {
                self.add(command, &words)?;
                words.clear();
                length = 0;
            }
        }
        Ok(())
    }

    fn expire_fields<'f>(&mut self, fields: impl Iterator<Item = Field<'f>>) -> io::Result<()> {
        for field in fields {
            if let Some(deadline) = field.deadline {
                self.add("HPEXPIREAT", [deadline.to_string().as_bytes(), b"FIELDS", b"1", field.name])?;
            }
        }
        Ok(())
    }

    /// The end goes first, so that the string is allocated once.
    fn add_string(&mut self, bytes: &[u8]) -> io::Result<()> {
        for (index, piece) in bytes.chunks(PIECE_LEN).enumerate().rev() {
            self.add("SETRANGE", [(index * PIECE_LEN).to_string().as_bytes(), piece])?;
        }
        Ok(())
    }

    /// No command sets all that a group remembers, so the groups go first, in a stream that has had no entry yet.
    fn add_stream(&mut self, stream: Stream) -> io::Result<()> {
        let mut no_entries = stream.entries.clone();
        no_entries.by_ref().for_each(drop);
        let empty = Stream { entries: no_entries, summary: StreamSummary::default(), groups: stream.groups };
        let mut record = Vec::new();
        let key = Key { db: 0, name: self.key, deadline: None, value: Value::Stream(empty) };
        write::record(&mut record, &key, Dialect::Redis);
        (self.emit)(Kind::Entries, &record)?;

        let text = |id: StreamId| format!("{}-{}", id.ms, id.seq);
        for (id, fields) in stream.entries {
            let id = text(id);
            let mut words = vec![id.as_bytes()];
            words.extend(fields.flat_map(|(name, value)| [name, value]));
            self.add("XADD", words)?;
        }
        let StreamSummary { last_id, max_deleted_id, entries_added, .. } = stream.summary;
        let added = entries_added.to_string();
        self.add("XSETID", [text(last_id).as_str(), "ENTRIESADDED", &added, "MAXDELETEDID", &text(max_deleted_id)])
    }

    fn add_filter(&mut self, filter: &Bloom) -> io::Result<()> {
        for layer in &filter.layers {
            let size = layer.bits.len() as u64;
            let numbers =
                [filter.expansion, size, layer.capacity, layer.items, layer.hashes, layer.error_rate.to_bits()];
            self.add("PICKET.BLOOMLAYER", numbers.map(|number| number.to_string()))?;
            for (index, piece) in layer.bits.chunks(PIECE_LEN).enumerate() {
                self.add("PICKET.BLOOMBITS", [(index * PIECE_LEN).to_string().as_bytes(), piece])?;
            }
        }
        Ok(())
    }
}
