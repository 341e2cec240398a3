//! What is kept for clients: who is connected, and their logins, transactions, waits, subscriptions, tracked keys
//! and sessions.
//!
//! A [`Client`] holds its own part of each, and the module for each holds the index that leads back to it. None of them
//! runs a command.

pub mod acl;
pub(crate) mod blocking;
mod key_index;
pub(crate) mod line;
mod memory;
pub(crate) mod outbox;
pub mod pubsub;
pub mod sessions;
pub(crate) mod tracking;
pub(crate) mod transaction;

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Waker;

use acl::Login;
use blocking::Blocked;
pub use memory::{MemoryAccount, MemoryTotal};
pub use outbox::Messages;
use picket_commands::connection::{Library, ReplyMode};
use picket_commands::routes::ReadFrom;
use picket_commands::{CommandId, Millis};
use picket_protocol::resp::{Protocol, Reply};
use pubsub::Subscriptions;
use pubsub::recent::Feed;
use sessions::Link;
use slab::Slab;
use tracking::Tracker;
use transaction::{Transaction, Watched};

/// A client's place among those connected now. It is used again once the client has left; its `id` is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientKey(usize);

/// One particular client, which may have left.
#[derive(Clone, Copy)]
pub(crate) struct ClientRef {
    pub key: ClientKey,
    pub id: u64,
}

/// Whose commands a client carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    User,
    /// A log, or a primary. They have been admitted once already, and nothing expires under them.
    Upstream,
}

/// What the node knows of a connection.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub address: String,
    pub local_address: String,
    pub fd: i32,
}

#[derive(Default)]
pub struct Client {
    pub id: u64,
    pub origin: Origin,
    pub peer: Peer,
    pub name: String,
    pub library: Library,
    pub db: usize,
    pub read_from: ReadFrom,
    pub no_touch: bool,
    pub no_evict: bool,
    pub reply_mode: ReplyMode,
    pub connected_at: Millis,
    pub active_at: Millis,
    pub last_command: Option<CommandId>,
    /// The bytes that its connection held after the last batch.
    pub buffered_input: usize,
    pub buffered_output: usize,
    pub memory: Arc<MemoryAccount>,
    /// The connection sends what it has, and closes.
    pub is_closing: bool,
    /// Its last batch ended in a hold or a deferred reply.
    pub(crate) is_suspended: bool,
    /// Since when its next command has waited for a failover or a move.
    pub(crate) held_since: Option<Millis>,
    /// It is closing because too many pushes waited.
    pub(crate) is_overrun: bool,
    pub(crate) login: Login,
    pub(crate) subscriptions: Option<Box<Subscriptions>>,
    pub(crate) tracker: Option<Box<Tracker>>,
    pub(crate) transaction: Option<Transaction>,
    pub(crate) watched: Watched,
    pub(crate) blocked: Option<Box<Blocked>>,
    /// Set if it is a gateway's.
    pub(crate) link: Option<Box<Link>>,
    /// Set if it is a gateway's, for one of its subscribers.
    pub(crate) feed: Option<Feed>,
    /// What others sent it since its connection last came by. Its protocol is the client's, unless that is a link.
    pub(crate) pushes: Reply,
    waker: Option<Waker>,
}

impl Client {
    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.link.as_ref().map_or(self.pushes.protocol, |link| link.header.terms.protocol())
    }

    pub fn is_link(&self) -> bool {
        self.link.is_some()
    }

    #[inline]
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions.is_some()
    }

    pub fn is_watching(&self) -> bool {
        !self.watched.keys.is_empty()
    }

    /// Whether it waits for anything: a key, a reply that takes time, or the end of a hold.
    pub fn is_stalled(&self) -> bool {
        self.is_blocked() || self.is_suspended
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    /// Adds to the client's output, and has its connection come for that.
    pub(crate) fn send(&mut self, write: impl FnOnce(&mut Reply)) {
        if self.memory.is_evicted() {
            return;
        }
        if self.pushes.is_empty() {
            self.wake();
        }
        let capacity = self.pushes.memory();
        write(&mut self.pushes);
        if self.pushes.memory() != capacity {
            self.count_memory();
            self.enforce_ceiling();
        }
    }

    /// Like [`send`](Self::send), but a client that would then have more than `limit` of pushes waiting is closed instead.
    #[inline]
    pub(crate) fn push(&mut self, items: usize, encoded: &[u8], limit: usize) {
        self.push_with(items, encoded.len(), limit, |pushes| pushes.raw(encoded));
    }

    /// The same for `len` bytes that `write` adds.
    #[inline]
    fn push_with(&mut self, items: usize, len: usize, limit: usize, write: impl FnOnce(&mut Reply)) {
        if limit != 0 && self.pushes.len() + len > limit {
            self.pushes.take();
            self.is_overrun = true;
            self.close();
        } else if !self.is_closing {
            self.send(|pushes| {
                pushes.push(items);
                write(pushes);
            });
        }
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.wake();
    }

    pub(crate) fn wake(&self) {
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
    }
}

#[derive(Default)]
pub struct Clients {
    slab: Slab<Client>,
    last_id: u64,
    memory: Arc<MemoryTotal>,
    /// How many bytes of messages may wait for one client. Zero for no limit.
    pub(crate) push_limit: usize,
}

impl Clients {
    pub(crate) fn add(&mut self, origin: Origin, peer: Peer, waker: Option<Waker>, now: Millis) -> ClientKey {
        self.last_id += 1;
        let memory = Arc::new(MemoryAccount::new(self.memory.clone()));
        let client = Client {
            id: self.last_id,
            origin,
            peer,
            waker,
            memory,
            connected_at: now,
            active_at: now,
            ..Client::default()
        };
        ClientKey(self.slab.insert(client))
    }

    pub(crate) fn remove(&mut self, key: ClientKey) {
        self.slab.remove(key.0);
    }

    pub fn memory_total(&self) -> Arc<MemoryTotal> {
        self.memory.clone()
    }

    /// Those that are connections of users.
    pub fn iter(&self) -> impl Iterator<Item = (ClientKey, &Client)> {
        self.slab
            .iter()
            .map(|(key, client)| (ClientKey(key), client))
            .filter(|(_, client)| client.origin == Origin::User)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.slab.iter_mut().map(|(_, client)| client).filter(|client| client.origin == Origin::User)
    }

    pub(crate) fn get(&self, client: ClientRef) -> Option<&Client> {
        self.slab.get(client.key.0).filter(|found| found.id == client.id)
    }

    pub fn with_id(&self, id: u64) -> Option<ClientKey> {
        self.iter().find(|(_, client)| client.id == id).map(|(key, _)| key)
    }
}

impl Index<ClientKey> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, key: ClientKey) -> &Client {
        &self.slab[key.0]
    }
}

impl IndexMut<ClientKey> for Clients {
    #[inline]
    fn index_mut(&mut self, key: ClientKey) -> &mut Client {
        &mut self.slab[key.0]
    }
}
