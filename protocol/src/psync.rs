//! The replica's end of Redis's own replication protocol, for taking data out of a running server.
//!
//! It blocks, since a snapshot is decoded as it arrives.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::resp::encode_command;

const BUFFER_SIZE: usize = 256 << 10;
const MAX_LINE: u64 = 4096;

/// Valkey sends hash field deadlines only to a replica that is new enough for them.
const CLAIMED_VALKEY_VERSION: &str = "9.1.0";

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("the server refused {command}: {}", .reply.escape_debug())]
    Refused { command: String, reply: String },
    #[error("the server does not speak Redis's replication protocol")]
    Unexpected,
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "the server has gone silent".into(),
        ErrorKind::UnexpectedEof => "the server closed the connection".into(),
        _ => error.to_string(),
    }
}

/// How far a replica has come in a primary's stream of commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub history: String,
    pub offset: u64,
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
pub struct Source(BufReader<TcpStream>);

impl Source {
    /// Connecting, and each later wait for the server, may take up to `timeout`.
    pub fn connect(address: impl ToSocketAddrs, timeout: Duration) -> Result<Self, SyncError> {
        let mut outcome = Err(ErrorKind::NotFound.into());
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self(BufReader::with_capacity(BUFFER_SIZE, socket)))
    }

    pub fn log_in(&mut self, user: Option<&str>, password: &str) -> Result<(), SyncError> {
        let words: Vec<_> = ["AUTH"].into_iter().chain(user).chain([password]).collect();
        self.call(&words).map(drop)
    }

    /// Asks for a snapshot alone. Read it after [`begin_snapshot`](Self::begin_snapshot).
    pub fn request_snapshot(&mut self) -> Result<(), SyncError> {
        self.introduce(&[["rdb-only", "1"]])?;
        self.send(&["SYNC"])
    }

    /// Asks for the commands after `progress`, or else for a snapshot and the commands after that.
    pub fn request_stream(&mut self, own_port: u16, progress: Option<&Progress>) -> Result<Start, SyncError> {
        self.introduce(&[["listening-port", &own_port.to_string()], ["capa", "psync2"]])?;
        let reply = match progress {
            Some(Progress { history, offset }) => self.call(&["PSYNC", history, &(offset + 1).to_string()])?,
            None => self.call(&["PSYNC", "?", "-1"])?,
        };
        let (history, offset, with_snapshot) = match (&reply.split(' ').collect::<Vec<_>>()[..], progress) {
            (&["+FULLRESYNC", history, offset], _) => {
                (history, offset.parse().map_err(|_| SyncError::Unexpected)?, true)
            }
            (&["+CONTINUE", history], Some(progress)) => (history, progress.offset, false),
            (&["+CONTINUE"], Some(progress)) => (&*progress.history, progress.offset, false),
            _ => return Err(SyncError::Unexpected),
        };
        Ok(Start { progress: Progress { history: history.into(), offset }, with_snapshot })
    }

    /// Waits for the snapshot. Read exactly one RDB file from [`input`](Self::input), then call
    /// [`end_snapshot`](Self::end_snapshot).
    pub fn begin_snapshot(&mut self) -> Result<Framing, SyncError> {
        let line = self.reply("SYNC")?;
        let frame = line.strip_prefix('$').ok_or(SyncError::Unexpected)?;
        match frame.strip_prefix("EOF:") {
            Some(mark) => Ok(Framing::Mark(mark.into())),
            None => frame.parse().map(Framing::Length).map_err(|_| SyncError::Unexpected),
        }
    }

    pub fn end_snapshot(&mut self, framing: Framing) -> Result<(), SyncError> {
        let Framing::Mark(mark) = framing else { return Ok(()) };
        let mut found = vec![0; mark.len()];
        self.0.read_exact(&mut found)?;
        if found == mark.as_bytes() { Ok(()) } else { Err(SyncError::Unexpected) }
    }

    pub fn acknowledge(&mut self, offset: u64) -> Result<(), SyncError> {
        self.send(&["REPLCONF", "ACK", &offset.to_string()])
    }

    pub fn input(&mut self) -> &mut BufReader<TcpStream> {
        &mut self.0
    }

    /// An older server refuses the options that it does not know, which does no harm.
    fn introduce(&mut self, options: &[[&str; 2]]) -> Result<(), SyncError> {
        for [name, value] in [["capa", "eof"], ["version", CLAIMED_VALKEY_VERSION]].iter().chain(options) {
            match self.call(&["REPLCONF", name, value]) {
                Ok(_) | Err(SyncError::Refused { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn call(&mut self, words: &[&str]) -> Result<String, SyncError> {
        self.send(words)?;
        self.reply(words[0])
    }

    fn send(&mut self, words: &[&str]) -> Result<(), SyncError> {
        let mut request = Vec::new();
        encode_command(&mut request, words);
        Ok(self.0.get_mut().write_all(&request)?)
    }

    /// The next line that is not empty. A server sends empty ones while it prepares a snapshot.
    fn reply(&mut self, command: &str) -> Result<String, SyncError> {
        loop {
            let mut line = Vec::new();
            if self.0.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Err(SyncError::Io(ErrorKind::UnexpectedEof.into()));
            }
            let line = String::from_utf8_lossy(line.trim_ascii());
            match line.strip_prefix('-') {
                Some(reply) => return Err(SyncError::Refused { command: command.into(), reply: reply.into() }),
                None if line.is_empty() => {}
                None => return Ok(line.into()),
            }
        }
    }
}
