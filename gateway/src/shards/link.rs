//! A task that carries a [`Session`] to a shard's primary, and follows that from node to node.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use picket_protocol::gateway::{Bounce, SessionId};
use picket_protocol::resp::{MalformedReply, OwnedArgs};
use picket_protocol::topology::{Address, ShardId};
use picket_runtime::client::{ClientError, ErrorCode};
use picket_runtime::link::Redial;
use picket_runtime::net::Stream;
use picket_runtime::server::Presence;
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::dial::{self, Credentials};
use super::directory::Directory;
use crate::routing::{Answer, Bundle, Failure, Map, Recipient, Session, Stop, merge};

const TICK: Duration = Duration::from_millis(250);
/// A node that has taken the connection and then says nothing is dialled again.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAST_READ: usize = 2048;
const MOST_READ: usize = 64 * 1024;

/// Its task ends with the last clone.
#[derive(Clone)]
pub struct Link {
    pub shard: ShardId,
    orders: mpsc::UnboundedSender<Order>,
}

/// What a link needs to serve a client that caches.
pub struct Tracking {
    /// The `CLIENT TRACKING` requests that each new connection repeats.
    pub requests: Vec<OwnedArgs>,
    pub invalidate: Invalidate,
}

/// Takes the keys as RESP, or `None` for all.
type Invalidate = Box<dyn Fn(Option<&[u8]>) + Send + Sync>;

enum Order {
    Send(Bundle, Waiter),
    Withdraw,
}

struct Waiter {
    answer: oneshot::Sender<Answer>,
    client: Presence,
}

impl Recipient for Waiter {
    fn answer(self, answer: Answer) {
        // Its client may have left.
        _ = self.answer.send(answer);
    }

    fn has_left(&self) -> bool {
        self.client.has_hung_up()
    }
}

impl Link {
    /// It connects when it is first used, or at once if it is to track.
    pub(super) fn new(
        directory: Arc<Directory>,
        shard: ShardId,
        credentials: Option<Credentials>,
        tracking: Option<Arc<Tracking>>,
    ) -> Self {
        let (orders, receiver) = mpsc::unbounded_channel();
        let session = Session::new(new_session_id(), directory.timeout.div_duration_f64(TICK) as u64);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let work = Work { session, orders: receiver, ticks };
        tokio::spawn(Route { directory, shard, credentials, tracking }.serve(work));
        Self { shard, orders }
    }

    /// The bundle is on its way whether or not the answer is awaited.
    pub fn send(&self, bundle: Bundle, client: &Presence) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        _ = self.orders.send(Order::Send(bundle, Waiter { answer: sender, client: client.clone() }));
        async { answer.await.unwrap_or_else(|_| Stop::Failed(Failure::Uncertain).into()) }
    }

    /// See [`Session::withdraw`].
    pub fn withdraw(&self) {
        _ = self.orders.send(Order::Withdraw);
    }
}

/// Nobody holds the link any more.
struct Dropped;

/// The session, and all that happens to it apart from its connection.
struct Work {
    session: Session<Waiter>,
    orders: mpsc::UnboundedReceiver<Order>,
    ticks: Interval,
}

impl Work {
    /// Waits for an order or a tick, and carries it out. Cancelling the wait loses nothing.
    async fn step(&mut self) -> Result<(), Dropped> {
        tokio::select! {
            biased;
            _ = self.ticks.tick(), if self.session.needs_ticks() => self.session.tick(),
            order = self.orders.recv() => self.take(order.ok_or(Dropped)?),
        }
        Ok(())
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Send(bundle, recipient) => self.session.submit(bundle, recipient),
            Order::Withdraw => self.session.withdraw(),
        }
    }

    async fn during<T>(&mut self, other: impl Future<Output = T>) -> Result<T, Dropped> {
        let mut other = pin!(other);
        loop {
            tokio::select! {
                biased;
                outcome = &mut other => return Ok(outcome),
                step = self.step() => step?,
            }
        }
    }

    /// Writes what the socket takes of all the bundles that have come, and says whether any is left.
    fn flush(&mut self, socket: &Stream) -> io::Result<bool> {
        while let Ok(order) = self.orders.try_recv() {
            self.take(order);
        }
        while let unsent @ [_, ..] = self.session.unsent() {
            match socket.try_write(&[IoSlice::new(unsent)]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
                written => self.session.advance(written?),
            }
        }
        Ok(false)
    }
}

/// Where a link goes, and as whom.
struct Route {
    directory: Arc<Directory>,
    shard: ShardId,
    credentials: Option<Credentials>,
    tracking: Option<Arc<Tracking>>,
}

struct Opened {
    socket: Stream,
    input: BytesMut,
    key_order: u16,
}

enum NotOpened {
    SessionEnded,
    /// With the node's error.
    Refused(String),
    ForNow(ClientError),
}

impl From<ClientError> for NotOpened {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(text) if ErrorCode::of(&text) == ErrorCode::Ended => Self::SessionEnded,
            ClientError::Refused(text) if dial::shuts_out(&text) => Self::Refused(text),
            error => Self::ForNow(error),
        }
    }
}

