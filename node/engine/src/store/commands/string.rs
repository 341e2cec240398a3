//! Reading and writing strings.

use picket_commands::parse::{self, TimeUnit, keyword};
use picket_commands::{Error, Flags, Group, Keys, Merge, Millis, Outcome, Reach};
use picket_protocol::resp::{Args, Reply};

use crate::event::Event;
use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Deadline};
use crate::store::types::string::Str;

pub const FAMILY: Family = Family {
    group: Group::String,
    commands: &[
        Command::read("get", 2, get, "Returns a key's string.").fast(),
        Command::read("mget", -2, mget, "Returns the strings of several keys.")
            .keys(Keys::ALL)
            .fast()
            .reach(Reach::EachKey(Merge::Concatenate)),
        Command::read("strlen", 2, strlen, "Returns a string's length.").fast(),
        Command::read("getrange", 4, getrange, "Returns part of a string."),
        Command::read("substr", 4, getrange, "An old name of GETRANGE."),
        Command::write("set", -3, set, "Sets a key's string, with a condition or a deadline if asked.")
            .with(Flags::QUICK)
            .plain(),
        Command::write("setnx", 3, msetnx, "Sets a key that does not exist.").fast(),
        Command::write("setex", 4, setex, "Sets a key for some seconds.").plain(),
        Command::write("psetex", 4, psetex, "Sets a key for some milliseconds.").plain(),
        Command::write("mset", -3, mset, "Sets several keys.").keys(Keys::PAIRED).plain(),
        Command::write("msetnx", -3, msetnx, "Sets several keys if none exists.").keys(Keys::PAIRED),
        Command::write("getset", 3, getset, "Sets a key and returns its old string.").fast(),
        Command::write("getdel", 2, getdel, "Deletes a key and returns its string.").even_when_full().fast(),
        Command::write("getex", -2, getex, "Returns a string and changes its deadline.").even_when_full().fast(),
        Command::write("delex", -2, delex, "Deletes a key if its string is as given.").even_when_full().fast(),
        Command::write("append", 3, append, "Adds to the end of a string.").fast(),
        Command::write("setrange", 4, setrange, "Overwrites part of a string."),
    ],
};

fn get(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(db.read::<Str>(&args[0])?.map(Value::bytes));
    Ok(())
}

/// For a write, which changes nothing if the old string cannot be handed out.
#[inline]
fn get_old(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    get(db, args, reply)?;
    Ok(db.check_reply(reply, 0)?)
}

fn mget(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    reply.array(keys.len());
    db.for_each_key(
        keys,
        |key| key,
        |db, key| reply.bulk_or_null(db.read::<Str>(key).ok().flatten().map(Value::bytes)),
    );
    Ok(())
}

fn strlen(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.read::<Str>(&args[0])?.map_or(0, |text| text.bytes().len()));
    Ok(())
}

fn getrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let start = parse::integer(&args[1])?;
    let end = parse::integer(&args[2])?;
    let bytes = db.read::<Str>(&args[0])?.map_or(&[][..], Value::bytes);
    // Unlike in a list, an end before the first byte stands for the first byte.
    let is_reversed = start < 0 && end < 0 && start > end;
    let range = parse::index_range(start, end.max(-(bytes.len() as i64)), bytes.len());
    reply.bulk(if is_reversed { &[] } else { &bytes[range] });
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition<'a> {
    Missing,
    Exists,
    Equals(&'a [u8]),
    Differs(&'a [u8]),
}

impl Condition<'_> {
    fn holds(self, db: &mut Db, key: &[u8]) -> Outcome<bool> {
        Ok(match self {
            Self::Missing => db.existing(key).is_none(),
            Self::Exists => db.existing(key).is_some(),
            Self::Equals(expected) => db.read::<Str>(key)?.is_some_and(|text| text.bytes() == expected),
            Self::Differs(expected) => db.read::<Str>(key)?.is_none_or(|text| text.bytes() != expected),
        })
    }
}

/// An option that says what becomes of the deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    Keep,
    Persist,
    Given(TimeUnit),
}

