//! Sets.

use picket_commands::{Error, Group, Keys, Outcome, parse};
use picket_protocol::resp::{Args, Reply};

use super::random::Draws;
use super::scan::{Page, Scanned};
use crate::event::{Event, EventClass};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::checksum::sample_members;
use crate::store::keyspace::{Db, Room};
use crate::store::types::Operation;
use crate::store::types::algebra::{self, Aggregate, Operand, Source};
use crate::store::types::sampler::Sampler;
use crate::store::types::set::{Member, Set, combine_integers};
use crate::store::{DataType, Value};
use crate::structures::packed;

pub const FAMILY: Family = Family {
    group: Group::Set,
    commands: &[
        Command::read("scard", 2, scard, "Returns the number of members.").fast(),
        Command::read("sismember", 3, sismember, "Says whether something is a member.").member_at(2).fast(),
        Command::read("smismember", -3, smismember, "Says which of several are members.").member_at(2).fast(),
        Command::read("smembers", 2, smembers, "Returns all members."),
        Command::read("srandmember", -2, srandmember, "Returns random members."),
        Command::read("sscan", -3, sscan, "Returns some members, and a cursor to go on from."),
        Command::write("sadd", -3, sadd, "Adds members.").member_at(2).fast(),
        Command::write("srem", -3, srem, "Removes members.").member_at(2).even_when_full().fast(),
        Command::write("spop", -2, spop, "Removes and returns random members.").even_when_full().fast(),
        Command::write("smove", 4, smove, "Moves a member to another set.")
            .keys(Keys::FIRST_TWO)
            .member_at(3)
            .grows_even_when_full()
            .fast(),
        Command::read("sunion", -2, sunion, "Returns the members of any of the sets.").keys(Keys::ALL),
        Command::read("sinter", -2, sinter, "Returns the members that all the sets have.").keys(Keys::ALL),
        Command::read("sdiff", -2, sdiff, "Returns the members that only the first set has.").keys(Keys::ALL),
        Command::read("sintercard", -3, sintercard, "Returns the size of an intersection.").keys(Keys::Counted(1)),
        Command::write("sunionstore", -3, sunionstore, "Stores a union.").keys(Keys::ALL),
        Command::write("sinterstore", -3, sinterstore, "Stores an intersection.").keys(Keys::ALL),
        Command::write("sdiffstore", -3, sdiffstore, "Stores a difference.").keys(Keys::ALL),
    ],
};

fn scard(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.read(&args[0])?.unwrap_or(Set::EMPTY).count());
    Ok(())
}

fn sismember(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.flag(db.read(&args[0])?.unwrap_or(Set::EMPTY).contains(&args[1]));
    Ok(())
}

fn smismember(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let set = db.read(&args[0])?.unwrap_or(Set::EMPTY);
    reply.array(args.len() - 1);
    args.from(1).for_each(|member| reply.flag(set.contains(member)));
    Ok(())
}

fn smembers(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let set = db.read(&args[0])?.unwrap_or(Set::EMPTY);
    reply.set(set.count());
    set.members().for_each(|member| reply.bulk(member));
    Ok(())
}

fn srandmember(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    Draws::parse(db, args.from(1), None)?.reply(db.read::<Set>(&args[0])?, reply, |reply, member, _| reply.bulk(member))
}

fn sscan(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = parse::cursor(&args[1])?;
    let set = db.read::<Set>(&args[0])?;
    let mut page = Page::of_key(args, set.is_some(), Scanned::Members, reply)?;
    let next = set.unwrap_or(Set::EMPTY).scan(cursor, page.count, |member| _ = page.offer(&member));
    page.reply(next, reply);
    Ok(())
}

fn sadd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut set = db.edit_or_create::<Set>(args.at(0), "sadd")?;
    reply.count(args.from(1).filter(|member| set.add(member)).count());
    Ok(())
}

fn srem(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let set = db.edit::<Set>(args.at(0), "srem")?;
    reply.count(set.map_or(0, |mut set| args.from(1).filter(|member| set.remove(member)).count()));
    Ok(())
}

fn spop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key = args.at(0);
    let mut rng = db.rng().fork();
    if args.len() > 2 {
        return Err(Error::SYNTAX);
    }
    let count = args.get(1).map(parse::count).transpose()?;
    let Some(mut set) = db.edit::<Set>(key, "spop")? else {
        if count.is_some() {
            reply.set(0)
        } else {
            reply.null()
        }
        return Ok(());
    };
    let len = set.value().count();
    let wanted = count.unwrap_or(1);
    if count.is_some() {
        reply.set(wanted.min(len));
    }
    if wanted >= len {
        // Removing the key whole lets a large set be freed off the lock.
        set.value().members().for_each(|member| reply.bulk(member));
        drop(set);
        db.check_reply(reply, 0)?;
        db.notify(key, Event { class: EventClass::Set, name: "spop" });
        db.remove(key);
        db.log_as(&[b"DEL", key]);
    } else if wanted > 0 {
        if let Value::Large(large) = set.value() {
            // They are copied to the reply, the log and `drawn`, and a buffer that moves is in memory twice.
            set.db().check_room(4 * (large.memory() / len) * wanted)?;
        }
        let mut drawn = Vec::new();
        set.value().draw_distinct(wanted, &mut rng, |member| {
            reply.bulk(member);
            packed::push(&mut drawn, &member);
        });
        set.db().check_reply(reply, 0)?;
        packed::strings(&drawn).for_each(|member| _ = set.remove(member));
        set.log_as(&[b"SREM", key].into_iter().chain(packed::strings(&drawn)).collect::<Vec<_>>());
    }
    Ok(())
}

