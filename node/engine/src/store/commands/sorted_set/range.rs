//! Ranges of a sorted set. Each is first turned into ranks, whether it was given by rank, by score or by name.

use std::ops::Range;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::write_members;
use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::sorted_set::SortedSet;
use crate::structures::score_index::Cut;
use crate::structures::score_index::Direction::{self, Falling, Rising};

pub const FAMILY: Family = Family {
    group: Group::SortedSet,
    commands: &[
        Command::read("zrange", -4, zrange, "Returns a range by rank, score or name."),
        Command::read("zrevrange", -4, zrevrange, "Returns a range by rank, highest first."),
        Command::read("zrangebyscore", -4, zrangebyscore, "Returns a range by score."),
        Command::read("zrevrangebyscore", -4, zrevrangebyscore, "Returns a range by score, highest first."),
        Command::read("zrangebylex", -4, zrangebylex, "Returns a range by name."),
        Command::read("zrevrangebylex", -4, zrevrangebylex, "Returns a range by name, highest first."),
        Command::write("zrangestore", -5, zrangestore, "Stores a range.").keys(Keys::FIRST_TWO),
        Command::read("zcount", 4, zcount, "Counts a range by score.").fast(),
        Command::read("zlexcount", 4, zlexcount, "Counts a range by name.").fast(),
        Command::write("zremrangebyrank", 4, zremrangebyrank, "Removes a range by rank.").even_when_full(),
        Command::write("zremrangebyscore", 4, zremrangebyscore, "Removes a range by score.").even_when_full(),
        Command::write("zremrangebylex", 4, zremrangebylex, "Removes a range by name.").even_when_full(),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Name,
}

enum Bounds<'a> {
    Ranks(i64, i64),
    Cuts(Cut<'a>, Cut<'a>),
}

impl<'a> Bounds<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Outcome<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(parse::integer(low)?, parse::integer(high)?),
            By::Score => Self::Cuts(score_cut(low, false)?, score_cut(high, true)?),
            By::Name => Self::Cuts(name_cut(low, false)?, name_cut(high, true)?),
        })
    }

    fn ranks(&self, set: Value<SortedSet>, order: Direction) -> Range<usize> {
        match *self {
            Self::Ranks(start, stop) => order.part_of(0..set.count(), parse::index_range(start, stop, set.count())),
            Self::Cuts(from, to) => set.ranks_between(from, to),
        }
    }
}

fn score_cut(word: &[u8], is_upper: bool) -> Outcome<Cut<'static>> {
    let (number, is_inclusive) = word.strip_prefix(b"(").map_or((word, true), |number| (number, false));
    let score = parse::loose_float(number).ok_or(Error::new("ERR min or max is not a float"))?;
    Ok(if is_inclusive == is_upper { Cut::AfterScore(score) } else { Cut::BeforeScore(score) })
}

fn name_cut(word: &[u8], is_upper: bool) -> Outcome<Cut<'_>> {
    match (word, is_upper) {
        (b"-", _) => Ok(Cut::START),
        (b"+", _) => Ok(Cut::END),
        ([b'[', name @ ..], false) | ([b'(', name @ ..], true) => Ok(Cut::BeforeName(name)),
        ([b'(', name @ ..], false) | ([b'[', name @ ..], true) => Ok(Cut::AfterName(name)),
        _ => Err(Error::new("ERR min or max not valid string range item")),
    }
}

