//! Runs a client's requests: each is admitted and invoked in turn.

use std::any::Any;
use std::pin::Pin;

use picket_protocol::resp::{Args, Reply, Requests};

use crate::admission::Refusal;
use crate::clients::{Client, ClientKey, Origin};
use crate::command::parse::keyword;
use crate::command::{Call, CommandId, Error, Flags, Handler, Outcome, Resolved};
use crate::commands;
use crate::engine::Engine;
use crate::keyspace::Millis;
use crate::lookahead::{Plan, Plans};

/// A batch ends once its replies are this long, so that they are sent before more are made.
const ENOUGH_OUTPUT: usize = 256 * 1024;
/// Clients time out after a few seconds. An error before that lets them look for the data elsewhere.
const LONGEST_HOLD: Millis = 2500;
const CLUSTER_DOWN: Error = Error::new("CLUSTERDOWN The shard has no serving primary at the moment");
const PRIMARY_DOWN: Error = Error::new("MASTERDOWN The group has no serving primary at the moment");

pub type Deferred = Pin<Box<dyn Future<Output = Reply> + Send>>;

/// What a connection must do once it has sent the replies so far.
pub enum Next {
    Continue,
    /// Call again when woken, or at the deadline.
    Blocked(Option<Millis>),
    /// The first request that was not consumed cannot run yet. Call again when woken, or soon.
    Held,
    /// Send what this yields, then continue.
    Await(Deferred),
    /// See [`Call::hand_over`].
    HandOver(Box<dyn Any + Send>),
    Close,
}

pub struct Progress {
    pub consumed: usize,
    pub next: Next,
}

impl Engine {
    /// Adds the client's pushes to `reply`, and runs as many of the requests as it should.
    pub fn execute(&mut self, client: ClientKey, requests: Requests, reply: &mut Reply) -> Progress {
        let deadline = self.clients[client].blocked.as_ref().map(|blocked| blocked.wait.deadline);
        if deadline.flatten().is_some_and(|deadline| deadline <= self.db.now()) {
            self.unblock(client, None);
        }
        self.collect_pushes(client, reply);
        if self.is_interrupted(client) {
            return Progress { consumed: 0, next: self.what_next(client) };
        }
        if !requests.is_empty() || self.clients[client].is_suspended {
            self.clients[client].active_at = self.db.now();
        }
        self.act_for(self.clients[client].origin);
        let changes_before = self.change_count();
        let progress = self.run_all(client, requests, reply);
        self.db.forget_key();
        self.clients[client].is_suspended = matches!(progress.next, Next::Held | Next::Await(_));
        if !matches!(progress.next, Next::Held) {
            self.clients[client].held_since = None;
        }
        self.act_for(Origin::User);
        self.db.freeze_access(false);
        if self.clients[client].origin == Origin::User {
            self.sweep_for((self.change_count() - changes_before) as usize);
        }
        progress
    }

    fn run_all(&mut self, client: ClientKey, requests: Requests, reply: &mut Reply) -> Progress {
        let (mut consumed, mut plans) = (0, Plans::new());
        while consumed < requests.len() {
            self.look_ahead(client, requests.within(consumed..requests.len()), &mut plans);
            for plan in &plans {
                if !self.run(client, plan, reply) {
                    self.held.insert(client);
                    return Progress { consumed, next: Next::Held };
                }
                consumed += 1;
                if self.is_interrupted(client) || reply.bytes.len() >= ENOUGH_OUTPUT {
                    return Progress { consumed, next: self.what_next(client) };
                }
            }
        }
        Progress { consumed, next: Next::Continue }
    }

    /// Says whether the request was consumed, and not held.
    #[inline(always)]
    fn run(&mut self, client: ClientKey, plan: &Plan, reply: &mut Reply) -> bool {
        let (request, start) = (plan.request, reply.bytes.len());
        if let Some(key) = plan.first_key {
            self.db.know_key(key, plan.key_hash);
        }
        let verdict = match plan.resolved {
            Some(resolved) => self.admit(client, resolved, request).map(|()| resolved),
            None => Err(self.unresolved(request).into()),
        };
        match verdict {
            Ok(resolved) => self.run_admitted(client, plan, resolved, reply),
            Err(Refusal::Error(error)) => self.refuse(client, request, &error, reply),
            Err(Refusal::Unavailable) if self.has_waited_long(client) => {
                let error = if self.db.is_cluster() { CLUSTER_DOWN } else { PRIMARY_DOWN };
                self.refuse(client, request, &error, reply);
            }
            Err(Refusal::Hold | Refusal::Unavailable) => return false,
        }
        self.propagate_changes();
        self.clients[client].apply_reply_mode(reply, start);
        self.collect_pushes(client, reply);
        true
    }

    #[inline(always)]
    fn run_admitted(&mut self, client: ClientKey, plan: &Plan, resolved: Resolved, reply: &mut Reply) {
        let (request, start) = (plan.request, reply.bytes.len());
        if let Some(key) = plan.first_key
            && self.stats.hot_keys.is_due(self.db.now())
        {
            let client = &self.clients[client];
            let key = (client.origin == Origin::User).then_some((client.db, key, plan.key_hash.hash));
            self.stats.hot_keys.sample(self.db.now(), key, &mut self.db.rng);
        }
        if self.queue_in_transaction(client, resolved, request) {
            return reply.status("QUEUED");
        }
        self.clients[client].last_command = Some(resolved.id);
        self.invoke(client, resolved, request, reply);
        if !matches!(resolved.command.handler, Handler::Data(_)) {
            // It may have begun or ended a pause.
            self.act_for(self.clients[client].origin);
        }
        if self.db.wait.is_some() {
            reply.bytes.truncate(start);
            self.start_waiting(client, resolved, request);
        }
    }

