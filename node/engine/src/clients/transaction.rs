//! A client's queued commands, and the keys that it watches.

use picket_commands::{Flags, Resolved};
use picket_protocol::resp::{Args, OwnedArgs};

use super::key_index::KeyIndex;
use super::{Client, ClientKey, Clients};
use crate::store::keyspace::{Expiry, Keyspace};

#[derive(Default)]
pub(crate) struct Transaction {
    pub queue: Vec<(Resolved, OwnedArgs)>,
    /// The memory that the queue takes.
    pub bytes: usize,
    /// Of all its commands together.
    pub flags: Flags,
    /// A command was refused while queueing.
    pub is_doomed: bool,
}

#[derive(Default)]
pub(crate) struct Watched {
    pub keys: Vec<WatchedKey>,
    /// The memory that they take, here and among the watchers.
    pub bytes: usize,
    pub has_changed: bool,
}

pub(crate) struct WatchedKey {
    db: usize,
    key: Vec<u8>,
    existed: bool,
}

impl Transaction {
    pub fn push(&mut self, resolved: Resolved, request: Args) {
        let command = resolved.command;
        self.flags |= command.flags;
        if command.keys.first(request).is_none() && command.flags.intersects(Flags::TOUCHES_DATA) {
            self.flags |= Flags::ANY_SLOT;
        }
        let request = OwnedArgs::from(request);
        self.bytes += size_of::<(Resolved, OwnedArgs)>() + request.memory();
        self.queue.push((resolved, request));
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.queue.iter().flat_map(|(resolved, request)| resolved.command.keys.of(request.args()))
    }

    /// If so, whatever it writes is a claim: a read beside a write, as in GET then SET, can hand something out.
    pub fn reads_or_claims(&self) -> bool {
        self.flags.intersects(Flags::READONLY | Flags::RUNS_COMMANDS)
            || self.queue.iter().any(|(resolved, _)| resolved.command.is_claim())
    }
}

pub(crate) fn is_exec(resolved: Resolved) -> bool {
    resolved.command.name == "exec"
}

/// Who watches which keys.
#[derive(Default)]
pub struct Watches(KeyIndex);

impl Watches {
    pub fn key_count(&self) -> usize {
        self.0.key_count()
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn add(&mut self, clients: &mut Clients, client: ClientKey, key: &[u8], existed: bool) {
        let Client { db, watched, .. } = &mut clients[client];
        if !self.0.clients(*db, key).any(|watcher| watcher == client) {
            self.0.add(*db, key, client);
            watched.keys.push(WatchedKey { db: *db, key: key.to_vec(), existed });
            watched.bytes += 2 * (size_of::<WatchedKey>() + key.len());
        }
    }

    /// Forgets the client's watched keys, and its transaction.
    pub(crate) fn discard(&mut self, clients: &mut Clients, client: ClientKey) {
        clients[client].transaction = None;
        for watched in std::mem::take(&mut clients[client].watched).keys {
            self.0.remove(watched.db, &watched.key, client);
        }
    }

    pub(crate) fn note_change(&self, clients: &mut Clients, db: usize, key: &[u8]) {
        for client in self.0.clients(db, key) {
            clients[client].watched.has_changed = true;
        }
    }
}

impl Watched {
    /// Finds the changes that come with no notice: keys that expired unseen, were flushed or were swapped.
    pub fn check(&mut self, keyspace: &mut Keyspace, expiry: Expiry, swapped: Option<[usize; 2]>) {
        for WatchedKey { db, key, existed } in &self.keys {
            let exists = keyspace.visit(*db, expiry, |db| db.existing(key).is_some());
            self.has_changed |= exists != *existed || exists && swapped.is_some_and(|pair| pair.contains(db));
        }
    }
}
