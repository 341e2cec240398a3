//! Clients that wait for keys. They are served first come, first served, and answered exactly once.
//!
//! A waiter's command simply runs again when one of its keys has changed, before any other client's next command.

use std::collections::VecDeque;

use picket_protocol::resp::{Args, OwnedArgs, Reply};

use crate::admission::Refusal;
use crate::clients::{ClientKey, Origin, ReplyMode};
use crate::command::{Error, Flags, Resolved};
use crate::engine::{Engine, Role};
use crate::key_index::KeyIndex;
use crate::keyspace::{Entry, Wait};

pub(crate) struct Blocked {
    pub wait: Wait,
    resolved: Resolved,
    pub request: OwnedArgs,
    /// The client had asked for no reply to it.
    is_silent: bool,
}

#[derive(Default)]
pub(crate) struct Blocking {
    pub waiters: KeyIndex,
    /// Keys with waiters that have changed, each with its database.
    ready: VecDeque<(usize, Vec<u8>)>,
}

impl Blocking {
    #[inline]
    pub fn has_ready_keys(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub fn note_change(&mut self, db: usize, key: &[u8]) {
        let is_noted = || self.ready.back().is_some_and(|last| last.0 == db && last.1 == key);
        if self.waiters.clients(db, key).next().is_some() && !is_noted() {
            self.ready.push_back((db, key.to_vec()));
        }
    }

    pub fn note_change_to_all(&mut self) {
        let mut keys: Vec<_> = self.waiters.iter().map(|(db, key, _)| (db, key)).collect();
        keys.dedup();
        self.ready.extend(keys.into_iter().map(|(db, key)| (db, key.to_vec())));
    }
}

impl Engine {
    pub fn blocking_key_count(&self) -> usize {
        self.blocking.waiters.key_count()
    }

    /// How many of those have a waiter that must hear of their deletion.
    pub fn keys_awaited_for_loss(&self) -> usize {
        let waiters = self.blocking.waiters.iter().filter(|&(.., client)| self.wakes_on_loss(client));
        let mut keys: Vec<_> = waiters.map(|(db, key, _)| (db, key)).collect();
        keys.dedup();
        keys.len()
    }

    /// For a command that has asked to wait.
    pub(crate) fn start_waiting(&mut self, key: ClientKey, resolved: Resolved, request: Args) {
        let client = &mut self.clients[key];
        let Some(mut wait) = self.db.wait.take().filter(|_| client.origin == Origin::User) else { return };
        wait.keys.sort_unstable();
        wait.keys.dedup();
        wait.keys.iter().for_each(|waited| self.blocking.waiters.add(client.db, waited, key));
        let request = wait.retry_as.take().unwrap_or_else(|| OwnedArgs::from(request));
        client.blocked =
            Some(Box::new(Blocked { wait, resolved, request, is_silent: client.reply_mode != ReplyMode::On }));
        self.note_observers();
    }

    pub(crate) fn stop_waiting(&mut self, key: ClientKey) -> Option<Box<Blocked>> {
        let client = &mut self.clients[key];
        let blocked = client.blocked.take()?;
        client.active_at = self.db.now();
        blocked.wait.keys.iter().for_each(|waited| self.blocking.waiters.remove(client.db, waited, key));
        self.note_observers();
        Some(blocked)
    }

    /// Answers a waiting client with `error`, or as if it had timed out. Says whether it was waiting.
    pub(crate) fn unblock(&mut self, client: ClientKey, error: Option<&Error>) -> bool {
        let Some(blocked) = &self.clients[client].blocked else { return false };
        let mut reply = Reply::new(self.clients[client].protocol());
        match error {
            Some(error) => self.stats.reply_error(&mut reply, &error.text(blocked.resolved.command.name)),
            None => reply.null_array(),
        }
        self.answer(client, reply, usize::MAX);
        true
    }

