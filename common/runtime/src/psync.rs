//! The replica's end of Redis's own replication protocol, for taking data out of a running server.
//!
//! It blocks, since a snapshot is decoded as it arrives.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use picket_protocol::resp::MalformedReply;
use serde::{Deserialize, Serialize};

use crate::client::{BlockingClient, ClientError};

/// Valkey sends hash field deadlines only to a replica that is new enough for them.
const CLAIMED_VALKEY_VERSION: &str = "9.1.0";

/// A primary drops a replica that has been silent for its `repl-timeout`, which is at least a second.
const KEEPALIVE_PERIOD: Duration = Duration::from_millis(250);

/// How far a replica has come in a primary's stream of commands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub history: String,
    pub offset: u64,
}

impl Progress {
    /// Whether it is of the same stream as `earlier`, and has come at least as far.
    pub fn includes(&self, earlier: &Self) -> bool {
        self.history == earlier.history && self.offset >= earlier.offset
    }
}

/// Where the stream of commands starts, and whether a snapshot comes before it.
pub struct Start {
    pub progress: Progress,
    pub with_snapshot: bool,
}

/// How a snapshot is delimited.
pub enum Framing {
    Length(u64),
    Mark(String),
}

/// A connection to the server whose data is wanted.
pub struct Source(pub BlockingClient);

impl Source {
    pub fn log_in(&mut self, user: Option<&str>, password: &str) -> Result<(), ClientError> {
        let words: Vec<_> = ["AUTH"].into_iter().chain(user).chain([password]).collect();
        self.0.call(&words).map(drop)
    }

    /// Asks for a snapshot alone. Read it after [`begin_snapshot`](Self::begin_snapshot).
    pub fn request_snapshot(&mut self) -> Result<(), ClientError> {
        self.introduce(&[["rdb-only", "1"]])?;
        Ok(self.0.send(&["SYNC"])?)
    }

    /// Asks for the commands after `progress`, or else for a snapshot and the commands after that.
    ///
    /// It names no `listening-port`, so the server lists it with port 0. Redis Sentinel finds replicas in that list, and
    /// takes this one to be down. With the real port it would try to promote it, wait for it to follow the new primary,
    /// and try to make it a replica again after the move.
    pub fn request_stream(&mut self, progress: Option<&Progress>) -> Result<Start, ClientError> {
        self.introduce(&[["capa", "psync2"]])?;
        let reply = match progress {
            Some(Progress { history, offset }) => self.0.call(&["PSYNC", history, &(offset + 1).to_string()])?,
            None => self.0.call(&["PSYNC", "?", "-1"])?,
        };
        let (history, offset, with_snapshot) = match (&reply.split(' ').collect::<Vec<_>>()[..], progress) {
            (&["+FULLRESYNC", history, offset], _) => (history, offset.parse().map_err(|_| MalformedReply)?, true),
            (&["+CONTINUE", history], Some(progress)) => (history, progress.offset, false),
            (&["+CONTINUE"], Some(progress)) => (&*progress.history, progress.offset, false),
            _ => return Err(MalformedReply.into()),
        };
        Ok(Start { progress: Progress { history: history.into(), offset }, with_snapshot })
    }

    /// Waits for the snapshot. Read exactly one RDB file from [`BlockingClient::input`], then call
    /// [`end_snapshot`](Self::end_snapshot).
    pub fn begin_snapshot(&mut self) -> Result<Framing, ClientError> {
        let line = self.0.reply()?;
        let frame = line.strip_prefix('$').ok_or(MalformedReply)?;
        match frame.strip_prefix("EOF:") {
            Some(mark) => Ok(Framing::Mark(mark.into())),
            None => frame.parse().map(Framing::Length).map_err(|_| MalformedReply.into()),
        }
    }

    pub fn end_snapshot(&mut self, framing: Framing) -> Result<(), ClientError> {
        let Framing::Mark(mark) = framing else { return Ok(()) };
        let mut found = vec![0; mark.len()];
        self.0.input().read_exact(&mut found)?;
        if found == mark.as_bytes() { Ok(()) } else { Err(MalformedReply.into()) }
    }

    /// Sends empty lines, as a Redis replica does while it loads, for as long as `work` takes. It must not send.
    pub fn keeping_alive<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        let mut writer = self.0.writer()?;
        thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            thread::Builder::new().name("keepalive".into()).spawn_scoped(scope, move || {
                while ended.recv_timeout(KEEPALIVE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    // The reader finds out for itself that the link is gone.
                    if writer.write_all(b"\n").is_err() {
                        break;
                    }
                }
            })?;
            Ok(work(self))
        })
    }

    pub fn acknowledge(&mut self, offset: u64) -> Result<(), ClientError> {
        Ok(self.0.send(&["REPLCONF", "ACK", &offset.to_string()])?)
    }

    /// An older server refuses the options that it does not know, which does no harm.
    fn introduce(&mut self, options: &[[&str; 2]]) -> Result<(), ClientError> {
        for [name, value] in [["capa", "eof"], ["version", CLAIMED_VALKEY_VERSION]].iter().chain(options) {
            match self.0.call(&["REPLCONF", name, value]) {
                Ok(_) | Err(ClientError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
