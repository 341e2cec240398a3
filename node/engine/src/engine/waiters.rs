//! Serves the clients that wait for keys: first come, first served, and each exactly once.
//!
//! A waiter's command simply runs again when one of its keys has changed, before any other client's next command.

use picket_commands::routes::Verdict;
use picket_commands::{Error, Flags};
use picket_protocol::gateway::Bounce;
use picket_protocol::resp::Reply;

use super::bundles::is_redirection;
use super::call::{Ending, Nesting, Scope};
use super::{Engine, Role};
use crate::clients::blocking::Blocked;
use crate::clients::{ClientKey, Origin};
use crate::store::keyspace::Entry;

const DEMOTED: Error =
    Error::new("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

impl Engine {
    /// Answers a waiting client with `error`, or as if it had timed out. Says whether it was waiting.
    pub(crate) fn unblock(&mut self, client: ClientKey, error: Option<&Error>) -> bool {
        let Some(blocked) = &self.clients[client].blocked else { return false };
        let mut reply = Reply::new(self.clients[client].protocol());
        match error {
            Some(error) if self.clients[client].is_link() && (is_redirection(error) || *error == DEMOTED) => {
                reply.raw(&Bounce::NotHere.line());
            }
            Some(error) => self.stats.reply_error(&mut reply, &error.text(blocked.resolved.command.name)),
            None => reply.null_array(),
        }
        let place = self.clients[client].pushes.placeholder();
        self.blocking.answer(&mut self.clients, client, reply, place, self.keyspace.now());
        true
    }

    pub(super) fn serve_waiters(&mut self) {
        let scope = Scope::top_level(self.expiry_for(Origin::User));
        while let Some((database, key)) = self.blocking.next_ready_key() {
            let mut passed = 0;
            while let Some((its_database, client)) = self.blocking.nth_waiter(&key, passed) {
                if its_database != database {
                    passed += 1;
                    continue;
                }
                let kind = self.keyspace.visit(database, scope.expiry, |db| db.existing(&key).map(Entry::kind));
                let wait = &self.blocked(client).wait;
                let is_due = kind == Some(wait.kind) || wait.wake_on_loss;
                let is_answered = is_due && self.retry(client, scope);
                if !is_answered {
                    passed += 1;
                }
                // Nothing is left, and those behind wait for the same.
                if !is_due && kind.is_none() && !self.blocking.is_awaited_for_loss(&self.clients, database, &key) {
                    break;
                }
            }
        }
    }

    /// Says whether the client was answered. If not, it keeps its place.
    fn retry(&mut self, client: ClientKey, scope: Scope) -> bool {
        let is_write = self.blocked(client).resolved.command.flags.contains(Flags::WRITE);
        let may_write = || self.may_write_unasked() && self.route_waiter(client) == Verdict::Serve;
        if self.clients[client].is_closing || is_write && !may_write() {
            return false;
        }
        let mut reply = self.new_reply(self.clients[client].protocol());
        // The reply goes before any invalidation that its own command causes.
        let place = self.clients[client].pushes.placeholder();
        let blocked = self.clients[client].blocked.take().expect("a waiter is blocked");
        let writes_before = self.keyspace.changes.writes;
        let ending = self.invoke(client, scope, blocked.resolved, blocked.request.args(), &mut reply);
        // It was counted when it first ran.
        self.stats.commands[blocked.resolved.id.index()].calls -= 1;
        self.clients[client].blocked = Some(blocked);
        if let Ending::Waits(_) = ending {
            self.clients[client].pushes.fill(place, Reply::default());
            return false;
        }
        if self.clients[client].is_link() && self.keyspace.changes.writes != writes_before {
            self.keep_late_reply(client, &reply);
        }
        self.blocking.answer(&mut self.clients, client, reply, place, self.keyspace.now());
        true
    }

    /// After a change of users: answers each waiter whose command is no longer allowed.
    pub(super) fn reauthorize_waiters(&mut self) {
        for client in self.waiters() {
            let Blocked { resolved, request, .. } = self.blocked(client);
            let resolved = *resolved;
            let request = request.clone();
            if let Err(error) = self.authorize(client, Nesting::TopLevel, resolved, request.args()) {
                self.unblock(client, Some(&error));
            }
        }
    }

    /// After a change of role or routes: answers each waiter that can no longer be served here.
    pub(super) fn reconsider_waiters(&mut self) {
        let is_demoted = !self.keyspace.is_cluster() && self.role() == Role::Replica;
        for client in self.waiters() {
            if let Verdict::Refuse(misroute) = self.route_waiter(client) {
                self.unblock(client, Some(&misroute.into()));
            } else if is_demoted && self.blocked(client).resolved.command.flags.contains(Flags::WRITE) {
                self.unblock(client, Some(&DEMOTED));
                self.clients[client].close();
            }
        }
        self.blocking.note_change_to_all();
    }

    fn waiters(&self) -> Vec<ClientKey> {
        self.clients.iter().filter(|(_, client)| client.is_blocked()).map(|(key, _)| key).collect()
    }

    fn blocked(&self, waiter: ClientKey) -> &Blocked {
        self.clients[waiter].blocked.as_ref().expect("a waiter is blocked")
    }

    fn route_waiter(&self, waiter: ClientKey) -> Verdict {
        let Blocked { resolved, request, .. } = self.blocked(waiter);
        self.route(waiter, resolved.command.flags, resolved.command.keys.of(request.args()))
    }
}
