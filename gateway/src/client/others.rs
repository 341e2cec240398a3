//! The commands about the gateway's other clients.

use std::fmt::{Display, Write};
use std::sync::Arc;

use picket_commands::connection::{self, Class, Selection, Traits};
use picket_commands::{Outcome, Resolved};
use picket_protocol::resp::{Args, Protocol};

use super::Client;
use super::handle::{Blocking, Ending, Handle};

impl Client {
    pub(super) fn client_info(&mut self, command: Resolved) -> Outcome {
        self.describe_self(Some(command));
        let line = self.describe(&self.front.handle);
        self.reply().verbatim(line);
        Ok(())
    }

    pub(super) fn list_clients(&mut self, args: Args) -> Outcome {
        let lines: String = self.selected(&Selection::of_list(args)?).iter().map(|it| self.describe(it)).collect();
        self.reply().verbatim(lines);
        Ok(())
    }

    pub(super) fn kill_clients(&mut self, args: Args) -> Outcome {
        let mut victims = self.selected(&Selection::of_kill(args, self.front.handle.id, |_| true)?);
        victims.retain(|victim| victim.ending() < Some(Ending::Killed));
        victims.iter().for_each(|victim| victim.end(Ending::Killed));
        self.is_closing |= self.front.handle.ending() == Some(Ending::Killed);
        connection::reply_to_kill(args, victims.len(), self.reply())
    }

    pub(super) fn unblock_client(&mut self, args: Args) -> Outcome {
        let (id, error) = connection::unblocking(args)?;
        let was_blocked = self.gateway.handles.get(id).is_some_and(|client| client.unblock(error));
        self.reply().flag(was_blocked);
        Ok(())
    }

    fn selected(&self, selection: &Selection) -> Vec<Arc<Handle>> {
        let mut clients = self.gateway.handles.all();
        clients.retain(|client| {
            let details = client.details.lock();
            selection.includes(&Traits {
                id: client.id,
                class: if details.is_subscriber() { Class::Subscriber } else { Class::Normal },
                address: &client.address,
                local_address: &client.local_address,
                user: &details.user,
                age_seconds: client.connected_at.elapsed().as_secs(),
            })
        });
        clients
    }

    /// A line of CLIENT LIST.
    fn describe(&self, client: &Handle) -> String {
        let is_blocked = client.blocking() != Blocking::No;
        let details = client.details.lock();
        let flags = [
            (details.is_subscriber(), 'P'),
            (details.queued.is_some(), 'x'),
            (is_blocked, 'b'),
            (details.redirect.is_some(), 't'),
        ];
        let flags: String = flags.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
        let [channels, patterns, shard_channels] = details.subscriptions;
        let fields: &[(&str, &dyn Display)] = &[
            ("id", &client.id),
            ("addr", &client.address),
            ("laddr", &client.local_address),
            ("name", &details.name),
            ("age", &client.connected_at.elapsed().as_secs()),
            ("idle", &details.last_command.map_or(client.connected_at, |(_, at)| at).elapsed().as_secs()),
            ("flags", &if flags.is_empty() { "N" } else { &flags }),
            ("db", &details.database),
            ("sub", &channels),
            ("psub", &patterns),
            ("ssub", &shard_channels),
            ("multi", &details.queued.map_or(-1, |count| count as i64)),
            ("cmd", &details.last_command.map_or("NULL", |(id, _)| self.gateway.commands.table.full_name(id))),
            ("user", &String::from_utf8_lossy(&details.user)),
            ("redir", &details.redirect.map_or(-1, u64::cast_signed)),
            ("resp", &if details.protocol == Protocol::Resp3 { 3 } else { 2 }),
            ("lib-name", &details.library.name),
            ("lib-ver", &details.library.version),
        ];
        let mut line = String::new();
        for (index, (name, value)) in fields.iter().enumerate() {
            _ = write!(line, "{name}={value}{}", if index + 1 == fields.len() { '\n' } else { ' ' });
        }
        line
    }
}
