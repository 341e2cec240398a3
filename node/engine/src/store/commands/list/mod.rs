//! Lists, and the pops that wait for them.

use std::borrow::Cow;

use picket_commands::parse::{self, MultiPop, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::popping::{or_wait, popping};
use crate::store::Value;
use crate::store::commands::{Command, DataHandler, Family};
use crate::store::keyspace::checksum::sample;
use crate::store::keyspace::{Db, Edit};
use crate::store::types::list::List;
use crate::structures::deque::End::{self, Left, Right};
use crate::structures::packed::same;

pub const FAMILY: Family = Family {
    group: Group::List,
    commands: &[
        Command::read("llen", 2, llen, "Returns a list's length.").fast(),
        Command::read("lindex", 3, lindex, "Returns the element at an index."),
        Command::read("lrange", 4, lrange, "Returns the elements between two indexes."),
        Command::read("lpos", -3, lpos, "Returns the indexes at which an element stands."),
        Command::write("lpush", -3, |db, args, reply| push(db, args, reply, Left), "Adds on the left.").fast(),
        Command::write("rpush", -3, |db, args, reply| push(db, args, reply, Right), "Adds on the right.").fast(),
        Command::write("lpushx", -3, lpushx, "Adds on the left of a list that exists.").fast(),
        Command::write("rpushx", -3, rpushx, "Adds on the right of a list that exists.").fast(),
        Command::write("linsert", 5, linsert, "Adds an element before or after another."),
        Command::write("lset", 4, lset, "Replaces the element at an index."),
        Command::write("lrem", 4, lrem, "Removes copies of an element.").even_when_full(),
        Command::write("ltrim", 4, ltrim, "Keeps only the elements between two indexes.").even_when_full(),
        popping("lpop", -2, |db, args, reply| pop(db, args, reply, Left), "Takes from the left.").fast(),
        popping("rpop", -2, |db, args, reply| pop(db, args, reply, Right), "Takes from the right.").fast(),
        popping("lmpop", -4, lmpop, "Takes from the first of several lists that exists.").keys(Keys::Counted(1)),
        popping("blpop", -3, blpop, "Takes from the left, or waits.").keys(Keys::ALL_BUT_LAST).blocking(),
        popping("brpop", -3, brpop, "Takes from the right, or waits.").keys(Keys::ALL_BUT_LAST).blocking(),
        popping("blmpop", -5, blmpop, "Takes from one of several lists, or waits.").keys(Keys::Counted(2)).blocking(),
        moving("lmove", 5, lmove, "Moves an element from one list to another."),
        moving("rpoplpush", 3, rpoplpush, "Moves the last element of one list to the front of another."),
        moving("blmove", 6, blmove, "Moves an element from one list to another, or waits.").blocking(),
        moving("brpoplpush", 4, brpoplpush, "Does as RPOPLPUSH, or waits.").blocking(),
    ],
};

const fn moving(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Command {
    Command::write(name, arity, handler, summary).keys(Keys::FIRST_TWO)
}

fn parse_end(word: &[u8]) -> Outcome<End> {
    match &*keyword(word) {
        b"LEFT" => Ok(Left),
        b"RIGHT" => Ok(Right),
        _ => Err(Error::SYNTAX),
    }
}

/// An index that counts from the end if it is negative. `None` if there is no such element.
fn parse_index(word: &[u8], len: usize) -> Outcome<Option<usize>> {
    let index = parse::integer(word)?;
    Ok(usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&index| index < len))
}

/// A count from the left, or from the right if it is negative.
fn parse_signed_count(word: &[u8]) -> Outcome<(End, usize)> {
    let count = parse::integer_in(word, -i64::MAX, i64::MAX)?;
    Ok((if count < 0 { Right } else { Left }, count.unsigned_abs() as usize))
}

fn zero_for_all(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

fn push_event(end: End) -> &'static str {
    if end == Left { "lpush" } else { "rpush" }
}

fn pop_event(end: End) -> &'static str {
    if end == Left { "lpop" } else { "rpop" }
}

fn llen(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.read::<List>(&args[0])?.map_or(0, |list| list.count()));
    Ok(())
}

