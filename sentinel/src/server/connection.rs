//! One connection: reads requests, writes replies and notices, and turns into a link if its first command asks to.

use std::{io, mem, net::SocketAddr, sync::Arc, time::Duration};

use picket_protocol::resp::{Args, Limits, Parser};
use picket_runtime::link::{self, Admission, Destination, Kind, Opening, PROTECTED_MODE_ERROR};
use picket_runtime::lobby::Place;
use picket_runtime::net::Stream;
use picket_runtime::startup::keep_alive;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};

use super::session::Session;
use super::{commands, peer_calls};
use crate::{Sentinel, admin};

/// No command of a sentinel comes near this.
const LARGEST_REQUEST: usize = 1 << 20;
const BATCH: usize = 64;

/// As in Redis. Subscribers never speak, so nothing else would free the permit of one whose host has vanished.
const KEEPALIVE: Duration = Duration::from_secs(300);

enum Ending {
    Close,
    Link(Admission),
}

/// A place among `maxclients`, or the error for a client that cannot have one.
type Permit = Result<OwnedSemaphorePermit, &'static str>;

/// A connection without a permit has a `place` in the lobby.
pub async fn serve(
    sentinel: Arc<Sentinel>,
    socket: TcpStream,
    peer: SocketAddr,
    id: i64,
    permit: Permit,
    place: Option<Place>,
) -> io::Result<()> {
    let own = socket.local_addr()?;
    keep_alive(&socket, KEEPALIVE)?;
    let conversation = async {
        let mut socket = Stream::accept(socket).await?;
        let ending = converse(&mut Session::new(Arc::clone(&sentinel), own, peer, id), &mut socket, &permit).await?;
        io::Result::Ok((socket, ending))
    };
    let (mut socket, ending) = match &place {
        Some(place) => place.while_free(conversation).await.ok_or(io::ErrorKind::TimedOut)??,
        None => conversation.await?,
    };
    if let Ending::Link(admission) = ending {
        let kind = admission.accept(&mut socket).await?;
        drop((permit, place));
        match kind {
            Kind::Peer => peer_calls::serve(&sentinel, socket).await,
            _ => admin::serve(&sentinel, socket).await,
        }
    }
    Ok(())
}

pub fn take_permit(sentinel: &Sentinel, peer: SocketAddr) -> Permit {
    if sentinel.guard.denies_client(peer.ip()) {
        return Err(PROTECTED_MODE_ERROR);
    }
    Arc::clone(&sentinel.permits).try_acquire_owned().map_err(|_| "ERR max number of clients reached")
}

async fn converse(session: &mut Session, socket: &mut Stream, permit: &Permit) -> io::Result<Ending> {
    let (mut input, mut parser, mut is_opening) = (Vec::new(), Parser::default(), true);
    let (refusal, opening_ends) = (permit.as_ref().err().copied(), Instant::now() + link::OPENING_TIME);
    loop {
        let limits = Limits { max_bulk_len: LARGEST_REQUEST, authenticated: session.is_authenticated };
        match parser.parse(&input, limits, BATCH) {
            Err(error) => session.close_with(format!("ERR {error}")),
            Ok(()) if parser.waiting() == 0 && input.len() > LARGEST_REQUEST => {
                session.close_with("ERR Protocol error: the request is too big for a sentinel");
            }
            Ok(()) => {}
        }
        let waiting = parser.waiting();
        for request in parser.requests(&input).iter() {
            if mem::take(&mut is_opening)
                && let Some(admission) = admit(session, request, refusal)
            {
                return Ok(Ending::Link(admission));
            }
            if session.is_closing {
                break;
            }
            commands::execute(session, request).await;
        }
        parser.consume(waiting);
        input.drain(..parser.release());

        socket.write_all(&mem::take(&mut session.reply.bytes)).await?;
        if session.is_closing {
            return Ok(Ending::Close);
        }
        if waiting > 0 && !input.is_empty() {
            tokio::task::yield_now().await;
            continue;
        }
        tokio::select! {
            read = socket.read_buf(&mut input) => session.is_closing = read? == 0,
            delivered = session.subscriptions.deliver(&mut session.reply) => session.is_closing = delivered.is_err(),
            Some(refusal) = async { sleep_until(opening_ends).await; refusal }, if refusal.is_some() => {
                session.close_with(refusal);
            }
        }
    }
}

/// Judges a connection by its first request. It becomes a link, stays a client, or is closed.
fn admit(session: &mut Session, request: Args, refusal: Option<&str>) -> Option<Admission> {
    if request[0].eq_ignore_ascii_case(link::COMMAND.as_bytes()) {
        let (arguments, caller): (Vec<_>, _) = (request.from(1).collect(), session.caller());
        let guard = session.sentinel.guard_against(caller);
        let is_own =
            |dialled: &Destination| dialled.is_direct(session.own) || session.sentinel.answers_to(&dialled.name);
        let verdict =
            Opening::parse(&arguments).and_then(|it| guard.admit(it, caller, &[Kind::Peer, Kind::Admin], is_own));
        return verdict.map_err(|refusal| session.close_with(refusal.to_string())).ok();
    }
    refusal.inspect(|refusal| session.close_with(refusal));
    None
}
