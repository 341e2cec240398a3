//! The ids and entries of streams, as requests and replies spell them.

use std::ops::RangeInclusive;

use picket_commands::{Error, Outcome, printable};
use picket_protocol::resp::{Args, Reply};

use crate::store::types::stream::{Entry, StreamId};

/// `milliseconds-sequence`, or the milliseconds alone.
pub fn parse_id(word: &[u8]) -> Outcome<StreamId> {
    parse_id_or(word, 0)
}

/// Checks all of the ids before it gives the first.
pub fn parse_ids(words: Args) -> Outcome<impl Iterator<Item = StreamId>> {
    { words }.try_for_each(|word| parse_id(word).map(drop))?;
    Ok(words.flat_map(parse_id))
}

pub fn parse_number(digits: &[u8]) -> Outcome<u64> {
    let number = str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
    number.ok_or(Error::new("ERR Invalid stream ID specified as stream command argument"))
}

fn parse_id_or(word: &[u8], missing_sequence: u64) -> Outcome<StreamId> {
    let mut halves = word.splitn(2, |&byte| byte == b'-').map(parse_number);
    let ms = halves.next().expect("a split has a part")?;
    Ok(StreamId { ms, seq: halves.next().unwrap_or(Ok(missing_sequence))? })
}

/// An id, or `-` or `+` for the least and the greatest.
pub fn parse_bound(word: &[u8], missing_sequence: u64) -> Outcome<StreamId> {
    match word {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => parse_id_or(word, missing_sequence),
    }
}

pub fn parse_start(word: &[u8]) -> Outcome<StreamId> {
    match word {
        [b'(', id @ ..] => parse_id(id)?.next().ok_or(Error::new("ERR invalid start ID for the interval")),
        _ => parse_bound(word, 0),
    }
}

/// It may end before it starts.
pub fn parse_range(start: &[u8], end: &[u8]) -> Outcome<RangeInclusive<StreamId>> {
    let start = parse_start(start)?;
    let end = match end {
        [b'(', id @ ..] => {
            parse_id_or(id, u64::MAX)?.previous().ok_or(Error::new("ERR invalid end ID for the interval"))
        }
        _ => parse_bound(end, u64::MAX),
    };
    Ok(start..=end?)
}

pub struct IdText {
    bytes: [u8; 41],
    len: usize,
}

#[inline]
pub fn text(id: StreamId) -> IdText {
    let mut text = IdText { bytes: [0; _], len: 0 };
    for part in [itoa::Buffer::new().format(id.ms), "-", itoa::Buffer::new().format(id.seq)] {
        text.bytes[text.len..][..part.len()].copy_from_slice(part.as_bytes());
        text.len += part.len();
    }
    text
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[inline]
pub fn write_entry(reply: &mut Reply, entry: Entry) {
    let fields = entry.fields();
    reply.array(2);
    reply.bulk(text(entry.id));
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// For a command that finds no key or no group. `context` ends the text.
pub fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    format!("NOGROUP No such key '{}' or consumer group '{}'{context}", printable(key), printable(group)).into()
}

/// For a subcommand that finds the key but no group.
pub fn no_group(key: &[u8], group: &[u8]) -> Error {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", printable(group), printable(key)).into()
}

pub fn misused(command: &str, subcommand: &str) -> Error {
    format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {command} HELP.").into()
}
