//! Records as text for people: a comment with the offset and time, then commands as `redis-cli` takes them.

use std::io::{self, Write};

use picket_engine::clients::pubsub::recent;
use picket_engine::clients::sessions;
use picket_engine::journal::Journal;
use picket_protocol::resp::{Args, Limits, Parser};
use picket_runtime::calendar::timestamp;

use super::Era;
use super::record::{Kind, Record};

/// Calls `visit` with each command in the body of a journal record.
pub fn for_each_command(body: &[u8], mut visit: impl FnMut(Args<'_>) -> io::Result<()>) -> io::Result<()> {
    let journal = Journal::parse(body).map_err(io::Error::other)?.commands;
    let mut parser = Parser::default();
    parser.parse(journal, Limits::NONE, usize::MAX).map_err(io::Error::other)?;
    parser.requests(journal).iter().try_for_each(&mut visit)
}

/// The same with the database that each runs in, and without the `SELECT`s.
pub fn for_each_in_database(body: &[u8], mut visit: impl FnMut(usize, Args<'_>) -> io::Result<()>) -> io::Result<()> {
    let mut database = 0;
    for_each_command(body, |command| {
        if !command[0].eq_ignore_ascii_case(b"SELECT") {
            return visit(database, command);
        }
        database = String::from_utf8_lossy(&command[1]).parse().map_err(io::Error::other)?;
        Ok(())
    })
}

/// Writes the record that starts at `offset`, and returns how many commands it holds.
pub fn write_record(out: &mut impl Write, offset: u64, record: Record<'_>) -> io::Result<u64> {
    write!(out, "# offset {offset}, {} UTC", timestamp(record.time_ms))?;
    let mut commands = 0;
    match record.kind {
        Kind::Journal => {
            writeln!(out)?;
            for_each_command(record.body, |command| {
                // What is kept for gateways is no data.
                if [sessions::KEEP, sessions::FORGET, recent::MESSAGE].iter().any(|name| command[0] == *name.as_bytes())
                {
                    return Ok(());
                }
                commands += 1;
                write_command(out, command)
            })?;
        }
        Kind::EraStart => {
            let epoch = Era::decode(record, offset).map(|era| era.epoch).unwrap_or_default();
            writeln!(out, ": a primary took over, in epoch {epoch}")?;
        }
        Kind::Assignment => writeln!(out, ": the primary served under {}", record.body.escape_ascii())?,
        Kind::Entries => {
            writeln!(out, ": keys arrived from another shard")?;
            commands = write_entries(out, record.body)?;
        }
    }
    Ok(commands)
}

/// Writes a `RESTORE` for each key, and returns their number.
fn write_entries(out: &mut impl Write, body: &[u8]) -> io::Result<u64> {
    let mut reader = picket_rdb::read_fragment(body)?;
    let mut keys = 0;
    let mut selected = 0;
    while let Some(record) = reader.next_record()? {
        let picket_rdb::Record::Key(key) = record else { continue };
        if std::mem::replace(&mut selected, key.db) != key.db {
            writeln!(out, "SELECT {selected}")?;
        }
        let mut payload = Vec::new();
        picket_rdb::write::payload(&mut payload, &key.value);
        let deadline = key.deadline.unwrap_or(0).to_string();
        write_command(out, [b"RESTORE", key.name, deadline.as_bytes(), &payload, b"ABSTTL", b"REPLACE"])?;
        keys += 1;
    }
    Ok(keys)
}

fn write_command<'a>(out: &mut impl Write, words: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
    for (index, word) in words.into_iter().enumerate() {
        let space = if index == 0 { "" } else { " " };
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
        if !word.is_empty() && word.iter().all(is_plain) {
            write!(out, "{space}{}", word.escape_ascii())?;
        } else {
            write!(out, "{space}\"{}\"", word.escape_ascii())?;
        }
    }
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use picket_protocol::resp::{encode_command, split_words};

    use super::*;

    #[test]
    fn any_bytes_are_listed_as_one_harmless_line_that_parses_back() {
        let words = [b"SET".to_vec(), Vec::new(), (0..=255).collect()];
        let (mut body, mut out) = (Vec::new(), Vec::new());
        encode_command(&mut body, &words);
        assert_eq!(write_record(&mut out, 40, Record { kind: Kind::Journal, time_ms: 5007, body: &body }).unwrap(), 1);

        let text = String::from_utf8(out).unwrap();
        let (comment, command) = text.trim_end().split_once('\n').unwrap();
        assert_eq!(comment, "# offset 40, 1970-01-01 00:00:05.007 UTC");
        assert!(!command.contains(char::is_control));
        assert_eq!(split_words(command.as_bytes()).unwrap(), words);
    }
}
