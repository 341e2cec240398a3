//! Taking the lowest or highest members of a sorted set, and waiting for some.

use picket_commands::parse::{self, MultiPop, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::{write_member, write_members};
use crate::store::commands::Family;
use crate::store::commands::popping::{or_wait, popping};
use crate::store::keyspace::Db;
use crate::store::keyspace::checksum::sample_members;
use crate::store::types::sorted_set::{Members, SortedSet};
use crate::structures::score_index::Direction;

pub const FAMILY: Family = Family {
    group: Group::SortedSet,
    commands: &[
        popping("zpopmin", -2, zpopmin, "Takes the lowest members.").fast(),
        popping("zpopmax", -2, zpopmax, "Takes the highest members.").fast(),
        popping("zmpop", -4, zmpop, "Takes members from the first set that has any.").keys(Keys::Counted(1)),
        popping("bzpopmin", -3, bzpopmin, "Takes the lowest member, or waits for one.")
            .keys(Keys::ALL_BUT_LAST)
            .blocking()
            .fast(),
        popping("bzpopmax", -3, bzpopmax, "Takes the highest member, or waits for one.")
            .keys(Keys::ALL_BUT_LAST)
            .blocking()
            .fast(),
        popping("bzmpop", -5, bzmpop, "Like ZMPOP, but waits for members.").keys(Keys::Counted(2)).blocking(),
    ],
};

fn zpopmin(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop(db, args, reply, Direction::Rising)
}

fn zpopmax(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop(db, args, reply, Direction::Falling)
}

fn pop(db: &mut Db, args: Args, reply: &mut Reply, order: Direction) -> Outcome {
    if args.len() > 2 {
        return Err(Error::SYNTAX);
    }
    let count = args.get(1).map(parse::count).transpose()?;
    take(db, &args[0], order, count.unwrap_or(1), reply, |reply, len, members| {
        if count.is_some() {
            write_members(reply, len, members, true);
        } else {
            reply.array(2 * len);
            members.for_each(|member| write_member(reply, member, true));
        }
    })
}

fn bzpopmin(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop_or_wait(db, args, reply, Direction::Rising)
}

fn bzpopmax(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop_or_wait(db, args, reply, Direction::Falling)
}

fn pop_or_wait(db: &mut Db, args: Args, reply: &mut Reply, order: Direction) -> Outcome {
    let keys = args.slice(0..args.len() - 1);
    or_wait::<SortedSet>(db, keys, &args[keys.len()], |db| {
        let Some(key) = db.first_holding::<SortedSet>(keys)? else {
            reply.null_array();
            return Ok(false);
        };
        reply.array(3);
        reply.bulk(key);
        take(db, key, order, 1, reply, |reply, _, members| {
            members.for_each(|member| write_member(reply, member, true))
        })?;
        Ok(true)
    })
}

fn zmpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    pop_from_any(db, &MultiPop::parse(args, end)?, reply).map(drop)
}

fn bzmpop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let request = MultiPop::parse(args.from(1), end)?;
    or_wait::<SortedSet>(db, request.keys, &args[0], |db| pop_from_any(db, &request, reply))
}

fn end(word: &[u8]) -> Outcome<Direction> {
    match &*keyword(word) {
        b"MIN" => Ok(Direction::Rising),
        b"MAX" => Ok(Direction::Falling),
        _ => Err(Error::SYNTAX),
    }
}

/// Says whether there was anything to take.
fn pop_from_any(db: &mut Db, request: &MultiPop<Direction>, reply: &mut Reply) -> Outcome<bool> {
    let Some(key) = db.first_holding::<SortedSet>(request.keys)? else {
        reply.null_array();
        return Ok(false);
    };
    reply.array(2);
    reply.bulk(key);
    take(db, key, request.end, request.count, reply, |reply, len, members| {
        reply.array(len);
        for member in members {
            reply.array(2);
            write_member(reply, member, true);
        }
    })?;
    Ok(true)
}

/// Removes the first `count` members in `order`, once `show` has written them and their number.
fn take(
    db: &mut Db,
    key: &[u8],
    order: Direction,
    count: usize,
    reply: &mut Reply,
    show: impl FnOnce(&mut Reply, usize, Members),
) -> Outcome {
    let edit = db.edit::<SortedSet>(key, if order == Direction::Rising { "zpopmin" } else { "zpopmax" })?;
    let set = edit.as_ref().map_or(SortedSet::EMPTY, |edit| edit.value());
    let ranks = order.part_of(0..set.count(), 0..count);
    show(reply, ranks.len(), set.range(ranks.clone(), order));
    let first = sample_members(set.range(ranks.clone(), order).take(1));
    if let Some(mut edit) = edit {
        edit.db().check_reply(reply, 0)?;
        edit.note_result(first);
        edit.remove_ranks(ranks);
    }
    Ok(())
}
