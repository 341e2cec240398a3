//! Commands of Redis for what Picket does not have. Each says so, or truthfully that there is nothing.

use picket_commands::{Error, Group, Outcome, Reach};

use crate::engine::call::{Call, Command, Family};

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::container("module", MODULE, "Picket has no modules."),
        Command::server("failover", -1, failover, "Refused: sentinels do the failovers.").admin(),
        Command::server("lolwut", -1, lolwut, "Draws a fence, and names the version.").fast(),
    ],
};

const MODULE: &[Command] = &[
    Command::server("list", 2, list_modules, "Returns an empty list.").admin().reach(Reach::OneShard),
    Command::server("load", -3, no_modules, "Refused.").admin(),
    Command::server("loadex", -3, no_modules, "Refused.").admin(),
    Command::server("unload", 3, no_modules, "Refused.").admin(),
    Command::HELP,
];

fn list_modules(call: &mut Call) -> Outcome {
    call.reply.array(0);
    Ok(())
}

fn no_modules(_: &mut Call) -> Outcome {
    Err(Error::new("ERR Picket does not support modules"))
}

fn failover(_: &mut Call) -> Outcome {
    Err(Error::new("ERR FAILOVER is not supported: use cluster-cli failover, CLUSTER FAILOVER or SENTINEL FAILOVER"))
}

fn lolwut(call: &mut Call) -> Outcome {
    let fence = [" /\\ ", " || ", "=||=", " || "].map(|picket| picket.repeat(12) + "\n").concat();
    call.reply.verbatim(format!("{fence}Picket ver. {}\n", env!("CARGO_PKG_VERSION")));
    Ok(())
}
