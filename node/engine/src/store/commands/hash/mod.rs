//! Reading and writing the fields of hashes.

pub mod deadlines;
#[cfg(test)]
mod tests;

use picket_commands::{Error, Group, Outcome, parse};
use picket_protocol::resp::{Args, Reply, parse_integer};

use super::random::Draws;
use super::scan::{Page, Scanned};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::checksum::sample;
use crate::store::keyspace::{Db, Edit};
use crate::store::types::hash::{Field, Hash, Live};
use crate::structures::long_double::LongDouble;

pub const FAMILY: Family = Family {
    group: Group::Hash,
    commands: &[
        Command::read("hget", 3, hget, "Returns a field's value.").fast().member_at(2),
        Command::read("hmget", -3, hmget, "Returns the values of several fields.").fast().member_at(2),
        Command::read("hexists", 3, hexists, "Says whether a field exists.").fast().member_at(2),
        Command::read("hstrlen", 3, hstrlen, "Returns the length of a field's value.").fast().member_at(2),
        Command::read("hlen", 2, hlen, "Returns the number of fields.").fast(),
        Command::read("hgetall", 2, hgetall, "Returns every field with its value."),
        Command::read("hkeys", 2, hkeys, "Returns every field."),
        Command::read("hvals", 2, hvals, "Returns every value."),
        Command::read("hscan", -3, hscan, "Returns some fields, and a cursor to go on from."),
        Command::read("hrandfield", -2, hrandfield, "Returns random fields."),
        Command::write("hset", -4, hset, "Sets fields.").fast().plain().member_at(2),
        Command::write("hmset", -4, hmset, "An old form of HSET.").fast().plain().member_at(2),
        Command::write("hsetnx", 4, hsetnx, "Sets a field that does not exist.").fast().member_at(2),
        Command::write("hincrby", 4, hincrby, "Adds an integer to a field.").fast().member_at(2),
        Command::write("hincrbyfloat", 4, hincrbyfloat, "Adds a floating-point number to a field.").fast().member_at(2),
        Command::write("hdel", -3, hdel, "Deletes fields.").even_when_full().fast().member_at(2),
    ],
};

/// Opens a hash, a new one if need be, for a command that changes the fields `names`.
#[inline(always)]
fn open<'a, 'n>(
    db: &'a mut Db,
    key: &'a [u8],
    names: impl Iterator<Item = &'n [u8]>,
    event: &'static str,
) -> Outcome<Edit<'a, Hash>> {
    let mut hash = db.edit_or_create::<Hash>(key, event)?;
    hash.reap(names);
    Ok(hash)
}

fn hget(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(Live::read(db, &args[0])?.get(&args[1]).map(|field| field.value));
    Ok(())
}

fn hmget(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let hash = Live::read(db, &args[0])?;
    reply.array(args.len() - 1);
    args.from(1).for_each(|name| reply.bulk_or_null(hash.get(name).map(|field| field.value)));
    Ok(())
}

fn hexists(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.flag(Live::read(db, &args[0])?.get(&args[1]).is_some());
    Ok(())
}

fn hstrlen(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(Live::read(db, &args[0])?.get(&args[1]).map_or(0, |field| field.value.len()));
    Ok(())
}

/// As in Redis, this takes constant time by counting expired fields until they are removed.
fn hlen(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(Live::read(db, &args[0])?.stored.count());
    Ok(())
}

#[inline]
fn write_field(reply: &mut Reply, field: Field, with_value: bool) {
    reply.bulk(field.name);
    if with_value {
        reply.bulk(field.value);
    }
}

fn hgetall(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let hash = Live::read(db, &args[0])?;
    reply.map(hash.count());
    hash.fields().for_each(|field| write_field(reply, field, true));
    Ok(())
}

fn hkeys(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let hash = Live::read(db, &args[0])?;
    reply.array(hash.count());
    hash.fields().for_each(|field| reply.bulk(field.name));
    Ok(())
}

fn hvals(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let hash = Live::read(db, &args[0])?;
    reply.array(hash.count());
    hash.fields().for_each(|field| reply.bulk(field.value));
    Ok(())
}

fn hscan(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = parse::cursor(&args[1])?;
    let hash = Live::read(db, &args[0])?;
    let mut page = Page::of_key(args, hash.stored.count() > 0, Scanned::Fields, reply)?;
    let next = hash.scan(cursor, page.count, |field| {
        if page.offer(field.name) && !page.without_values {
            page.add(field.value);
        }
    });
    page.reply(next, reply);
    Ok(())
}

fn hrandfield(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let draws = Draws::parse(db, args.from(1), Some(b"WITHVALUES"))?;
    draws.reply(Some(Live::read(db, &args[0])?).filter(|hash| hash.count() > 0), reply, write_field)
}

/// Says how many fields are new.
#[inline]
fn put_all(db: &mut Db, args: Args) -> Outcome<usize> {
    if args.len().is_multiple_of(2) {
        return Err(Error::ARITY);
    }
    let pairs = args.from(1).pairs();
    let mut hash = open(db, args.at(0), pairs.clone().map(|(name, _)| name), "hset")?;
    Ok(hash.put_all(pairs.map(|(name, value)| Field { name, value, deadline: None })))
}

fn hset(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    put_all(db, args).map(|added| reply.count(added))
}

fn hmset(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    put_all(db, args).map(|_| reply.ok())
}

fn hsetnx(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut hash = open(db, args.at(0), args.slice(1..2), "hset")?;
    let name = args.at(1);
    reply.flag(hash.value().get(name).is_none() && hash.put(Field { name, value: &args[2], deadline: None }));
    Ok(())
}

fn hincrby(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let name = args.at(1);
    let step = parse::integer(&args[2])?;
    let mut hash = open(db, args.at(0), args.slice(1..2), "hincrby")?;
    let (old, deadline) =
        hash.value().get(name).map_or((Some(0), None), |old| (parse_integer(old.value), old.deadline));
    let new = old.ok_or(Error::new("ERR hash value is not an integer"))?.checked_add(step).ok_or(Error::OVERFLOW)?;
    hash.put(Field { name, value: itoa::Buffer::new().format(new).as_bytes(), deadline });
    hash.note_result(new as u64);
    reply.integer(new);
    Ok(())
}

fn hincrbyfloat(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let name = args.at(1);
    let step = LongDouble::parse(&args[2]).ok_or(Error::NOT_FLOAT)?;
    if !step.is_finite() {
        return Err(Error::new("ERR value is NaN or Infinity"));
    }
    let mut hash = open(db, args.at(0), args.slice(1..2), "hincrbyfloat")?;
    let Field { value, deadline, .. } = hash.value().get(name).unwrap_or(Field { name, value: b"0", deadline: None });
    let sum = LongDouble::parse(value).ok_or(Error::new("ERR hash value is not a float"))?.checked_add(step);
    let sum = sum.ok_or(Error::new("ERR increment would produce NaN or Infinity"))?.to_string();
    hash.put(Field { name, value: sum.as_bytes(), deadline });
    hash.note_result(sample(sum.as_bytes()));
    reply.bulk(sum);
    Ok(())
}

fn hdel(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.edit::<Hash>(args.at(0), "hdel")?.map_or(0, |mut hash| {
        hash.reap(args.from(1));
        args.from(1).filter(|name| hash.remove(name)).count()
    }));
    Ok(())
}
