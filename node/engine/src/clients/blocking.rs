//! Which clients wait for which keys, in the order in which they came.

use std::collections::VecDeque;

use picket_commands::connection::ReplyMode;
use picket_commands::{Millis, Resolved};
use picket_protocol::resp::{Args, OwnedArgs, Placeholder, Reply};

use super::key_index::KeyIndex;
use super::{Client, ClientKey, Clients};
use crate::store::keyspace::Wait;

pub(crate) struct Blocked {
    pub wait: Wait,
    pub resolved: Resolved,
    pub request: OwnedArgs,
    /// The client had asked for no reply to it.
    is_silent: bool,
}

#[derive(Default)]
pub struct Blocking {
    waiters: KeyIndex,
    /// Keys with waiters that have changed, each with its database.
    ready: VecDeque<(usize, Vec<u8>)>,
}

impl Client {
    fn wakes_on_loss(&self) -> bool {
        self.blocked.as_ref().is_some_and(|blocked| blocked.wait.wake_on_loss)
    }
}

impl Blocking {
    pub fn key_count(&self) -> usize {
        self.waiters.key_count()
    }

    /// How many of those have a waiter that must hear of their deletion.
    pub fn keys_awaited_for_loss(&self, clients: &Clients) -> usize {
        let waiters = self.waiters.iter().filter(|&(.., client)| clients[client].wakes_on_loss());
        let mut keys: Vec<_> = waiters.map(|(db, key, _)| (db, key)).collect();
        keys.dedup();
        keys.len()
    }

    pub(crate) fn is_awaited_for_loss(&self, clients: &Clients, db: usize, key: &[u8]) -> bool {
        self.waiters.clients(db, key).any(|client| clients[client].wakes_on_loss())
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.waiters.is_empty()
    }

    #[inline]
    pub(crate) fn has_ready_keys(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn next_ready_key(&mut self) -> Option<(usize, Vec<u8>)> {
        self.ready.pop_front()
    }

    /// The waiter for a key of that name, in any database, that so many others stand before.
    pub(crate) fn nth_waiter(&self, key: &[u8], index: usize) -> Option<(usize, ClientKey)> {
        self.waiters.nth(key, index)
    }

    #[inline]
    pub(crate) fn note_change(&mut self, db: usize, key: &[u8]) {
        let is_noted = || self.ready.back().is_some_and(|last| last.0 == db && last.1 == key);
        if self.waiters.clients(db, key).next().is_some() && !is_noted() {
            self.ready.push_back((db, key.to_vec()));
        }
    }

    pub(crate) fn note_change_to_all(&mut self) {
        let mut keys: Vec<_> = self.waiters.iter().map(|(db, key, _)| (db, key)).collect();
        keys.dedup();
        self.ready.extend(keys.into_iter().map(|(db, key)| (db, key.to_vec())));
    }

    pub(crate) fn start(
        &mut self,
        clients: &mut Clients,
        key: ClientKey,
        mut wait: Wait,
        resolved: Resolved,
        request: Args,
    ) {
        let client = &mut clients[key];
        wait.keys.sort_unstable();
        wait.keys.dedup();
        for waited in &wait.keys {
            self.waiters.add(client.db, waited, key);
        }
        let request = wait.retry_as.take().unwrap_or_else(|| OwnedArgs::from(request));
        let is_silent = client.reply_mode != ReplyMode::On;
        client.blocked = Some(Box::new(Blocked { wait, resolved, request, is_silent }));
    }

    pub(crate) fn stop(&mut self, clients: &mut Clients, key: ClientKey, now: Millis) -> Option<Box<Blocked>> {
        let client = &mut clients[key];
        let blocked = client.blocked.take()?;
        client.active_at = now;
        for waited in &blocked.wait.keys {
            self.waiters.remove(client.db, waited, key);
        }
        Some(blocked)
    }

    /// Ends a wait. `place` is among the client's pushes.
    pub(crate) fn answer(
        &mut self,
        clients: &mut Clients,
        key: ClientKey,
        reply: Reply,
        place: Placeholder,
        now: Millis,
    ) {
        let is_silent = self.stop(clients, key, now).is_some_and(|blocked| blocked.is_silent);
        let reply = if is_silent { Reply::default() } else { reply };
        clients[key].send(|pushes| pushes.fill(place, reply));
    }
}
