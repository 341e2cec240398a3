//! One client, from its first request to its last reply: run a pipeline in batches, pass the gate, write the replies.

mod memory;

use std::convert::Infallible;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use picket_engine::clients::{ClientKey, MemoryAccount, Peer};
use picket_engine::journal::SHARED_FROM;
use picket_engine::{Deferred, Engine, Next};
use picket_protocol::resp::{Limits, OwnedArgs, Placeholder, Protocol, Reply};
use picket_runtime::net::Stream;
use picket_runtime::server::{Connection, Disconnect, Event, Output, Registration, SEND_AT};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use self::memory::wait_for_memory;
use super::Connections;
use crate::config::Settings;
use crate::shard::gate::{Ticket, Withheld};
use crate::shard::{LOCK_TIMEOUT, LocalShard, Wakeup, client_memory};
use crate::system::clock;

/// The most requests that run under one hold of the engine's lock.
const BATCH: usize = 256;
/// A held command is tried again this often, for reasons that end without a wake-up.
const HOLD_RETRY: Duration = Duration::from_millis(5);

/// What a command gives to `Call::hand_over` to take the socket for a protocol of its own.
pub struct Successor(pub Box<dyn FnOnce(Stream) -> BoxFuture<'static, ()> + Send>);

/// Why a session ends.
enum End {
    Disconnect(Disconnect),
    HandOver(Successor),
}

impl From<Disconnect> for End {
    fn from(disconnect: Disconnect) -> Self {
        Self::Disconnect(disconnect)
    }
}

impl From<Withheld> for End {
    fn from(_: Withheld) -> Self {
        Self::Disconnect(Disconnect::Abort)
    }
}

/// What keeps the client's next request from running.
enum Wait {
    Nothing,
    /// The engine is asked again when it wakes the client, or at this time.
    Engine(Option<Instant>),
    /// A command that runs outside the engine, and the place of its reply.
    Deferred(Deferred, Placeholder),
}

/// Whether the engine must run the client even if it has no new request, as when it has pushes to collect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    Due,
    OnlyForRequests,
}

struct Session {
    connection: Connection,
    shard: Arc<LocalShard>,
    settings: watch::Receiver<Arc<Settings>>,
    memory: Arc<MemoryAccount>,
    wait: Wait,
    /// Its requests wait until it has read the replies so far.
    is_paused: bool,
    connections: Arc<Connections>,
    client: ClientKey,
    wakeup: Arc<Wakeup>,
    needs_login: bool,
    is_subscriber: bool,
    /// A gateway's link waits for a slow script, since only the engine knows which of its requests have run before.
    is_link: bool,
}

/// Serves a client until it leaves. `first_bytes` have been read from it already.
pub(super) async fn serve(
    connections: Arc<Connections>,
    socket: Stream,
    first_bytes: Vec<u8>,
    registration: Registration,
) {
    let (Ok(address), Ok(local_address)) = (socket.socket().peer_addr(), socket.socket().local_addr()) else {
        // Before its socket is closed.
        return drop(registration);
    };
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
        sleep(LOCK_TIMEOUT).await;
    };
    let mut session = Session {
        connection: Connection::new(socket, first_bytes, reply, connections.traffic.clone()),
        shard: connections.shard.clone(),
        settings: connections.shard.config.subscribe(),
        memory,
        wait: Wait::Nothing,
        is_paused: false,
        connections,
        client,
        wakeup,
        needs_login,
        is_subscriber: false,
        is_link: false,
    };

    let Err(end) = session.converse().await;
    drop(registration);
    let end = session.let_go(end);
    session.shard.batch(|engine| engine.disconnect(client)).await;
    // The client has left the engine, so no review can evict it.
    let must_give_up = || session.shard.client_memory.is_over_ceiling();
    match end {
        End::Disconnect(Disconnect::Abort) => {}
        End::Disconnect(Disconnect::Close) => _ = session.connection.close(must_give_up).await,
        End::HandOver(Successor(take_over)) => {
            if session.connection.send_all(must_give_up).await.is_ok() {
                session.shard.runtimes.workers.spawn(take_over(session.connection.into_socket()));
            }
        }
    }
}

