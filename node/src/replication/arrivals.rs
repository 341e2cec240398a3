//! Lets a replica's clients wait for the writes that have reached its host.
//!
//! A primary answers once a write is on its way to the replicas. A client that then reads from a replica, as many
//! libraries do by default, finds the write there on Redis, whose one thread takes its sockets in turn. Here the link,
//! the replay and the clients have threads of their own, so a read could overtake a write at three places: in the
//! socket, between the socket and the inbox, and in the inbox.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{future, io};

use tokio::sync::Notify;

use crate::log::marks::{Mark, Marks};
use crate::system::net::{Probe, Stream};
use crate::system::sync::RwLock;
use crate::system::timer::timeout;

/// A replica that is further behind than this answers from what it has.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Arrivals {
    is_following: AtomicBool,
    socket: RwLock<Option<Probe>>,
    /// Set from before bytes leave the socket until `received` counts them.
    is_reading: AtomicBool,
    reads: AtomicU64,
    read_ended: Notify,
    received: Mark,
    /// Somebody has waited in vain for the log to get this far. Until it has, nobody else waits.
    overdue: Mark,
}

/// The link's side. Clients stop waiting when it is dropped.
pub(super) struct Intake<'a>(&'a Arrivals);

impl Arrivals {
    pub(super) fn open(&self, socket: &Stream) -> io::Result<Intake<'_>> {
        *self.socket.write() = Some(Probe::of(socket)?);
        self.received.set(0);
        self.overdue.set(0);
        self.is_following.store(true, SeqCst);
        Ok(Intake(self))
    }

    #[inline]
    pub fn is_following(&self) -> bool {
        self.is_following.load(SeqCst)
    }

    /// Waits until the log has all that has arrived by now. The next batch then sees it.
    pub async fn catch_up(&self, marks: &Marks) {
        // The read that is under way may have missed the newest bytes. The one after it has not.
        let enough_reads = self.reads.load(SeqCst) + 2;
        let is_read = || self.is_drained() || self.reads.load(SeqCst) >= enough_reads;
        if marks.end.get() < self.overdue.get() || is_read() && marks.end.get() >= self.received.get() {
            return;
        }
        let applied = async {
            loop {
                let read_ended = self.read_ended.notified();
                if is_read() {
                    break;
                }
                read_ended.await;
            }
            let received = self.received.get();
            marks.wait_as_client(|| (marks.end.get() >= received).then_some(())).await;
        };
        if timeout(LONGEST_WAIT, applied).await.is_err() {
            self.overdue.set(self.received.get());
        }
    }

    /// The socket comes first: bytes that have just left it are then seen to be in hand.
    fn is_drained(&self) -> bool {
        let unread = self.socket.read().as_ref().map_or(0, Probe::unread_len);
        unread == 0 && !self.is_reading.load(SeqCst)
    }

    fn end_read(&self) {
        self.is_reading.store(false, SeqCst);
        self.read_ended.notify_waiters();
    }
}

impl Intake<'_> {
    /// Runs a read of the socket. Call [`Self::note_received`] with what it brought.
    pub async fn read<T>(&self, read: impl Future<Output = T>) -> T {
        let mut read = pin!(read);
        future::poll_fn(|context| {
            self.0.is_reading.store(true, SeqCst);
            let outcome = read.as_mut().poll(context);
            if outcome.is_pending() {
                self.0.end_read();
            }
            outcome
        })
        .await
    }

    pub fn note_received(&self, offset: u64) {
        self.0.received.set(offset);
        if self.0.is_reading.load(SeqCst) {
            self.0.reads.fetch_add(1, SeqCst);
            self.0.end_read();
        }
    }
}

impl Drop for Intake<'_> {
    fn drop(&mut self) {
        self.0.is_following.store(false, SeqCst);
        *self.0.socket.write() = None;
        self.0.end_read();
    }
}