fn smove(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let from = args.at(0);
    let to = args.at(1);
    let member = args.at(2);
    let can_take = db.existing(to).is_none_or(|entry| entry.value::<Set>().is_some());
    let is_member = match db.edit::<Set>(from, "srem")? {
        None => false,
        Some(_) if !can_take => return Err(Error::WRONG_TYPE),
        Some(set) if from == to => set.value().contains(member),
        Some(mut set) => set.remove(member),
    };
    if is_member {
        db.edit_or_create::<Set>(to, "sadd")?.add(member);
    }
    reply.flag(is_member);
    Ok(())
}

fn sunion(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    list(db, keys, reply, Operation::Union)
}

fn sinter(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    list(db, keys, reply, Operation::Intersection)
}

fn sdiff(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    list(db, keys, reply, Operation::Difference)
}

fn list(db: &mut Db, keys: Args, reply: &mut Reply, operation: Operation) -> Outcome {
    let room = db.room();
    let sets = read_all(db, keys)?;
    if let Some(numbers) = combine_integers(&sets, operation) {
        reply.set(numbers.len());
        numbers.into_iter().for_each(|number| reply.bulk_integer(number));
        return Ok(());
    }
    let members = combine(&sets, operation, &room)?;
    reply.set(members.len());
    members.iter().for_each(|member| reply.bulk(member));
    Ok(())
}

fn sunionstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Union, "sunionstore")
}

fn sinterstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Intersection, "sinterstore")
}

fn sdiffstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Difference, "sdiffstore")
}

fn store(db: &mut Db, args: Args, reply: &mut Reply, operation: Operation, event: &'static str) -> Outcome {
    let packing = db.settings.packing;
    let room = db.room();
    let sets = read_all(db, args.from(1))?;
    let set = match combine_integers(&sets, operation) {
        Some(numbers) => Set::collect_integers(&numbers, &packing),
        None => {
            let members = combine(&sets, operation, &room)?;
            room.check(algebra::stored_memory(members.iter()))?;
            Set::collect(&members, &packing)
        }
    };
    reply.count(set.as_value().count());
    db.note_result(sample_members(set.as_value().members().map(|member| (member, 0.0))));
    db.put_or_remove(&args[0], set, event);
    Ok(())
}

fn sintercard(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let key_count = parse::at_least(&args[0], 1, "ERR numkeys should be greater than 0")?;
    if key_count >= args.len() {
        return Err(Error::new("ERR Number of keys can't be greater than number of args"));
    }
    let limit = limit(args.from(1 + key_count))?;
    let sets = read_all(db, args.slice(1..1 + key_count))?;
    reply.count(match combine_integers(&sets, Operation::Intersection) {
        Some(numbers) => numbers.len().min(limit),
        None => algebra::intersection_size(&mut operands(&sets), limit),
    });
    Ok(())
}

/// The options of SINTERCARD and ZINTERCARD.
pub(super) fn limit(mut options: Args) -> Outcome<usize> {
    let mut limit = 0;
    while let Some(option) = options.next() {
        if !option.eq_ignore_ascii_case(b"LIMIT") {
            return Err(Error::SYNTAX);
        }
        limit = parse::at_least(parse::value(&mut options)?, 0, "ERR LIMIT can't be negative")?;
    }
    Ok(if limit == 0 { usize::MAX } else { limit })
}

fn read_all<'a>(db: &'a mut Db, keys: Args) -> Outcome<Vec<Value<'a, Set>>> {
    Ok(db.read_all(keys)?.into_iter().map(|set| set.unwrap_or(Set::EMPTY)).collect())
}

fn combine<'a>(sets: &[Value<'a, Set>], operation: Operation, room: &Room) -> Outcome<Vec<Member<'a>>> {
    Ok(operation.apply(&mut operands(sets), Aggregate::Count, room)?.into_iter().map(|(member, _)| member).collect())
}

