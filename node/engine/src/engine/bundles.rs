//! Runs the [bundles](picket_protocol::gateway) on a gateway's link, each exactly once.
//!
//! A gateway sends a bundle again whenever its link broke before all the replies came. What was
//! [kept](crate::clients::sessions) of it is then the answer, and only the requests after that run. Those, and bundles of
//! which nothing was kept, have not written in this log, so it is as if they had arrived late.

use picket_commands::{Error, Misroute, Outcome, Resolved};
use picket_protocol::gateway::{Bounce, Header, SessionId, Terms};
use picket_protocol::resp::{Args, OwnedArgs, Reply, Requests, encode_command};

use super::Engine;
use super::admission::NotAdmitted;
use super::call::{Next, SMALL_WORK};
use super::dispatch::{ENOUGH_OUTPUT, OnError, Progress};
use crate::clients::ClientKey;
use crate::clients::sessions::{FORGET, Link, Replies, encode_keep};
use crate::clients::transaction::Transaction;

/// A bundle is bounced once its replies are this long, which bounds what a gateway holds for a client that is slow.
const LONGEST_REPLIES: usize = 1 << 20;
/// Of one bundle, and of all sessions together.
const MOST_KEPT: usize = 16 << 20;
const MOST_KEPT_IN_ALL: usize = 64 << 20;
/// Replies this short are kept even beyond that. They are as a rule shorter than their requests.
const ALWAYS_KEPT: usize = 4096;
/// Replies that are kept are also in the journal, the record and the backlog.
const COPIES_OF_KEPT: usize = 4;
/// The other copies hear what has been released with the link's next write, or at once if it is this much.
const RELEASE_LOGGED_AT: usize = 64 * 1024;

const NOT_KEPT: &[u8] = b"-UNCERTAIN the command ran, but its reply was too large to be kept through a failover\r\n";

/// The replies to keep with this batch's record, by the number of their bundle.
type ToKeep = Vec<(u64, Replies)>;

impl Engine {
    pub(super) fn execute_bundles(&mut self, client: ClientKey, requests: Requests, reply: &mut Reply) -> Progress {
        let mut progress = self.execute_until(OnError::GoOn, client, requests.within(0..0), reply).0;
        let mut to_keep = ToKeep::new();
        while matches!(progress.next, Next::Continue) && progress.consumed < requests.len() {
            let step = self.step(client, requests.within(progress.consumed..requests.len()), reply, &mut to_keep);
            progress = Progress { consumed: progress.consumed + step.consumed, next: step.next };
            if reply.len() >= ENOUGH_OUTPUT {
                break;
            }
        }
        let link = self.link(client);
        let has_news = link.is_unlogged || link.released_bytes >= RELEASE_LOGGED_AT;
        if !to_keep.is_empty() || has_news && self.may_log_sessions() {
            self.keep(client, to_keep);
        }
        if self.link(client).header.terms.contains(Terms::ENDS_SESSION) && self.may_log_sessions() {
            let session = self.link(client).session;
            self.forget_sessions(&[session]);
            self.link(client).header.terms.remove(Terms::ENDS_SESSION);
        }
        progress
    }

    /// Takes a header, or some requests of the present bundle.
    fn step(&mut self, client: ClientKey, requests: Requests, reply: &mut Reply, to_keep: &mut ToKeep) -> Progress {
        let link = self.link(client);
        if link.left == 0 {
            return Progress { consumed: 1, next: self.begin_bundle(client, requests.at(0), reply) };
        }
        let arrived = link.left.min(requests.len());
        let consumed = if link.answered > 0 {
            let skipped = link.answered.min(arrived);
            link.answered -= skipped;
            skipped
        } else if let Some(error) = &link.refusal {
            (0..arrived).for_each(|_| reply.error(error.text("").as_bytes()));
            arrived
        } else if let Some(bounce) = self.obstacle(client) {
            self.bounce(client, bounce, reply);
            0
        } else {
            return self.run_in_bundle(client, requests.within(0..arrived), reply, to_keep);
        };
        self.link(client).left -= consumed;
        Progress { consumed, next: Next::Continue }
    }

