//! FCALL and FUNCTION. Libraries are data: they are logged, saved and replicated.

use picket_commands::parse::keyword;
use picket_commands::{Error, Flags, Group, Merge, Outcome, Reach, printable};
use picket_protocol::glob;
use picket_protocol::resp::{Reply, parse_integer};
use picket_rdb::{Version, read_libraries, write};

use super::busy::kill;
use super::eval::{manager, runner};
use super::libraries::{Library, Policy, Provenance};
use super::run::{self, Kind, Program};
use crate::clients::Origin;
use crate::engine::Engine;
use crate::engine::call::{Call, Command, Family};
use crate::store::commands::database::is_flush_mode;
use crate::store::commands::dump::payload_error;

const ADDS: Flags = Flags::WRITE.union(Flags::DENYOOM);

pub(crate) const FAMILY: Family = Family {
    group: Group::Scripting,
    commands: &[
        runner("fcall", |call| fcall(call, false), "Calls a function.").with(Flags::MAY_WRITE),
        runner("fcall_ro", |call| fcall(call, true), "Calls a function that only reads.").with(Flags::READONLY),
        Command::container(
            "function",
            &[
                manager("load", -3, load, "Adds a library, or replaces one.")
                    .with(ADDS)
                    .reach(Reach::EveryShard(Merge::First)),
                manager("delete", 3, delete, "Removes a library.")
                    .with(Flags::WRITE)
                    .reach(Reach::EveryShard(Merge::First)),
                manager("flush", -2, flush, "Removes all libraries.")
                    .with(Flags::WRITE)
                    .reach(Reach::EveryShard(Merge::First)),
                manager("list", -2, list, "Describes the libraries."),
                manager("dump", 2, dump, "Returns all libraries as one payload."),
                manager("restore", -3, restore, "Adds the libraries of a payload.")
                    .with(ADDS)
                    .reach(Reach::EveryShard(Merge::First)),
                manager("stats", 2, stats, "Tells of the running function, and counts all.").with(Flags::WHILE_BUSY),
                manager("kill", 2, |call| kill(call, Kind::Function), "Stops a slow function that has not written.")
                    .with(Flags::WHILE_BUSY)
                    .reach(Reach::EveryNode(Merge::FirstSuccess)),
                Command::HELP,
            ],
            "Manages function libraries.",
        ),
    ],
};

/// Has the running command logged, and remembered as a claim.
fn record_change(call: &mut Call) {
    call.db().log_command();
    call.engine.keyspace.changes.claims.write_libraries();
}

/// For a reply that tells of the libraries. It waits if a change to them is unconfirmed.
fn see_libraries(engine: &mut Engine) {
    engine.touched_data |= engine.keyspace.changes.claims.see_libraries();
}

fn fcall(call: &mut Call, is_read_only: bool) -> Outcome {
    see_libraries(call.engine);
    let libraries = &mut call.engine.scripts.libraries;
    let function = libraries.function(&call.args[0]).ok_or_else(|| libraries.not_found())?;
    let count = parse_integer(&call.args[1]).ok_or(Error::new("ERR Bad number of keys provided"))?;
    let name = function.name.as_bytes();
    let code = function.code;
    let flags = function.flags;
    let key_count = run::key_count(count, call.args)?;
    run::run(call, Program { kind: Kind::Function, name, code, flags, is_read_only, key_count })
}

fn install(call: &mut Call, sources: &[&[u8]], policy: Policy, from_user: Provenance) -> Outcome<Vec<String>> {
    let provenance = if call.client().origin == Origin::User { from_user } else { Provenance::Replay };
    let names = call.engine.install_libraries(sources, policy, provenance)?;
    record_change(call);
    Ok(names)
}

fn load(call: &mut Call) -> Outcome {
    let last = call.args.len() - 1;
    if let Some(option) = call.args.take(last).find(|option| &*keyword(option) != b"REPLACE") {
        return Err(format!("ERR Unknown option given: {}", printable(option)).into());
    }
    let policy = if last > 0 { Policy::Replace } else { Policy::Add };
    let names = install(call, &[call.args.at(last)], policy, Provenance::New)?;
    call.reply.bulk(&names[0]);
    Ok(())
}

