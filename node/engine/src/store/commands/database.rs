//! Commands on whole databases.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Keys, Merge, Outcome, Reach};
use picket_protocol::resp::{Args, Reply, parse_integer};

use crate::store::commands::{Command, DataHandler, Family};
use crate::store::keyspace::{Db, InSlots, Keyspace};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        wholesale(
            "flushdb",
            -1,
            |db, args, reply| flush(db, args, reply, Some(db.selected())),
            "Empties the database.",
        )
        .with(Flags::DELETES)
        .reach(Reach::Database(Merge::First)),
        wholesale("flushall", -1, |db, args, reply| flush(db, args, reply, None), "Empties every database.")
            .with(Flags::DELETES)
            .reach(Reach::AllData(Merge::First)),
        wholesale("swapdb", 3, swapdb, "Swaps two databases.").fast(),
        wholesale("picket.dropslots", -2, drop_slots, "Deletes the keys of slots.").with(Flags::INTERNAL),
    ],
};

const fn wholesale(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Command {
    Command::write(name, arity, handler, summary).keys(Keys::None).even_when_full().with(Flags::DANGEROUS)
}

pub fn check_many_databases(db: &Keyspace, what: &str) -> Outcome {
    if db.is_cluster() { Err(format!("ERR {what} is not allowed in cluster mode").into()) } else { Ok(()) }
}

pub fn database_index(db: &Keyspace, word: &[u8]) -> Outcome<usize> {
    let index = parse::integer_in(word, i32::MIN.into(), i32::MAX.into())?;
    usize::try_from(index).ok().filter(|&index| index < db.database_count()).ok_or(Error::NO_SUCH_DATABASE)
}

/// The keys go at once and their memory a little later, whichever way is asked for.
fn flush(db: &mut Db, mut args: Args, reply: &mut Reply, which: Option<usize>) -> Outcome {
    if args.len() > 1 || !args.all(is_flush_mode) {
        return Err(Error::SYNTAX);
    }
    db.flush(which);
    reply.ok();
    Ok(())
}

pub fn is_flush_mode(word: &[u8]) -> bool {
    matches!(&*keyword(word), b"SYNC" | b"ASYNC")
}

fn swapdb(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    check_many_databases(db, "SWAPDB")?;
    let is_index = |word| parse_integer(word).is_some_and(|index| i32::try_from(index).is_ok());
    if let Some((_, which)) = args.zip(["first", "second"]).find(|(word, _)| !is_index(word)) {
        return Err(format!("ERR invalid {which} DB index").into());
    }
    db.swap_databases(database_index(db, &args[0])?, database_index(db, &args[1])?);
    reply.ok();
    Ok(())
}

/// `FLUSH` after the slots says that a client asked for it, and `DB0` spares the whole databases.
fn drop_slots(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let slots = str::from_utf8(&args[0]).ok().and_then(|text| text.parse().ok());
    if !db.is_cluster() {
        return Err(Error::new("ERR this is the log of a cluster node, which needs cluster-enabled yes"));
    }
    db.drop_slots(&slots.ok_or(Error::SYNTAX)?, InSlots::of(args.from(1)));
    if args.get(1) == Some(b"FLUSH") {
        db.note_flush();
    }
    reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn databases_swap_and_flush_apart() {
        check(
            r#"SET a 1
            SWAPDB 0 1 => OK
            SET b 2
            FLUSHDB ASYNC => OK
            DBSIZE => 0
            SELECT 1
            KEYS * => ["a"]
            SELECT 16 => -ERR DB index is out of range
            SWAPDB 0 x => -ERR invalid second DB index
            FLUSHALL NOW => -ERR syntax error"#,
        );
    }
}