    fn begin_bundle(&mut self, client: ClientKey, request: Args, reply: &mut Reply) -> Next {
        let Some(header) = Header::parse(request) else {
            reply.error("ERR Protocol error: expected PICKET.BUNDLE");
            return Next::Close;
        };
        let session = self.link(client).session;
        let released_bytes = self.sessions.release(session, header.first_unanswered);
        let mut answered = 0;
        if let Some(kept) = self.sessions.kept(session, header.number) {
            reply.raw(&kept.bytes);
            answered = kept.count;
            // The record that holds them may not be safe yet.
            self.reveal_all_changes();
        }
        reply.protocol = header.terms.protocol();
        self.clients[client].no_touch = header.terms.contains(Terms::NO_TOUCH);
        let refusal = if answered < header.count as usize { self.prepare(client, header).err() } else { None };
        let link = self.link(client);
        let released_bytes = released_bytes + link.released_bytes;
        let left = header.count as usize;
        let is_unlogged = link.is_unlogged;
        *link = Link { header, left, answered, refusal, released_bytes, is_unlogged, ..Link::new(session) };
        Next::Continue
    }

    fn prepare(&mut self, client: ClientKey, header: Header) -> Outcome {
        let database = header.database as usize;
        if database >= self.keyspace.database_count() {
            return Err(Error::NO_SUCH_DATABASE);
        }
        self.select(client, database)?;
        if header.terms.contains(Terms::TRANSACTION) {
            self.authorize_request(client, OwnedArgs::new(["MULTI"]).args())?;
            self.clients[client].transaction = Some(Transaction::default());
        }
        Ok(())
    }

    /// What keeps the rest of the bundle from running, by its own terms.
    fn obstacle(&self, key: ClientKey) -> Option<Bounce> {
        let client = &self.clients[key];
        let Link { header, reply_bytes, .. } = client.link.as_deref()?;
        let slots_revision = self.availability.led_shard.as_ref().map(|shard| shard.slots_revision);
        if header.terms.contains(Terms::WITHDRAWN) {
            Some(Bounce::Withdrawn)
        } else if header.terms.contains(Terms::NEEDS_WATCH) && !client.is_watching() {
            Some(Bounce::Unwatched)
        } else if header.terms.contains(Terms::CHECKS_SLOTS) && slots_revision != Some(header.slots_revision) {
            Some(Bounce::NotHere)
        } else {
            (*reply_bytes >= LONGEST_REPLIES && client.transaction.is_none()).then_some(Bounce::Full)
        }
    }

    fn run_in_bundle(
        &mut self,
        client: ClientKey,
        requests: Requests,
        reply: &mut Reply,
        to_keep: &mut ToKeep,
    ) -> Progress {
        let start = reply.len();
        let writes_before = self.keyspace.changes.writes;
        let mut progress = self.execute_until(OnError::GoOn, client, requests, reply).0;
        let link = self.link(client);
        link.left -= progress.consumed;
        link.reply_bytes += reply.len() - start;
        if link.header.terms.contains(Terms::MAY_WRITE) {
            let count = progress.consumed.saturating_sub(self.clients[client].is_blocked().into());
            self.note_replies(client, count, reply, start);
            // Half of a transaction could not be resumed. It writes only at its end.
            if self.keyspace.changes.writes != writes_before && self.clients[client].transaction.is_none() {
                let link = self.link(client);
                to_keep.push((link.header.number, std::mem::take(&mut link.unkept)));
            }
        }
        if let Some(bounce) = self.link(client).bounce.take() {
            self.availability.held.remove(&client);
            self.clients[client].is_suspended = false;
            self.bounce(client, bounce, reply);
            progress.next = Next::Continue;
        }
        progress
    }

    /// Answers all the rest of the bundle, so that no request overtakes one that must be sent again.
    fn bounce(&mut self, client: ClientKey, bounce: Bounce, reply: &mut Reply) {
        reply.raw(&bounce.line());
        self.clients[client].transaction = None;
        let link = self.link(client);
        link.answered = link.left;
    }