fn lindex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(match db.read::<List>(&args[0])? {
        Some(list) => parse_index(&args[1], list.count())?.and_then(|index| list.elements_from(index).next()),
        None => None,
    });
    Ok(())
}

fn lrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let start = parse::integer(&args[1])?;
    let stop = parse::integer(&args[2])?;
    let list = db.read::<List>(&args[0])?.unwrap_or(Value::EMPTY);
    let indexes = parse::index_range(start, stop, list.count());
    reply.array(indexes.len());
    list.elements_from(indexes.start).take(indexes.len()).for_each(|element| reply.bulk(element));
    Ok(())
}

fn lpos(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
        or use negative to start from the end of the list";
    let mut options = args.from(2);
    let mut end = Left;
    let mut rank = 1;
    let mut count = None;
    let mut most_seen = 0;
    while let Some(option) = options.next() {
        let value = parse::value(&mut options)?;
        match &*keyword(option) {
            b"RANK" if value == b"0" => return Err(Error::new(ZERO_RANK)),
            b"RANK" => (end, rank) = parse_signed_count(value)?,
            b"COUNT" => count = Some(parse::at_least(value, 0, "ERR COUNT can't be negative")?),
            b"MAXLEN" => most_seen = parse::at_least(value, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(Error::SYNTAX),
        }
    }
    let list = db.read::<List>(&args[0])?.unwrap_or(Value::EMPTY);
    let wanted = args.at(1);
    let copies = list.walk(end).take(zero_for_all(most_seen)).enumerate().filter(|(_, element)| same(element, wanted));
    let mut indexes =
        copies.skip(rank - 1).map(|(steps, _)| if end == Left { steps } else { list.count() - 1 - steps });
    if let Some(count) = count {
        reply.array_of(indexes.take(zero_for_all(count)), Reply::count);
    } else if let Some(index) = indexes.next() {
        reply.count(index);
    } else {
        reply.null();
    }
    Ok(())
}

#[inline]
fn push(db: &mut Db, args: Args, reply: &mut Reply, end: End) -> Outcome {
    reply.count(push_all(&mut db.edit_or_create(args.at(0), push_event(end))?, end, args.from(1)));
    Ok(())
}

fn lpushx(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.edit(args.at(0), "lpush")?.map_or(0, |mut list| push_all(&mut list, Left, args.from(1))));
    Ok(())
}

fn rpushx(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.edit(args.at(0), "rpush")?.map_or(0, |mut list| push_all(&mut list, Right, args.from(1))));
    Ok(())
}

#[inline]
fn push_all(list: &mut Edit<List>, end: End, elements: Args) -> usize {
    elements.for_each(|element| list.push(end, element));
    list.count()
}

fn linsert(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let shift = match &*keyword(&args[1]) {
        b"BEFORE" => 0,
        b"AFTER" => 1,
        _ => return Err(Error::SYNTAX),
    };
    let Some(mut list) = db.edit::<List>(args.at(0), "linsert")? else {
        reply.count(0);
        return Ok(());
    };
    let pivot = list.value().elements_from(0).position(|element| same(element, &args[2]));
    reply.integer(pivot.map_or(-1, |pivot| {
        list.replace(pivot + shift..pivot + shift, &args[3]);
        list.count() as i64
    }));
    Ok(())
}

fn lset(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut list = db.edit::<List>(args.at(0), "lset")?.ok_or(Error::NO_SUCH_KEY)?;
    let index = parse_index(&args[1], list.count())?.ok_or(Error::new("ERR index out of range"))?;
    list.replace(index..index + 1, &args[2]);
    reply.ok();
    Ok(())
}

fn lrem(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let (end, most) = parse_signed_count(&args[1])?;
    let list = db.edit::<List>(args.at(0), "lrem")?;
    reply.count(list.map_or(0, |mut list| list.remove_copies(&args[2], end, zero_for_all(most))));
    Ok(())
}

fn ltrim(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let start = parse::integer(&args[1])?;
    let stop = parse::integer(&args[2])?;
    if let Some(mut list) = db.edit::<List>(args.at(0), "ltrim")? {
        let kept = parse::index_range(start, stop, list.count());
        list.pop(Right, list.count() - kept.end);
        list.pop(Left, kept.start);
    }
    reply.ok();
    Ok(())
}

