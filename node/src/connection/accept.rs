//! Accepts connections, and tells links from clients by their first request.
//!
//! This runs on a thread of its own. So a sentinel or a replica gets in however busy or full the node is, and a storm
//! of handshakes delays no heartbeat.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::resp::{Limits, Parser, Reply};
use picket_runtime::link::{self, PROTECTED_MODE_ERROR};
use picket_runtime::lobby::Place;
use picket_runtime::net::Stream;
use picket_runtime::startup::{keep_alive, make_room_for_clients, next_connection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::{Connections, links};
use crate::shard::conditions::DISK_HUNG;

/// The request that opens a link is shorter than this.
const LONGEST_OPENING: usize = 16 * 1024;
const READ_SIZE: usize = 1024;

/// A place among `maxclients`, given back when dropped.
struct Permit(Arc<Connections>);

impl Permit {
    fn take(connections: &Arc<Connections>, max_clients: usize) -> Option<Self> {
        let take = |taken| (taken < max_clients).then_some(taken + 1);
        connections.traffic.connected.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(connections.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.traffic.connected.fetch_sub(1, Relaxed);
    }
}

/// What pays for a connection's file descriptor, until it is closed or has proved to be a link.
enum Entry {
    Admitted(Permit),
    Refused { reason: &'static str, place: Place },
}

impl Entry {
    /// Runs `work` for at most `time`, and no longer than the connection may stay.
    async fn within<T>(&self, time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let work = timeout(time, work);
        match self {
            Self::Admitted(_) => work.await?,
            Self::Refused { place, .. } => place.while_free(work).await.ok_or(io::ErrorKind::TimedOut)??,
        }
    }
}

pub async fn accept(connections: Arc<Connections>, listener: TcpListener) {
    let (mut wanted, mut max_clients) = (0, 0);
    loop {
        let (socket, address) = next_connection(&listener).await;
        if std::mem::replace(&mut wanted, connections.shard.config.get().maxclients) != wanted {
            max_clients = make_room_for_clients(wanted as u64) as usize;
        }
        let permit = if connections.shard.guard().denies_client(address.ip()) {
            Err(PROTECTED_MODE_ERROR)
        } else if connections.health.are_workers_stuck() {
            Err(DISK_HUNG)
        } else {
            Permit::take(&connections, max_clients).ok_or("ERR max number of clients reached")
        };
        let entry = match permit {
            Ok(permit) => Entry::Admitted(permit),
            Err(reason) => Entry::Refused { reason, place: connections.traffic.lobby.enter().await },
        };
        tokio::spawn(greet(connections.clone(), socket, address, entry));
    }
}

async fn greet(connections: Arc<Connections>, socket: TcpStream, peer: SocketAddr, entry: Entry) -> io::Result<()> {
    let settings = connections.shard.config.get();
    keep_alive(&socket, settings.tcp_keepalive)?;
    let mut socket = entry.within(Duration::MAX, Stream::accept(socket)).await?;

    let (mut parser, mut bytes) = (Parser::default(), Vec::new());
    let time = match entry {
        Entry::Admitted(_) if settings.timeout.is_zero() => Duration::MAX,
        Entry::Admitted(_) => settings.timeout,
        Entry::Refused { .. } => link::OPENING_TIME,
    };
    let opening = entry.within(time, read_opening(&mut socket, &mut parser, &mut bytes)).await;

    let request = parser.requests(&bytes).iter().next();
    if let Some(request) = request.filter(|request| request[0].eq_ignore_ascii_case(link::COMMAND.as_bytes())) {
        let own = socket.socket().local_addr()?;
        return match links::admit(&connections.shard, &request.from(1).collect::<Vec<_>>(), own, peer).await {
            Ok(admission) => {
                let kind = admission.accept(&mut socket).await?;
                hand_to(&connections.shard.runtimes.control.clone(), socket, move |socket| {
                    links::serve(connections, kind, socket)
                })
            }
            Err(refusal) => entry.within(Duration::MAX, refuse(socket, &refusal.to_string())).await,
        };
    }
    match entry {
        Entry::Admitted(permit) => {
            opening?;
            hand_to(&connections.shard.runtimes.workers.clone(), socket, |socket| {
                let registration = connections.traffic.sockets.register(socket.socket());
                async move {
                    super::serve(connections, socket, bytes, registration).await;
                    drop(permit);
                }
            })
        }
        Entry::Refused { reason, .. } => {
            connections.traffic.rejected.fetch_add(1, Relaxed);
            entry.within(Duration::MAX, refuse(socket, reason)).await
        }
    }
}

fn hand_to<F>(runtime: &Handle, socket: Stream, serve: impl FnOnce(Stream) -> F) -> io::Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    runtime.spawn(serve(socket.move_to(runtime)?));
    Ok(())
}

/// Reads until the first request is whole, or is clearly not the opening of a link.
async fn read_opening(socket: &mut Stream, parser: &mut Parser, bytes: &mut Vec<u8>) -> io::Result<()> {
    while bytes.len() < LONGEST_OPENING {
        bytes.reserve(READ_SIZE);
        if socket.read_buf(bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let limits = Limits { max_bulk_len: LONGEST_OPENING, authenticated: false };
        if parser.parse(bytes, limits, 1).is_err() || parser.waiting() > 0 {
            break;
        }
    }
    Ok(())
}

async fn refuse(mut socket: Stream, reason: &str) -> io::Result<()> {
    let mut reply = Reply::default();
    reply.error(reason);
    socket.write_all(&reply.bytes).await?;
    super::hang_up(&mut socket).await
}
