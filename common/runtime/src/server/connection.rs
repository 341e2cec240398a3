//! A client's socket with its two buffers: requests in, replies out, and an orderly end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::resp::{Limits, Parser, Reply, Requests};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Activity, Input, Output, OutputLimit, Traffic};
use crate::net::Stream;

/// How long a closing connection waits for its client to take more of the last replies, and then to hang up.
const LINGER: Duration = Duration::from_secs(2);
/// It reads no more than this meanwhile.
const MOST_DISCARDED: u64 = 16 << 20;

/// The fields are open so that requests can be read from one while their replies are written to another.
pub struct Connection {
    pub input: Input,
    pub parser: Parser,
    pub output: Output,
    pub activity: Activity,
    socket: Stream,
    traffic: Arc<Traffic>,
    has_hung_up: bool,
}

/// Why a connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    /// [Close](Connection::close) it after the replies so far, the last of which may say why.
    Close,
    /// Drop it at once.
    Abort,
}

impl From<io::Error> for Disconnect {
    fn from(_: io::Error) -> Self {
        Self::Abort
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Bytes have arrived, or the client has hung up.
    Read,
    Writable,
    /// Time has passed, and the buffers have given back the memory that they did not need in it.
    Tick,
}

impl Connection {
    /// `first_bytes` have been read from the socket already. The replies are written to `reply`.
    pub fn new(socket: Stream, first_bytes: Vec<u8>, reply: Reply, traffic: Arc<Traffic>) -> Self {
        let mut input = Input::new(first_bytes);
        input.note_read();
        Self {
            input,
            parser: Parser::default(),
            output: Output::new(reply),
            activity: Activity::default(),
            socket,
            traffic,
            has_hung_up: false,
        }
    }

    #[inline]
    pub fn socket(&self) -> &Stream {
        &self.socket
    }

    /// For another protocol to go on with. What is in the buffers is lost.
    pub fn into_socket(self) -> Stream {
        self.socket
    }

    /// Whether the client has sent all that it will.
    #[inline]
    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    /// How many bytes its buffers take.
    #[inline]
    pub fn memory(&self) -> usize {
        self.input.memory() + self.parser.memory() + self.output.memory()
    }

    /// Parses until `most` requests wait. A protocol error is answered, once the requests before it are consumed.
    ///
    /// `limits` is called only if there is input.
    #[inline]
    pub fn parse(&mut self, most: usize, limits: impl FnOnce() -> Limits) -> Result<(), Disconnect> {
        self.input.release(self.parser.release());
        if self.input.bytes().is_empty() {
            return Ok(());
        }
        let limits = limits();
        // The request after a login is under other limits.
        let most = if limits.authenticated { most } else { 1 };
        self.parser.parse(self.input.bytes(), limits, most).map_err(|error| self.fail(format!("ERR {error}")))
    }

    /// Those that are parsed and not yet consumed.
    #[inline]
    pub fn requests(&self) -> Requests<'_> {
        self.parser.requests(self.input.bytes())
    }

    /// Drops the first `count` requests, which have run.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.parser.consume(count);
        self.traffic.count_requests(count);
    }

    /// Makes `error` the last reply.
    #[cold]
    pub fn fail(&mut self, error: impl AsRef<[u8]>) -> Disconnect {
        self.output.reply.error(error);
        Disconnect::Close
    }

    /// Writes what the socket takes without waiting.
    #[inline]
    pub fn send_some(&mut self) -> io::Result<()> {
        let count = self.output.send_some(&self.socket)?;
        if count > 0 {
            self.traffic.count_output(count);
            self.activity.note_output();
        }
        Ok(())
    }

    /// Waits until the socket has taken all replies, however long that takes. Nothing is read meanwhile.
    pub async fn flush(&mut self) -> io::Result<()> {
        while self.output.can_send() {
            self.socket.socket().writable().await?;
            self.send_some()?;
        }
        Ok(())
    }

    /// Enforces `client-query-buffer-limit` and `client-output-buffer-limit`, which `limits` gives if they can matter.
    #[inline]
    pub fn check_limits(&mut self, limits: impl FnOnce() -> (usize, OutputLimit)) -> Result<(), Disconnect> {
        if self.input.bytes().is_empty() && self.output.unsent() == 0 {
            self.output.note_drained();
            return Ok(());
        }
        let (input_limit, output_limit) = limits();
        let (setting, counter) = if self.input.bytes().len() > input_limit {
            ("client-query-buffer-limit", &self.traffic.input_limit_closes)
        } else if self.output.check_limit(output_limit).is_err() {
            ("client-output-buffer-limit", &self.traffic.output_limit_closes)
        } else {
            return Ok(());
        };
        counter.fetch_add(1, Relaxed);
        tracing::warn!("closing the client at {:?}, which is over {setting}", self.socket.socket().peer_addr().ok());
        if self.output.unsent() > 0 {
            return Err(Disconnect::Abort);
        }
        Err(self.fail(format!("ERR the request is larger than {setting}")))
    }

    /// Makes room for the next read, after [`Input::drop_released`]. Without room, further requests stay in the socket.
    #[inline]
    pub fn make_room(&mut self) {
        self.input.make_room(|input| self.parser.missing(input));
    }

    /// For when clients are short of memory.
    pub fn shrink_empty_buffers(&mut self) {
        self.input.shrink_if_empty();
        self.output.shrink_if_empty();
    }

    /// Waits for the socket. Cancelling the wait loses nothing.
    ///
    /// Input is read even while replies wait, since a client may send its whole pipeline before it reads any. A timer
    /// costs time, so there are ticks only if `wants_ticks` says that the client holds enough memory to be worth it.
    #[inline]
    pub async fn next_event(&mut self, wants_ticks: impl FnOnce(&Self) -> bool) -> io::Result<Event> {
        let wants_ticks = wants_ticks(self);
        let may_read = !self.has_hung_up && self.input.has_room();
        let (mut reader, writer) = self.socket.split();
        tokio::select! {
            biased;
            () = self.activity.tick(), if wants_ticks => {
                self.input.trim();
                self.parser.trim();
                self.output.trim();
                Ok(Event::Tick)
            }
            read = reader.read_buf(self.input.room()), if may_read => {
                let count = read?;
                self.has_hung_up = count == 0;
                self.input.note_read();
                self.traffic.count_input(count);
                self.activity.note_input();
                Ok(Event::Read)
            }
            ready = writer.writable(), if self.output.can_send() => ready.map(|()| Event::Writable),
            else => std::future::pending().await,
        }
    }

    /// Frees the requests that will not run.
    pub fn drop_input(&mut self) {
        self.input = Input::default();
        self.parser = Parser::default();
    }

    /// Sends the last replies. It gives up on a client that stops reading, and once `must_give_up` says so.
    pub async fn send_all(&mut self, must_give_up: impl Fn() -> bool) -> io::Result<()> {
        while self.output.can_send() {
            if must_give_up() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            timeout(LINGER, self.socket.socket().writable()).await??;
            self.send_some()?;
        }
        Ok(())
    }

    /// [Sends the last replies](Self::send_all), and hangs up.
    pub async fn close(&mut self, must_give_up: impl Fn() -> bool) -> io::Result<()> {
        self.send_all(must_give_up).await?;
        hang_up(&mut self.socket).await
    }
}

/// Closing a socket with unread input resets it, which can destroy replies on their way. So the rest is read first.
pub(super) async fn hang_up(socket: &mut Stream) -> io::Result<()> {
    socket.shutdown().await?;
    timeout(LINGER, tokio::io::copy(&mut socket.take(MOST_DISCARDED), &mut tokio::io::sink())).await?.map(drop)
}