impl Session {
    async fn converse(&mut self) -> Result<Infallible, End> {
        let mut visit = Visit::OnlyForRequests;
        loop {
            let mut has_more = self.run_requests(visit).await?;
            self.connection.send_some().map_err(Disconnect::from)?;
            has_more |= self.is_paused && !self.must_pause();
            self.connection.check_limits(|| {
                let settings = self.settings.borrow();
                let limits = &settings.client_output_buffer_limit;
                (settings.client_query_buffer_limit, if self.is_subscriber { limits.pubsub } else { limits.normal })
            })?;
            // The engine may wake a held client at once, to have it evict some more.
            let may_spin = visit == Visit::Due && matches!(self.wait, Wait::Engine(_));
            if has_more || self.connection.input.is_full() || may_spin {
                tokio::task::yield_now().await;
            }
            if !has_more {
                self.prepare_to_read().await?;
            }
            self.check_memory()?;
            visit = if has_more { Visit::OnlyForRequests } else { self.next_event().await? };
        }
    }

    /// Frees what the last steps do not need, and returns how the session really ends.
    fn let_go(&mut self, mut end: End) -> End {
        if self.memory.is_evicted() {
            let peer = self.connection.socket().socket().peer_addr().ok();
            tracing::warn!("closing the client at {peer:?} because of maxmemory-clients");
            self.connections.traffic.evicted.fetch_add(1, Relaxed);
            end = Disconnect::Abort.into();
        }
        if matches!(end, End::Disconnect(Disconnect::Abort)) {
            self.connection.output = Output::default();
        }
        self.wait = Wait::Nothing;
        self.connection.drop_input();
        self.count_buffers();
        end
    }

    /// Runs what has arrived, and waits until the replies may be sent. Says whether more requests are ready to run.
    async fn run_requests(&mut self, visit: Visit) -> Result<bool, End> {
        let mut must_visit = visit == Visit::Due;
        let mut ticket = Ticket::default();
        let unsent_before = self.connection.output.unsent();
        let mut trails_primary = self.connections.replication.arrivals.is_following();
        let outcome = loop {
            self.is_paused = false;
            if matches!(self.wait, Wait::Nothing) {
                let limits = || Limits {
                    max_bulk_len: self.settings.borrow().proto_max_bulk_len,
                    authenticated: !self.needs_login,
                };
                if let Err(disconnect) = self.connection.parse(BATCH, limits) {
                    break Err(disconnect.into());
                }
                // Replies that this very call has made say nothing of how the client reads.
                self.is_paused = unsent_before >= SEND_AT && self.must_pause();
                must_visit |= self.connection.parser.waiting() > 0 && !self.is_paused;
            }
            if self.memory.is_evicted() {
                break Err(Disconnect::Abort.into());
            }
            if !std::mem::take(&mut must_visit) || matches!(self.wait, Wait::Deferred(..)) {
                break Ok(false);
            }
            if self.connection.output.unsent() - unsent_before >= SEND_AT {
                break Ok(true);
            }
            if std::mem::take(&mut trails_primary) {
                // Boxed, so that the sessions of a primary are no larger for it.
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
                Next::Await(reply) => Wait::Deferred(reply, self.connection.output.reply.placeholder()),
                Next::HandOver(successor) => {
                    break Err(successor.downcast().map_or(Disconnect::Abort.into(), |it| End::HandOver(*it)));
                }
                Next::Close => break Err(Disconnect::Close.into()),
            };
        };
        self.shard.gate.pass(ticket).await?;
        outcome
    }

    async fn run_batch(&mut self) -> (Next, Ticket) {
        loop {
            if let Some(outcome) = self.try_batch() {
                return outcome;
            }
            if let Some(next) = self.ask_slow_script().await {
                return (next, Ticket::default());
            }
            sleep(LOCK_TIMEOUT).await;
        }
    }

