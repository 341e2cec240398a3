//! Creating and removing consumer groups and their consumers.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};
use picket_rdb::StreamSummary;

use super::wire::{self, parse_id};
use crate::event::{Event, EventClass};
use crate::store::commands::{Command, DataHandler};
use crate::store::keyspace::checksum::mix;
use crate::store::keyspace::{Db, Edit, Effect};
use crate::store::types::stream::{Entries, Group, Stream, StreamId};

pub const SUBCOMMANDS: &[Command] = &[
    subcommand("create", -5, create, "Creates a group, which will read what follows an id."),
    subcommand("setid", -5, setid, "Sets the id that a group has read up to.").even_when_full(),
    subcommand("destroy", 4, destroy, "Removes a group.").even_when_full(),
    subcommand("createconsumer", 5, createconsumer, "Adds a consumer to a group."),
    subcommand("delconsumer", 5, delconsumer, "Removes a consumer and its pending entries.").even_when_full(),
    Command::HELP,
];

const fn subcommand(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Command {
    Command::write(name, arity, handler, summary).keys(Keys::SECOND)
}

const NEW_CONSUMER: &str = "xgroup-createconsumer";
const NO_KEY: Error = Error::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
     option to create an empty stream automatically.",
);

/// Has a consumer, a new one if need be, do `work` in a group that exists.
///
/// The time of an attempt that changes nothing else is not logged, or idle consumers would fill the log.
pub fn as_consumer<R: Effect>(
    db: &mut Db,
    key: &[u8],
    group: &[u8],
    consumer: &[u8],
    work: impl FnOnce(&Entries, &StreamSummary, &mut Group) -> R,
) -> Outcome<R> {
    let now = db.now();
    let mut edit = db.edit::<Stream>(key, NEW_CONSUMER)?.expect("the group's stream exists");
    let is_new = edit.try_large(|stream| change_group(stream, group, |group| group.meet(consumer, now)));
    let result = edit.try_large(|stream| {
        let summary = stream.summary();
        stream.groups.change(group, |group| work(&stream.entries, &summary, group)).expect("the group exists")
    });
    edit.note_result(progress(&edit.stream().groups[group]));
    edit.keep_quiet();
    drop(edit);
    if is_new {
        db.notify(key, Event { class: EventClass::Stream, name: NEW_CONSUMER });
    }
    Ok(result)
}

/// For a record's check.
pub fn progress(group: &Group) -> u64 {
    mix(group.last_delivered.ms, group.last_delivered.seq) ^ group.pending().len() as u64
}

fn change_group<R>(stream: &mut Stream, name: &[u8], work: impl FnOnce(&mut Group) -> R) -> R {
    stream.groups.change(name, work).expect("the group exists")
}

/// Opens the stream of a subcommand whose group must exist.
fn open<'a>(db: &'a mut Db, args: Args<'a>, event: &'static str) -> Outcome<Edit<'a, Stream>> {
    let edit = db.edit::<Stream>(args.at(0), event)?.ok_or(NO_KEY)?;
    if edit.stream().groups.contains_key(&args[1]) { Ok(edit) } else { Err(wire::no_group(&args[0], &args[1])) }
}

#[derive(Default)]
struct Options {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(mut args: Args, subcommand: &str) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"MKSTREAM" if subcommand == "CREATE" => options.makes_stream = true,
                b"ENTRIESREAD" if let Some(count) = args.next() => match parse::integer(count)? {
                    ..-1 => return Err(Error::new("ERR value for ENTRIESREAD must be positive or -1")),
                    count => options.entries_read = u64::try_from(count).ok(),
                },
                _ => return Err(wire::misused("XGROUP", subcommand)),
            }
        }
        Ok(options)
    }

    fn place(&self, stream: &mut Stream, group: &[u8], id: StreamId) {
        let entries_read = self.entries_read.map(|count| count.min(stream.entries_added));
        change_group(stream, group, |group| (group.last_delivered, group.entries_read) = (id, entries_read));
    }
}

fn create(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let name = args.at(1);
    let options = Options::parse(args.from(3), "CREATE")?;
    let mut edit = db.edit_or_create::<Stream>(args.at(0), "xgroup-create")?;
    if edit.is_new() && !options.makes_stream {
        return Err(NO_KEY);
    }
    let id = if &args[2] == b"$" { edit.stream().last_id } else { parse_id(&args[2])? };
    if edit.stream().groups.contains_key(name) {
        return Err(Error::new("BUSYGROUP Consumer Group name already exists"));
    }
    edit.stream_mut().groups.insert(name, Group::default());
    options.place(edit.stream_mut(), name, id);
    reply.ok();
    Ok(())
}

fn setid(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.from(3), "SETID")?;
    let mut edit = open(db, args, "xgroup-setid")?;
    let id = if &args[2] == b"$" { edit.stream().last_id } else { wire::parse_bound(&args[2], 0)? };
    options.place(edit.stream_mut(), &args[1], id);
    reply.ok();
    Ok(())
}

fn destroy(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut edit = db.edit::<Stream>(args.at(0), "xgroup-destroy")?.ok_or(NO_KEY)?;
    reply.flag(edit.try_large(|stream| stream.groups.remove(&args[1])));
    Ok(())
}

fn createconsumer(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let now = db.now();
    let mut edit = open(db, args, NEW_CONSUMER)?;
    reply.flag(edit.try_large(|stream| {
        change_group(stream, &args[1], |group| !group.consumers().contains_key(&args[2]) && group.meet(&args[2], now))
    }));
    Ok(())
}

fn delconsumer(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut edit = open(db, args, "xgroup-delconsumer")?;
    let owed = edit.try_large(|stream| change_group(stream, &args[1], |group| group.remove_consumer(&args[2])));
    reply.count(owed.unwrap_or(0));
    Ok(())
}