/// An option may be repeated, but not contradicted.
fn choose<T>(chosen: &mut Option<T>, choice: T, agree: impl Fn(&T, &T) -> bool) -> Outcome {
    if chosen.as_ref().is_some_and(|earlier| !agree(earlier, &choice)) {
        return Err(Error::SYNTAX);
    }
    *chosen = Some(choice);
    Ok(())
}

fn set(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let value = args.at(1);
    let mut options = args.from(2);
    let mut condition = None;
    let mut lifetime = None;
    let mut amount = &[][..];
    let mut wants_old = false;
    let same_kind = |a: &Condition, b: &Condition| std::mem::discriminant(a) == std::mem::discriminant(b);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"NX" => choose(&mut condition, Condition::Missing, same_kind)?,
            b"XX" => choose(&mut condition, Condition::Exists, same_kind)?,
            b"IFEQ" => choose(&mut condition, Condition::Equals(parse::value(&mut options)?), same_kind)?,
            b"IFNE" => choose(&mut condition, Condition::Differs(parse::value(&mut options)?), same_kind)?,
            b"GET" => wants_old = true,
            b"KEEPTTL" => choose(&mut lifetime, Lifetime::Keep, Lifetime::eq)?,
            other => {
                choose(
                    &mut lifetime,
                    Lifetime::Given(TimeUnit::from_option(other).ok_or(Error::SYNTAX)?),
                    Lifetime::eq,
                )?;
                amount = parse::value(&mut options)?;
            }
        }
    }
    let deadline = match lifetime {
        Some(Lifetime::Given(unit)) => Deadline::At(future_deadline(db, unit, amount)?),
        Some(Lifetime::Keep) => Deadline::Keep,
        Some(Lifetime::Persist) | None => Deadline::Clear,
    };
    if wants_old || condition.is_some() {
        db.claim();
    }
    if wants_old {
        get_old(db, args, reply)?;
    }
    let holds = condition.map_or(Ok(true), |condition| condition.holds(db, key))?;
    if holds {
        store(db, key, value, deadline);
    }
    if !wants_old {
        if holds { reply.ok() } else { reply.null() }
    }
    Ok(())
}

#[inline(always)]
fn store(db: &mut Db, key: &[u8], value: &[u8], deadline: Deadline) {
    if let Deadline::At(time) = deadline
        && db.is_past(time)
    {
        db.remove_as_past(key);
        return;
    }
    db.put(key, Str::new(value), deadline, "set");
    if let Deadline::At(_) = deadline {
        db.notify(key, Event::generic("expire"));
    }
}

#[inline]
fn future_deadline(db: &Db, unit: TimeUnit, amount: &[u8]) -> Outcome<Millis> {
    match parse::integer(amount)? {
        ..=0 => Err(Error::EXPIRE_TIME),
        amount => unit.deadline(amount, db.now()),
    }
}

fn setex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    set_for(db, args, reply, TimeUnit::Seconds)
}

fn psetex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    set_for(db, args, reply, TimeUnit::Millis)
}

fn set_for(db: &mut Db, args: Args, reply: &mut Reply, unit: TimeUnit) -> Outcome {
    let deadline = future_deadline(db, unit, &args[1])?;
    store(db, args.at(0), &args[2], Deadline::At(deadline));
    reply.ok();
    Ok(())
}

fn mset(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.for_each_key(pairs(args)?, |(key, _)| key, |db, (key, value)| store(db, key, value, Deadline::Clear));
    reply.ok();
    Ok(())
}

fn msetnx(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let all_are_missing = pairs(args)?.all(|(key, _)| db.existing(key).is_none());
    if all_are_missing {
        args.pairs().for_each(|(key, value)| store(db, key, value, Deadline::Clear));
    }
    reply.flag(all_are_missing);
    Ok(())
}

fn pairs<'a>(args: Args<'a>) -> Outcome<impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone> {
    if args.len().is_multiple_of(2) { Ok(args.pairs()) } else { Err(Error::ARITY) }
}

fn getset(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    get_old(db, args, reply)?;
    store(db, &args[0], &args[1], Deadline::Clear);
    Ok(())
}

