//! MONITOR: a line for each command as it starts, those of operators aside.

use std::fmt::Write;

use picket_protocol::resp::Args;

use crate::clients::ClientKey;
use crate::command::{Call, Command, Family, Flags, Group, Outcome, Resolved};
use crate::engine::Engine;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("monitor", 1, monitor, "Shows every command as it runs.")
        .admin()
        .with(Flags::NO_MULTI)],
};

fn monitor(call: &mut Call) -> Outcome {
    if !call.engine.is_monitor(call.caller) {
        call.engine.observers.monitors.push(call.caller);
    }
    call.reply.ok();
    Ok(())
}

impl Engine {
    pub fn is_monitor(&self, client: ClientKey) -> bool {
        self.observers.monitors.contains(&client)
    }

    #[cold]
    pub(super) fn feed_monitors(&mut self, client: ClientKey, resolved: Resolved, request: Args) {
        if resolved.command.flags.contains(Flags::ADMIN) {
            return;
        }
        let (now, is_script, client) = (self.db.now(), self.script_caller() == Some(client), &self.clients[client]);
        let source = match client.peer.address.as_str() {
            _ if is_script => "lua",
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
