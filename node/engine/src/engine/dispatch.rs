//! Runs a client's requests: each is admitted and invoked in turn.

use picket_commands::parse::keyword;
use picket_commands::{Error, Flags, Millis, Misroute, Outcome, Resolved};
use picket_protocol::resp::{Args, Reply, Requests};

use super::admission::NotAdmitted;
use super::call::{Call, Ending, Nesting, Next, Scope};
use super::handlers::Handler;
use super::lookahead::{Plan, Plans};
use super::{Engine, commands};
use crate::clients::transaction::is_exec;
use crate::clients::{ClientKey, Origin};
use crate::store::keyspace::Context;

/// A batch ends once its replies are this long, so that they are sent before more are made.
pub(super) const ENOUGH_OUTPUT: usize = 256 * 1024;
/// Clients time out after a few seconds. An error before that lets them look for the data elsewhere.
const LONGEST_HOLD: Millis = 2500;
const PRIMARY_DOWN: Error = Error::new("MASTERDOWN The group has no serving primary at the moment");

pub struct Progress {
    pub consumed: usize,
    pub next: Next,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnError {
    GoOn,
    Stop,
}

impl Engine {
    /// Adds the client's pushes to `reply`, and runs as many of the requests as it should.
    pub fn execute(&mut self, client: ClientKey, requests: Requests, reply: &mut Reply) -> Progress {
        if self.clients[client].is_link() {
            return self.execute_bundles(client, requests, reply);
        }
        self.execute_until(OnError::GoOn, client, requests, reply).0
    }

    /// Also returns the error of the last request that was consumed, if it has stopped for that.
    pub(super) fn execute_until(
        &mut self,
        on_error: OnError,
        client: ClientKey,
        requests: Requests,
        reply: &mut Reply,
    ) -> (Progress, Option<Error>) {
        let now = self.keyspace.now();
        let deadline = self.clients[client].blocked.as_ref().and_then(|blocked| blocked.wait.deadline);
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.unblock(client, None);
        }
        self.collect_pushes(client, reply);
        if let Some(next) = self.interruption(client) {
            return (Progress { consumed: 0, next }, None);
        }
        if !requests.is_empty() || self.clients[client].is_suspended {
            self.clients[client].active_at = now;
        }
        let changes_before = self.change_count();
        let (progress, error) = self.run_all(on_error, client, requests, reply);
        self.keyspace.forget_key();
        self.clients[client].is_suspended = matches!(progress.next, Next::Held | Next::Await(_));
        if !matches!(progress.next, Next::Held) {
            self.clients[client].held_since = None;
        }
        if self.clients[client].origin == Origin::User {
            let changes = self.change_count() - changes_before;
            self.reclaimer().sweep_for(changes as usize);
        }
        (progress, error)
    }

    #[inline(always)]
    fn run_all(
        &mut self,
        on_error: OnError,
        client: ClientKey,
        requests: Requests,
        reply: &mut Reply,
    ) -> (Progress, Option<Error>) {
        let mut consumed = 0;
        let mut plans = Plans::new();
        while consumed < requests.len() {
            self.look_ahead(client, requests.within(consumed..requests.len()), &mut plans);
            for plan in &plans {
                let Some(ending) = self.run(client, plan, reply) else {
                    self.availability.held.insert(client);
                    return (Progress { consumed, next: Next::Held }, None);
                };
                consumed += 1;
                let (next, error) = match ending {
                    Ending::Yields(next) => (next, None),
                    Ending::Failed(error) if on_error == OnError::Stop => (Next::Continue, Some(error)),
                    _ if self.is_interrupted(client) || reply.len() >= ENOUGH_OUTPUT => (Next::Continue, None),
                    _ => continue,
                };
                return (Progress { consumed, next: self.interruption(client).unwrap_or(next) }, error);
            }
        }
        (Progress { consumed, next: Next::Continue }, None)
    }

