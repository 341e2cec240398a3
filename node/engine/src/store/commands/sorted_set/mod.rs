//! The members of sorted sets, by name. Ranges, pops and combinations have files of their own.

pub mod combine;
pub mod pop;
pub mod range;
#[cfg(test)]
mod tests;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome};
use picket_protocol::resp::{Args, Double, Reply};

use super::random::Draws;
use super::scan::{Page, Scanned};
use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::keyspace::checksum::mix;
use crate::store::types::sorted_set::SortedSet;
use crate::structures::score_index::{Direction, Scored};

pub const FAMILY: Family = Family {
    group: Group::SortedSet,
    commands: &[
        Command::read("zcard", 2, zcard, "Returns the number of members.").fast(),
        Command::read("zscore", 3, zscore, "Returns a member's score.").member_at(2).fast(),
        Command::read("zmscore", -3, zmscore, "Returns the scores of several members.").member_at(2).fast(),
        Command::read("zrank", -3, zrank, "Returns how many members come before one.").member_at(2).fast(),
        Command::read("zrevrank", -3, zrevrank, "Returns how many members come after one.").member_at(2).fast(),
        Command::read("zrandmember", -2, zrandmember, "Returns random members."),
        Command::read("zscan", -3, zscan, "Returns some members with their scores, and a cursor to go on from."),
        Command::write("zadd", -4, zadd, "Adds members or changes their scores.").member_at(3).fast().plain(),
        Command::write("zincrby", 4, zincrby, "Adds to a member's score.").member_at(3).fast(),
        Command::write("zrem", -3, zrem, "Removes members.").member_at(2).even_when_full().fast(),
    ],
};

fn zcard(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.read(&args[0])?.unwrap_or(SortedSet::EMPTY).count());
    Ok(())
}

fn zscore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    write_score(reply, db.read(&args[0])?.unwrap_or(SortedSet::EMPTY).score(&args[1]));
    Ok(())
}

fn zmscore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let set = db.read(&args[0])?.unwrap_or(SortedSet::EMPTY);
    reply.array(args.len() - 1);
    args.from(1).for_each(|name| write_score(reply, set.score(name)));
    Ok(())
}

fn zrank(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    rank(db, args, reply, Direction::Rising)
}

fn zrevrank(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    rank(db, args, reply, Direction::Falling)
}

fn rank(db: &mut Db, args: Args, reply: &mut Reply, order: Direction) -> Outcome {
    let with_score = match args.len() {
        2 => false,
        3 if args[2].eq_ignore_ascii_case(b"WITHSCORE") => true,
        3 => return Err(Error::SYNTAX),
        _ => return Err(Error::ARITY),
    };
    let set = db.read(&args[0])?.unwrap_or(SortedSet::EMPTY);
    let counted = |rank: usize| if order == Direction::Rising { rank } else { set.count() - 1 - rank };
    match set.rank(&args[1]) {
        Some((rank, score)) if with_score => {
            reply.array(2);
            reply.count(counted(rank));
            reply.double(score);
        }
        Some((rank, _)) => reply.count(counted(rank)),
        None if with_score => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

fn zrandmember(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    Draws::parse(db, args.from(1), Some(b"WITHSCORES"))?.reply(db.read::<SortedSet>(&args[0])?, reply, write_member)
}

fn zscan(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = parse::cursor(&args[1])?;
    let set = db.read::<SortedSet>(&args[0])?;
    let mut page = Page::of_key(args, set.is_some(), Scanned::Members, reply)?;
    // Here alone, Redis gives the scores of a large set to 17 digits.
    let is_large = matches!(set, Some(Value::Large(_)));
    let next = set.unwrap_or(SortedSet::EMPTY).scan(cursor, page.count, |(name, score)| {
        if page.offer(name) {
            let text = if is_large { Double::rounded(score, 17) } else { Double::new(score) };
            page.add(text.as_bytes());
        }
    });
    page.reply(next, reply);
    Ok(())
}

/// The options of ZADD.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Adding {
    pub only_new: bool,
    pub only_old: bool,
    pub counts_changes: bool,
    only_greater: bool,
    only_less: bool,
    increments: bool,
}

fn zadd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    add(db, args, reply, Adding::default())
}

