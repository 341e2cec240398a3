//! Hands the flushed log to replicas and slot moves, and bounds what is kept for them.
//!
//! Nothing here waits for a socket, the disk or the engine, so heartbeats can always get through.
//!
//! A reader that falls behind is dealt with in one of three ways. A counted replica holds every reply back. One that
//! has yet to catch up after its sync, and a slot move, hold them back only past a limit: they pace the writers, and
//! so finish at the first attempt. Any other replica is dropped at the limit.

mod backlog;
pub mod feed;
pub mod frame;
mod saved_backlog;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::topology::Incarnation;

use self::backlog::Backlog;
use self::feed::{Feed, Replica};
use self::frame::{Ack, Frame, LONGEST_PAYLOAD};
use crate::log::marks::{Mark, Marks};
use crate::log::{Pending, Piece, Readers};
use crate::system::clock;
use crate::system::sync::{Condvar, Mutex, MutexGuard};

/// How long a reader that paces the writers may stand still before it is dropped.
const LONGEST_STALL: Duration = Duration::from_millis(400);

/// Kept before any replica has come: enough for one that returns after this node's restart.
const RETAINED_ALONE: u64 = 256 << 10;
const QUEUED_SNAPSHOT_LIMIT: usize = 4 * LONGEST_PAYLOAD;
/// What a reader may lag however short of memory the node is.
const LEAST_ROOM: u64 = 8 << 20;
const PUBLISH_STEP: usize = 1 << 20;

/// The bounds on the backlog, in bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Kept for replicas that may come back.
    pub retained: u64,
    /// Kept for a connected replica, besides one flush.
    pub lag: u64,
}

pub struct Fanout {
    state: Mutex<State>,
    /// Signalled when a feed may have room for more of a snapshot.
    room: Condvar,
    marks: Arc<Marks>,
}

struct State {
    backlog: Backlog,
    feeds: Vec<Feed>,
    taps: Vec<Cursor>,
    counted: Vec<Incarnation>,
    limits: Limits,
    /// The memory that a cgroup's limit leaves for the backlog.
    room: u64,
    is_retaining: bool,
}

/// Where a slot move reads.
struct Cursor {
    id: u64,
    offset: u64,
    /// How far it may trail the log before it paces the writers.
    slack: u64,
    moved_at: Duration,
}

impl Fanout {
    pub fn new(marks: Arc<Marks>) -> Self {
        let state = State {
            backlog: Backlog::default(),
            feeds: Vec::new(),
            taps: Vec::new(),
            counted: Vec::new(),
            limits: Limits { retained: 0, lag: Mark::UNBOUNDED },
            room: Mark::UNBOUNDED,
            is_retaining: false,
        };
        let fanout = Self { state: Mutex::new(state), room: Condvar::new(), marks };
        fanout.change(|_| ());
        fanout
    }

    /// Takes the next bytes of the log. The caller notifies those who wait for the marks.
    fn publish(&self, bytes: &[u8]) {
        self.publish_copy(bytes.len() as u64, bytes);
    }

    fn publish_copy(&self, flush_len: u64, bytes: &[u8]) {
        for step in bytes.chunks(PUBLISH_STEP) {
            self.publish_step(flush_len, |state| state.backlog.push(step));
        }
    }

    fn publish_step(&self, flush_len: u64, push: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        push(&mut state);
        state.feeds.iter_mut().for_each(|feed| feed.allowance = feed.allowance.max(flush_len));
        state.pump(|_| true);
        self.update_marks(&mut state);
        MutexGuard::unlock_fair(state);
    }

    pub fn set_limits(&self, limits: Limits) {
        self.change(|state| state.limits = limits);
    }

    /// Lowers [`Limits::lag`] so that readers get half of what the backlog holds and the process has to `spare`.
    pub fn limit_to_spare_memory(&self, spare: Option<isize>) {
        let mut state = self.state.lock();
        let room = spare.map(|spare| state.backlog.memory().saturating_add_signed(spare) as u64 / 2);
        state.room = room.unwrap_or(Mark::UNBOUNDED);
    }

