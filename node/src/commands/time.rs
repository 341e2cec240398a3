//! TIME.

use std::time::SystemTime;

use picket_engine::command::{Call, Command, Family, Group, Outcome};

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("time", 1, time, "Returns the node's time in seconds and microseconds.").fast()],
};

fn time(call: &mut Call) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    call.reply.array(2);
    call.reply.bulk_integer(now.as_secs());
    call.reply.bulk_integer(now.subsec_micros());
    Ok(())
}
