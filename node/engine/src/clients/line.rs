//! The line that describes a connection, in CLIENT LIST and in the ACL log.

use std::fmt::Write;

use picket_commands::connection::Interest;
use picket_commands::routes::ReadFrom;
use picket_commands::{CommandTable, Millis};
use picket_protocol::resp::Protocol;

use super::Client;
use super::pubsub::Topic;

pub fn describe<'a>(clients: impl IntoIterator<Item = &'a Client>, commands: &CommandTable, now: Millis) -> String {
    let mut lines = String::new();
    let seconds_since = |time: u64| now.saturating_sub(time) / 1000;
    for client in clients {
        let input = client.buffered_input;
        let output = client.buffered_output + client.pushes.len();
        let fields: &[(&str, &dyn std::fmt::Display)] = &[
            ("id", &client.id),
            ("addr", &client.peer.address),
            ("laddr", &client.peer.local_address),
            ("fd", &client.peer.fd),
            ("name", &client.name),
            ("age", &seconds_since(client.connected_at)),
            ("idle", &seconds_since(client.active_at)),
            ("flags", &flags(client)),
            ("db", &client.db),
            ("sub", &client.subscription_count(Topic::Channel)),
            ("psub", &client.subscription_count(Topic::Pattern)),
            ("ssub", &client.subscription_count(Topic::Shard)),
            ("multi", &client.transaction.as_ref().map_or(-1, |transaction| transaction.queue.len() as i64)),
            ("watch", &client.watched.keys.len()),
            ("qbuf", &input),
            ("omem", &output),
            ("tot-mem", &(size_of::<Client>() + client.memory.bytes())),
            ("cmd", &client.last_command.map_or("NULL", |id| commands.full_name(id))),
            ("user", &String::from_utf8_lossy(client.user_name())),
            ("redir", &client.redirect_id()),
            ("resp", &if client.protocol() == Protocol::Resp3 { 3 } else { 2 }),
            ("lib-name", &client.library.name),
            ("lib-ver", &client.library.version),
        ];
        for (index, (name, value)) in fields.iter().enumerate() {
            _ = write!(lines, "{name}={value}{}", if index + 1 == fields.len() { '\n' } else { ' ' });
        }
    }
    lines
}

fn flags(client: &Client) -> String {
    let flags = [
        (client.is_subscriber(), 'P'),
        (client.transaction.is_some(), 'x'),
        (client.is_blocked(), 'b'),
        (client.tracker.is_some(), 't'),
        (client.tracker.as_ref().is_some_and(|tracker| tracker.has_lost_redirect), 'R'),
        (client.tracker.as_ref().is_some_and(|tracker| tracker.interest == Interest::Broadcast), 'B'),
        (client.watched.has_changed, 'd'),
        (client.is_closing, 'c'),
        (client.read_from == ReadFrom::AnyCopy, 'r'),
        (client.no_evict, 'e'),
        (client.no_touch, 'T'),
        (client.is_link(), 'G'),
    ];
    let letters: String = flags.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
    if letters.is_empty() { "N".to_owned() } else { letters }
}
