//! The gateway's end of a session: gets each bundle exactly one answer, over however many connections that takes.
//!
//! After a break it simply sends all that is unanswered again, under the same numbers. The node knows from its log which
//! of them have written, and answers those from the replies that it has kept. Only when there is no such node to ask is
//! the outcome of a write unknown, and then the client is told so.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use picket_protocol::gateway::{Bounce, Header, SessionId, Terms};
use picket_protocol::resp::{MalformedReply, Scanner};

use super::bundle::{Answer, Bundle, Failure, Stop};

/// Requests are gathered into writes of about this size. Longer ones are written from where they lie.
const WRITE_SIZE: usize = 64 * 1024;
/// A bundle may be what breaks the link, as by a reply that the node has no memory for. One that has been in flight at so
/// many breaks goes alone, so that it harms no other, and after some more it fails.
const ALONE_AFTER: u8 = 2;
const FAILS_AFTER: u8 = 6;
/// Even a client that hangs up right after its requests has them run, if they wait no longer than this.
const GRACE: Ticks = 2;

/// Whoever waits for a bundle.
pub trait Recipient {
    fn answer(self, answer: Answer);

    fn has_left(&self) -> bool {
        false
    }
}

/// Time, as the number of calls of [`Session::tick`].
type Ticks = u64;

pub struct Session<R> {
    pub id: SessionId,
    /// Whether a node has confirmed it, so that it is resumed from now on.
    pub is_open: bool,
    /// In the order of their numbers.
    pending: VecDeque<Pending<R>>,
    next_number: u64,
    connection: Option<Connection>,
    now: Ticks,
    /// When the shard last showed progress.
    heard_at: Ticks,
    timeout: Ticks,
    /// Whether the node may keep replies that it has not been told to release.
    owes_release: bool,
    /// Whether the sentinels say that the shard has no primary. Silence is then no sign that a bundle is blocked.
    is_shard_down: bool,
}

struct Pending<R> {
    number: u64,
    bundle: Bundle,
    recipient: R,
    since: Ticks,
    was_sent: bool,
    breaks: u8,
}

#[derive(Default)]
struct Connection {
    key_order: u16,
    /// How many of the pending bundles are in the output, or past it.
    sent: usize,
    output: Vec<u8>,
    written: usize,
    /// Follows `output`.
    long_requests: Bytes,
    scanner: Scanner,
    /// Those of the oldest pending bundle so far.
    replies: Vec<Bytes>,
}

