//! Describes a stream, its groups and their consumers.

use picket_commands::{Error, Keys, Outcome, parse};
use picket_protocol::resp::{Args, Reply};
use picket_rdb::StreamSummary;

use super::pending::write_delivery;
use super::wire::{self, text, write_entry};
use crate::store::commands::Command;
use crate::store::keyspace::Db;
use crate::store::types::stream::{Group, Stream, StreamId};

pub const SUBCOMMANDS: &[Command] = &[
    Command::read("stream", -3, stream, "Describes a stream.").keys(Keys::SECOND),
    Command::read("groups", 3, groups, "Describes a stream's groups.").keys(Keys::SECOND),
    Command::read("consumers", 4, consumers, "Describes a group's consumers.").keys(Keys::SECOND),
    Command::HELP,
];

fn read<'a>(db: &'a mut Db, key: &[u8]) -> Outcome<&'a Stream> {
    Ok(db.read::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?.stream())
}

fn stream(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    const USUAL_COUNT: usize = 10;
    let stream = read(db, &args[0])?;
    let is = |index: usize, option: &[u8]| args[index].eq_ignore_ascii_case(option);
    let full_count = match args.len() {
        1 => None,
        2 if is(1, b"FULL") => Some(USUAL_COUNT),
        4 if is(1, b"FULL") && is(2, b"COUNT") => Some(match parse::integer(&args[3])? {
            ..0 => USUAL_COUNT,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(wire::misused("XINFO", "STREAM")),
    };
    let summary = stream.summary();
    let entries = &stream.entries;
    reply.map(if full_count.is_some() { 9 } else { 10 });
    reply.key("length").count(entries.len());
    reply.key("radix-tree-keys").count(entries.node_count());
    reply.key("radix-tree-nodes").count(entries.node_count() + 1);
    reply.key("last-generated-id").bulk(text(summary.last_id));
    reply.key("max-deleted-entry-id").bulk(text(summary.max_deleted_id));
    reply.key("entries-added").integer(summary.entries_added as i64);
    reply.key("recorded-first-entry-id").bulk(text(summary.first_id));
    if let Some(count) = full_count {
        reply.key("entries").array_of(entries.rising(StreamId::MIN..=StreamId::MAX).take(count), write_entry);
        reply.key("groups").array_of(stream.groups.iter(), |reply, (name, group)| {
            write_full_group(reply, name, group, &summary, count);
        });
        return Ok(());
    }
    reply.key("groups").count(stream.groups.len());
    for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
        match entry {
            Some(entry) => write_entry(reply.key(name), entry),
            None => reply.key(name).null(),
        }
    }
    Ok(())
}

/// Lists at most `count` of each kind of pending entry.
fn write_full_group(reply: &mut Reply, name: &[u8], group: &Group, summary: &StreamSummary, count: usize) {
    reply.map(7);
    reply.key("name").bulk(name);
    write_progress(reply, group, summary);
    reply.key("pel-count").count(group.pending().len());
    reply.key("pending").array_of(group.pending().iter().take(count), |reply, (id, delivery)| {
        write_delivery(reply, *id, delivery, delivery.at);
    });
    reply.key("consumers").array_of(group.consumers().values(), |reply, consumer| {
        reply.map(5);
        reply.key("name").bulk(&consumer.name);
        reply.key("seen-time").integer(consumer.seen_at as i64);
        reply.key("active-time").integer(consumer.active_at.map_or(-1, |time| time as i64));
        reply.key("pel-count").count(consumer.pending.len());
        reply.key("pending").array_of(consumer.pending.iter().take(count), |reply, id| {
            reply.array(3);
            reply.bulk(text(*id));
            reply.integer(group.pending()[id].at as i64);
            reply.integer(group.pending()[id].count as i64);
        });
    });
}

/// Three pairs of a map.
fn write_progress(reply: &mut Reply, group: &Group, summary: &StreamSummary) {
    reply.key("last-delivered-id").bulk(text(group.last_delivered));
    for (name, count) in [("entries-read", group.entries_read.map(|count| count as i64)), ("lag", group.lag(summary))] {
        match count {
            Some(count) => reply.key(name).integer(count),
            None => reply.key(name).null(),
        }
    }
}

fn groups(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let stream = read(db, &args[0])?;
    let summary = stream.summary();
    reply.array_of(stream.groups.iter(), |reply, (name, group)| {
        reply.map(6);
        reply.key("name").bulk(name);
        reply.key("consumers").count(group.consumers().len());
        reply.key("pending").count(group.pending().len());
        write_progress(reply, group, &summary);
    });
    Ok(())
}

fn consumers(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let now = db.now();
    let group = read(db, &args[0])?.groups.get(&args[1]).ok_or_else(|| wire::no_group(&args[0], &args[1]))?;
    let since = |time| now.saturating_sub(time) as i64;
    reply.array_of(group.consumers().values(), |reply, consumer| {
        reply.map(4);
        reply.key("name").bulk(&consumer.name);
        reply.key("pending").count(consumer.pending.len());
        reply.key("idle").integer(since(consumer.seen_at));
        reply.key("inactive").integer(consumer.active_at.map_or(-1, since));
    });
    Ok(())
}
