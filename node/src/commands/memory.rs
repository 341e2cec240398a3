//! MEMORY: where the bytes are.

use picket_engine::command::parse::{self, keyword};
use picket_engine::command::{Call, Command, Error, Family, Group, Keys, Outcome};
use picket_engine::keyspace::Db;
use picket_protocol::resp::{Args, Reply};

pub const FAMILY: Family =
    Family { group: Group::Server, commands: &[Command::container("memory", MEMORY, "Shows the use of memory.")] };

const MEMORY: &[Command] = &[
    Command::read("usage", -3, |call| call.on_keys(usage), "Estimates the bytes of a key and its value.")
        .keys(Keys::SECOND),
    Command::server("stats", 2, stats, "Returns the allocator's totals and what they hold."),
    Command::server("doctor", 2, doctor, "Says in words whether memory is wasted."),
    Command::HELP,
];

/// A key's share of its table.
const TABLE_BYTES: usize = 11;

fn usage(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut options = args.from(1);
    while let Some(option) = options.next() {
        if &*keyword(option) != b"SAMPLES" || parse::integer(parse::value(&mut options)?)? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    match db.inspect(&args[0]) {
        Some(entry) => reply.count(entry.memory() + TABLE_BYTES),
        None => reply.null(),
    }
    Ok(())
}

fn stats(call: &mut Call) -> Outcome {
    let node = super::node(call);
    let usage = node.shard.memory.usage();
    let keys = call.engine.keyspace.total_keys();
    let log = node.shard.log.memory();
    let clients = node.shard.client_memory.bytes();
    let dataset = usage.allocated.saturating_sub(log + clients);
    let totals = [
        ("peak.allocated", usage.peak),
        ("total.allocated", usage.allocated),
        ("replication.backlog", log),
        ("clients.normal", clients),
        ("keys.count", keys),
        ("keys.bytes-per-key", dataset.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", dataset),
        ("allocator.allocated", usage.allocated),
        ("allocator.active", usage.active),
        ("allocator.resident", usage.resident),
    ];
    call.reply.map(totals.len());
    for (name, number) in totals {
        call.reply.bulk(name);
        call.reply.count(number);
    }
    Ok(())
}

fn doctor(call: &mut Call) -> Outcome {
    let usage = super::node(call).shard.memory.usage();
    let used = usage.allocated >> 20;
    let idle = usage.waste() >> 20;
    call.reply.verbatim(format!("{used} MB are in use, and {idle} MB lie free between allocations.\n"));
    Ok(())
}