fn zincrby(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    add(db, args, reply, Adding { increments: true, ..Adding::default() })
}

#[inline]
fn add(db: &mut Db, args: Args, reply: &mut Reply, mut adding: Adding) -> Outcome {
    let mut rest = args.from(1);
    while let Some(option) = rest.get(0).filter(|word| word.first().is_some_and(u8::is_ascii_alphabetic)) {
        match &*keyword(option) {
            b"NX" => adding.only_new = true,
            b"XX" => adding.only_old = true,
            b"GT" => adding.only_greater = true,
            b"LT" => adding.only_less = true,
            b"CH" => adding.counts_changes = true,
            b"INCR" => adding.increments = true,
            _ => break,
        }
        rest.next();
    }
    if rest.is_empty() || !rest.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    if adding.only_new && adding.only_old {
        return Err(Error::new("ERR XX and NX options at the same time are not compatible"));
    }
    if u8::from(adding.only_new) + u8::from(adding.only_greater) + u8::from(adding.only_less) > 1 {
        return Err(Error::new("ERR GT, LT, and/or NX options at the same time are not compatible"));
    }
    if adding.increments && rest.len() > 2 {
        return Err(Error::new("ERR INCR option supports a single increment-element pair"));
    }
    adding.apply(db, args.at(0), rest.pairs().map(|(score, name)| Ok((name, parse::float(score)?))), reply)
}

impl Adding {
    /// Nothing changes if any of the `members` is an error.
    #[inline]
    pub fn apply<'a>(
        self,
        db: &mut Db,
        key: &[u8],
        mut members: impl Iterator<Item = Outcome<Scored<'a>>> + Clone,
        reply: &mut Reply,
    ) -> Outcome {
        let first = members.next().ok_or(Error::SYNTAX)??;
        members.clone().try_for_each(|member| member.map(drop))?;
        if self != Self::default() {
            db.claim();
        }
        let mut set = db.edit_or_create::<SortedSet>(key, if self.increments { "zincr" } else { "zadd" })?;
        let mut count = 0;
        let mut last_score = None;
        for (name, given) in std::iter::once(first).chain(members.flatten()) {
            let mut is_new = false;
            let has_changed = set.update(name, |old| {
                (is_new, last_score) = (old.is_none(), self.new_score(old, given));
                last_score.filter(|score| !score.is_nan())
            });
            count += usize::from(has_changed && (is_new || self.counts_changes));
        }
        if self.only_new || self.only_old || self.only_greater || self.only_less || self.increments {
            set.note_result(mix(count as u64, last_score.map_or(1, |score| (score + 0.0).to_bits())));
        }
        match last_score {
            _ if !self.increments => reply.count(count),
            Some(score) if score.is_nan() => return Err(Error::new("ERR resulting score is not a number (NaN)")),
            score => write_score(reply, score),
        }
        Ok(())
    }

    /// `None` if a condition does not hold.
    #[inline]
    fn new_score(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_old).then_some(given) };
        let new = if self.increments { old + given } else { given };
        (!(self.only_new || self.only_greater && new <= old || self.only_less && new >= old)).then_some(new)
    }
}

fn zrem(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let set = db.edit::<SortedSet>(args.at(0), "zrem")?;
    reply.count(set.map_or(0, |mut set| args.from(1).filter(|name| set.remove(name)).count()));
    Ok(())
}

#[inline]
fn write_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

#[inline]
fn write_member(reply: &mut Reply, (name, score): Scored, with_score: bool) {
    reply.bulk(name);
    if with_score {
        reply.double(score);
    }
}

#[inline]
fn write_members<'a>(reply: &mut Reply, len: usize, members: impl Iterator<Item = Scored<'a>>, with_scores: bool) {
    reply.items(len, with_scores);
    for member in members {
        reply.open_item(with_scores);
        write_member(reply, member, with_scores);
    }
}