    /// Runs one admitted command, and logs it if it wrote. Every command comes through here: a client's, a
    /// transaction's, a script's and the log's. Says whether it succeeded; if not, its reply is the error.
    #[inline(always)]
    pub(crate) fn invoke(&mut self, client: ClientKey, resolved: Resolved, request: Args, reply: &mut Reply) -> bool {
        let (command, start) = (resolved.command, reply.bytes.len());
        self.db.freeze_access(self.clients[client].no_touch);
        let changes = &mut self.db.changes;
        let outer = std::mem::take(&mut changes.command);
        changes.db = self.clients[client].db;
        if command.is_claim() {
            changes.claims.start_claiming();
        }
        self.touched_data |= command.flags.intersects(Flags::TOUCHES_DATA);

        let args = request.from(resolved.name_words as usize);
        let was_whole = !reply.has_overflowed();
        let timer = self.start_observing(client, resolved, request);
        self.depth += 1;
        let mut outcome = match command.handler {
            Handler::Data(handler) => handler(&mut self.db, args, reply),
            Handler::Server(handler) => handler(&mut Call { engine: self, caller: client, args, reply }),
            Handler::Help => commands::help(&self.commands, request.at(0), reply),
            Handler::None => Err(Error::ARITY),
        };
        self.depth -= 1;
        if reply.has_overflowed() && was_whole {
            reply.take_back_overflow(start);
            outcome = outcome.and(self.outcome_without_reply(command.flags));
        }
        self.finish_observing(timer, client, resolved, request, reply.bytes.len().saturating_sub(start));

        let changes = &mut self.db.changes;
        if changes.command.wrote && !changes.command.logged {
            changes.journal.append(changes.db, request.encoded());
            changes.journal.checksum.add(changes.command.results);
        }
        changes.command = outer;
        if command.flags.contains(Flags::WRITE) {
            changes.claims.finish_write();
        }
        if self.depth > 0 {
            self.db.wait = None;
        } else {
            changes.claims.stop_claiming();
        }
        self.stats.commands[resolved.id.index()].calls += 1;
        let outcome = outcome.map_err(|error| {
            reply.bytes.truncate(start);
            self.fail(client, resolved.id, request, error, reply);
        });
        if self.clients[client].tracker.is_some() {
            self.track(client, resolved, request);
        }
        self.notify_observers();
        if command.flags.contains(Flags::WRITE) {
            self.tend_garbage();
        }
        outcome.is_ok()
    }

    /// Of a command that succeeded, but whose reply did not fit in memory.
    #[cold]
    fn outcome_without_reply(&self, flags: Flags) -> Outcome {
        if self.db.replayed_version().is_some() {
            // Nobody reads the replies of a replay.
            Ok(())
        } else if flags.contains(Flags::READONLY) {
            Err(Error::REPLY_TOO_LARGE)
        } else {
            Err(Error::REPLY_LOST)
        }
    }

    #[cold]
    fn fail(&mut self, client: ClientKey, command: CommandId, request: Args, error: Error, reply: &mut Reply) {
        self.stats.commands[command.index()].failed += 1;
        let text = error.text_for(self.commands.full_name(command), request);
        self.note_error_reply(client, &text);
        self.stats.reply_error(reply, &text);
    }

    #[cold]
    fn has_waited_long(&mut self, client: ClientKey) -> bool {
        let now = self.db.now();
        now.abs_diff(*self.clients[client].held_since.get_or_insert(now)) > LONGEST_HOLD
    }

    #[cold]
    fn unresolved(&self, request: Args) -> Error {
        self.commands.resolve_checked(request).err().unwrap_or(Error::SYNTAX)
    }

    #[cold]
    pub(crate) fn refuse(&mut self, client: ClientKey, request: Args, error: &Error, reply: &mut Reply) {
        // A web page can make a browser send a request here, whose body would be run as commands.
        if matches!(&*keyword(&request[0]), b"POST" | b"HOST:") {
            return self.clients[client].close();
        }
        let resolved = self.commands.resolve(request);
        if let Some(resolved) = resolved {
            self.stats.commands[resolved.id.index()].rejected += 1;
        }
        let text = error.text(resolved.map_or("", |resolved| self.commands.full_name(resolved.id))).into_owned();
        let text = self.refuse_in_transaction(client, resolved, text);
        self.note_error_reply(client, &text);
        self.stats.reply_error(reply, &text);
    }

    #[inline(always)]
    fn is_interrupted(&self, client: ClientKey) -> bool {
        self.clients[client].is_closing || self.clients[client].is_blocked() || self.next.is_some()
    }

    fn what_next(&mut self, client: ClientKey) -> Next {
        match &self.clients[client] {
            client if client.is_closing => {
                self.next = None;
                Next::Close
            }
            Client { blocked: Some(blocked), .. } => Next::Blocked(blocked.wait.deadline),
            _ => self.next.take().unwrap_or(Next::Continue),
        }
    }

    #[inline(always)]
    fn collect_pushes(&mut self, client: ClientKey, reply: &mut Reply) {
        if !self.clients[client].pushes.bytes.is_empty() {
            self.take_pushes(client, reply);
        }
    }

    /// A push may tell of any change, so it leaves only under the same conditions as the replies to those changes.
    #[cold]
    fn take_pushes(&mut self, client: ClientKey, reply: &mut Reply) {
        let pushes = &mut self.clients[client].pushes.bytes;
        if reply.bytes.is_empty() {
            std::mem::swap(&mut reply.bytes, pushes)
        } else {
            reply.bytes.append(pushes)
        }
        pushes.shrink_to(16 * 1024);
        self.touched_data = true;
        self.db.changes.claims.see_all();
    }
}