    /// `None` if the request is held or bounced.
    #[inline(always)]
    fn run(&mut self, client: ClientKey, plan: &Plan, reply: &mut Reply) -> Option<Ending> {
        let request = plan.request;
        let start = reply.len();
        if let Some(key) = plan.first_key {
            self.keyspace.know_key(key, plan.key_hash);
        }
        let verdict = match plan.resolved {
            Some(resolved) => self.admit(client, resolved, request).map(|scope| (resolved, scope)),
            None => Err(self.unresolved(request).into()),
        };
        let ending = match verdict {
            Ok((resolved, scope)) => self.run_admitted(client, scope, plan, resolved, reply),
            Err(reason) if self.bounces(client, &reason) => return None,
            Err(NotAdmitted::Error(error)) => self.refuse(client, request, error, reply),
            Err(NotAdmitted::Unavailable) if self.has_waited_long(client) => {
                let error = if self.keyspace.is_cluster() { Misroute::NoPrimary.into() } else { PRIMARY_DOWN };
                self.refuse(client, request, error, reply)
            }
            Err(NotAdmitted::Hold | NotAdmitted::Unavailable) => return None,
        };
        self.propagate_changes();
        self.clients[client].reply_mode.apply(reply, start);
        self.collect_pushes(client, reply);
        Some(ending)
    }

    #[inline(always)]
    fn run_admitted(
        &mut self,
        client: ClientKey,
        scope: Scope,
        plan: &Plan,
        resolved: Resolved,
        reply: &mut Reply,
    ) -> Ending {
        let request = plan.request;
        let start = reply.len();
        if let Some(key) = plan.first_key {
            self.count_key_use(client, key, plan.key_hash);
        }
        if let Some(transaction) = &mut self.clients[client].transaction
            && !resolved.command.flags.contains(Flags::UNQUEUED)
        {
            transaction.push(resolved, request);
            reply.status("QUEUED");
            return Ending::Replied;
        }
        self.clients[client].last_command = Some(resolved.id);
        let ending = self.invoke(client, scope, resolved, request, reply);
        let Ending::Waits(wait) = ending else { return ending };
        reply.truncate(start);
        if self.clients[client].origin == Origin::User {
            self.blocking.start(&mut self.clients, client, *wait, resolved, request);
            self.review_audience();
        }
        Ending::Replied
    }

    /// Runs one admitted command, and logs it if it wrote. Every command comes through here: a client's, a
    /// transaction's, a script's and the log's.
    #[inline(always)]
    pub(super) fn invoke(
        &mut self,
        client: ClientKey,
        scope: Scope,
        resolved: Resolved,
        request: Args,
        reply: &mut Reply,
    ) -> Ending {
        let flags = resolved.command.flags;
        let start = reply.len();
        let was_whole = !reply.has_overflowed();
        let mut context = Context {
            counts_as_use: !self.clients[client].no_touch,
            is_nested: scope.nesting != Nesting::TopLevel,
            ..Context::new(self.clients[client].db, scope.expiry)
        };
        if resolved.command.is_claim() {
            self.keyspace.changes.claims.start_claiming();
        }
        self.touched_data |= flags.intersects(Flags::TOUCHES_DATA);

        let timer = self.start_observing(client, scope.nesting, resolved, request);
        let args = request.from(resolved.name_words as usize);
        let mut next = None;
        let mut outcome = match self.handlers[resolved.id.index()] {
            Handler::Data(handler) => handler(&mut self.keyspace.db(&mut context), args, reply),
            Handler::Server(handler) => {
                let mut call =
                    Call { engine: self, caller: client, args, reply, scope, context: &mut context, next: None };
                let outcome = handler(&mut call);
                next = call.next;
                self.review_audience();
                outcome
            }
            Handler::Help => commands::help(&self.commands, request.at(0), reply),
            Handler::None => Err(Error::ARITY),
        };
        if reply.has_overflowed() && was_whole {
            reply.take_back_overflow(start);
            outcome = outcome.and(self.outcome_without_reply(flags));
        }
        if let Some(timer) = timer.or_else(|| self.observers.late_timer(reply.len().saturating_sub(start))) {
            self.record_time(timer, client, &context, resolved, request);
        }

        let changes = &mut self.keyspace.changes;
        changes.finish_command(&context, request.encoded());
        if flags.contains(Flags::WRITE) {
            changes.claims.finish_write();
        }
        if scope.nesting == Nesting::TopLevel {
            changes.claims.stop_claiming();
        }
        self.stats.commands[resolved.id.index()].calls += 1;
        if let Err(error) = &outcome {
            self.fail(start, resolved, request, error, reply);
        }

        self.deliver_notices(Some(client));
        if self.clients[client].tracker.is_some() {
            self.track_reads(client, scope.nesting, resolved, request);
        }
        if flags.contains(Flags::WRITE) {
            self.reclaimer().tend_garbage();
        }
        match (outcome, context.wait, next) {
            (Err(error), ..) => Ending::Failed(error),
            (_, Some(wait), _) => Ending::Waits(wait),
            (.., Some(next)) => Ending::Yields(next),
            _ => Ending::Replied,
        }
    }

