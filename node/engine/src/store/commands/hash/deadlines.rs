//! The deadlines of fields, and the other commands that list their fields after the word FIELDS.

use picket_commands::parse::TimeUnit::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome, printable};
use picket_protocol::resp::{Args, Reply};

use super::open;
use crate::store::commands::expire::{Condition, expiring};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::checksum::sample;
use crate::store::keyspace::{self, Db, Deadline, Edit};
use crate::store::types::hash::{Field, Hash, Live};

pub const FAMILY: Family = Family {
    group: Group::Hash,
    commands: &[
        expiring("hexpire", -6, |d, a, r| expire(d, a, r, Seconds), "Makes fields expire in some seconds."),
        expiring("hpexpire", -6, |d, a, r| expire(d, a, r, Millis), "Makes fields expire in some milliseconds."),
        expiring("hexpireat", -6, |d, a, r| expire(d, a, r, UnixSeconds), "Makes fields expire at a Unix second."),
        expiring("hpexpireat", -6, |d, a, r| expire(d, a, r, UnixMillis), "Makes fields expire at a Unix millisecond."),
        expiring("hpersist", -5, hpersist, "Removes the deadlines of fields."),
        expiring("hgetex", -5, hgetex, "Returns fields' values and changes their deadlines."),
        expiring("hgetdel", -5, hgetdel, "Deletes fields and returns their values."),
        Command::write("hsetex", -6, hsetex, "Sets fields, with a condition or a deadline if asked.").fast(),
        Command::read("httl", -5, |d, a, r| ttl(d, a, r, Seconds), "Returns the seconds that fields have left.").fast(),
        Command::read("hpttl", -5, |d, a, r| ttl(d, a, r, Millis), "Returns the milliseconds that fields have left.")
            .fast(),
        Command::read("hexpiretime", -5, |d, a, r| ttl(d, a, r, UnixSeconds), "Returns fields' deadlines.").fast(),
        Command::read("hpexpiretime", -5, |d, a, r| ttl(d, a, r, UnixMillis), "The same in milliseconds.").fast(),
    ],
};

/// The replies for one field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

/// The names of a command whose only words after the key are `FIELDS count name...`.
fn only_fields(args: Args) -> Outcome<Args> {
    if !args[1].eq_ignore_ascii_case(b"FIELDS") {
        return Err(Error::new("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    if parse::at_least(&args[2], 1, "ERR Number of fields must be a positive integer")? != args.len() - 3 {
        return Err(Error::new("ERR The `numfields` parameter must match the number of arguments"));
    }
    Ok(args.from(3))
}

/// How a command whose options may stand on either side of its fields lists them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    ToExpire,
    Names,
    Pairs,
}

impl Listing {
    /// Returns the listed words. `option` gets each other word, in upper case, and says whether it knows it.
    fn parse<'a>(
        self,
        mut args: Args<'a>,
        mut option: impl FnMut(&[u8], &mut Args<'a>) -> Outcome<bool>,
    ) -> Outcome<Args<'a>> {
        let mut listed = None;
        while let Some(word) = args.next() {
            match &*keyword(word) {
                b"FIELDS" if listed.is_some() => return Err(Error::new("ERR FIELDS keyword specified multiple times")),
                b"FIELDS" => listed = Some(self.take(&mut args)?),
                other if option(other, &mut args)? => {}
                _ => return Err(format!("ERR unknown argument: {}", printable(word)).into()),
            }
        }
        listed.ok_or(Error::new("ERR missing FIELDS argument"))
    }

    fn take<'a>(self, args: &mut Args<'a>) -> Outcome<Args<'a>> {
        let bad_count = match self {
            Self::ToExpire if args.len() < 2 => {
                return Err(Error::new("ERR FIELDS requires at least numfields and one field argument"));
            }
            Self::ToExpire => "ERR Parameter `numFields` should be greater than 0",
            Self::Names | Self::Pairs => "ERR invalid number of fields",
        };
        let count = parse::at_least(args.next().ok_or(Error::ARITY)?, 1, bad_count)?;
        if count > i32::MAX as usize {
            return Err(Error::new(bad_count));
        }
        let words = Some(if self == Self::Pairs { 2 * count } else { count }).filter(|&words| words <= args.len());
        let listed = args.slice(0..words.ok_or(Error::new("ERR wrong number of arguments"))?);
        *args = args.from(listed.len());
        Ok(listed)
    }
}

