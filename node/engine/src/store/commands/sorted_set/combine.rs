//! Unions, intersections and differences of sorted sets, in which plain sets may take part.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::write_members;
use crate::store::commands::set::limit;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::checksum::sample_members;
use crate::store::keyspace::{Db, Entry};
use crate::store::types::Operation;
use crate::store::types::algebra::{self, Aggregate, Operand, Scores, Source};
use crate::store::types::sorted_set::{self, SortedSet};

pub const FAMILY: Family = Family {
    group: Group::SortedSet,
    commands: &[
        Command::read("zunion", -3, zunion, "Returns the members of any of the sets.").keys(Keys::Counted(1)),
        Command::read("zinter", -3, zinter, "Returns the members that all the sets have.").keys(Keys::Counted(1)),
        Command::read("zdiff", -3, zdiff, "Returns the members that only the first set has.").keys(Keys::Counted(1)),
        Command::read("zintercard", -3, zintercard, "Returns the size of an intersection.").keys(Keys::Counted(1)),
        Command::write("zunionstore", -4, zunionstore, "Stores a union.").keys(Keys::StoreCounted),
        Command::write("zinterstore", -4, zinterstore, "Stores an intersection.").keys(Keys::StoreCounted),
        Command::write("zdiffstore", -4, zdiffstore, "Stores a difference.").keys(Keys::StoreCounted),
    ],
};

fn zunion(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Operation::Union)
}

fn zinter(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Operation::Intersection)
}

fn zdiff(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    list(db, args, reply, Operation::Difference)
}

fn list(db: &mut Db, args: Args, reply: &mut Reply, operation: Operation) -> Outcome {
    let mut with_scores = false;
    let mut members = combine(db, args, operation, Some(&mut with_scores))?;
    sorted_set::sort(&mut members);
    write_members(reply, members.len(), members.iter().map(|(name, score)| (&name[..], *score)), with_scores);
    Ok(())
}

fn zunionstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Union, "zunionstore")
}

fn zinterstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Intersection, "zinterstore")
}

fn zdiffstore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    store(db, args, reply, Operation::Difference, "zdiffstore")
}

fn store(db: &mut Db, args: Args, reply: &mut Reply, operation: Operation, event: &'static str) -> Outcome {
    let packing = db.settings.packing;
    let room = db.room();
    let mut members = combine(db, args.from(1), operation, None)?;
    room.check(algebra::stored_memory(members.iter().map(|(name, _)| name)))?;
    reply.count(members.len());
    let set = SortedSet::collect(&mut members, &packing);
    let result = sample_members(members.iter().map(|(name, score)| (name, *score)));
    db.note_result(result);
    db.put_or_remove(&args[0], set, event);
    Ok(())
}

fn zintercard(db: &mut Db, mut args: Args, reply: &mut Reply) -> Outcome {
    let mut operands = operands(db, &mut args)?;
    reply.count(algebra::intersection_size(&mut operands, limit(args)?));
    Ok(())
}

/// `args` start with the number of keys. WITHSCORES is an option only if there is somewhere to note it.
fn combine<'a>(
    db: &'a mut Db,
    mut args: Args,
    operation: Operation,
    mut with_scores: Option<&mut bool>,
) -> Outcome<Scores<'a>> {
    let room = db.room();
    let mut operands = operands(db, &mut args)?;
    let mut aggregate = Aggregate::Sum;
    let mixes_scores = operation != Operation::Difference;
    while let Some(option) = args.next() {
        match &*keyword(option) {
            b"WEIGHTS" if mixes_scores && args.len() >= operands.len() => {
                for (operand, weight) in operands.iter_mut().zip(&mut args) {
                    operand.weight = parse::float(weight).map_err(|_| Error::new("ERR weight value is not a float"))?;
                }
            }
            b"AGGREGATE" if mixes_scores => {
                aggregate = match &*keyword(parse::value(&mut args)?) {
                    b"SUM" => Aggregate::Sum,
                    b"MIN" => Aggregate::Min,
                    b"MAX" => Aggregate::Max,
                    b"COUNT" => Aggregate::Count,
                    _ => return Err(Error::SYNTAX),
                }
            }
            b"WITHSCORES" => **with_scores.as_mut().ok_or(Error::SYNTAX)? = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(operation.apply(&mut operands, aggregate, &room)?)
}

/// Takes the number of keys, and the keys, off the front of `args`.
fn operands<'a>(db: &'a mut Db, args: &mut Args) -> Outcome<Vec<Operand<'a>>> {
    let keys = match parse::integer(parse::value(args)?)? {
        ..=0 => return Err(Error::NamingCommand("ERR at least 1 input key is needed for")),
        count => parse::values(args, count as usize)?,
    };
    keys.into_iter().try_for_each(|key| operand(db.entry(key)).map(drop))?;
    keys.map(|key| operand(db.peek(key))).collect()
}

fn operand(entry: Option<&Entry>) -> Outcome<Operand<'_>> {
    let Some(entry) = entry else { return Ok(Source::Sorted(SortedSet::EMPTY).into()) };
    let source = entry.value().map(Source::Sorted).or_else(|| entry.value().map(Source::Plain));
    source.map(Operand::from).ok_or(Error::WRONG_TYPE)
}
