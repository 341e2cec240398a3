//! A task that carries a real [`Session`] to a shard's primary, as `gateway/src/shards/link.rs` does.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use picket_protocol::gateway::{Bounce, SessionId};
use picket_protocol::resp::{Value, encode_command};
use picket_protocol::topology::{Address, ShardId};
use picket_runtime::client::ErrorCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::GatewaySetup;
use crate::kernel::random;
use crate::routing::{Answer, Bundle, Map, Recipient, Session, Stop};
use crate::system::clock::Instant;
use crate::system::net::{self, Stream};
use crate::system::task;
use crate::system::timer::{sleep, sleep_until, timeout};

const TICK: Duration = Duration::from_millis(250);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(3);
const REDIAL_PAUSE: Duration = Duration::from_millis(20);

type Order = (Bundle, oneshot::Sender<Answer>);

impl Recipient for oneshot::Sender<Answer> {
    fn answer(self, answer: Answer) {
        _ = self.send(answer);
    }
}

pub struct Link(mpsc::UnboundedSender<Order>);

impl Link {
    pub fn new(shard: ShardId, maps: watch::Receiver<Rc<Map>>, setup: GatewaySetup) -> Self {
        let (sender, orders) = mpsc::unbounded_channel();
        let session = Session::new(new_session_id(), setup.shard_timeout.div_duration_f64(TICK) as u64);
        task::spawn(Route { shard, maps, setup }.serve(Work { session, orders, next_tick: Instant::now() }));
        Self(sender)
    }

    pub fn send(&self, bundle: Bundle) -> oneshot::Receiver<Answer> {
        let (recipient, answer) = oneshot::channel();
        _ = self.0.send((bundle, recipient));
        answer
    }
}

/// The session, and all that happens to it apart from its connection.
struct Work {
    session: Session<oneshot::Sender<Answer>>,
    orders: mpsc::UnboundedReceiver<Order>,
    next_tick: Instant,
}

impl Work {
    async fn step(&mut self) {
        tokio::select! {
            biased;
            () = sleep_until(self.next_tick), if self.session.needs_ticks() => {
                self.next_tick = Instant::now() + TICK;
                self.session.tick();
            }
            order = self.orders.recv() => {
                let (bundle, recipient) = order.expect("a gateway keeps its links");
                self.session.submit(bundle, recipient);
            }
        }
    }

    async fn during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        loop {
            tokio::select! {
                biased;
                outcome = &mut other => return outcome,
                () = self.step() => {}
            }
        }
    }

    /// Writes what the socket takes, and says whether anything is left.
    fn flush(&mut self, socket: &Stream) -> io::Result<bool> {
        while let unsent @ [_, ..] = self.session.unsent() {
            match socket.try_write(&[IoSlice::new(unsent)]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                written => self.session.advance(written?),
            }
        }
        Ok(false)
    }
}

struct Route {
    shard: ShardId,
    maps: watch::Receiver<Rc<Map>>,
    setup: GatewaySetup,
}

impl Route {
    async fn serve(self, mut work: Work) {
        loop {
            while work.session.is_idle() {
                work.step().await;
            }
            let primary = self.maps.borrow().shard(self.shard).map(|shard| shard.primary.clone());
            let Some(primary) = primary else {
                work.session.stop_all(&Stop::Bounced(Bounce::NotHere));
                continue;
            };
            if self.setup.resends_blindly {
                (work.session.id, work.session.is_open) = (new_session_id(), false);
            }
            let opening = timeout(HANDSHAKE_TIMEOUT, self.open(&primary, work.session.id, work.session.is_open));
            let opened = tokio::select! {
                biased;
                () = self.until_replaced(&primary) => continue,
                opened = work.during(opening) => opened.ok().flatten(),
            };
            match opened {
                Some((socket, Value::Integer(key_order))) => {
                    let resent = work.session.connected(key_order as u16);
                    tracing::info!("linked to {primary}, and sends {resent} bundles again");
                    self.converse(&mut work, socket, &primary).await;
                    tracing::info!("the link to {primary} has ended");
                    work.session.disconnected();
                }
                Some((_, Value::Error(error))) if ErrorCode::of(&error) == ErrorCode::Ended => {
                    tracing::info!("{primary} does not know the session");
                    work.session.start_over(new_session_id());
                }
                _ => work.during(sleep(REDIAL_PAUSE)).await,
            }
        }
    }

    /// A connection, and the node's reply to `PICKET.SESSION` on it.
    async fn open(&self, primary: &Address, id: SessionId, is_open: bool) -> Option<(Stream, Value)> {
        let mut socket = net::connect(&primary.host).await.ok()?;
        let verb = if is_open { "RESUME" } else { "NEW" };
        let cluster = self.maps.borrow().cluster.to_string();
        let shard = self.shard.to_string();
        let mut request = Vec::new();
        encode_command(&mut request, [b"PICKET.SESSION", verb.as_bytes(), &id.0, cluster.as_bytes(), shard.as_bytes()]);
        socket.write_all(&request).await.ok()?;
        let mut input = Vec::new();
        loop {
            socket.read_buf(&mut input).await.ok().filter(|&count| count > 0)?;
            if let Some((reply, _)) = Value::parse(&input).expect("a node sends RESP") {
                return Some((socket, reply));
            }
        }
    }

    /// Returns when the connection is lost, or is of no more use.
    async fn converse(&self, work: &mut Work, mut socket: Stream, primary: &Address) {
        let writer = socket.clone();
        let mut replaced = pin!(self.until_replaced(primary));
        let mut input = BytesMut::new();
        let mut next_probe = Instant::now() + KEEPALIVE;
        while work.session.is_connected() {
            let Ok(has_unsent) = work.flush(&writer) else { return };
            input.reserve(2048);
            tokio::select! {
                biased;
                () = &mut replaced => return,
                read = socket.read_buf(&mut input) => {
                    let Ok(1..) = read else { return };
                    work.session.receive(&mut input, drop).expect("a node sends replies to what it was asked");
                }
                () = work.step() => {}
                _ = writer.writable(), if has_unsent => {}
                () = sleep_until(next_probe) => {
                    next_probe = Instant::now() + KEEPALIVE;
                    writer.send_keepalive();
                }
            }
        }
    }

    async fn until_replaced(&self, known: &Address) {
        let is_replaced = |map: &Rc<Map>| map.shard(self.shard).is_some_and(|shard| shard.primary != *known);
        _ = self.maps.clone().wait_for(is_replaced).await;
    }
}

fn new_session_id() -> SessionId {
    SessionId(random(|rng| rng.u128(..)).to_le_bytes())
}
