//! EVAL, EVALSHA and SCRIPT.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Keys, Merge, Outcome, Reach};

use super::busy::kill;
use super::cache::{Script, Tenure};
use super::run::{self, Kind, Program};
use crate::engine::call::{Call, Command, Family, ServerHandler};
use crate::store::commands::database::is_flush_mode;

/// A command whose second argument counts the keys of a script.
pub const fn runner(name: &'static str, handler: ServerHandler, summary: &'static str) -> Command {
    Command::server(name, -3, handler, summary).with(Flags::RUNS_COMMANDS.union(Flags::NOSCRIPT)).keys(Keys::Counted(2))
}

pub const fn manager(name: &'static str, arity: i32, handler: ServerHandler, summary: &'static str) -> Command {
    Command::server(name, arity, handler, summary).with(Flags::NOSCRIPT)
}

pub(crate) const FAMILY: Family = Family {
    group: Group::Scripting,
    commands: &[
        runner("eval", |call| eval(call, false), "Runs a Lua script.").with(Flags::MAY_WRITE),
        runner("eval_ro", |call| eval(call, true), "Runs a Lua script that only reads.").with(Flags::READONLY),
        runner("evalsha", |call| evalsha(call, false), "Runs a known script by its SHA-1.").with(Flags::MAY_WRITE),
        runner("evalsha_ro", |call| evalsha(call, true), "Runs a known script that only reads.").with(Flags::READONLY),
        Command::container(
            "script",
            &[
                manager("load", 3, load, "Keeps a script, and returns its SHA-1.")
                    .reach(Reach::EveryShard(Merge::First)),
                manager("exists", -3, exists, "Says which of the scripts are known.")
                    .reach(Reach::EveryShard(Merge::Most)),
                manager("show", 3, show, "Returns a known script.").reach(Reach::EveryShard(Merge::FirstSuccess)),
                manager("flush", -2, flush, "Forgets the scripts.").reach(Reach::EveryShard(Merge::First)),
                manager("kill", 2, |call| kill(call, Kind::Script), "Stops a slow script that has not written.")
                    .with(Flags::WHILE_BUSY)
                    .reach(Reach::EveryNode(Merge::FirstSuccess)),
                manager("debug", 3, debug, "Accepts only NO: there is no debugger."),
                Command::HELP,
            ],
            "Manages this node's scripts.",
        ),
    ],
};

fn eval(call: &mut Call, is_read_only: bool) -> Outcome {
    let key_count = run::key_count(parse::integer(&call.args[1])?, call.args)?;
    let origin = call.client().origin;
    let &Script { code, flags, sha, .. } = call.engine.script(&call.args[0], Tenure::Evaluated, origin)?;
    run::run(call, Program { kind: Kind::Script, name: &sha, code, flags, is_read_only, key_count })
}

fn evalsha(call: &mut Call, is_read_only: bool) -> Outcome {
    if call.args[0].len() != 40 {
        return Err(Error::NO_SCRIPT);
    }
    let key_count = run::key_count(parse::integer(&call.args[1])?, call.args)?;
    let &Script { code, flags, sha, .. } = call.engine.scripts.cache.with_sha(&call.args[0]).ok_or(Error::NO_SCRIPT)?;
    run::run(call, Program { kind: Kind::Script, name: &sha, code, flags, is_read_only, key_count })
}

fn load(Call { engine, caller, args, reply, .. }: &mut Call) -> Outcome {
    let origin = engine.clients[*caller].origin;
    reply.bulk(engine.script(&args[0], Tenure::Loaded, origin)?.sha);
    Ok(())
}

fn exists(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    reply.array(args.len());
    args.for_each(|sha| reply.flag(engine.scripts.cache.with_sha(sha).is_some()));
    Ok(())
}

fn show(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    reply.bulk(&engine.scripts.cache.with_sha(&args[0]).ok_or(Error::NO_SCRIPT)?.body);
    Ok(())
}

fn flush(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    if args.len() > 1 || !args.all(is_flush_mode) {
        return Err(Error::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    engine.scripts.flush();
    reply.ok();
    Ok(())
}

fn debug(call: &mut Call) -> Outcome {
    match &*keyword(&call.args[0]) {
        b"NO" => call.reply.ok(),
        b"YES" | b"SYNC" => return Err(Error::new("ERR Picket has no Lua debugger")),
        _ => return Err(Error::new("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}