fn restore(call: &mut Call) -> Outcome {
    let policy = match &*keyword(call.args.get(1).unwrap_or(b"APPEND")) {
        _ if call.args.len() > 2 => return Err(Error::SubcommandSyntax),
        b"APPEND" => Policy::Append,
        b"REPLACE" => Policy::Replace,
        b"FLUSH" => Policy::Flush,
        _ => {
            return Err(Error::new("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE."));
        }
    };
    let sources = read_libraries(call.args.at(0)).map_err(payload_error)?;
    install(call, &sources.iter().map(Vec::as_slice).collect::<Vec<_>>(), policy, Provenance::Dump)?;
    if policy == Policy::Flush {
        call.db().note_flush();
    }
    call.reply.ok();
    Ok(())
}

fn delete(call: &mut Call) -> Outcome {
    if !call.engine.scripts.remove_library(&String::from_utf8_lossy(&call.args[0])) {
        return Err(Error::new("ERR Library not found"));
    }
    call.db().note_flush();
    record_change(call);
    call.reply.ok();
    Ok(())
}

fn flush(call: &mut Call) -> Outcome {
    if call.args.len() > 1 {
        return Err(Error::SubcommandSyntax);
    }
    if !call.args.all(is_flush_mode) {
        return Err(Error::new("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    call.engine.scripts.forget_libraries();
    call.db().note_flush();
    record_change(call);
    call.reply.ok();
    Ok(())
}

fn dump(Call { engine, reply, .. }: &mut Call) -> Outcome {
    see_libraries(engine);
    let mut payload = Vec::new();
    engine.scripts.library_sources().for_each(|source| write::function_library(&mut payload, source));
    write::seal_payload(&mut payload, 0, Version::REDIS_7_0);
    reply.bulk(payload);
    Ok(())
}

fn list(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    see_libraries(engine);
    let mut with_code = false;
    let mut pattern = None;
    while let Some(option) = args.next() {
        match &*keyword(option) {
            b"WITHCODE" if !with_code => with_code = true,
            b"LIBRARYNAME" if pattern.is_none() => {
                let given = args.next().ok_or(Error::new("ERR library name argument was not given"))?;
                pattern = Some(given.to_ascii_lowercase());
            }
            _ => return Err(format!("ERR Unknown argument {}", printable(option)).into()),
        }
    }
    let is_wanted = |name: &str| glob::matches(pattern.as_deref().unwrap_or(b"*"), name.to_lowercase().as_bytes());
    let libraries: Vec<_> = engine.scripts.libraries.iter().filter(|library| is_wanted(&library.name)).collect();
    reply.array(libraries.len());
    libraries.into_iter().for_each(|library| describe(library, with_code, reply));
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    ["library_name", &library.name, "engine", "LUA", "functions"].iter().for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        ["name", &function.name, "description"].iter().for_each(|word| reply.bulk(word));
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        reply.set(function.flags.names().count());
        function.flags.names().for_each(|name| reply.status(name));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(Call { engine, reply, .. }: &mut Call) -> Outcome {
    reply.map(2);
    reply.bulk("running_script");
    match &engine.scripts.run {
        None => reply.null(),
        Some(run) if run.kind == Kind::Script => return Err(run.kind.busy()),
        Some(run) => {
            let args = engine.scripts.libraries.last_call.args();
            reply.map(3);
            [b"name", &args[0], b"command"].iter().for_each(|word| reply.bulk(word));
            reply.bulks([&b"fcall"[..]].into_iter().chain(args).collect::<Vec<_>>());
            reply.bulk("duration_ms");
            reply.integer(run.watch.millis as i64);
        }
    }
    let counts = engine.scripts.counts();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    for (name, count) in [("libraries_count", counts.libraries), ("functions_count", counts.functions)] {
        reply.bulk(name);
        reply.count(count);
    }
    Ok(())
}
