//! DEBUG, for tests. It is off unless `enable-debug-command` allows it.

use std::net::SocketAddr;
use std::time::Duration;

use picket_engine::command::{Call, Command, Error, Family, Group, Outcome, parse};

use super::snapshot::{loaded_node, outcome_of};
use crate::config::Audience;
use crate::snapshot;

pub const FAMILY: Family =
    Family { group: Group::Server, commands: &[Command::container("debug", DEBUG, "Tools for testing a node.")] };

const DEBUG: &[Command] = &[
    Command::server("digest", 2, digest, "Returns a digest of all the data.").admin(),
    Command::server("digest-value", -2, digest_value, "Returns a digest of each key's value.").admin(),
    Command::server("reload", -2, reload, "Takes all the data through its RDB form.").admin(),
    Command::server("sleep", 3, sleep, "Holds the engine for some seconds.").admin(),
    Command::HELP,
];

/// Each subcommand asks this first.
fn check_allowed(call: &mut Call) -> Outcome {
    let address = call.client().peer.address.parse::<SocketAddr>();
    match super::node(call).shard.config.get().enable_debug_command {
        Audience::Everyone => Ok(()),
        Audience::Loopback if address.is_ok_and(|address| address.ip().to_canonical().is_loopback()) => Ok(()),
        _ => Err(Error::new(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run it from \
             a local connection, otherwise you need to set this option in the configuration file, and then restart the \
             server.",
        )),
    }
}

fn digest(call: &mut Call) -> Outcome {
    check_allowed(call)?;
    call.reply.status(format!("{:040x}", call.engine.keyspace.digest()));
    Ok(())
}

fn digest_value(call: &mut Call) -> Outcome {
    check_allowed(call)?;
    call.reply.array(call.args.len());
    for key in call.args {
        let digest = call.db().existing(key).map_or(0, |entry| entry.value_digest());
        call.reply.status(format!("{digest:040x}"));
    }
    Ok(())
}

fn sleep(call: &mut Call) -> Outcome {
    check_allowed(call)?;
    std::thread::sleep(Duration::try_from_secs_f64(parse::float(&call.args[0])?).map_err(|_| Error::NOT_FLOAT)?);
    call.reply.ok();
    Ok(())
}

/// Takes all the data through its RDB form, in memory and in one step.
fn reload(call: &mut Call) -> Outcome {
    check_allowed(call)?;
    if call.args.clone().any(|option| option.eq_ignore_ascii_case(b"nosave")) {
        return Err(Error::new("ERR DEBUG RELOAD loads no file, so it does not take NOSAVE"));
    }
    if !call.can_wait() {
        return Err(Error::new("ERR DEBUG RELOAD is not allowed inside a transaction"));
    }
    let node = loaded_node(call)?;
    let snapshots = node.snapshots.clone();
    call.defer(|reply| outcome_of(node.shard.off_thread(move |_| snapshot::reload(&snapshots)), reply));
    Ok(())
}
