//! Streams: the declarations of all their commands, and those that add, remove and list entries.

mod groups;
mod info;
mod pending;
mod read;
#[cfg(test)]
mod tests;
mod trim;
mod wire;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Keys, Millis, Outcome};
use picket_protocol::resp::{Args, Reply};
use trim::Trimming;
use wire::{parse_id, text, write_entry};

use crate::event::{Event, EventClass};
use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::stream::{MAX_ENTRY_SIZE, Stream, StreamId};

pub const FAMILY: Family = Family {
    group: Group::Stream,
    commands: &[
        Command::read("xlen", 2, xlen, "Returns the number of entries.").fast(),
        Command::read("xrange", -4, xrange, "Returns the entries between two ids."),
        Command::read("xrevrange", -4, xrevrange, "Returns the entries between two ids, newest first."),
        Command::read("xread", -4, read::xread, "Returns the entries after given ids, or waits for some.")
            .keys(Keys::Custom(read::keys))
            .blocking(),
        Command::write("xadd", -5, xadd, "Adds an entry, and trims the stream if asked.").fast(),
        Command::write("xdel", -3, xdel, "Deletes entries.").even_when_full().fast(),
        Command::write("xtrim", -4, trim::xtrim, "Deletes the oldest entries.").even_when_full(),
        Command::write("xsetid", -3, xsetid, "Sets a stream's last id and its counts.").fast(),
        Command::write("xreadgroup", -7, read::xreadgroup, "Hands entries to a group's consumer, or waits for some.")
            .keys(Keys::Custom(read::keys))
            .grows_even_when_full()
            .blocking(),
        Command::write("xack", -4, pending::xack, "Marks pending entries as done.").even_when_full().fast(),
        Command::read("xpending", -3, pending::xpending, "Returns a group's pending entries."),
        Command::write("xclaim", -6, pending::xclaim, "Hands pending entries to another consumer.")
            .grows_even_when_full()
            .fast(),
        Command::write("xautoclaim", -6, pending::xautoclaim, "Finds idle entries and hands them to a consumer.")
            .grows_even_when_full()
            .fast(),
        Command::container("xgroup", groups::SUBCOMMANDS, "Manages consumer groups."),
        Command::container("xinfo", info::SUBCOMMANDS, "Describes streams, groups and consumers."),
    ],
};

fn xlen(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.read::<Stream>(&args[0])?.map_or(0, |value| value.stream().entries.len()));
    Ok(())
}

fn xrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    range(db, args, reply, false)
}

fn xrevrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    range(db, args, reply, true)
}