impl<R: Recipient> Session<R> {
    /// A bundle fails once the shard has shown no progress for `timeout` ticks.
    pub fn new(id: SessionId, timeout: Ticks) -> Self {
        Self {
            id,
            is_open: false,
            pending: VecDeque::new(),
            next_number: 0,
            connection: None,
            now: 0,
            heard_at: 0,
            timeout,
            owes_release: false,
            is_shard_down: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn submit(&mut self, bundle: Bundle, recipient: R) {
        debug_assert!(bundle.count > 0);
        let number = self.next_number;
        self.next_number += 1;
        self.pending.push_back(Pending { number, bundle, recipient, since: self.now, was_sent: false, breaks: 0 });
    }

    /// A node has opened or resumed the session. Returns how many bundles it gets for a second time.
    pub fn connected(&mut self, key_order: u16) -> usize {
        self.drop_abandoned();
        self.is_open = true;
        self.connection = Some(Connection { key_order, ..Connection::default() });
        if self.is_blocked() {
            self.heard_at = self.now;
        }
        self.pending.iter().filter(|pending| pending.was_sent).count()
    }

    pub fn disconnected(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        for pending in self.pending.iter_mut().take(connection.sent).filter(|pending| !pending.bundle.may_block) {
            pending.breaks += 1;
        }
        self.stop_where(|pending| pending.breaks >= FAILS_AFTER, &Stop::Failed(Failure::Down));
    }

    /// The shard does not know the session any more, and so cannot tell which writes it has applied.
    pub fn start_over(&mut self, id: SessionId) {
        self.stop_where(Pending::may_have_written, &Stop::Failed(Failure::Uncertain));
        self.id = id;
        self.is_open = false;
    }

    /// Answers all that is pending. A bundle that may have written gets [`Failure::Uncertain`] in place of `stop`.
    pub fn stop_all(&mut self, stop: &Stop) {
        self.connection = None;
        self.stop_where(|_| true, stop);
    }

    /// Takes back a bundle that is blocked. It may have been served this instant, so the connection is dropped, and the
    /// node is asked on the next one.
    pub fn withdraw(&mut self) {
        if !self.is_idle() {
            self.connection = None;
            self.stop_where(|pending| !pending.may_have_written(), &Stop::Bounced(Bounce::Withdrawn));
            self.pending.iter_mut().for_each(|pending| pending.bundle.terms |= Terms::WITHDRAWN);
        }
    }

    /// Whether the node may be silent for ever, for a good reason.
    pub fn may_block(&self) -> bool {
        self.pending.front().is_some_and(|oldest| oldest.bundle.may_block)
    }

    pub fn set_shard_down(&mut self, is_down: bool) {
        self.is_shard_down = is_down;
        if self.is_blocked() {
            self.heard_at = self.now;
        }
    }

    pub fn needs_ticks(&self) -> bool {
        if self.is_idle() { self.owes_release && self.is_connected() } else { !self.is_blocked() }
    }

    /// It drops the connection if it gives up on a bundle, whose replies might still come there.
    pub fn tick(&mut self) {
        self.now += 1;
        let (now, heard_at, timeout) = (self.now, self.heard_at, self.timeout);
        let is_overdue = |pending: &Pending<R>| now - pending.since.max(heard_at) > timeout;
        if self.pending.front().is_some_and(is_overdue) {
            self.connection = None;
            self.stop_where(is_overdue, &Stop::Failed(Failure::Down));
        } else if !self.is_connected() {
            self.drop_abandoned();
        } else if self.is_idle() && std::mem::take(&mut self.owes_release) {
            self.say(Terms::empty());
        }
    }

    /// Lets the node forget the session, if nothing is in flight.
    pub fn end(&mut self) {
        if self.is_idle() {
            self.say(Terms::ENDS_SESSION);
        }
    }

    /// The bytes to write next. Until [`advance`](Self::advance), they start the same at each call.
    pub fn unsent(&mut self) -> &[u8] {
        let Some(connection) = &mut self.connection else { return &[] };
        let first_unanswered = self.pending.front().map_or(self.next_number, |oldest| oldest.number);
        while connection.long_requests.is_empty() && connection.output.len() < WRITE_SIZE {
            let goes_alone = |index: usize| self.pending[index].breaks >= ALONE_AFTER;
            let next = connection.sent;
            if next == self.pending.len() || next > 0 && (goes_alone(0) || goes_alone(next)) {
                break;
            }
            let Pending { number, bundle, was_sent, .. } = &mut self.pending[next];
            let Bundle { count, database, terms, slots_revision, .. } = *bundle;
            let (count, database) = (count as u32, database as u32);
            Header { number: *number, first_unanswered, count, database, terms, slots_revision }
                .encode(&mut connection.output);
            if bundle.requests.len() > WRITE_SIZE {
                connection.long_requests = bundle.requests.clone();
            } else {
                connection.output.extend_from_slice(&bundle.requests);
            }
            *was_sent = true;
            connection.sent += 1;
        }
        if connection.output.is_empty() { &connection.long_requests } else { &connection.output[connection.written..] }
    }

    /// The socket has taken so many of the unsent bytes.
    pub fn advance(&mut self, count: usize) {
        let Some(connection) = &mut self.connection else { return };
        if connection.output.is_empty() {
            connection.long_requests.advance(count);
            self.heard_at = self.now;
            if connection.long_requests.is_empty() {
                connection.long_requests = Bytes::new();
            }
        } else {
            connection.written += count;
            if connection.written == connection.output.len() {
                connection.output.clear();
                connection.written = 0;
            }
        }
    }

    /// Takes the whole replies off the front of `input`. What no request asked for goes to `on_push`.
    pub fn receive(&mut self, input: &mut BytesMut, mut on_push: impl FnMut(Bytes)) -> Result<(), MalformedReply> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        self.heard_at = self.now;
        while let Some(len) = connection.scanner.reply_len(input)? {
            let reply = input.split_to(len).freeze();
            if reply[0] == b'>' {
                on_push(reply);
                continue;
            }
            let oldest = self.pending.front().filter(|_| connection.sent > 0).ok_or(MalformedReply)?;
            let mut stop = None;
            if reply[0] == Bounce::KIND {
                stop = Some(Stop::Bounced(Bounce::parse(&reply).ok_or(MalformedReply)?));
            } else {
                connection.replies.reserve_exact(oldest.bundle.count - connection.replies.len());
                connection.replies.push(reply);
                if connection.replies.len() < oldest.bundle.count {
                    continue;
                }
            }
            let Pending { bundle, recipient, .. } = self.pending.pop_front().expect("it is the oldest");
            connection.sent -= 1;
            self.owes_release |= bundle.terms.contains(Terms::MAY_WRITE);
            let replies = std::mem::take(&mut connection.replies);
            recipient.answer(Answer { replies, stop, key_order: connection.key_order });
        }
        Ok(())
    }

    fn is_blocked(&self) -> bool {
        self.is_connected() && self.may_block() && !self.is_shard_down
    }

    /// A client that gives up waiting hangs up, and as a rule asks again. Its first request must then not run too.
    fn drop_abandoned(&mut self) {
        let now = self.now;
        let is_abandoned = |pending: &Pending<R>| now - pending.since >= GRACE && pending.recipient.has_left();
        self.stop_where(is_abandoned, &Stop::Failed(Failure::Down));
    }

    /// Sends a header with no requests. Nothing may be pending.
    fn say(&mut self, terms: Terms) {
        if let Some(connection) = self.connection.as_mut().filter(|connection| connection.long_requests.is_empty()) {
            let number = self.next_number;
            Header { number, first_unanswered: number, terms, ..Header::default() }.encode(&mut connection.output);
        }
    }

    /// There must be no connection, since replies are matched to bundles by their order.
    fn stop_where(&mut self, is_stopped: impl Fn(&Pending<R>) -> bool, stop: &Stop) {
        debug_assert!(self.connection.is_none());
        for pending in std::mem::take(&mut self.pending) {
            if !is_stopped(&pending) {
                self.pending.push_back(pending);
            } else if pending.may_have_written() {
                pending.recipient.answer(Stop::Failed(Failure::Uncertain).into());
            } else {
                pending.recipient.answer(stop.clone().into());
            }
        }
    }
}

impl<R> Pending<R> {
    fn may_have_written(&self) -> bool {
        self.was_sent && self.bundle.terms.contains(Terms::MAY_WRITE)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use picket_protocol::resp::{Limits, Parser};

    use super::*;

    impl Recipient for Sender<Answer> {
        fn answer(self, answer: Answer) {
            self.send(answer).unwrap();
        }
    }

    type Tested = Session<Sender<Answer>>;

    fn connected() -> Tested {
        let mut session = Session::new(SessionId([1; 16]), 3);
        session.connected(0);
        session
    }

    fn submit(session: &mut Tested, terms: Terms) -> Receiver<Answer> {
        let (sender, receiver) = channel();
        session.submit(Bundle { requests: "*1\r\n$1\r\nx\r\n".into(), count: 1, terms, ..Bundle::default() }, sender);
        receiver
    }

    /// The numbers of the bundles that it sends.
    fn flush(session: &mut Tested) -> Vec<u64> {
        let bytes = session.unsent().to_vec();
        session.advance(bytes.len());
        let mut parser = Parser::default();
        parser.parse(&bytes, Limits::NONE, usize::MAX).unwrap();
        parser.requests(&bytes).iter().filter_map(Header::parse).map(|header| header.number).collect()
    }

    fn failure(answer: &Receiver<Answer>) -> Option<Failure> {
        let Some(Stop::Failed(failure)) = answer.try_recv().ok()?.stop else { return None };
        Some(failure)
    }

    #[test]
    fn only_a_write_that_was_sent_is_uncertain() {
        let mut session = connected();
        let sent = [Terms::MAY_WRITE, Terms::empty()].map(|terms| submit(&mut session, terms));
        flush(&mut session);
        session.disconnected();
        let unsent = submit(&mut session, Terms::MAY_WRITE);
        (0..3).for_each(|_| session.tick());
        assert_eq!(failure(&sent[0]), None);
        session.tick();
        let failures = [&sent[0], &sent[1], &unsent].map(failure);
        assert_eq!(failures, [Failure::Uncertain, Failure::Down, Failure::Down].map(Some));
    }

    #[test]
    fn a_write_is_not_sent_again_in_another_session() {
        let mut session = connected();
        let [write, _read] = [Terms::MAY_WRITE, Terms::empty()].map(|terms| submit(&mut session, terms));
        flush(&mut session);
        session.disconnected();
        session.start_over(SessionId([2; 16]));
        session.connected(0);
        assert_eq!((failure(&write), flush(&mut session)), (Some(Failure::Uncertain), vec![1]));
    }

    #[test]
    fn a_bundle_that_breaks_the_link_fails_alone() {
        let mut session = connected();
        let [poison, innocent] = [(); 2].map(|()| submit(&mut session, Terms::empty()));
        for breaks in 0..FAILS_AFTER {
            assert_eq!(flush(&mut session), if breaks < ALONE_AFTER { vec![0, 1] } else { vec![0] });
            session.disconnected();
            session.connected(0);
        }
        assert_eq!((failure(&poison), flush(&mut session)), (Some(Failure::Down), vec![1]));
        session.receive(&mut "+OK\r\n".into(), drop).unwrap();
        assert_eq!(innocent.try_recv().unwrap().replies, ["+OK\r\n"]);
    }
}
