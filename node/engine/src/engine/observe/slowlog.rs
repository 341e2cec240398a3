//! SLOWLOG: the latest commands that took long.

use std::collections::VecDeque;

use picket_commands::{Error, Group, Merge, Outcome, Reach, Resolved};
use picket_protocol::resp::{Args, parse_integer};

use crate::clients::Client;
use crate::engine::call::{Call, Command, Family};
use crate::store::keyspace::Keyspace;

pub const FAMILY: Family =
    Family { group: Group::Server, commands: &[Command::container("slowlog", SLOWLOG, "Shows slow commands.")] };

const SLOWLOG: &[Command] = &[
    Command::server("get", -2, get, "Returns the newest entries: 10, a given number, or all for -1.")
        .admin()
        .reach(Reach::EveryShard(Merge::Concatenate)),
    Command::server("len", 2, len, "Returns the number of entries.").admin().reach(Reach::EveryShard(Merge::Sum)),
    Command::server("reset", 2, reset, "Empties the slow log.").admin().reach(Reach::EveryShard(Merge::First)),
    Command::HELP,
];

const MOST_WORDS: usize = 32;
const LONGEST_WORD: usize = 128;

#[derive(Default)]
pub struct SlowLog {
    /// The newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
}

struct Entry {
    id: u64,
    unix_seconds: u64,
    micros: u64,
    words: Vec<Vec<u8>>,
    address: String,
    client_name: String,
}

impl SlowLog {
    pub fn record(&mut self, keyspace: &Keyspace, client: &Client, resolved: Resolved, request: Args, micros: u64) {
        let shorten = |word: &[u8]| match word.split_at_checked(LONGEST_WORD) {
            Some((start, rest @ [_, ..])) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
            _ => word.to_vec(),
        };
        let mut words: Vec<_> = super::shown_words(resolved, request).take(MOST_WORDS).map(shorten).collect();
        if request.len() > MOST_WORDS {
            words[MOST_WORDS - 1] = format!("... ({} more arguments)", request.len() - MOST_WORDS + 1).into();
        }
        let address = client.peer.address.clone();
        let client_name = client.name.clone();
        self.entries.push_front(Entry {
            id: self.next_id,
            unix_seconds: keyspace.now() / 1000,
            micros,
            words,
            address,
            client_name,
        });
        self.entries.truncate(keyspace.settings.slowlog_max_len);
        self.next_id += 1;
    }
}

fn get(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let count = match args.get(0).map(parse_integer) {
        _ if args.len() > 1 => return Err(Error::ARITY),
        None => 10,
        Some(Some(count @ -1..)) => usize::try_from(count).unwrap_or(usize::MAX),
        Some(_) => return Err(Error::new("ERR count should be greater than or equal to -1")),
    };
    let entries = engine.observers.slowlog.entries.iter().take(count);
    reply.array(entries.len());
    for entry in entries {
        reply.array(6);
        [entry.id, entry.unix_seconds, entry.micros].iter().for_each(|&number| reply.integer(number as i64));
        reply.bulks(&entry.words);
        reply.bulk(&entry.address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(call: &mut Call) -> Outcome {
    call.reply.count(call.engine.observers.slowlog.entries.len());
    Ok(())
}

fn reset(call: &mut Call) -> Outcome {
    call.engine.observers.slowlog.entries.clear();
    call.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Fixture;

    #[test]
    fn slow_commands_are_kept_without_their_passwords() {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| (settings.slowlog_threshold_micros, settings.slowlog_max_len) = (0, 2));
        fixture.check(
            r#"PING
            AUTH default hunter2
            SLOWLOG GET 1 => [[1, 1700000000, 1000, ["AUTH", "(redacted)", "(redacted)"], "", ""]]
            SLOWLOG LEN => 2"#,
        );
    }
}