fn range(db: &mut Db, args: Args, reply: &mut Reply, is_falling: bool) -> Outcome {
    let ids = if is_falling { wire::parse_range(&args[2], &args[1]) } else { wire::parse_range(&args[1], &args[2]) }?;
    let mut options = args.from(3);
    let mut count = usize::MAX;
    while let Some(option) = options.next() {
        if !option.eq_ignore_ascii_case(b"COUNT") {
            return Err(Error::SYNTAX);
        }
        count = parse::integer(parse::value(&mut options)?)?.max(0) as usize;
    }
    match db.read::<Stream>(&args[0])?.map(Value::stream) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(stream) if is_falling => _ = reply.array_of(stream.entries.falling(ids).take(count), write_entry),
        Some(stream) => _ = reply.array_of(stream.entries.rising(ids).take(count), write_entry),
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum NewId {
    /// `*`
    Next,
    /// `milliseconds-*`
    NextWithin(u64),
    Given(StreamId),
}

impl NewId {
    #[inline]
    fn after(self, last: StreamId, now: Millis) -> Outcome<StreamId> {
        const EXHAUSTED: &str = "ERR The stream has exhausted the last possible ID, unable to add more items";
        let next = last.next().ok_or(Error::new(EXHAUSTED))?;
        let id = match self {
            Self::Next => next.max(StreamId { ms: now, seq: 0 }),
            Self::NextWithin(ms) if ms == next.ms => next,
            Self::NextWithin(ms) => StreamId { ms, seq: 0 },
            Self::Given(id) => id,
        };
        if id > last {
            Ok(id)
        } else {
            Err(Error::new("ERR The ID specified in XADD is equal or smaller than the target stream top item"))
        }
    }
}

fn xadd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let mut rest = args.from(1);
    let mut trimming = Trimming::default();
    let mut may_create = true;
    let new_id = loop {
        match rest.next() {
            None | Some(b"*") => break NewId::Next,
            Some(word) if word.eq_ignore_ascii_case(b"NOMKSTREAM") => may_create = false,
            Some(word) if trimming.parse(&keyword(word), &mut rest)? => {}
            Some([ms @ .., b'-', b'*']) => break NewId::NextWithin(wire::parse_number(ms)?),
            Some(word) => break NewId::Given(parse_id(word)?),
        }
    };
    trimming.check(db, false)?;
    if rest.len() < 2 || rest.len() % 2 == 1 {
        return Err(Error::ARITY);
    }
    if let NewId::Given(StreamId::MIN) = new_id {
        return Err(Error::new("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let mut edit = db.edit_or_create::<Stream>(key, "xadd")?;
    if edit.is_new() && !may_create {
        reply.null();
        return Ok(());
    }
    let id = new_id.after(edit.stream().last_id, edit.now())?;
    let packing = edit.settings().packing;
    if rest.map(<[u8]>::len).sum::<usize>() > MAX_ENTRY_SIZE {
        return Err(Error::new("ERR Elements are too large to be stored"));
    }
    edit.stream_mut().add(id, rest.pairs(), &packing);
    edit.then("xtrim");
    trimming.apply(&mut edit);
    trimming.log(&mut edit, b"XADD", args.from(args.len() - rest.len() - 1));
    reply.bulk(text(id));
    Ok(())
}

fn xdel(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(match db.edit::<Stream>(args.at(0), "xdel")? {
        Some(mut edit) => {
            let ids = wire::parse_ids(args.from(1))?;
            edit.try_large(|stream| ids.filter(|&id| stream.remove(id)).count())
        }
        None => 0,
    });
    Ok(())
}

fn xsetid(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let too_small =
        |what: &str, than: &str| Err(format!("ERR The {what} specified in XSETID is smaller than {than}").into());
    let id = parse_id(&args[1])?;
    let mut options = args.from(2);
    let mut added = None;
    let mut max_deleted = StreamId::MIN;
    while let Some(option) = options.next() {
        let value = parse::value(&mut options)?;
        match &*keyword(option) {
            b"ENTRIESADDED" => match parse::integer(value)? {
                ..0 => return Err(Error::new("ERR entries_added must be positive")),
                count => added = Some(count as u64),
            },
            b"MAXDELETEDID" => max_deleted = parse_id(value)?,
            _ => return Err(Error::SYNTAX),
        }
        if id < max_deleted {
            return too_small("ID", "the provided max_deleted_entry_id");
        }
    }
    let mut edit = db.edit::<Stream>(args.at(0), "xsetid")?.ok_or(Error::NO_SUCH_KEY)?;
    let stream = edit.stream();
    if id < stream.max_deleted_id {
        return too_small("ID", "current max_deleted_entry_id");
    }
    if stream.entries.last().is_some_and(|last| id < last.id) {
        return too_small("ID", "the target stream top item");
    }
    if added.is_some_and(|added| added < stream.entries.len() as u64) {
        return too_small("entries_added", "the target stream length");
    }
    let stream = edit.stream_mut();
    stream.last_id = id;
    stream.entries_added = added.unwrap_or(stream.entries_added);
    if max_deleted != StreamId::MIN {
        stream.max_deleted_id = max_deleted;
    }
    edit.keep_quiet();
    drop(edit);
    db.notify(&args[0], Event { class: EventClass::Stream, name: "xsetid" });
    reply.ok();
    Ok(())
}
