//! A client's connection: read a pipeline, run it in batches, pass the gate, write the replies.

mod accept;
mod buffers;
mod sockets;
mod traffic;

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use picket_engine::clients::{ClientKey, Peer};
use picket_engine::{Deferred, Engine, Next};
use picket_protocol::net::Stream;
use picket_protocol::resp::{Limits, OwnedArgs, Parser, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};

pub use accept::accept;
use buffers::{Input, Output};
use sockets::Registration;
pub use traffic::Traffic;

use crate::clock;
use crate::config::Settings;
use crate::gate::{Ticket, Withheld};
use crate::node::{Node, PATIENCE};

/// The most requests that run under one hold of the engine's lock.
const BATCH: usize = 256;
/// Replies are sent once there are this many bytes of them, though more requests wait.
const SEND_AT: usize = 64 * 1024;
/// A held command is tried again this often, for reasons that end without a wake-up.
const HOLD_RETRY: Duration = Duration::from_millis(5);
/// How long a closing connection waits for its client to take more of the last replies, and then to hang up.
const LINGER: Duration = Duration::from_secs(2);

/// What a command gives to `Call::hand_over` to take the socket for a protocol of its own.
pub struct Successor(pub Box<dyn FnOnce(Stream) -> BoxFuture<'static, ()> + Send>);

/// Why a connection ends.
enum End {
    /// After the replies so far.
    Close,
    /// At once.
    Abort,
    HandOver(Successor),
}

impl From<Withheld> for End {
    fn from(_: Withheld) -> Self {
        Self::Abort
    }
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Abort
    }
}

/// What keeps the client's next request from running.
#[derive(Default)]
enum Wait {
    #[default]
    Nothing,
    /// The engine is asked again when it rings, or at this time.
    Engine(Option<Instant>),
    Deferred(Deferred),
}

