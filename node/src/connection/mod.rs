//! A client's connection: read a pipeline, run it in batches, pass the gate, write the replies.

mod accept;
mod activity;
mod backpressure;
mod buffers;
mod links;
mod sockets;
mod traffic;

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

pub use accept::accept;
use activity::Activity;
use backpressure::wait_for_memory;
use buffers::{Input, Output};
use futures_util::future::{BoxFuture, OptionFuture};
use picket_engine::clients::{ClientKey, MemoryAccount, Peer};
use picket_engine::{Deferred, Engine, Next};
use picket_protocol::resp::{Limits, OwnedArgs, Parser, Protocol, Reply};
use picket_runtime::net::Stream;
use sockets::Registration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
pub use traffic::Traffic;

use crate::cluster::Cluster;
use crate::config::Settings;
use crate::health::Health;
use crate::moves::Moves;
use crate::replication::Replication;
use crate::shard::gate::{Ticket, Withheld};
use crate::shard::{LOCK_TIMEOUT, LocalShard, Wakeup, client_memory};
use crate::system::clock;

/// The most requests that run under one hold of the engine's lock.
const BATCH: usize = 256;
/// Replies are sent once there are this many bytes of them, though more requests wait.
const SEND_AT: usize = 64 * 1024;
/// A held command is tried again this often, for reasons that end without a wake-up.
const HOLD_RETRY: Duration = Duration::from_millis(5);
/// How long a closing connection waits for its client to take more of the last replies, and then to hang up.
const LINGER: Duration = Duration::from_secs(2);

/// What all connections share.
pub struct Connections {
    shard: Arc<LocalShard>,
    replication: Arc<Replication>,
    moves: Arc<Moves>,
    health: Arc<Health>,
    cluster: Arc<Cluster>,
    pub traffic: Traffic,
}

impl Connections {
    pub fn new(
        shard: Arc<LocalShard>,
        replication: Arc<Replication>,
        moves: Arc<Moves>,
        health: Arc<Health>,
        cluster: Arc<Cluster>,
    ) -> Self {
        Self { shard, replication, moves, health, cluster, traffic: Traffic::default() }
    }
}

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
    /// The engine is asked again when it wakes the client, or at this time.
    Engine(Option<Instant>),
    Deferred(Deferred),
}

struct Connection {
    shard: Arc<LocalShard>,
    connections: Arc<Connections>,
    socket: Stream,
    client: ClientKey,
    wakeup: Arc<Wakeup>,
    settings: watch::Receiver<Arc<Settings>>,
    input: Input,
    parser: Parser,
    output: Output,
    memory: Arc<MemoryAccount>,
    activity: Activity,
    wait: Wait,
    /// Its requests wait until it has read the replies so far.
    is_paused: bool,
    /// It has sent all that it will.
    has_hung_up: bool,
    needs_login: bool,
    is_subscriber: bool,
}

/// Serves a client until it leaves. `first_bytes` have been read from it already.
async fn serve(connections: Arc<Connections>, socket: Stream, first_bytes: Vec<u8>, registration: Registration) {
    let (Ok(address), Ok(local_address)) = (socket.socket().peer_addr(), socket.socket().local_addr()) else { return };
    let peer = Peer {
        address: address.to_string(),
        local_address: local_address.to_string(),
        fd: socket.socket().as_raw_fd(),
    };
    let wakeup = Arc::new(Wakeup::default());
    let waker = Waker::from(wakeup.clone());
    let connect = move |engine: &mut Engine| {
        let client = engine.connect(peer, waker);
        (client, engine.needs_login(client), engine.clients[client].memory.clone(), engine.new_reply(Protocol::Resp2))
    };
    let (client, needs_login, memory, reply) = loop {
        if let Some((connected, _)) = connections.shard.try_batch(connect.clone()) {
            break connected;
        }
        if let Some(connected) = connections.shard.slow_script.ask(connect.clone()).await {
            break connected;
        }
        tokio::time::sleep(LOCK_TIMEOUT).await;
    };
    let mut connection = Connection {
        shard: connections.shard.clone(),
        settings: connections.shard.config.subscribe(),
        input: Input::new(first_bytes),
        parser: Parser::default(),
        output: Output::new(reply),
        activity: Activity::default(),
        wait: Wait::Nothing,
        is_paused: false,
        has_hung_up: false,
        is_subscriber: false,
        connections,
        socket,
        client,
        wakeup,
        memory,
        needs_login,
    };

    let Err(end) = connection.converse().await;
    drop(registration);
    let end = connection.let_go(end);
    connection.shard.batch(|engine| engine.disconnect(client)).await;
    match end {
        End::Abort => {}
        End::Close => _ = connection.close().await,
        End::HandOver(Successor(take_over)) => {
            if connection.send_all().await.is_ok() {
                connection.shard.runtimes.workers.spawn(take_over(connection.socket));
            }
        }
    }
}