struct Query<'a> {
    by: By,
    bounds: Bounds<'a>,
    order: Direction,
    /// Which of the members within the bounds are wanted, counted in `order`.
    page: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `args` are the words after the key. `fixed` is what the command's name settles, in place of options.
    fn parse(args: Args<'a>, fixed: Option<(By, Direction)>, stores: bool) -> Outcome<Self> {
        let ((mut by, mut order), mut options) = (fixed.unzip(), args.from(2));
        let mut offset = 0;
        let mut count = -1;
        let mut with_scores = false;
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"WITHSCORES" if !stores => with_scores = true,
                b"LIMIT" => (offset, count) = parse::offset_and_count(&mut options)?,
                b"REV" if order.is_none() => order = Some(Falling),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Name),
                _ => return Err(Error::SYNTAX),
            }
        }
        let by = by.unwrap_or(By::Rank);
        let order = order.unwrap_or(Rising);
        if by == By::Rank && count != -1 {
            const MISPLACED: &str =
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX";
            return Err(Error::new(MISPLACED));
        }
        if by == By::Name && with_scores {
            return Err(Error::new("ERR syntax error, WITHSCORES not supported in combination with BYLEX"));
        }
        let endless_if_negative = |number| usize::try_from(number).unwrap_or(usize::MAX);
        let start = if by == By::Rank { 0 } else { endless_if_negative(offset) };
        let (low, high) = if by != By::Rank && order == Falling { (1, 0) } else { (0, 1) };
        let bounds = Bounds::parse(by, args.at(low), args.at(high))?;
        Ok(Self { by, bounds, order, page: start..start.saturating_add(endless_if_negative(count)), with_scores })
    }

    fn ranks(&self, set: Value<SortedSet>) -> Range<usize> {
        self.order.part_of(self.bounds.ranks(set, self.order), self.page.clone())
    }
}

fn zrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, None)
}

fn zrevrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Some((By::Rank, Falling)))
}

fn zrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Some((By::Score, Rising)))
}

fn zrevrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Some((By::Score, Falling)))
}

fn zrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Some((By::Name, Rising)))
}

fn zrevrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Some((By::Name, Falling)))
}

fn list(db: &mut Db, args: Args, reply: &mut Reply, fixed: Option<(By, Direction)>) -> Outcome {
    let query = Query::parse(args.from(1), fixed, false)?;
    let set = db.read(&args[0])?.unwrap_or(SortedSet::EMPTY);
    let ranks = query.ranks(set);
    write_members(reply, ranks.len(), set.range(ranks, query.order), query.with_scores);
    Ok(())
}

fn zrangestore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let query = Query::parse(args.from(2), None, true)?;
    let packing = db.settings.packing;
    let set = db.read(&args[1])?.unwrap_or(SortedSet::EMPTY);
    let ranks = query.ranks(set);
    let mut members: Vec<_> = set.range(ranks.clone(), Rising).collect();
    reply.count(members.len());
    let copy = SortedSet::collect(&mut members, &packing);
    db.put_or_remove(&args[0], copy, "zrangestore");
    if query.by == By::Name {
        let [first, last] = spell_for_log(ranks);
        db.log_as(&[b"ZRANGESTORE", &args[0], &args[1], first.as_bytes(), last.as_bytes()]);
    }
    Ok(())
}

fn zcount(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    count(db, args, reply, By::Score)
}

fn zlexcount(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    count(db, args, reply, By::Name)
}

fn count(db: &mut Db, args: Args, reply: &mut Reply, by: By) -> Outcome {
    let bounds = Bounds::parse(by, &args[1], &args[2])?;
    reply.count(bounds.ranks(db.read(&args[0])?.unwrap_or(SortedSet::EMPTY), Rising).len());
    Ok(())
}

fn zremrangebyrank(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    remove(db, args, reply, By::Rank, "zremrangebyrank")
}

fn zremrangebyscore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    remove(db, args, reply, By::Score, "zremrangebyscore")
}

fn zremrangebylex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    remove(db, args, reply, By::Name, "zremrangebylex")
}

fn remove(db: &mut Db, args: Args, reply: &mut Reply, by: By, event: &'static str) -> Outcome {
    let bounds = Bounds::parse(by, &args[1], &args[2])?;
    let Some(mut set) = db.edit::<SortedSet>(args.at(0), event)? else {
        reply.count(0);
        return Ok(());
    };
    let ranks = bounds.ranks(set.value(), Rising);
    reply.count(ranks.len());
    set.remove_ranks(ranks.clone());
    if by == By::Name && !ranks.is_empty() {
        let [first, last] = spell_for_log(ranks);
        set.log_as(&[b"ZREMRANGEBYRANK", &args[0], first.as_bytes(), last.as_bytes()]);
    }
    Ok(())
}

/// A range by name is logged by rank: where names are out of order, what it finds depends on the shape of the tree.
fn spell_for_log(ranks: Range<usize>) -> [String; 2] {
    if ranks.is_empty() { [1, 0] } else { [ranks.start, ranks.end - 1] }.map(|rank| rank.to_string())
}