fn operands<'a>(sets: &[Value<'a, Set>]) -> Vec<Operand<'a>> {
    sets.iter().map(|&set| Source::Plain(set).into()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::testing::{Fixture, check};

    fn strings(fixture: &mut Fixture, line: &str) -> Vec<String> {
        let reply = fixture.run(line);
        assert!(reply.starts_with('['), "{line}: {reply}");
        reply.split('"').skip(1).step_by(2).map(str::to_owned).collect()
    }

    fn add_numbered(fixture: &mut Fixture, key: &str, prefix: &str, numbers: impl Iterator<Item = u32>) {
        fixture.check(&numbers.fold(format!("SADD {key}"), |line, number| format!("{line} {prefix}{number}")));
    }

    #[test]
    fn a_set_behaves_like_its_model_in_each_form() {
        let numbers = |rng: &mut fastrand::Rng| (rng.i64(-20..20) << (rng.u32(..8) * 8)).to_string();
        let words = |rng: &mut fastrand::Rng| format!("{}{}", ["", "0", "w"][rng.usize(..3)], rng.u8(..40));
        let many = |rng: &mut fastrand::Rng| format!("w{}", rng.u16(..400));
        for (seed, draw) in [numbers, words, many].into_iter().enumerate() {
            let (mut fixture, mut rng, mut model) =
                (Fixture::new(), fastrand::Rng::with_seed(seed as u64), BTreeSet::new());
            for _ in 0..1000 {
                let member = draw(&mut rng);
                let (command, expected) = match rng.u8(..4) {
                    0 => ("SREM", model.remove(&member)),
                    1 => ("SISMEMBER", model.contains(&member)),
                    _ => ("SADD", model.insert(member.clone())),
                };
                fixture.check(&format!("{command} s {member} => {}", u8::from(expected)));
            }
            assert_eq!(strings(&mut fixture, "SMEMBERS s").into_iter().collect::<BTreeSet<_>>(), model);
            assert_eq!(
                fixture.engine.keyspace.stored(b"s").unwrap().encoding(),
                ["intset", "listpack", "hashtable"][seed]
            );
        }
    }

    #[test]
    fn integers_come_in_order_and_keep_their_spelling() {
        check(
            r#"SADD s 70000 -3 5 5 => 3
            SADD t 4 -9223372036854775808 => 2
            SUNION s t none => ["-9223372036854775808", "-3", "4", "5", "70000"]
            SADD u 4 5 6 -3 => 4
            SINTER s u => ["-3", "5"]
            SDIFF s t u => ["70000"]
            SINTERCARD 2 s u LIMIT 1 => 1
            SUNIONSTORE t t u => 5
            SMISMEMBER s 5 05 +5 => [1, 0, 0]
            SADD s 05 => 1
            SMEMBERS s => ["-3", "5", "70000", "05"]
            SSCAN s 0 MATCH *5 => ["0", ["5", "05"]]
            SSCAN none 0 NONSENSE => ["0", []]"#,
        );
    }

    #[test]
    fn a_pop_is_logged_as_what_it_took() {
        let mut fixture = Fixture::new();
        add_numbered(&mut fixture, "s", "m", 0..300);
        let mut popped = strings(&mut fixture, "SPOP s 2");
        assert_eq!((fixture.last_logged(), fixture.claimed), (format!("SREM s {}", popped.join(" ")), true));
        popped.extend(strings(&mut fixture, "SPOP s 200"));
        popped.extend(strings(&mut fixture, "SPOP s 200"));
        assert_eq!(fixture.last_logged(), "DEL s");
        assert_eq!((popped.len(), popped.iter().collect::<BTreeSet<_>>().len()), (300, 300));
        fixture.check("SPOP s => nil \n SPOP s 1 => [] \n SPOP s -1 => -ERR value is out of range, must be positive");
    }

    #[test]
    fn draws_reach_every_member_and_repeat_only_when_asked() {
        for (prefix, len) in [("", 10), ("m", 10), ("m", 150)] {
            let mut fixture = Fixture::new();
            add_numbered(&mut fixture, "s", prefix, 0..len as u32);
            for count in [1, 3, len / 2, len + 1] {
                let mut seen = BTreeSet::new();
                for _ in 0..len * 25 / count {
                    let drawn = strings(&mut fixture, &format!("SRANDMEMBER s {count}"));
                    assert_eq!(drawn.iter().collect::<BTreeSet<_>>().len(), count.min(len));
                    seen.extend(drawn);
                }
                assert_eq!(seen.len(), len);
            }
            assert_eq!(strings(&mut fixture, "SRANDMEMBER s -500").len(), 500);
            fixture.check("SRANDMEMBER s -9223372036854775807 => -ERR value is out of range");
        }
    }

    #[test]
    fn a_move_checks_both_keys_first() {
        check(
            r#"SADD s a => 1
            SET text x
            SMOVE none text a => 0
            SMOVE s text a => -WRONGTYPE...
            SMOVE s s a => 1
            SMOVE s t a => 1
            SCARD s => 0
            SMEMBERS t => ["a"]"#,
        );
    }

    #[test]
    fn sets_combine() {
        let mut fixture = Fixture::new();
        add_numbered(&mut fixture, "twos", "", (0..3000).step_by(2));
        add_numbered(&mut fixture, "tens", "", (0..4000).step_by(10));
        fixture.check(
            r#"SET out x PX 5
            SINTERSTORE out twos tens => 300
            +10ms
            SUNIONSTORE out out tens twos => 1600
            SDIFFSTORE out twos tens => 1200
            SDIFFSTORE out twos none none none none tens => 1200
            SINTERCARD 2 twos tens LIMIT 40 => 40
            SINTERCARD 2 twos tens LIMIT 0 => 300
            SINTERSTORE out twos none => 0
            DBSIZE => 2
            SET text x
            SINTER none text => -WRONGTYPE..."#,
        );
    }
}
