//! The latest refusals, for ACL LOG.

use std::collections::VecDeque;

use picket_protocol::resp::Reply;

use crate::clients::ClientKey;
use crate::commands::client_line::describe;
use crate::engine::Engine;
use crate::keyspace::Millis;

/// A refusal is counted with one like it that is among so many of the latest, and no older than this.
const GROUPED_ENTRIES: usize = 10;
const GROUPED_MILLIS: Millis = 60_000;
const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

#[derive(Default)]
pub struct Log {
    /// The newest first.
    pub entries: VecDeque<Entry>,
    next_id: u64,
}

pub struct Entry {
    subject: Subject,
    id: u64,
    count: usize,
    client: String,
    created: Millis,
    updated: Millis,
}

#[derive(PartialEq, Eq)]
struct Subject {
    reason: Reason,
    context: &'static str,
    object: Vec<u8>,
    user: Vec<u8>,
}

impl Engine {
    #[cold]
    pub(super) fn record_refusal(&mut self, client: ClientKey, reason: Reason, object: &[u8], user: &[u8]) {
        let context = match self.clients[client].transaction {
            _ if self.script_caller() == Some(client) => "lua",
            None if self.depth == 0 || reason == Reason::Auth => "toplevel",
            _ => "multi",
        };
        let [object, user] = [object, user].map(|text| text[..text.len().min(LONGEST_TEXT)].to_vec());
        let (subject, now) = (Subject { reason, context, object, user }, self.db.now());
        let (client, log) = (describe(self, [client]).trim_end().to_owned(), &mut self.acl.log);
        self.stats.refusals[reason as usize] += 1;
        let is_alike = |entry: &Entry| entry.subject == subject && now.saturating_sub(entry.updated) <= GROUPED_MILLIS;
        let alike = log.entries.iter().take(GROUPED_ENTRIES).position(is_alike);
        let entry = match alike.and_then(|index| log.entries.remove(index)) {
            Some(entry) => Entry { count: entry.count + 1, client, updated: now, ..entry },
            None => {
                log.next_id += 1;
                Entry { subject, id: log.next_id - 1, count: 1, client, created: now, updated: now }
            }
        };
        log.entries.push_front(entry);
        log.entries.truncate(self.db.settings.acllog_max_len);
    }
}

impl Entry {
    pub fn write(&self, now: Millis, reply: &mut Reply) {
        let Subject { reason, context, object, user } = &self.subject;
        reply.map(10);
        reply.bulk("count");
        reply.count(self.count);
        let reason = ["auth", "command", "key", "channel"][*reason as usize];
        ["reason", reason, "context", context].iter().for_each(|word| reply.bulk(word));
        [&b"object"[..], object, b"username", user, b"age-seconds"].iter().for_each(|word| reply.bulk(word));
        reply.double(now.saturating_sub(self.updated) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&self.client);
        for (name, number) in
            [("entry-id", self.id), ("timestamp-created", self.created), ("timestamp-last-updated", self.updated)]
        {
            reply.bulk(name);
            reply.integer(number as i64);
        }
    }
}
