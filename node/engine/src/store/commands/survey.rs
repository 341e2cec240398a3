//! `PICKET.SURVEY`: where the memory goes, by slot, by type and by key, a short slice of the keys at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use picket_commands::{Group, Keys, Outcome, parse};
use picket_protocol::resp::{Args, Reply};
use picket_protocol::slot::slot_of;

use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::read("picket.survey", 3, survey, "Weighs some keys, and returns a cursor to go on from.")
        .keys(Keys::None)
        .admin()],
};

/// A fraction of a millisecond's work.
const KEYS_AT_ONCE: usize = 2048;

/// Keys and bytes.
type Tally<T> = BTreeMap<T, (usize, usize)>;

/// Takes a SCAN cursor and how many of the largest keys to name. Replies with the next cursor and three flat lists:
/// `slot keys bytes`, `type keys bytes` and `key type bytes`.
fn survey(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = parse::cursor(&args[0])?;
    let wanted = parse::count(&args[1])?;
    let database = db.selected();
    let mut slots = Tally::new();
    let mut types = Tally::new();
    let mut largest = BinaryHeap::new();
    let next = db.scan(cursor, KEYS_AT_ONCE, |entry| {
        let bytes = entry.memory();
        let kind = entry.kind().name();
        for tally in [slots.entry(slot_of(database, entry.key())).or_default(), types.entry(kind).or_default()] {
            *tally = (tally.0 + 1, tally.1 + bytes);
        }
        if largest.len() < wanted || largest.peek().is_some_and(|Reverse((least, _, _))| bytes > *least) {
            largest.push(Reverse((bytes, entry.key().to_vec(), kind)));
        }
        if largest.len() > wanted {
            largest.pop();
        }
    });

    reply.array(4);
    reply.bulk_integer(next);
    write_tally(reply, slots, |reply, slot| reply.count(slot.into()));
    write_tally(reply, types, |reply, kind| reply.bulk(kind));
    reply.array(3 * largest.len());
    for Reverse((bytes, key, kind)) in largest.into_sorted_vec() {
        reply.bulk(key);
        reply.bulk(kind);
        reply.count(bytes);
    }
    Ok(())
}

fn write_tally<T>(reply: &mut Reply, tally: Tally<T>, write_name: impl Fn(&mut Reply, T)) {
    reply.array(3 * tally.len());
    for (name, (keys, bytes)) in tally {
        write_name(reply, name);
        reply.count(keys);
        reply.count(bytes);
    }
}