    /// Puts the error in the place of the reply that began at `start`.
    #[cold]
    fn fail(&mut self, start: usize, resolved: Resolved, request: Args, error: &Error, reply: &mut Reply) {
        if matches!(error, Error::NoMemory(_)) && !reply.has_overflowed() {
            // The room that it did get would push keys out.
            reply.take_back_overflow(start);
        }
        reply.truncate(start);
        self.stats.commands[resolved.id.index()].failed += 1;
        self.stats.reply_error(reply, &error.text_for(self.commands.full_name(resolved.id), request));
    }

    /// Answers a request that does not run. That dooms the client's transaction, or ends it if the request is EXEC.
    #[cold]
    pub(super) fn refuse(&mut self, client: ClientKey, request: Args, error: Error, reply: &mut Reply) -> Ending {
        // A web page can make a browser send a request here, whose body would be run as commands.
        if matches!(&*keyword(&request[0]), b"POST" | b"HOST:") {
            self.clients[client].close();
            return Ending::Failed(error);
        }
        let resolved = self.commands.resolve(request);
        if let Some(resolved) = resolved {
            self.stats.commands[resolved.id.index()].rejected += 1;
        }
        let mut text = error.text(resolved.map_or("", |resolved| self.commands.full_name(resolved.id))).into_owned();
        if resolved.is_some_and(is_exec) {
            self.watches.discard(&mut self.clients, client);
            // A cluster client must be able to follow a redirection.
            if !matches!(error, Error::Misrouted(_)) {
                text = format!("EXECABORT Transaction discarded because of: {}", text.trim_start_matches("ERR "));
            }
        } else if let Some(transaction) = &mut self.clients[client].transaction {
            transaction.is_doomed = true;
        }
        self.stats.reply_error(reply, &text);
        Ending::Failed(error)
    }

    #[inline(always)]
    fn is_interrupted(&self, client: ClientKey) -> bool {
        self.clients[client].is_closing || self.clients[client].is_blocked()
    }

    /// What the connection must do in place of running more requests, if anything.
    #[inline]
    fn interruption(&self, client: ClientKey) -> Option<Next> {
        let client = &self.clients[client];
        if client.is_closing {
            return Some(Next::Close);
        }
        client.blocked.as_ref().map(|blocked| Next::Blocked(blocked.wait.deadline))
    }

    /// Of a command that succeeded, but whose reply did not fit in memory.
    #[cold]
    fn outcome_without_reply(&self, flags: Flags) -> Outcome {
        if self.keyspace.replayed_version().is_some() {
            // Nobody reads the replies of a replay.
            Ok(())
        } else if flags.contains(Flags::READONLY) {
            Err(Error::REPLY_TOO_LARGE)
        } else {
            Err(Error::REPLY_LOST)
        }
    }

    #[cold]
    fn has_waited_long(&mut self, client: ClientKey) -> bool {
        let now = self.keyspace.now();
        now.abs_diff(*self.clients[client].held_since.get_or_insert(now)) > LONGEST_HOLD
    }

    #[cold]
    fn unresolved(&self, request: Args) -> Error {
        self.commands.resolve_checked(request).err().unwrap_or(Error::SYNTAX)
    }

    #[inline(always)]
    fn collect_pushes(&mut self, client: ClientKey, reply: &mut Reply) {
        if !self.clients[client].pushes.is_empty() {
            self.take_pushes(client, reply);
        }
    }

    #[cold]
    fn take_pushes(&mut self, client: ClientKey, reply: &mut Reply) {
        let pushes = &mut self.clients[client].pushes;
        reply.take_from(pushes);
        pushes.shrink_to(16 * 1024);
        self.reveal_all_changes();
    }
}