impl Route {
    async fn serve(self, mut work: Work) -> Result<Infallible, Dropped> {
        let mut redial = Redial::new(dial::PAUSES);
        // Tracking must go on while its client only reads its own cache.
        let mut is_always_needed = self.tracking.is_some();
        loop {
            while work.session.is_idle() && !is_always_needed {
                work.step().await?;
            }
            work.during(self.directory.pace(&mut redial)).await?;
            let Some(primary) = self.directory.primary_of(self.shard) else {
                work.session.stop_all(&Stop::Bounced(Bounce::NotHere));
                is_always_needed = false;
                continue;
            };
            let opening = self.open_unless_replaced(&primary, work.session.id, work.session.is_open);
            match work.during(opening).await? {
                None => redial.reset(),
                Some(Ok(opened)) => {
                    is_always_needed = self.tracking.is_some();
                    self.converse(&mut work, opened, &primary).await?;
                }
                Some(Err(NotOpened::SessionEnded)) => work.session.start_over(new_session_id()),
                Some(Err(NotOpened::Refused(error))) => {
                    work.session.stop_all(&Stop::Failed(Failure::Refused(error)));
                    is_always_needed = false;
                }
                Some(Err(NotOpened::ForNow(error))) => tracing::debug!("no link to {primary}: {error}"),
            }
        }
    }

    async fn open_unless_replaced(
        &self,
        primary: &Address,
        id: SessionId,
        is_open: bool,
    ) -> Option<Result<Opened, NotOpened>> {
        tokio::select! {
            () = self.directory.until_replaced(self.shard, primary) => None,
            opened = timeout(HANDSHAKE_TIMEOUT, self.open(primary, id, is_open)) => opened.ok(),
        }
    }

    async fn open(&self, primary: &Address, id: SessionId, is_open: bool) -> Result<Opened, NotOpened> {
        let mut client = dial::dial(primary, self.credentials.as_ref()).await?;
        for request in self.tracking.iter().flat_map(|tracking| &tracking.requests) {
            client.call(&request.args().collect::<Vec<_>>()).await.map_err(|error| match error {
                ClientError::Refused(text) if ErrorCode::of(&text) == ErrorCode::Generic => NotOpened::Refused(text),
                error => error.into(),
            })?;
        }
        let verb = if is_open { "RESUME" } else { "NEW" };
        let cluster = self.directory.map().cluster.to_string();
        let shard = self.shard.to_string();
        let request = [b"PICKET.SESSION", verb.as_bytes(), &id.0, cluster.as_bytes(), shard.as_bytes()];
        let key_order = client.call(&request).await?.as_integer().unwrap_or(0) as u16;
        self.directory.until_resubscribed(self.shard).await;
        let (socket, input) = client.into_parts();
        Ok(Opened { socket, input: input[..].into(), key_order })
    }

    /// Returns when the connection is lost, or is of no more use.
    async fn converse(&self, work: &mut Work, opened: Opened, primary: &Address) -> Result<(), Dropped> {
        let Opened { mut socket, mut input, key_order } = opened;
        if work.session.is_open {
            self.invalidate(None);
        }
        let resent = work.session.connected(key_order);
        self.directory.counters.resent_bundles.fetch_add(resent as u64, Relaxed);
        let mut replaced = pin!(self.watch_shard(primary));
        let mut maps = self.directory.map.subscribe();
        maps.mark_changed();
        let mut read_size = LEAST_READ;
        while work.session.is_connected() {
            if !input.is_empty() && self.receive(work, &mut input).is_err() {
                tracing::warn!("{primary} sent something that is no reply");
                break;
            }
            let Ok(has_unsent) = work.flush(&socket) else { break };
            if input.capacity() - input.len() < read_size / 4 {
                input.reserve(read_size);
            }
            let (mut reader, writer) = socket.split();
            tokio::select! {
                biased;
                () = &mut replaced => break,
                read = reader.read_buf(&mut input) => match read {
                    Ok(count @ 1..) => read_size = read_size.max(MOST_READ.min(8 * count)),
                    _ => break,
                },
                step = work.step() => if step.is_err() {
                    work.session.end();
                    _ = work.flush(&socket);
                    return step;
                },
                _ = writer.writable(), if has_unsent => {}
                _ = maps.changed(), if work.session.may_block() => {
                    let has_primary = maps.borrow().shard(self.shard).is_some_and(|shard| shard.has_primary);
                    work.session.set_shard_down(!has_primary);
                }
            }
        }
        work.session.disconnected();
        // No node tracks the client's keys any more.
        self.invalidate(None);
        Ok(())
    }

    fn receive(&self, work: &mut Work, input: &mut BytesMut) -> Result<(), MalformedReply> {
        let is_swollen = input.capacity() > 4 * MOST_READ;
        work.session.receive(input, |push| self.invalidate(merge::items(&push).get(1).map(|keys| &keys[..])))?;
        if is_swollen && input.is_empty() {
            // What is left of a buffer keeps all of it.
            *input = BytesMut::new();
        }
        Ok(())
    }

    /// Returns once the primary is replaced. Meanwhile it tells a client that caches of each slot move, since the keys'
    /// new owner does not know what the client has read.
    async fn watch_shard(&self, primary: &Address) {
        let mut maps = self.directory.map.subscribe();
        let revision = |map: &Map| map.shard(self.shard).map(|shard| shard.slots_revision);
        let mut known = revision(&maps.borrow());
        let tell_of_moves = async {
            while let Ok(new) = maps.wait_for(|map| revision(map) != known).await.map(|map| revision(&map)) {
                known = new;
                self.invalidate(None);
            }
        };
        tokio::select! {
            biased;
            () = self.directory.until_replaced(self.shard, primary) => {}
            () = tell_of_moves, if self.tracking.is_some() => {}
        }
    }

    fn invalidate(&self, keys: Option<&[u8]>) {
        if let Some(tracking) = &self.tracking {
            (tracking.invalidate)(keys.filter(|keys| keys[0] == b'*'));
        }
    }
}

fn new_session_id() -> SessionId {
    let mut id = SessionId([0; 16]);
    getrandom::fill(&mut id.0).expect("the system has random numbers");
    id
}