    /// Names the replicas that the marks wait for. One that has no feed holds them at zero.
    pub fn count(&self, members: &[Incarnation]) {
        self.change(|state| state.counted = members.to_vec());
    }

    /// Starts a feed in place of any other to the same member. Returns whether the backlog reaches that far.
    pub fn attach(&self, feed: Feed) -> bool {
        self.change(|state| {
            if feed.sent < state.backlog.start() {
                return false;
            }
            let id = feed.id;
            let member = feed.replica.member;
            state.feeds.retain(|old| member.is_none() || old.replica.member != member);
            state.feeds.push(feed);
            state.pump(|feed| feed.id == id);
            true
        })
    }

    pub fn ensure_attached(&self, id: u64) -> io::Result<()> {
        self.state.lock().feed(id).map(drop)
    }

    pub fn detach(&self, id: u64) {
        self.change(|state| state.feeds.retain(|feed| feed.id != id));
        self.marks.notify();
    }

    /// Ends every feed and slot move.
    pub fn detach_all(&self) {
        self.change(|state| {
            state.feeds.clear();
            state.taps.clear();
        });
    }

    /// Queues `frame`, if any, and sends what the socket takes. Fails once the feed has ended.
    pub fn send(&self, id: u64, frame: Option<Frame<'_>>) -> io::Result<()> {
        let frame = frame.map(Frame::to_vec);
        self.change(|state| {
            let feed = state.feed(id)?;
            frame.into_iter().for_each(|frame| feed.queue(frame));
            state.pump(|feed| feed.id == id);
            state.feed(id).map(drop)
        })
    }

    pub fn send_to_all(&self, frame: Frame<'_>) {
        self.change(|state| {
            state.feeds.iter_mut().for_each(|feed| feed.queue(frame.to_vec()));
            state.pump(|_| true);
        });
    }

    /// Whether the feed can take more of a snapshot, now or after waiting up to `max_wait`.
    pub fn has_room(&self, id: u64, max_wait: Duration) -> io::Result<bool> {
        let has_room = |state: &mut State| state.feed(id).map(|feed| feed.queued_len() < QUEUED_SNAPSHOT_LIMIT);
        let mut state = self.state.lock();
        self.room.wait_while_for(&mut state, |state| matches!(has_room(state), Ok(false)), max_wait);
        has_room(&mut state)
    }

    /// Returns which member it came from.
    pub fn acknowledge(&self, id: u64, ack: Ack) -> io::Result<Option<Incarnation>> {
        let now = clock::uptime();
        let outcome = self.change(|state| {
            let replica = &mut state.feed(id)?.replica;
            (replica.ack, replica.acked_at) = (ack, now);
            Ok(replica.member)
        });
        self.marks.notify();
        outcome
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.state.lock().feeds.iter().map(|feed| feed.replica.clone()).collect()
    }

    /// How many replicas that are past their full sync pass `test`.
    pub fn count_live(&self, test: impl Fn(&Replica) -> bool) -> usize {
        self.state.lock().feeds.iter().filter(|feed| feed.replica.ack.is_live && test(&feed.replica)).count()
    }

    /// Whether that member has applied and written the log up to `offset`.
    pub fn has_applied(&self, member: Incarnation, offset: u64) -> bool {
        let has_applied = |ack: &Ack| ack.applied >= offset && !ack.has_disk_fault;
        self.count_live(|replica| replica.member == Some(member) && has_applied(&replica.ack)) > 0
    }

    /// Whether every counted replica has the log up to `offset` as safely as it can keep it.
    pub fn counted_have_stored(&self, offset: u64) -> bool {
        self.state.lock().least_of_counted(|feed| feed.replica.ack.synced.unwrap_or(feed.replica.ack.received))
            >= offset
    }

    /// The offsets that the backlog holds.
    pub fn span(&self) -> std::ops::Range<u64> {
        let state = self.state.lock();
        state.backlog.start()..state.backlog.end()
    }