    /// Says whether a request that was not admitted is bounced. A link carries many clients, so it must not wait for
    /// a failover or a move, and they must not hear of one.
    #[cold]
    pub(super) fn bounces(&mut self, client: ClientKey, reason: &NotAdmitted) -> bool {
        let data_refusal = &self.availability.conditions().data_refusal;
        let Some(link) = &mut self.clients[client].link else { return false };
        link.bounce = match reason {
            NotAdmitted::Hold => None,
            NotAdmitted::Unavailable => Some(Bounce::NotHere),
            NotAdmitted::Error(error) if *error == Error::NO_SCRIPT => Some(Bounce::NoScript),
            NotAdmitted::Error(error) => {
                (is_redirection(error) || data_refusal.as_ref() == Some(error)).then_some(Bounce::NotHere)
            }
        };
        link.bounce.is_some()
    }

    /// Whether this is an EVALSHA whose script the gateway should supply.
    pub(super) fn needs_script_from_gateway(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> bool {
        self.clients[client].link.as_ref().is_some_and(|link| link.header.terms.contains(Terms::BOUNCES_NOSCRIPT))
            && resolved.command.name.starts_with("evalsha")
            && !self.scripts.knows(&request[1])
    }

    /// For a link whose blocked request has just written, in some other client's batch.
    pub(super) fn keep_late_reply(&mut self, client: ClientKey, reply: &Reply) {
        self.note_replies(client, 1, reply, 0);
        let link = self.link(client);
        let kept = (link.header.number, std::mem::take(&mut link.unkept));
        self.keep(client, vec![kept]);
    }

    fn note_replies(&mut self, client: ClientKey, count: usize, reply: &Reply, start: usize) {
        let len = reply.len() - start;
        let has_room = len <= ALWAYS_KEPT
            || len <= MOST_KEPT
                && self.sessions.kept_bytes() + len <= MOST_KEPT_IN_ALL
                && (len <= SMALL_WORK || self.can_afford(COPIES_OF_KEPT * len));
        let unkept = &mut self.link(client).unkept;
        unkept.count += count;
        if has_room && !reply.has_overflowed() {
            reply.copy_since(start, &mut unkept.bytes);
        } else {
            unkept.bytes.extend(NOT_KEPT.repeat(count));
        }
    }

    /// Logs and stores replies. With none, it logs that the session exists and what it has released.
    pub(super) fn keep(&mut self, key: ClientKey, to_keep: ToKeep) {
        let link = self.link(key);
        link.released_bytes = 0;
        link.is_unlogged = false;
        let session = link.session;
        let first_unanswered = link.header.first_unanswered;
        let user = self.clients[key].user_name();
        let bundles = to_keep.iter().map(|(number, replies)| (*number, replies));
        let journal = &mut self.keyspace.changes.journal;
        journal.append_with(|out| encode_keep(out, session, user, first_unanswered, bundles));
        for (number, replies) in to_keep {
            self.sessions.keep(session, user, number, replies);
        }
    }

    /// Ends the sessions whose gateways have stayed away too long. Like expiry, only a primary decides that.
    pub fn end_overdue_sessions(&mut self) {
        self.pubsub.recent.trim(self.keyspace.now());
        self.pubsub.announce_last_number(&mut self.clients, self.keyspace.now());
        if self.may_log_sessions() {
            let overdue = self.sessions.overdue(self.keyspace.now());
            self.forget_sessions(&overdue);
        } else if self.availability.led_shard.is_some() {
            // No feed can come back before it serves.
            self.pubsub.recent.expect_feeds(self.keyspace.now());
        }
    }

    fn forget_sessions(&mut self, ids: &[SessionId]) {
        for id in ids {
            self.keyspace.changes.journal.append_with(|out| encode_command(out, [FORGET.as_bytes(), &id.0]));
            self.sessions.forget(*id);
        }
    }

    /// For a record that no write comes with.
    pub(super) fn may_log_sessions(&self) -> bool {
        self.may_write_unasked() && self.conditions().write_refusal.is_none()
    }

    /// For a node that stops leading. Requests that are still on their way must not run if it leads again.
    pub(super) fn close_links(&mut self) {
        self.clients
            .iter_mut()
            .filter(|client| client.is_link() || client.feed.is_some())
            .for_each(|client| client.close());
        self.sessions.detach_all();
    }

    #[inline]
    fn link(&mut self, client: ClientKey) -> &mut Link {
        self.clients[client].link.as_mut().expect("a link stays one")
    }
}

/// Whether the same request would succeed at another node, or later.
pub(super) fn is_redirection(error: &Error) -> bool {
    matches!(error, Error::Misrouted(misroute) if **misroute != Misroute::CrossSlot)
}