fn parse_deadline(amount: &[u8], unit: TimeUnit, db: &Db) -> Outcome<keyspace::Millis> {
    let deadline = match parse::integer(amount)? {
        ..0 => return Err(Error::new("ERR invalid expire time, must be >= 0")),
        amount => unit.deadline(amount, db.now())?,
    };
    // A Valkey that this node follows allows later ones, which are as good as the last.
    let is_allowed = deadline <= Hash::LAST_DEADLINE || db.is_replaying();
    is_allowed.then_some(deadline.min(Hash::LAST_DEADLINE)).ok_or(Error::EXPIRE_TIME)
}

/// The one option of HGETEX or HSETEX that says what becomes of the deadlines.
struct Lifetime<'a> {
    chosen: Option<Deadline>,
    /// The option that takes no time, and what it means.
    plain: (&'static str, Deadline),
    db: &'a Db<'a>,
}

impl Lifetime<'_> {
    /// Says whether `option` is of this kind.
    fn parse(&mut self, option: &[u8], args: &mut Args) -> Outcome<bool> {
        let (unit, (plain_name, plain)) = (TimeUnit::from_option(option), self.plain);
        if unit.is_none() && option != plain_name.as_bytes() {
            return Ok(false);
        }
        if self.chosen.is_some() {
            return Err(format!("ERR Only one of EX, PX, EXAT, PXAT or {plain_name} arguments can be specified").into());
        }
        self.chosen = Some(match unit {
            Some(unit) => {
                Deadline::At(parse_deadline(args.next().ok_or(Error::new("ERR missing expire time"))?, unit, self.db)?)
            }
            None => plain,
        });
        Ok(true)
    }
}

/// What a command does to each field that it picks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Persist,
    ExpireAt(keyspace::Millis),
    /// It was given a deadline in the past.
    Lapse,
    Delete,
}

impl Fate {
    fn of(deadline: keyspace::Millis, db: &Db) -> Self {
        if db.is_past(deadline) { Self::Lapse } else { Self::ExpireAt(deadline) }
    }

    /// Replies with an array. `pick` writes the item for one name, and says whether its field is to meet this fate.
    fn deal(
        self,
        db: &mut Db,
        (key, names): (&[u8], Args),
        reply: &mut Reply,
        pick: impl Fn(Option<Field>, &mut Reply) -> bool,
    ) -> Outcome {
        let event = match self {
            Self::Persist => "hpersist",
            Self::ExpireAt(_) => "hexpire",
            Self::Lapse | Self::Delete => "hdel",
        };
        let mut hash = open(db, key, names, event)?;
        reply.array(names.len());
        for name in names {
            if pick(hash.value().get(name), reply) {
                hash.note_result(sample(name));
                self.befall(&mut hash, name);
            }
        }
        Ok(())
    }

    fn befall(self, hash: &mut Edit<Hash>, name: &[u8]) {
        match self {
            Self::Persist => hash.set_deadline(name, None),
            Self::ExpireAt(deadline) => hash.set_deadline(name, Some(deadline)),
            Self::Lapse => hash.remove_as_past(&[name]),
            Self::Delete => _ = hash.remove(name),
        }
    }
}

fn ttl(db: &mut Db, args: Args, reply: &mut Reply, unit: TimeUnit) -> Outcome {
    let now = db.now();
    let hash = Live::read(db, &args[0])?;
    let names = only_fields(args)?;
    // Unlike a key's, a field's seconds are rounded up.
    let amount = |deadline| unit.amount(deadline + if matches!(unit, Seconds | UnixSeconds) { 499 } else { 0 }, now);
    reply.array(names.len());
    for name in names {
        reply.integer(hash.get(name).map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, amount)));
    }
    Ok(())
}