    /// Starts reading the log at `offset`, if the backlog reaches that far. It may trail as far as a replica.
    pub fn tap(self: &Arc<Self>, offset: u64) -> Option<Tap> {
        let id = fastrand::u64(..);
        self.change(|state| {
            (offset >= state.backlog.start())
                .then(|| state.taps.push(Cursor { id, offset, slack: state.lag(), moved_at: clock::uptime() }))
        })?;
        Some(Tap { fanout: self.clone(), id, offset })
    }

    /// Drops the readers that pace the writers and have stopped, and replicas that have been silent for `timeout`.
    pub fn drop_stalled(&self, timeout: Duration) {
        let now = clock::uptime();
        let has_stopped = |moved_at| now.saturating_sub(moved_at) > LONGEST_STALL;
        self.change(|state| {
            let end = state.backlog.end();
            let slack = state.lag();
            state.taps.retain(|tap| !(end.saturating_sub(tap.offset) > tap.slack && has_stopped(tap.moved_at)));
            state.drop_feeds("it timed out", |feed| now.saturating_sub(feed.replica.acked_at) > timeout);
            state.drop_feeds("it stopped reading during its sync", |feed| {
                !feed.has_caught_up && end.saturating_sub(feed.sent) > slack && has_stopped(feed.moved_at)
            });
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let moved = self.update_marks(&mut state);
        drop(state);
        if moved {
            self.marks.notify();
        }
        outcome
    }

    /// Enforces the limits and sets the marks. Returns whether one moved.
    fn update_marks(&self, state: &mut State) -> bool {
        state.enforce_limits();
        self.room.notify_all();
        let handed = state.least_of_counted(|feed| feed.sent).min(state.pace());
        self.marks.handed.set(handed) | self.marks.acked.set(state.least_of_counted(|feed| feed.replica.ack.received))
    }
}

impl Readers for Fanout {
    fn publish_records(&self, records: &Pending) {
        let shared_len = records.shared_len();
        if shared_len == 0 {
            return self.publish(&records.copied);
        }
        let flush_len = (records.copied.len() + shared_len) as u64;
        for piece in records.pieces() {
            let mut shared = 0;
            if let Piece::Shared(bytes) = piece {
                self.publish_step(flush_len, |state| {
                    // What is retained is copied, or it would keep all of the record after the replicas have it.
                    let passing = bytes.len().saturating_sub(state.retained() as usize);
                    shared = state.backlog.push_shared(&bytes.slice(..passing));
                });
            }
            self.publish_copy(flush_len, &piece.bytes()[shared..]);
        }
    }

    fn restart_at(&self, offset: u64) {
        self.change(|state| {
            state.feeds.clear();
            state.taps.clear();
            state.backlog = Backlog::starting_at(offset);
        });
    }

    /// Starts keeping as much as [`Limits::retained`] says.
    fn retain(&self) {
        self.change(|state| state.is_retaining = true);
    }

    fn memory(&self) -> usize {
        self.state.lock().backlog.memory()
    }
}

impl State {
    fn feed(&mut self, id: u64) -> io::Result<&mut Feed> {
        let ended = || io::Error::new(io::ErrorKind::ConnectionAborted, "the link was dropped");
        self.feeds.iter_mut().find(|feed| feed.id == id).ok_or_else(ended)
    }

    fn pump(&mut self, which: impl Fn(&Feed) -> bool) {
        self.feeds.retain_mut(|feed| !which(feed) || feed.pump(&self.backlog).is_ok());
    }

    fn least_of_counted(&self, measure: impl Fn(&Feed) -> u64) -> u64 {
        let of = |&member: &Incarnation| {
            let feed = self.feeds.iter().find(|feed| feed.replica.member == Some(member));
            feed.filter(|feed| feed.replica.ack.is_live).map_or(0, &measure)
        };
        self.counted.iter().map(of).min().unwrap_or(Mark::UNBOUNDED)
    }

    /// The offset past which replies wait for the readers that pace the writers.
    fn pace(&self) -> u64 {
        let syncing = self.feeds.iter().filter(|feed| !feed.has_caught_up);
        let syncing = syncing.map(|feed| feed.sent.saturating_add(self.lag()));
        syncing.chain(self.taps.iter().map(|tap| tap.offset.saturating_add(tap.slack))).min().unwrap_or(Mark::UNBOUNDED)
    }

    fn enforce_limits(&mut self) {
        let end = self.backlog.end();
        let limit = self.lag();
        for feed in &mut self.feeds {
            feed.has_caught_up |= feed.replica.ack.is_live && end.saturating_sub(feed.sent) <= limit / 2;
        }
        let counted = std::mem::take(&mut self.counted);
        self.drop_feeds("it lags by more than its client-output-buffer-limit or the cgroup allows", |feed| {
            end.saturating_sub(feed.sent) > limit.saturating_add(feed.allowance)
                && feed.has_caught_up
                && !feed.replica.member.is_some_and(|member| counted.contains(&member))
        });
        self.counted = counted;
        let readers = self.feeds.iter().map(|feed| feed.sent).chain(self.taps.iter().map(|tap| tap.offset));
        self.backlog.discard_before(readers.fold(end.saturating_sub(self.retained()), u64::min));
    }

    fn lag(&self) -> u64 {
        self.limits.lag.min(self.room.max(self.limits.retained).max(LEAST_ROOM))
    }

    fn retained(&self) -> u64 {
        if self.is_retaining { self.limits.retained } else { RETAINED_ALONE }
    }

    fn drop_feeds(&mut self, reason: &str, is_doomed: impl Fn(&Feed) -> bool) {
        for feed in self.feeds.extract_if(.., |feed| is_doomed(feed)) {
            tracing::warn!("dropped the replica {}: {reason}", feed.replica.address);
        }
    }
}

/// Reads the flushed log from memory, and keeps it there until it has.
pub struct Tap {
    fanout: Arc<Fanout>,
    id: u64,
    offset: u64,
}

impl Tap {
    /// The offset of the next byte to be read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Paces the writers whenever more than `slack` bytes are unread.
    pub fn set_slack(&self, slack: u64) {
        self.fanout
            .change(|state| state.taps.iter_mut().filter(|tap| tap.id == self.id).for_each(|tap| tap.slack = slack));
    }
}

/// Reads nothing when it has caught up, and fails if it was dropped.
impl io::Read for Tap {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fanout.change(|state| {
            let cursor = state.taps.iter_mut().find(|tap| tap.id == self.id);
            let cursor = cursor.ok_or_else(|| io::Error::other("it stalled, or the node's role changed"))?;
            let count = state.backlog.piece_at(self.offset).read(out)?;
            self.offset += count as u64;
            (cursor.offset, cursor.moved_at) = (self.offset, clock::uptime());
            Ok(count)
        })
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.fanout.change(|state| state.taps.retain(|tap| tap.id != self.id));
    }
}

#[cfg(test)]
mod tests {
    use picket_runtime::net::Stream;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::fanout::feed::Outlet;

    const LIMIT: u64 = 1 << 20;

    /// Floods a replica that reads nothing and whose sync ends at `live_at`. Returns whether it is waited for.
    async fn is_waited_for(live_at: usize) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let replica = Replica::new(None, listener.local_addr().unwrap().into());
        let fanout = Fanout::new(Arc::default());
        fanout.set_limits(Limits { retained: 0, lag: LIMIT });
        assert!(fanout.attach(Feed::new(7, replica, Outlet::new(Stream::plain(socket)), 0)));
        for step in 0..400 {
            if step == live_at {
                fanout.acknowledge(7, Ack { is_live: true, ..Ack::default() }).unwrap();
            }
            fanout.publish(&[0; 64 << 10]);
        }
        fanout.ensure_attached(7).is_ok() && fanout.marks.handed.get() < fanout.span().end
    }

    #[tokio::test]
    async fn a_replica_that_ends_its_sync_far_behind_slows_the_writers_and_is_not_dropped() {
        assert!(is_waited_for(399).await);
        assert!(!is_waited_for(0).await);
    }
}
