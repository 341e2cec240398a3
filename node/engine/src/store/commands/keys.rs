//! Commands on keys of any type.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Keys, Merge, Outcome, Reach};
use picket_protocol::resp::{Args, Reply};

use super::database::{check_many_databases, database_index};
use crate::event::Event;
use crate::store::commands::{Command, DataHandler, Family};
use crate::store::keyspace::{Db, Entry};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        Command::write("del", -2, del, "Deletes keys.")
            .keys(Keys::ALL)
            .with(Flags::QUICK.union(Flags::DELETES))
            .even_when_full(),
        Command::write("unlink", -2, del, "The same as DEL.")
            .keys(Keys::ALL)
            .with(Flags::DELETES)
            .even_when_full()
            .fast(),
        Command::read("exists", -2, exists, "Counts the keys that exist.")
            .keys(Keys::ALL)
            .fast()
            .reach(Reach::EachKey(Merge::Sum)),
        Command::read("touch", -2, touch, "Counts keys, and marks them as used.")
            .keys(Keys::ALL)
            .fast()
            .reach(Reach::EachKey(Merge::Sum)),
        Command::read("type", 2, type_of, "Returns a key's type.").fast(),
        Command::write("rename", 3, rename, "Renames a key.").keys(Keys::FIRST_TWO).grows_even_when_full(),
        Command::write("renamenx", 3, renamenx, "Renames a key if the new name is free.")
            .keys(Keys::FIRST_TWO)
            .grows_even_when_full()
            .fast(),
        Command::write("copy", -3, copy, "Copies a key.").keys(Keys::FIRST_TWO),
        Command::write("move", 3, move_key, "Moves a key to another database.").even_when_full().fast(),
        Command::container("object", OBJECT, "Inspects how a key is kept."),
    ],
};

const OBJECT: &[Command] = &[
    object("encoding", encoding, "Returns the name of a value's encoding."),
    object("idletime", idletime, "Returns the seconds since a key was used."),
    object("freq", freq, "Returns a key's logarithmic count of uses."),
    object("refcount", refcount, "Returns 1: values are not shared."),
    Command::HELP,
];

const fn object(name: &'static str, handler: DataHandler, summary: &'static str) -> Command {
    Command::read(name, 3, handler, summary).keys(Keys::SECOND)
}

const SAME_OBJECT: Error = Error::new("ERR source and destination objects are the same");

fn del(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    count_keys(db, keys, reply, |db, key| db.remove(key))
}

fn exists(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    count_keys(db, keys, reply, |db, key| db.inspect(key).is_some())
}

fn touch(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    db.count_uses();
    count_keys(db, keys, reply, |db, key| db.entry(key).is_some())
}

fn count_keys(db: &mut Db, keys: Args, reply: &mut Reply, counts: impl Fn(&mut Db, &[u8]) -> bool) -> Outcome {
    let mut count = 0;
    db.for_each_key(keys, |key| key, |db, key| count += usize::from(counts(db, key)));
    reply.count(count);
    Ok(())
}

fn type_of(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.status(db.inspect(&args[0]).map_or("none", |entry| entry.kind().name()));
    Ok(())
}

fn rename(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.existing(&args[0]).ok_or(Error::NO_SUCH_KEY)?;
    if args[0] != args[1] {
        rekey(db, &args[0], &args[1]);
    }
    reply.ok();
    Ok(())
}

fn renamenx(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    db.existing(&args[0]).ok_or(Error::NO_SUCH_KEY)?;
    let is_free = db.existing(&args[1]).is_none();
    if is_free {
        rekey(db, &args[0], &args[1]);
    }
    reply.flag(is_free);
    Ok(())
}

fn rekey(db: &mut Db, from: &[u8], to: &[u8]) {
    if let Some(entry) = db.take(from, Event::generic("rename_from")) {
        db.put_entry(entry.renamed(to), Event::generic("rename_to"));
    }
}

fn copy(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let source = args.at(0);
    let destination = args.at(1);
    let mut options = args.from(2);
    let mut target = db.selected();
    let mut may_replace = false;
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"REPLACE" => may_replace = true,
            b"DB" => match parse::value(&mut options)? {
                word if word == db.selected().to_string().as_bytes() => target = db.selected(),
                word => {
                    check_many_databases(db, "Copying to another database")?;
                    target = database_index(db, word)?;
                }
            },
            _ => return Err(Error::SYNTAX),
        }
    }
    if target == db.selected() && source == destination {
        return Err(SAME_OBJECT);
    }
    let is_free = db.in_database(target, |db| db.existing(destination).is_none());
    let room = db.room();
    let original = db.entry(source).filter(|_| is_free || may_replace);
    room.check(original.map_or(0, Entry::memory))?;
    let copy = original.map(|entry| entry.copied(destination));
    reply.flag(copy.is_some());
    if let Some(copy) = copy {
        db.in_database(target, |db| db.put_entry(copy, Event::generic("copy_to")));
    }
    Ok(())
}

fn move_key(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    check_many_databases(db, "MOVE")?;
    let key = args.at(0);
    let target = database_index(db, &args[1])?;
    if target == db.selected() {
        return Err(SAME_OBJECT);
    }
    let is_free = db.in_database(target, |db| db.existing(key).is_none());
    let moved = is_free.then(|| db.take(key, Event::generic("move_from"))).flatten();
    reply.flag(moved.is_some());
    if let Some(entry) = moved {
        db.in_database(target, |db| db.put_entry(entry, Event::generic("move_to")));
    }
    Ok(())
}

fn encoding(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(db.inspect(&args[0]).map(|entry| entry.encoding()));
    Ok(())
}

const SWITCHING_NOTE: &str =
    "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";

fn idletime(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let access = db.access();
    match db.inspect(&args[0]) {
        Some(entry) if access.frequency(entry).is_some() => {
            return Err(
                format!("ERR An LFU maxmemory policy is selected, idle time not tracked. {SWITCHING_NOTE}").into()
            );
        }
        Some(entry) => reply.integer(access.idle_seconds(entry).into()),
        None => reply.null(),
    }
    Ok(())
}

fn freq(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let access = db.access();
    let untracked =
        || format!("ERR An LFU maxmemory policy is not selected, access frequency not tracked. {SWITCHING_NOTE}");
    match db.inspect(&args[0]) {
        Some(entry) => reply.integer(access.frequency(entry).ok_or_else(untracked)?.into()),
        None => reply.null(),
    }
    Ok(())
}

fn refcount(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    if db.inspect(&args[0]).is_some() {
        reply.count(1)
    } else {
        reply.null()
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn a_key_takes_its_deadline_along() {
        check(
            r#"SET a 1 EX 100
            SET taken 2
            RENAMENX a taken => 0
            RENAME a b => OK
            RENAME a b => -ERR no such key
            COPY b taken => 0
            COPY b taken REPLACE => 1
            MOVE taken 3 => 1
            EXISTS a b b taken => 2
            SELECT 3
            TTL taken => 100
            DEL taken taken b => 1"#,
        );
    }

    #[test]
    fn only_a_use_ends_idleness() {
        check(
            "SET a 1
            +5000ms
            TYPE a => string
            OBJECT IDLETIME a => 5
            TOUCH a => 1
            OBJECT IDLETIME a => 0
            OBJECT FREQ a => -ERR An LFU maxmemory policy is not selected...",
        );
    }
}
