//! The latest refusals, for ACL LOG.

use std::collections::VecDeque;

use picket_commands::Millis;
use picket_protocol::resp::Reply;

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
pub struct Subject {
    reason: Reason,
    context: &'static str,
    object: Vec<u8>,
    user: Vec<u8>,
}

impl Subject {
    /// `context` is `toplevel`, `multi` or `lua`. `object` is the command, the key or the channel.
    pub fn new(reason: Reason, context: &'static str, object: &[u8], user: &[u8]) -> Self {
        let [object, user] = [object, user].map(|text| text[..text.len().min(LONGEST_TEXT)].to_vec());
        Self { reason, context, object, user }
    }
}

impl Log {
    /// `client` is its line of CLIENT LIST.
    pub fn record(&mut self, subject: Subject, client: String, now: Millis, max_len: usize) {
        let is_alike = |entry: &Entry| entry.subject == subject && now.saturating_sub(entry.updated) <= GROUPED_MILLIS;
        let alike = self.entries.iter().take(GROUPED_ENTRIES).position(is_alike);
        let entry = match alike.and_then(|index| self.entries.remove(index)) {
            Some(entry) => Entry { count: entry.count + 1, client, updated: now, ..entry },
            None => {
                self.next_id += 1;
                Entry { subject, id: self.next_id - 1, count: 1, client, created: now, updated: now }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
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