    fn try_batch(&mut self) -> Option<(Next, Ticket)> {
        let Self { shard, memory, .. } = self;
        let Connection { input, parser, output, .. } = &mut self.connection;
        let (progress, ticket) = shard.try_batch(|engine| {
            if let Some(buffer) = input.share(SHARED_FROM) {
                engine.share_with_journal(buffer);
            }
            // A request becomes a value. A queued one is also copied to the journal.
            shard.memory.expect(input.bytes().len() + 2 * engine.clients[self.client].queued_bytes());
            let requests = parser.requests(input.bytes());
            let requests = if self.is_paused { requests.within(0..0) } else { requests };
            let unsent = output.unsent();
            let progress = engine.execute(self.client, requests, &mut output.reply);
            output.fit_large_reply(unsent);
            self.needs_login = engine.needs_login(self.client);

            let client = &mut engine.clients[self.client];
            self.is_subscriber = client.is_subscriber();
            self.is_link = client.is_link();
            client.buffered_input = input.bytes().len();
            client.buffered_output = output.unsent();
            let bytes = input.memory() + parser.memory() + output.memory();
            let has_grown = memory.set_connection_bytes(bytes) < bytes;
            client.count_memory();
            if output.reply.has_overflowed() {
                // Not even an error found room.
                client.evict();
            }
            // Other sessions run while this one waits at the gate, so neither of these can wait for that.
            if has_grown && output.unsent() >= client_memory::LARGE {
                client_memory::review(shard, engine);
            }
            if memory.is_evicted() {
                *output = Output::default();
                memory.set_connection_bytes(input.memory() + parser.memory());
            }
            progress
        })?;
        self.connection.consume(progress.consumed);
        Some((progress.next, ticket))
    }

    /// Has the next request answered by the slow script that holds the engine, if one does.
    async fn ask_slow_script(&mut self) -> Option<Next> {
        if !matches!(self.wait, Wait::Nothing) || self.is_paused || self.is_link || !self.shard.slow_script.is_running()
        {
            return None;
        }
        let request = OwnedArgs::from(self.connection.requests().iter().next()?);
        let client = self.client;
        let mut reply = Reply::new(self.connection.output.reply.protocol);
        let answer = self.shard.slow_script.ask(move |engine| {
            engine.answer_while_busy(client, request.args(), &mut reply);
            (reply, engine.needs_login(client), engine.clients[client].is_closing)
        });
        let (mut reply, needs_login, is_closing) = answer.await?;
        self.connection.parser.consume(1);
        self.connection.output.reply.protocol = reply.protocol;
        self.connection.output.reply.take_from(&mut reply);
        self.needs_login = needs_login;
        Some(if is_closing { Next::Close } else { Next::Continue })
    }

    /// Waits for something to do.
    async fn next_event(&mut self) -> Result<Visit, Disconnect> {
        if self.connection.has_hung_up() && !self.is_paused {
            return Err(Disconnect::Close);
        }
        let (deadline, deferred) = match &mut self.wait {
            Wait::Nothing => (None, None),
            Wait::Engine(deadline) => (*deadline, None),
            Wait::Deferred(reply, _) => (None, Some(reply)),
        };
        tokio::select! {
            biased;
            () = self.wakeup.0.notified() => Ok(Visit::Due),
            Some(reply) = OptionFuture::from(deferred) => {
                if let Wait::Deferred(_, placeholder) = std::mem::replace(&mut self.wait, Wait::Nothing) {
                    self.connection.output.reply.fill(placeholder, reply);
                }
                Ok(Visit::Due)
            }
            Some(()) = OptionFuture::from(deadline.map(sleep_until)) => Ok(Visit::Due),
            event = self.connection.next_event(|_| self.memory.bytes() > client_memory::NEGLIGIBLE) => {
                if event? == Event::Tick && self.connection.activity.is_idle() {
                    self.shard.try_batch(|engine| engine.clients[self.client].shrink_pushes());
                }
                Ok(Visit::OnlyForRequests)
            }
        }
    }
}

/// `None` for a time too far off to matter.
fn instant_of(unix_ms: u64) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(unix_ms.saturating_sub(clock::unix_ms())))
}