fn getdel(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    get_old(db, args, reply)?;
    db.remove(&args[0]);
    Ok(())
}

fn getex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let mut options = args.from(1);
    let mut lifetime = None;
    let mut amount = &[][..];
    while let Some(option) = options.next() {
        let option = keyword(option);
        match TimeUnit::from_option(&option) {
            Some(unit) => {
                choose(&mut lifetime, Lifetime::Given(unit), Lifetime::eq)?;
                amount = parse::value(&mut options)?;
            }
            None if &*option == b"PERSIST" => choose(&mut lifetime, Lifetime::Persist, Lifetime::eq)?,
            None => return Err(Error::SYNTAX),
        }
    }
    get_old(db, args, reply)?;
    match (lifetime, db.existing(key).map(|entry| entry.deadline())) {
        (Some(Lifetime::Given(unit)), Some(_)) => _ = db.set_deadline(key, Some(future_deadline(db, unit, amount)?)),
        (Some(Lifetime::Persist), Some(Some(_))) => _ = db.set_deadline(key, None),
        _ => {}
    }
    Ok(())
}

fn delex(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let holds = match args.len() {
        1 => true,
        3 => match db.existing(key).map(|entry| entry.value::<Str>()) {
            None => false,
            Some(None) => return Err(Error::new("ERR Key should be of string type if conditions are specified")),
            Some(Some(text)) => match &*keyword(&args[1]) {
                b"IFEQ" => text.bytes() == &args[2],
                b"IFNE" => text.bytes() != &args[2],
                _ => return Err(Error::new("ERR Invalid condition. Use IFEQ or IFNE")),
            },
        },
        _ => return Err(Error::ARITY),
    };
    reply.flag(holds && db.remove(key));
    Ok(())
}

fn append(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut text = db.edit_or_create::<Str>(args.at(0), "append")?;
    reply.count(text.write_at(text.bytes().len(), &args[1])?);
    Ok(())
}

fn setrange(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let offset = usize::try_from(parse::integer(&args[1])?).map_err(|_| Error::new("ERR offset is out of range"))?;
    let mut text = db.edit_or_create::<Str>(args.at(0), "setrange")?;
    reply.count(if args[2].is_empty() { text.bytes().len() } else { text.write_at(offset, &args[2])? });
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::{Fixture, check};

    #[test]
    fn set_obeys_its_options() {
        check(
            r#"SET k 1 XX => nil
            SET k 1 NX PX 1500 => OK
            SET k 2 NX GET => "1"
            SET k 2 IFEQ 0 => nil
            SET k 2 IFEQ 1 KEEPTTL => OK
            SET k 3 NX XX => -ERR syntax error
            SET k 3 EX 1 KEEPTTL => -ERR syntax error
            SET k 3 EX 0 => -ERR invalid expire time in 'set' command
            SET k 3 EX 9223372036854775807 => -ERR invalid expire time in 'set' command
            +1500ms
            GET k => "2"
            +1ms
            GET k => nil"#,
        );
    }

    #[test]
    fn expiry_is_logged_as_a_deletion_before_the_command_that_found_it() {
        let mut fixture = Fixture::new();
        fixture.check("SET k 1 PX 10 \n +11ms \n APPEND k x => 1");
        assert_eq!(fixture.last_logged(), "DEL k\nAPPEND k x");
        fixture.check("SET k 1 PXAT 5");
        assert_eq!(fixture.last_logged(), "DEL k");
    }

    #[test]
    fn ranges_pad_and_clamp() {
        check(
            r#"SETRANGE k 2 ab => 4
            GET k => "\x00\x00ab"
            GETRANGE k -2 99 => "ab"
            GETRANGE k 0 -99 => "\x00"
            GETRANGE k -1 -2 => ""
            SETRANGE none 5 "" => 0
            MGET none k => [nil, "\x00\x00ab"]
            SETRANGE k 100000 z => 100001
            APPEND k y => 100002
            GETRANGE k 99999 -1 => "\x00zy"
            SETRANGE k 536870912 z => -ERR string exceeds maximum allowed size (proto-max-bulk-len)"#,
        );
    }
}
