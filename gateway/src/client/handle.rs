//! The part of a client that other tasks can reach: to describe it, to send it pushes, or to end it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use picket_commands::connection::Library;
use picket_commands::{CommandId, Error};
use picket_protocol::resp::Protocol;
use tokio::sync::Notify;
use tokio::time::Instant;

/// As Redis's hard limit for subscribers.
pub const MOST_PUSHES: usize = 32 << 20;

pub struct Handle {
    pub id: u64,
    pub address: String,
    pub local_address: String,
    pub connected_at: Instant,
    pub details: Mutex<Details>,
    /// Notified when the inbox has something new.
    pub wakeup: Notify,
    inbox: Mutex<Inbox>,
}

/// What CLIENT LIST shows.
#[derive(Default)]
pub struct Details {
    pub name: String,
    pub library: Library,
    pub user: Vec<u8>,
    pub database: usize,
    pub protocol: Protocol,
    /// By topic.
    pub subscriptions: [usize; 3],
    pub queued: Option<usize>,
    /// As CLIENT GETREDIR gives it, if the client tracks.
    pub redirect: Option<u64>,
    pub last_command: Option<(CommandId, Instant)>,
}

#[derive(Default)]
struct Inbox {
    pushes: Vec<u8>,
    ending: Option<Ending>,
    blocking: Blocking,
}

/// From the mildest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Drain,
    Killed,
    /// It has left too many pushes unread.
    Overrun,
}

#[derive(Clone, Default, PartialEq)]
pub enum Blocking {
    #[default]
    No,
    Blocked,
    /// By CLIENT UNBLOCK, with this error in place of a timeout.
    Unblocked(Option<Error>),
}

impl Details {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

impl Handle {
    /// Only the first byte of `push` is made to suit the client's protocol.
    pub fn push(&self, push: &[u8]) {
        let kind = if self.details.lock().protocol == Protocol::Resp3 { b'>' } else { b'*' };
        let mut inbox = self.inbox.lock();
        if inbox.pushes.len() + push.len() > MOST_PUSHES || inbox.ending == Some(Ending::Overrun) {
            *inbox = Inbox { ending: Some(Ending::Overrun), ..Inbox::default() };
        } else {
            inbox.pushes.push(kind);
            inbox.pushes.extend_from_slice(&push[1..]);
        }
        self.wakeup.notify_one();
    }

    pub fn take_pushes(&self) -> Vec<u8> {
        std::mem::take(&mut self.inbox.lock().pushes)
    }

    pub fn end(&self, ending: Ending) {
        let mut inbox = self.inbox.lock();
        inbox.ending = inbox.ending.max(Some(ending));
        self.wakeup.notify_one();
    }

    pub fn ending(&self) -> Option<Ending> {
        self.inbox.lock().ending
    }

    pub fn blocking(&self) -> Blocking {
        self.inbox.lock().blocking.clone()
    }

    /// Returns what it was.
    pub fn set_blocking(&self, blocking: Blocking) -> Blocking {
        std::mem::replace(&mut self.inbox.lock().blocking, blocking)
    }

    /// Says whether it was blocked.
    pub fn unblock(&self, error: Option<Error>) -> bool {
        let mut inbox = self.inbox.lock();
        let is_blocked = inbox.blocking == Blocking::Blocked;
        if is_blocked {
            inbox.blocking = Blocking::Unblocked(error);
            self.wakeup.notify_one();
        }
        is_blocked
    }
}

#[derive(Default)]
pub struct Handles(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    by_id: BTreeMap<u64, Arc<Handle>>,
    last_id: u64,
}

impl Handles {
    pub fn add(&self, address: String, local_address: String) -> Arc<Handle> {
        let mut registry = self.0.lock();
        registry.last_id += 1;
        let handle = Arc::new(Handle {
            id: registry.last_id,
            address,
            local_address,
            connected_at: Instant::now(),
            details: Mutex::new(Details { user: b"default".to_vec(), ..Details::default() }),
            wakeup: Notify::new(),
            inbox: Mutex::default(),
        });
        registry.by_id.insert(handle.id, handle.clone());
        handle
    }

    pub fn remove(&self, id: u64) {
        self.0.lock().by_id.remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Handle>> {
        self.0.lock().by_id.get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Handle>> {
        self.0.lock().by_id.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }
}