fn expire(db: &mut Db, args: Args, reply: &mut Reply, unit: TimeUnit) -> Outcome {
    db.first_holding::<Hash>(args.slice(0..1))?;
    let deadline = parse_deadline(&args[1], unit, db)?;
    let mut condition = Condition::default();
    let names = Listing::ToExpire.parse(args.from(2), |option, _| Ok(condition.add(option)))?;
    if condition.count() > 1 {
        return Err(Error::new("ERR Multiple condition flags specified"));
    }
    let fate = Fate::of(deadline, db);
    fate.deal(db, (args.at(0), names), reply, |field, reply| {
        let code = match field {
            None => NO_FIELD,
            Some(field) if !condition.allows(field.deadline, deadline) => REFUSED,
            Some(_) if fate == Fate::Lapse => DELETED,
            Some(_) => CHANGED,
        };
        reply.integer(code);
        code >= CHANGED
    })
}

fn hpersist(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.first_holding::<Hash>(args.slice(0..1))?;
    Fate::Persist.deal(db, (args.at(0), only_fields(args)?), reply, |field, reply| {
        let code = field.map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, |_| CHANGED));
        reply.integer(code);
        code == CHANGED
    })
}

/// Fields change one by one as they are handed out, so the reply's room is made before the first.
fn make_room_for_values(db: &Db, key: &[u8], names: Args, reply: &mut Reply) -> Outcome {
    let Some(hash) = db.peek(key).and_then(|entry| entry.value::<Hash>()) else { return Ok(()) };
    let lens = names.map(|name| hash.get(name).map_or(0, |field| field.value.len()));
    Ok(db.check_reply(reply, Reply::most_bytes_for(lens))?)
}

fn hgetdel(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.first_holding::<Hash>(args.slice(0..1))?;
    let names = only_fields(args)?;
    make_room_for_values(db, &args[0], names, reply)?;
    Fate::Delete.deal(db, (args.at(0), names), reply, |field, reply| {
        reply.bulk_or_null(field.map(|field| field.value));
        field.is_some()
    })
}

fn hgetex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.first_holding::<Hash>(args.slice(0..1))?;
    let mut lifetime = Lifetime { chosen: None, plain: ("PERSIST", Deadline::Clear), db };
    let names = Listing::Names.parse(args.from(1), |option, rest| lifetime.parse(option, rest))?;
    let fate = if let Some(Deadline::At(deadline)) = lifetime.chosen { Fate::of(deadline, db) } else { Fate::Persist };
    make_room_for_values(db, &args[0], names, reply)?;
    fate.deal(db, (args.at(0), names), reply, |field, reply| {
        reply.bulk_or_null(field.map(|field| field.value));
        lifetime.chosen.is_some() && field.is_some_and(|field| fate != Fate::Persist || field.deadline.is_some())
    })
}

fn hsetex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut lifetime = Lifetime { chosen: None, plain: ("KEEPTTL", Deadline::Keep), db };
    let mut must_exist = None;
    let listed = Listing::Pairs.parse(args.from(1), |option, rest| match option {
        b"FNX" | b"FXX" if must_exist.replace(option == b"FXX").is_some() => {
            Err(Error::new("ERR Only one of FXX or FNX arguments can be specified"))
        }
        b"FNX" | b"FXX" => Ok(true),
        _ => lifetime.parse(option, rest),
    })?;
    let lifetime = lifetime.chosen.unwrap_or(Deadline::Clear);
    let is_past = matches!(lifetime, Deadline::At(deadline) if db.is_past(deadline));
    let names = listed.pairs().map(|(name, _)| name);
    let mut hash = open(db, args.at(0), names.clone(), "hset")?;
    let holds = must_exist.is_none_or(|must| names.clone().all(|name| hash.value().get(name).is_some() == must));
    reply.flag(holds);
    if !holds {
        return Ok(());
    }
    for (name, value) in listed.pairs() {
        let deadline = match lifetime {
            Deadline::Clear => None,
            Deadline::Keep => hash.value().get(name).and_then(|old| old.deadline),
            Deadline::At(deadline) => Some(deadline),
        };
        hash.put(Field { name, value, deadline });
    }
    if is_past {
        hash.then("hdel");
        hash.remove_as_past(&names.collect::<Vec<_>>());
    } else if let Deadline::At(_) = lifetime {
        hash.then("hexpire");
        hash.mark_changed();
    }
    Ok(())
}