/// Rung by the engine when it has something for the client.
#[derive(Default)]
pub struct Bell(pub Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

struct Connection {
    node: Arc<Node>,
    socket: Stream,
    client: ClientKey,
    bell: Arc<Bell>,
    settings: watch::Receiver<Arc<Settings>>,
    input: Input,
    parser: Parser,
    output: Output,
    wait: Wait,
    needs_login: bool,
    is_subscriber: bool,
}

/// Serves a client until it leaves. `first_bytes` have been read from it already.
async fn serve(node: Arc<Node>, socket: Stream, first_bytes: Vec<u8>, registration: Registration) {
    let (Ok(address), Ok(local_address)) = (socket.socket().peer_addr(), socket.socket().local_addr()) else { return };
    let peer = Peer {
        address: address.to_string(),
        local_address: local_address.to_string(),
        fd: socket.socket().as_raw_fd(),
    };
    let bell = Arc::new(Bell::default());
    let waker = Waker::from(bell.clone());
    let connect = move |engine: &mut Engine| {
        let client = engine.connect(peer, waker);
        (client, engine.needs_login(client))
    };
    let (client, needs_login) = loop {
        if let Some((connected, _)) = node.try_batch(connect.clone()) {
            break connected;
        }
        if let Some(connected) = node.slow_script.ask(connect.clone()).await {
            break connected;
        }
        tokio::time::sleep(PATIENCE).await;
    };
    let (settings, input) = (node.config.subscribe(), Input::new(first_bytes));
    let (parser, output, wait, is_subscriber) = Default::default();
    let mut connection =
        Connection { node, socket, client, bell, settings, input, parser, output, wait, needs_login, is_subscriber };

    let Err(end) = connection.converse().await;
    drop(registration);
    connection.wait = Wait::Nothing;
    connection.node.batch(|engine| engine.disconnect(client)).await;
    match end {
        End::Abort => {}
        End::Close => _ = connection.close().await,
        End::HandOver(Successor(take_over)) => {
            if connection.send_all().await.is_ok() {
                connection.node.workers.spawn(take_over(connection.socket));
            }
        }
    }
}

impl Connection {
    async fn converse(&mut self) -> Result<std::convert::Infallible, End> {
        let mut was_rung = false;
        loop {
            let has_more = self.run_requests(was_rung).await?;
            self.output.send_some(&self.socket, &self.node.traffic)?;
            self.check_limits()?;
            if has_more || self.input.was_filled() {
                tokio::task::yield_now().await;
            }
            was_rung = !has_more && self.next_event().await?;
        }
    }

    /// Runs what has arrived, and waits until the replies may be sent. Says whether more requests are ready to run.
    async fn run_requests(&mut self, mut must_visit: bool) -> Result<bool, End> {
        let (mut ticket, start) = (Ticket::default(), self.output.unsent());
        let mut trails_primary = self.node.replication.arrivals.is_following();
        let outcome = loop {
            if matches!(self.wait, Wait::Nothing) {
                if let Err(error) = self.parse() {
                    self.output.reply.error(format!("ERR {error}"));
                    break Err(End::Close);
                }
                must_visit |= self.parser.waiting() > 0;
            }
            if !std::mem::take(&mut must_visit) || matches!(self.wait, Wait::Deferred(_)) {
                break Ok(false);
            }
            if self.output.unsent() - start >= SEND_AT {
                break Ok(true);
            }
            if std::mem::take(&mut trails_primary) {
                // Boxed, so that the connections of a primary are no larger for it.
                Box::pin(self.node.replication.arrivals.catch_up(&self.node.log.marks)).await;
            }
            let (next, batch_ticket) = self.run_batch().await;
            ticket = ticket.merge(batch_ticket);
            self.wait = match next {
                Next::Continue => Wait::Nothing,
                Next::Blocked(deadline) => Wait::Engine(deadline.and_then(instant_of)),
                Next::Held => Wait::Engine(Some(Instant::now() + HOLD_RETRY)),
                Next::Await(reply) => Wait::Deferred(reply),
                Next::HandOver(successor) => {
                    break Err(successor.downcast().map_or(End::Abort, |it| End::HandOver(*it)));
                }
                Next::Close => break Err(End::Close),
            };
        };
        self.node.gate.pass(ticket).await?;
        outcome
    }

    fn parse(&mut self) -> Result<(), picket_protocol::resp::ProtocolError> {
        self.input.release(self.parser.release());
        if self.input.bytes().is_empty() {
            return Ok(());
        }
        let limits =
            Limits { max_bulk_len: self.settings.borrow().proto_max_bulk_len, authenticated: !self.needs_login };
        // The request after a login is under other limits.
        self.parser.parse(self.input.bytes(), limits, if self.needs_login { 1 } else { BATCH })
    }

    async fn run_batch(&mut self) -> (Next, Ticket) {
        loop {
            if let Some(outcome) = self.try_batch() {
                return outcome;
            }
            if let Some(next) = self.ask_slow_script().await {
                return (next, Ticket::default());
            }
            tokio::time::sleep(PATIENCE).await;
        }
    }

    fn try_batch(&mut self) -> Option<(Next, Ticket)> {
        let Self { node, client, input, parser, output, needs_login, is_subscriber, .. } = self;
        let (progress, ticket) = node.try_batch(|engine| {
            let progress = engine.execute(*client, parser.requests(input.bytes()), &mut output.reply);
            engine.clients[*client].buffered = [input.bytes().len(), output.unsent()];
            (*needs_login, *is_subscriber) = (engine.needs_login(*client), engine.clients[*client].is_subscriber());
            progress
        })?;
        parser.consume(progress.consumed);
        node.traffic.count_requests(progress.consumed);
        Some((progress.next, ticket))
    }

    /// Has the next request answered by the slow script that holds the engine, if one does.
    async fn ask_slow_script(&mut self) -> Option<Next> {
        let may_ask = matches!(self.wait, Wait::Nothing) && self.node.slow_script.is_running();
        let request = OwnedArgs::from(self.parser.requests(self.input.bytes()).iter().next().filter(|_| may_ask)?);
        let (client, mut reply) = (self.client, Reply::new(self.output.reply.protocol));
        let answer = self.node.slow_script.ask(move |engine| {
            engine.answer_while_busy(client, request.args(), &mut reply);
            (reply, engine.needs_login(client), engine.clients[client].is_closing)
        });
        let (reply, needs_login, is_closing) = answer.await?;
        self.parser.consume(1);
        self.output.reply.raw(&reply.bytes);
        (self.output.reply.protocol, self.needs_login) = (reply.protocol, needs_login);
        Some(if is_closing { Next::Close } else { Next::Continue })
    }

    /// Waits for something to do, and says whether that calls for a visit to the engine.
    ///
    /// Input is read even while replies wait, since a client may send its whole pipeline before it reads any.
    async fn next_event(&mut self) -> Result<bool, End> {
        let (deadline, deferred) = match &mut self.wait {
            Wait::Nothing => (None, None),
            Wait::Engine(deadline) => (*deadline, None),
            Wait::Deferred(reply) => (None, Some(reply)),
        };
        let (mut reader, writer) = self.socket.split();
        tokio::select! {
            biased;
            () = self.bell.0.notified(), if deferred.is_none() => Ok(true),
            Some(reply) = OptionFuture::from(deferred) => {
                self.output.reply.raw(&reply.bytes);
                self.wait = Wait::Nothing;
                Ok(true)
            }
            Some(()) = OptionFuture::from(deadline.map(sleep_until)) => Ok(true),
            read = reader.read_buf(self.input.room()) => match read? {
                0 => Err(End::Close),
                count => {
                    self.node.traffic.count_input(count);
                    Ok(false)
                }
            },
            ready = writer.writable(), if self.output.unsent() > 0 => Ok(ready.map(|()| false)?),
        }
    }

    fn check_limits(&mut self) -> Result<(), End> {
        if self.input.bytes().is_empty() && self.output.unsent() == 0 {
            self.output.note_drained();
            return Ok(());
        }
        let settings = self.settings.borrow();
        let limits = &settings.client_output_buffer_limit;
        let (setting, counter) = if self.input.bytes().len() > settings.client_query_buffer_limit {
            ("client-query-buffer-limit", &self.node.traffic.input_limit_closes)
        } else if self.output.is_over(if self.is_subscriber { limits.pubsub } else { limits.normal }) {
            ("client-output-buffer-limit", &self.node.traffic.output_limit_closes)
        } else {
            return Ok(());
        };
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        tracing::warn!("closing the client at {:?}, which is over {setting}", self.socket.socket().peer_addr().ok());
        if self.output.unsent() > 0 {
            return Err(End::Abort);
        }
        self.output.reply.error(format!("ERR the request is larger than {setting}"));
        Err(End::Close)
    }

    async fn send_all(&mut self) -> std::io::Result<()> {
        while self.output.unsent() > 0 {
            timeout(LINGER, self.socket.socket().writable()).await??;
            self.output.send_some(&self.socket, &self.node.traffic)?;
        }
        Ok(())
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.send_all().await?;
        hang_up(&mut self.socket).await
    }
}

/// Closing a socket with unread input resets it, which can destroy replies on their way. So the rest is read first.
async fn hang_up(socket: &mut Stream) -> std::io::Result<()> {
    socket.shutdown().await?;
    timeout(LINGER, tokio::io::copy(&mut socket.take(16 << 20), &mut tokio::io::sink())).await?.map(drop)
}

/// `None` for a time too far off to matter.
fn instant_of(unix_ms: u64) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(unix_ms.saturating_sub(clock::unix_ms())))
}