    /// Ends a wait. The reply goes behind at most `earlier_pushes` bytes of the client's pushes.
    fn answer(&mut self, client: ClientKey, reply: Reply, earlier_pushes: usize) {
        let is_silent = self.stop_waiting(client).is_some_and(|blocked| blocked.is_silent);
        let bytes = if is_silent { Vec::new() } else { reply.bytes };
        self.clients[client].send(|pushes| {
            if pushes.bytes.is_empty() {
                // There may be no room for a copy.
                pushes.bytes = bytes;
            } else {
                let at = earlier_pushes.min(pushes.bytes.len());
                pushes.bytes.splice(at..at, bytes);
            }
        });
    }

    pub(crate) fn serve_waiters(&mut self) {
        let expiry = self.db.changes.expiry;
        self.act_for(Origin::User);
        while let Some((db, key)) = self.blocking.ready.pop_front() {
            let mut passed = 0;
            while let Some((its_db, client)) = self.blocking.waiters.nth(&key, passed) {
                if its_db != db {
                    passed += 1;
                    continue;
                }
                let kind = self.db.in_database(db, |db| db.existing(&key).map(Entry::kind));
                let wait = &self.clients[client].blocked.as_ref().expect("a waiter is blocked").wait;
                let is_due = kind == Some(wait.kind) || wait.wake_on_loss;
                passed += usize::from(!(is_due && self.retry(client)));
                // Nothing is left, and those behind wait for the same.
                if !is_due
                    && kind.is_none()
                    && self.blocking.waiters.clients(db, &key).all(|client| !self.wakes_on_loss(client))
                {
                    break;
                }
            }
        }
        self.db.changes.expiry = expiry;
    }

    fn wakes_on_loss(&self, client: ClientKey) -> bool {
        self.clients[client].blocked.as_ref().is_some_and(|blocked| blocked.wait.wake_on_loss)
    }

    /// Says whether the client was answered. If not, it keeps its place.
    fn retry(&mut self, client: ClientKey) -> bool {
        let blocked = self.clients[client].blocked.take().expect("a waiter is blocked");
        let (mut reply, earlier_pushes) =
            (self.new_reply(self.clients[client].protocol()), self.clients[client].pushes.bytes.len());
        let command = blocked.resolved.command;
        let may_write = || {
            self.may_write_unasked()
                && self.route(client, command.flags, command.keys.of(blocked.request.args())).is_ok()
        };
        let may_run = !self.clients[client].is_closing && (!command.flags.contains(Flags::WRITE) || may_write());
        if may_run {
            self.invoke(client, blocked.resolved, blocked.request.args(), &mut reply);
            // It was counted when it first ran.
            self.stats.commands[blocked.resolved.id.index()].calls -= 1;
        }
        self.clients[client].blocked = Some(blocked);
        let is_answered = may_run && self.db.wait.take().is_none();
        if is_answered {
            // The reply goes before any invalidation that its own command has caused.
            self.answer(client, reply, earlier_pushes);
        }
        is_answered
    }

    /// After a change of users: answers each waiter whose command is no longer allowed.
    pub(crate) fn reauthorize_waiters(&mut self) {
        let waiters = self.clients.iter().filter_map(|(key, client)| Some((key, client.blocked.as_ref()?)));
        let waiters: Vec<_> = waiters.map(|(key, blocked)| (key, blocked.resolved, blocked.request.clone())).collect();
        for (client, resolved, request) in waiters {
            if let Err(error) = self.authorize(client, resolved, request.args()) {
                self.unblock(client, Some(&error));
            }
        }
    }

    /// After a change of role or routes: answers each waiter that can no longer be served here.
    pub(crate) fn reconsider_waiters(&mut self) {
        let waiters: Vec<_> =
            self.clients.iter().filter(|(_, client)| client.is_blocked()).map(|(key, _)| key).collect();
        for client in waiters {
            let blocked = self.clients[client].blocked.as_ref().expect("a waiter is blocked");
            let command = blocked.resolved.command;
            if let Err(Refusal::Error(error)) =
                self.route(client, command.flags, command.keys.of(blocked.request.args()))
            {
                self.unblock(client, Some(&error));
            } else if self.routes.is_none() && self.role == Role::Replica && command.flags.contains(Flags::WRITE) {
                const DEMOTED: &str =
                    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
                self.unblock(client, Some(&Error::new(DEMOTED)));
                self.clients[client].close();
            }
        }
        self.blocking.note_change_to_all();
    }
}
