//! MONITOR: a line for each command as it starts, those of operators aside.

use std::fmt::Write;

use picket_commands::{Flags, Group, Outcome, Resolved};
use picket_protocol::resp::Args;

use crate::clients::ClientKey;
use crate::engine::Engine;
use crate::engine::call::{Call, Command, Family, Nesting};

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("monitor", 1, monitor, "Shows every command as it runs.")
        .admin()
        .with(Flags::NO_MULTI)],
};

fn monitor(call: &mut Call) -> Outcome {
    if !call.engine.observers.monitors.contains(&call.caller) {
        call.engine.observers.monitors.push(call.caller);
    }
    call.reply.ok();
    Ok(())
}

impl Engine {
    #[cold]
    pub(super) fn feed_monitors(&mut self, client: ClientKey, nesting: Nesting, resolved: Resolved, request: Args) {
        if resolved.command.flags.contains(Flags::ADMIN) {
            return;
        }
        let now = self.keyspace.now();
        let client = &self.clients[client];
        let source = match client.peer.address.as_str() {
            _ if nesting == Nesting::Script => "lua",
            "" => "log",
            address => address,
        };
        let mut line = format!("{}.{:06} [{} {source}]", now / 1000, now % 1000 * 1000, client.db);
        for word in super::shown_words(resolved, request) {
            _ = write!(line, " \"{}\"", word.escape_ascii().to_string().replace("\\'", "'"));
        }
        self.observers.monitors.iter().for_each(|&monitor| self.clients[monitor].send(|pushes| pushes.status(&line)));
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn a_monitor_sees_commands_escaped_and_without_passwords() {
        check(
            r#"m> MONITOR => OK
            SET k "a\r\n"
            m> => 1700000000.000000 [0 log] "SET" "k" "a\r\n"
            AUTH default hunter2
            m> => 1700000000.000000 [0 log] "AUTH" "(redacted)" "(redacted)""#,
        );
    }
}