/// Replies with one element, or with an array of up to `count`.
#[inline]
fn take(db: &mut Db, key: &[u8], end: End, count: Option<usize>, reply: &mut Reply) -> Outcome {
    let Some(mut list) = db.edit::<List>(key, pop_event(end))? else {
        if count.is_some() {
            reply.null_array()
        } else {
            reply.null()
        }
        return Ok(());
    };
    let taken = count.unwrap_or(1).min(list.count());
    if count.is_some() {
        reply.array(taken);
    }
    let mut last = &[][..];
    for element in list.value().walk(end).take(taken) {
        reply.bulk(element);
        last = element;
    }
    list.db().check_reply(reply, 0)?;
    if taken > 0 {
        list.note_result(sample(last));
        list.pop(end, taken);
    }
    Ok(())
}

/// Replies with the first key that exists and what it took there. Says whether there was one.
fn take_from_first(db: &mut Db, keys: Args, end: End, count: Option<usize>, reply: &mut Reply) -> Outcome<bool> {
    let Some(key) = db.first_holding::<List>(keys)? else {
        reply.null_array();
        return Ok(false);
    };
    reply.array(2);
    reply.bulk(key);
    take(db, key, end, count, reply).map(|()| true)
}

fn pop(db: &mut Db, args: Args, reply: &mut Reply, end: End) -> Outcome {
    if args.len() > 2 {
        return Err(Error::ARITY);
    }
    take(db, &args[0], end, args.get(1).map(parse::count).transpose()?, reply)
}

fn blpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop_or_wait(db, args, reply, Left)
}

fn brpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop_or_wait(db, args, reply, Right)
}

fn pop_or_wait(db: &mut Db, args: Args, reply: &mut Reply, end: End) -> Outcome {
    let keys = args.slice(0..args.len() - 1);
    or_wait::<List>(db, keys, &args[keys.len()], |db| take_from_first(db, keys, end, None, reply))
}

fn lmpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, parse_end)?;
    take_from_first(db, keys, end, Some(count), reply).map(drop)
}

fn blmpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args.from(1), parse_end)?;
    or_wait::<List>(db, keys, &args[0], |db| take_from_first(db, keys, end, Some(count), reply))
}

/// Says whether there was an element. It is pushed before it is popped, so a list that turns in place never vanishes.
fn transfer(db: &mut Db, keys: Args, from: End, to: End, reply: &mut Reply) -> Outcome<bool> {
    let source = keys.at(0);
    let destination = keys.at(1);
    let Some(size) = db.edit::<List>(source, "")?.and_then(|list| {
        let element = list.value().walk(from).next()?;
        reply.bulk(element);
        Some(element.len())
    }) else {
        reply.null();
        return Ok(false);
    };
    db.check_reply(reply, 0)?;
    db.check_room(size)?;
    // The reply holds the copy that outlives the source's. A replay must succeed even if it does not.
    let element: &[u8] = &if reply.has_overflowed() {
        let list = db.edit::<List>(source, "")?.expect("the source was just read");
        Cow::Owned(list.value().walk(from).next().expect("it has an element").to_vec())
    } else {
        let element_end = reply.len() - b"\r\n".len();
        Cow::Borrowed(&reply.since(element_end - size)[..size])
    };
    db.note_result(sample(element));
    db.edit_or_create::<List>(destination, push_event(to))?.push(to, element);
    db.edit::<List>(source, pop_event(from))?.expect("the source was just read").pop(from, 1);
    db.count_as_one_change();
    Ok(true)
}

fn lmove(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    transfer(db, args, parse_end(&args[2])?, parse_end(&args[3])?, reply).map(drop)
}

fn rpoplpush(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    transfer(db, args, Right, Left, reply).map(drop)
}

fn blmove(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let from = parse_end(&args[2])?;
    let to = parse_end(&args[3])?;
    or_wait::<List>(db, args.slice(0..1), &args[4], |db| transfer(db, args, from, to, reply))
}

fn brpoplpush(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    or_wait::<List>(db, args.slice(0..1), &args[2], |db| transfer(db, args, Right, Left, reply))
}

#[cfg(test)]
mod tests;