impl Connection {
    async fn converse(&mut self) -> Result<std::convert::Infallible, End> {
        let mut was_woken = false;
        loop {
            let mut has_more = self.run_requests(was_woken).await?;
            if self.output.send_some(&self.socket, &self.connections.traffic)? > 0 {
                self.activity.note_output();
            }
            has_more |= self.is_paused && !self.must_pause();
            self.check_limits()?;
            // The engine may wake a held client at once, to have it evict some more.
            if has_more || self.input.was_filled() || was_woken && matches!(self.wait, Wait::Engine(_)) {
                tokio::task::yield_now().await;
            }
            if !has_more {
                self.prepare_to_wait().await?;
            }
            self.check_memory()?;
            was_woken = !has_more && self.next_event().await?;
        }
    }

    /// Frees what the last steps do not need, and returns how the connection really ends.
    fn let_go(&mut self, mut end: End) -> End {
        if self.memory.is_evicted() {
            let peer = self.socket.socket().peer_addr().ok();
            tracing::warn!("closing the client at {peer:?} because of maxmemory-clients");
            self.connections.traffic.evicted.fetch_add(1, Relaxed);
            end = End::Abort;
        }
        if matches!(end, End::Abort) {
            self.output = Output::default();
        }
        self.wait = Wait::Nothing;
        self.input = Input::default();
        self.parser = Parser::default();
        self.count_buffers();
        end
    }

