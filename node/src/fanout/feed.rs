//! One replica's data link: a cursor in the backlog, and a socket that is written without ever waiting.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::topology::{Address, Incarnation};
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::frame::{self, Ack, LONGEST_PAYLOAD};
use crate::system::clock;
use crate::system::net::Stream;

/// The most that one call of [`Feed::pump`] sends, so that a replica far behind delays nobody.
const PUMP_BUDGET: usize = 1 << 20;

/// A replica as its primary knows it.
#[derive(Clone, Debug)]
pub struct Replica {
    /// `None` for one that no sentinel manages.
    pub member: Option<Incarnation>,
    /// Where it serves clients.
    pub address: Address,
    pub ack: Ack,
    /// When `ack` arrived, by [`clock::uptime`].
    pub acked_at: Duration,
}

impl Replica {
    pub fn new(member: Option<Incarnation>, address: Address) -> Self {
        Self { member, address, ack: Ack::default(), acked_at: clock::uptime() }
    }
}

/// What a feed shares with the task that looks after it.
pub struct Outlet {
    pub socket: Stream,
    /// Notified when bytes are left to send, and when the feed ends.
    pub attention: Notify,
}

impl Outlet {
    pub fn new(socket: Stream) -> Arc<Self> {
        Arc::new(Self { socket, attention: Notify::new() })
    }
}

pub struct Feed {
    /// Random, so that it also serves as the token that opens the replica's second link.
    pub id: u64,
    pub replica: Replica,
    /// The kernel has the log up to here.
    pub sent: u64,
    /// The longest flush since it was last up to date. One huge record does not count as lag.
    pub allowance: u64,
    /// Whether it has ever been past its sync and well within the limit on lag. Until then it paces the writers.
    pub has_caught_up: bool,
    /// When the socket last took bytes or had none to take.
    pub moved_at: Duration,
    pub outlet: Arc<Outlet>,
    /// Whole frames, which take turns with pieces of the log.
    queued: VecDeque<Vec<u8>>,
    /// The rest of the turn in progress: these bytes, then `owed` bytes of the log.
    lead_in: VecDeque<u8>,
    owed: usize,
}

impl Feed {
    pub fn new(id: u64, replica: Replica, outlet: Arc<Outlet>, from: u64) -> Self {
        Self {
            id,
            replica,
            sent: from,
            allowance: 0,
            has_caught_up: false,
            moved_at: clock::uptime(),
            outlet,
            queued: VecDeque::new(),
            lead_in: VecDeque::new(),
            owed: 0,
        }
    }

    pub fn queue(&mut self, frame: Vec<u8>) {
        self.queued.push_back(frame);
    }

    pub fn queued_len(&self) -> usize {
        self.queued.iter().map(Vec::len).sum()
    }

    /// Sends what the socket takes now, and calls for attention if anything is left.
    pub fn pump(&mut self, backlog: &Backlog) -> io::Result<()> {
        let mut total = 0;
        while self.take_turn(backlog) {
            match self.write(backlog) {
                Ok(count) if total + count < PUMP_BUDGET => total += count,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                outcome => {
                    if total > 0 || outcome.is_ok() {
                        self.moved_at = clock::uptime();
                    }
                    self.outlet.attention.notify_one();
                    return Ok(());
                }
            }
        }
        (self.allowance, self.moved_at) = (0, clock::uptime());
        Ok(())
    }

    /// Starts the next turn unless one is in progress, and returns whether there is anything to send.
    fn take_turn(&mut self, backlog: &Backlog) -> bool {
        if self.lead_in.is_empty() && self.owed == 0 {
            // As long a turn as the log's, or on a slow link the heartbeats alone would use up all the turns.
            while self.lead_in.len() < LONGEST_PAYLOAD
                && let Some(frame) = self.queued.pop_front()
            {
                self.lead_in.extend(frame);
            }
            self.owed = backlog.piece_at(self.sent).len().min(LONGEST_PAYLOAD);
            if self.owed > 0 {
                self.lead_in.extend(frame::log_header(self.owed));
            }
        }
        !self.lead_in.is_empty() || self.owed > 0
    }

    fn write(&mut self, backlog: &Backlog) -> io::Result<usize> {
        let (front, back) = self.lead_in.as_slices();
        let pieces = [front, back, &backlog.piece_at(self.sent)[..self.owed]];
        let count = self.outlet.socket.try_write(&pieces.map(IoSlice::new))?;
        let of_log = count.saturating_sub(self.lead_in.len());
        self.lead_in.drain(..count - of_log);
        self.owed -= of_log;
        self.sent += of_log as u64;
        Ok(count)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.outlet.attention.notify_one();
    }
}
