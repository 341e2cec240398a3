//! Accepts connections, and tells links from clients by their first request.
//!
//! A link gets in however full the server is, so a connection that cannot be a client is still heard out.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::resp::{Limits, Parser, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;

use super::Traffic;
use super::connection::hang_up;
use super::lobby::Seat;
use crate::link::{self, Admission, Guard, Kind, Opening, PROTECTED_MODE_ERROR, Refusal};
use crate::net::Stream;
use crate::startup::{ACCEPT_PAUSE, keep_alive, make_room_for_clients, next_connection};

/// The request that opens a link is shorter than this.
const LONGEST_OPENING: usize = 16 * 1024;
const READ_SIZE: usize = 1024;
const TOO_MANY_CLIENTS: &str = "ERR max number of clients reached";

/// What a program adds to the server. Its methods run on the runtime that accepts, and must not hold that up.
pub trait Service: Send + Sync + 'static {
    fn traffic(&self) -> &Arc<Traffic>;

    fn guard(&self) -> Guard;

    /// It is asked for each connection, so the settings can change.
    fn client_settings(&self) -> ClientSettings;

    /// The error for new clients, while the program cannot serve any.
    fn outage(&self) -> Option<&'static str> {
        None
    }

    /// Judges the opening of a link, on a connection that was accepted at `own`.
    fn admit_link(
        &self,
        opening: Opening<'_>,
        own: SocketAddr,
        peer: SocketAddr,
    ) -> impl Future<Output = Result<Admission, Refusal>> + Send;

    /// Starts the task that serves a link.
    fn spawn_link(self: Arc<Self>, kind: Kind, socket: Stream) -> io::Result<()>;

    /// Starts the task that serves a client.
    fn spawn_client(self: Arc<Self>, client: Accepted) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct ClientSettings {
    /// It is lowered to what the limit on open files allows.
    pub maxclients: usize,
    /// Zero is none.
    pub tcp_keepalive: Duration,
    /// How long a client may take over its first request. Zero is for ever.
    pub timeout: Duration,
}

/// A client that has been let in.
pub struct Accepted {
    pub socket: Stream,
    /// What has been read from the socket already.
    pub first_bytes: Vec<u8>,
    /// To be kept for as long as the socket is open.
    pub permit: Permit,
}

/// Counts a connection against `maxclients`, until it is dropped.
pub struct Permit(Arc<Traffic>);

impl Permit {
    fn take(traffic: &Arc<Traffic>, max_clients: usize) -> Option<Self> {
        let take = |taken| (taken < max_clients).then_some(taken + 1);
        traffic.connected.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(traffic.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.connected.fetch_sub(1, Relaxed);
    }
}

/// What pays for a connection's file descriptor, until it is closed or has proved to be a link.
enum Entry {
    Admitted(Permit),
    Refused { reason: &'static str, seat: Seat },
}

impl Entry {
    /// Runs `work` for at most `time`, and no longer than the connection may stay.
    async fn within<T>(&self, time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let work = timeout(time, work);
        match self {
            Self::Admitted(_) => work.await?,
            Self::Refused { seat, .. } => seat.while_free(work).await.ok_or(io::ErrorKind::TimedOut)??,
        }
    }
}

/// Runs for as long as it is polled.
pub async fn accept(service: Arc<impl Service>, listener: TcpListener) {
    let mut wanted_clients = 0;
    let mut max_clients = 0;
    loop {
        let (socket, peer) = next_connection(&listener).await;
        let settings = service.client_settings();
        if settings.maxclients != wanted_clients {
            wanted_clients = settings.maxclients;
            max_clients = make_room_for_clients(wanted_clients as u64) as usize;
        }
        let permit = if service.guard().denies_client(peer.ip()) {
            Err(PROTECTED_MODE_ERROR)
        } else if let Some(outage) = service.outage() {
            Err(outage)
        } else {
            Permit::take(service.traffic(), max_clients).ok_or(TOO_MANY_CLIENTS)
        };
        let entry = match permit {
            Ok(permit) => Entry::Admitted(permit),
            Err(reason) => Entry::Refused { reason, seat: service.traffic().lobby.enter().await },
        };
        tokio::spawn(greet(service.clone(), socket, peer, entry));
    }
}

/// The same on a Unix socket, where every connection is a client, and none uses TLS.
pub async fn accept_on_path(service: Arc<impl Service>, listener: UnixListener) {
    let max_clients = make_room_for_clients(service.client_settings().maxclients as u64) as usize;
    loop {
        // Reading, writing and shutting down are the same calls on any stream socket. Only its addresses cannot be had.
        let accepted = listener.accept().await.and_then(|(socket, _)| socket.into_std());
        let served = accepted.and_then(|socket| TcpStream::from_std(OwnedFd::from(socket).into())).and_then(|socket| {
            let socket = Stream::plain(socket);
            let Some(permit) = Permit::take(service.traffic(), max_clients) else {
                service.traffic().rejected.fetch_add(1, Relaxed);
                tokio::spawn(refuse(socket, TOO_MANY_CLIENTS));
                return Ok(());
            };
            service.clone().spawn_client(Accepted { socket, first_bytes: Vec::new(), permit })
        });
        if let Err(error) = served {
            tracing::warn!("cannot accept a connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}

async fn greet(service: Arc<impl Service>, socket: TcpStream, peer: SocketAddr, entry: Entry) -> io::Result<()> {
    let settings = service.client_settings();
    keep_alive(&socket, settings.tcp_keepalive)?;
    let mut socket = entry.within(Duration::MAX, Stream::accept(socket)).await?;

    let mut parser = Parser::default();
    let mut first_bytes = Vec::new();
    let time = match entry {
        Entry::Admitted(_) if settings.timeout.is_zero() => Duration::MAX,
        Entry::Admitted(_) => settings.timeout,
        Entry::Refused { .. } => link::OPENING_TIME,
    };
    let read = entry.within(time, read_first_request(&mut socket, &mut parser, &mut first_bytes)).await;

    let request = parser.requests(&first_bytes).iter().next();
    if let Some(request) = request.filter(|request| request[0].eq_ignore_ascii_case(link::COMMAND.as_bytes())) {
        let own = socket.socket().local_addr()?;
        let verdict = match Opening::parse(&request.from(1).collect::<Vec<_>>()) {
            Ok(opening) => service.admit_link(opening, own, peer).await,
            Err(refusal) => Err(refusal),
        };
        return match verdict {
            Ok(admission) => {
                let kind = admission.accept(&mut socket).await?;
                service.spawn_link(kind, socket)
            }
            Err(refusal) => entry.within(Duration::MAX, refuse(socket, &refusal.to_string())).await,
        };
    }
    match entry {
        Entry::Admitted(permit) => {
            read?;
            service.spawn_client(Accepted { socket, first_bytes, permit })
        }
        Entry::Refused { reason, .. } => {
            service.traffic().rejected.fetch_add(1, Relaxed);
            entry.within(Duration::MAX, refuse(socket, reason)).await
        }
    }
}

/// Reads until the first request is whole, or is clearly not the opening of a link.
async fn read_first_request(socket: &mut Stream, parser: &mut Parser, bytes: &mut Vec<u8>) -> io::Result<()> {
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
    socket.write_all(&reply.into_vec()).await?;
    hang_up(&mut socket).await
}
