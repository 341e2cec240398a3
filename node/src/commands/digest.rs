//! `PICKET.DIGEST`: the steps by which `cluster-cli` compares replicas with their primary.
//!
//! `ARM token` goes to each node, `MARK token` to the primary, and `RESULT token` to each node again. `ARM` and
//! `RESULT` answer nil until they are ready.

use picket_engine::command::{Call, Command, Family, Flags, Group, Outcome};

use crate::snapshot::digest;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::container("picket.digest", STEPS, "Digests the data, to compare replicas with a primary.")],
};

const STEPS: &[Command] = &[
    Command::server("arm", 3, arm, "Prepares to digest the data as it will be at a mark.").admin(),
    Command::server("mark", 3, mark, "Writes the mark into the log.").admin().with(Flags::WRITE),
    Command::server("result", 3, result, "Returns `slot keys digest` for each slot that has keys.").admin(),
    Command::HELP,
];

fn arm(call: &mut Call) -> Outcome {
    let is_armed = digest::arm(&super::node(call).snapshots, &call.args[0]).map_err(|error| format!("ERR {error}"))?;
    if is_armed {
        call.reply.ok();
    } else {
        call.reply.null();
    }
    Ok(())
}

/// It cannot fail, since it is also replayed by nodes that are not armed.
fn mark(call: &mut Call) -> Outcome {
    digest::mark(&super::node(call).snapshots, call.engine, &call.args[0]);
    call.db().log_command();
    call.reply.ok();
    Ok(())
}

fn result(call: &mut Call) -> Outcome {
    let result = digest::result(&super::node(call).snapshots, &call.args[0]);
    let Some(digests) = result.map_err(|error| format!("ERR {error}"))? else {
        call.reply.null();
        return Ok(());
    };
    call.reply.array(3 * digests.len());
    for (slot, (keys, digest)) in digests {
        call.reply.count(slot.into());
        call.reply.count(keys);
        call.reply.integer(digest.cast_signed());
    }
    Ok(())
}