    /// Runs what has arrived, and waits until the replies may be sent. Says whether more requests are ready to run.
    async fn run_requests(&mut self, mut must_visit: bool) -> Result<bool, End> {
        let (mut ticket, start) = (Ticket::default(), self.output.unsent());
        let mut trails_primary = self.connections.replication.arrivals.is_following();
        let outcome = loop {
            self.is_paused = false;
            if matches!(self.wait, Wait::Nothing) {
                if let Err(error) = self.parse() {
                    self.output.reply.error(format!("ERR {error}"));
                    break Err(End::Close);
                }
                // Replies that this very call has made say nothing of how the client reads.
                self.is_paused = start >= SEND_AT && self.must_pause();
                must_visit |= self.parser.waiting() > 0 && !self.is_paused;
            }
            if self.memory.is_evicted() {
                break Err(End::Abort);
            }
            if !std::mem::take(&mut must_visit) || matches!(self.wait, Wait::Deferred(_)) {
                break Ok(false);
            }
            if self.output.unsent() - start >= SEND_AT {
                break Ok(true);
            }
            if std::mem::take(&mut trails_primary) {
                // Boxed, so that the connections of a primary are no larger for it.
                Box::pin(self.connections.replication.arrivals.catch_up(&self.shard.log.marks)).await;
            }
            if let Some(bytes) = self.large_request() {
                Box::pin(wait_for_memory(&self.shard, bytes)).await;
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
        self.shard.gate.pass(ticket).await?;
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

    /// The size of the largest request that is about to run, if it is large.
    #[inline]
    fn large_request(&self) -> Option<usize> {
        if self.input.bytes().len() < client_memory::LARGE || self.is_paused {
            return None;
        }
        let sizes = self.parser.requests(self.input.bytes()).iter().map(|request| request.encoded().len());
        sizes.max().filter(|&bytes| bytes >= client_memory::LARGE)
    }

    async fn run_batch(&mut self) -> (Next, Ticket) {
        loop {
            if let Some(outcome) = self.try_batch() {
                return outcome;
            }
            if let Some(next) = self.ask_slow_script().await {
                return (next, Ticket::default());
            }
            tokio::time::sleep(LOCK_TIMEOUT).await;
        }
    }

    fn try_batch(&mut self) -> Option<(Next, Ticket)> {
        let Self {
            shard,
            connections,
            client,
            input,
            parser,
            output,
            memory,
            is_paused,
            needs_login,
            is_subscriber,
            ..
        } = self;
        let (progress, ticket) = shard.try_batch(|engine| {
            if let Some(buffer) = input.share() {
                engine.share_with_journal(buffer);
            }
            // A request becomes a value. A queued one is also copied to the journal.
            shard.memory.expect(input.bytes().len() + 2 * engine.clients[*client].queued_bytes());
            let requests = parser.requests(input.bytes());
            let requests = if *is_paused { requests.within(0..0) } else { requests };
            let unsent = output.unsent();
            let progress = engine.execute(*client, requests, &mut output.reply);
            output.fit_large_reply(unsent);
            *needs_login = engine.needs_login(*client);

            let client = &mut engine.clients[*client];
            *is_subscriber = client.is_subscriber();
            client.buffered = [input.bytes().len(), output.unsent()];
            let bytes = input.memory() + parser.memory() + output.memory();
            let has_grown = memory.set_connection_bytes(bytes) < bytes;
            client.count_memory();
            if output.reply.has_overflowed() {
                // Not even an error found room.
                client.evict();
            }
            // Other connections run while this one waits at the gate, so neither of these can wait for that.
            if has_grown && output.unsent() >= client_memory::LARGE {
                client_memory::review(shard, engine);
            }
            if memory.is_evicted() {
                *output = Output::default();
                memory.set_connection_bytes(input.memory() + parser.memory());
            }
            progress
        })?;
        parser.consume(progress.consumed);
        connections.traffic.count_requests(progress.consumed);
        Some((progress.next, ticket))
    }

    /// Has the next request answered by the slow script that holds the engine, if one does.
    async fn ask_slow_script(&mut self) -> Option<Next> {
        let may_ask = matches!(self.wait, Wait::Nothing) && !self.is_paused && self.shard.slow_script.is_running();
        let request = OwnedArgs::from(self.parser.requests(self.input.bytes()).iter().next().filter(|_| may_ask)?);
        let (client, mut reply) = (self.client, Reply::new(self.output.reply.protocol));
        let answer = self.shard.slow_script.ask(move |engine| {
            engine.answer_while_busy(client, request.args(), &mut reply);
            (reply, engine.needs_login(client), engine.clients[client].is_closing)
        });
        let (reply, needs_login, is_closing) = answer.await?;
        self.parser.consume(1);
        self.output.add(&reply);
        (self.output.reply.protocol, self.needs_login) = (reply.protocol, needs_login);
        Some(if is_closing { Next::Close } else { Next::Continue })
    }

    async fn prepare_to_wait(&mut self) -> Result<(), End> {
        self.input.drop_released();
        if self.must_stop_reading() {
            return Ok(());
        }
        let growth = self.input.next_growth();
        if growth >= client_memory::LARGE {
            // Boxed, so that other connections are no larger for it.
            Box::pin(wait_for_memory(&self.shard, growth)).await;
            Box::pin(self.shard.batch(|engine| client_memory::review_before(&self.shard, engine, growth))).await;
            if self.memory.is_evicted() {
                return Err(End::Abort);
            }
        }
        if self.shard.client_memory.is_scarce() {
            self.input.shrink_if_empty();
            self.output.shrink_if_empty();
        }
        self.input.make_room(|input| self.parser.missing(input));
        Ok(())
    }

    /// Gives back the memory that the last tick did not need.
    fn trim(&mut self) {
        self.input.trim();
        self.parser.trim();
        self.output.trim();
        if self.activity.is_idle() {
            self.shard.try_batch(|engine| engine.clients[self.client].shrink_pushes());
        }
    }

    fn count_buffers(&self) {
        let bytes = self.input.memory() + self.parser.memory() + self.output.memory();
        if self.memory.set_connection_bytes(bytes).abs_diff(bytes) >= client_memory::LARGE {
            // The estimate sees only what batches allocate and free.
            self.shard.memory.invalidate();
            // Also after a fall, since freed pages stay with the process until a review finds it short of memory.
            self.shard.client_memory.ask_for_review();
        }
    }

    fn check_memory(&self) -> Result<(), End> {
        self.count_buffers();
        let waits_for_node = !matches!(self.wait, Wait::Nothing) && self.output.unsent() == 0;
        let is_still =
            self.activity.is_idle() && self.activity.idle_time() >= self.settings.borrow().client_stall_timeout;
        self.memory.set_stalled(is_still && !waits_for_node);
        if self.shard.client_memory.is_review_due() {
            self.shard.try_batch(|engine| client_memory::review(&self.shard, engine));
        }
        if self.memory.is_evicted() { Err(End::Abort) } else { Ok(()) }
    }

    /// Waits for something to do, and says whether that calls for a visit to the engine.
    ///
    /// Input is read even while replies wait, since a client may send its whole pipeline before it reads any.
    async fn next_event(&mut self) -> Result<bool, End> {
        if self.has_hung_up && !self.is_paused {
            return Err(End::Close);
        }
        let (deadline, deferred) = match &mut self.wait {
            Wait::Nothing => (None, None),
            Wait::Engine(deadline) => (*deadline, None),
            Wait::Deferred(reply) => (None, Some(reply)),
        };
        let may_read = !self.has_hung_up && self.input.has_room();
        let (mut reader, writer) = self.socket.split();
        tokio::select! {
            biased;
            () = self.wakeup.0.notified() => Ok(true),
            Some(reply) = OptionFuture::from(deferred) => {
                self.output.add(&reply);
                self.wait = Wait::Nothing;
                Ok(true)
            }
            Some(()) = OptionFuture::from(deadline.map(sleep_until)) => Ok(true),
            () = self.activity.tick(), if self.memory.bytes() > client_memory::NEGLIGIBLE => {
                self.trim();
                Ok(false)
            }
            read = reader.read_buf(self.input.room()), if may_read => {
                let count = read?;
                self.has_hung_up = count == 0;
                self.connections.traffic.count_input(count);
                self.activity.note_input();
                Ok(false)
            }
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
            ("client-query-buffer-limit", &self.connections.traffic.input_limit_closes)
        } else if self.output.is_over(if self.is_subscriber { limits.pubsub } else { limits.normal }) {
            ("client-output-buffer-limit", &self.connections.traffic.output_limit_closes)
        } else {
            return Ok(());
        };
        counter.fetch_add(1, Relaxed);
        tracing::warn!("closing the client at {:?}, which is over {setting}", self.socket.socket().peer_addr().ok());
        if self.output.unsent() > 0 {
            return Err(End::Abort);
        }
        self.output.reply.error(format!("ERR the request is larger than {setting}"));
        Err(End::Close)
    }

    async fn send_all(&mut self) -> std::io::Result<()> {
        while self.output.unsent() > 0 {
            // The client has left the engine, so no review can evict it.
            if self.shard.client_memory.is_over_ceiling() {
                return Err(std::io::ErrorKind::OutOfMemory.into());
            }
            timeout(LINGER, self.socket.socket().writable()).await??;
            self.output.send_some(&self.socket, &self.connections.traffic)?;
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
