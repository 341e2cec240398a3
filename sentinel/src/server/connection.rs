//! One connection: reads requests, writes replies and notices, and turns into a link if its first command asks to.

use std::{io, net::SocketAddr, sync::Arc};

use picket_protocol::link::{self, Kind, PROTECTED_MODE_ERROR};
use picket_protocol::net::Stream;
use picket_protocol::resp::{Args, Limits, Parser};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::commands;
use super::session::Session;
use crate::{Sentinel, admin, peers};

/// No command of a sentinel comes near this.
const LARGEST_REQUEST: usize = 1 << 20;
const BATCH: usize = 64;

enum Ending {
    Close,
    Link(Kind),
}

pub async fn serve(sentinel: Arc<Sentinel>, socket: TcpStream, peer: SocketAddr, id: i64) {
    let Ok(mut socket) = Stream::accept(socket).await else { return };
    let ending = converse(&mut Session::new(Arc::clone(&sentinel), peer, id), &mut socket).await;
    if let Ok(Ending::Link(kind)) = ending
        && link::accept(&mut socket).await.is_ok()
    {
        match kind {
            Kind::Peer => peers::serve(&sentinel, socket).await,
            _ => admin::serve(&sentinel, socket).await,
        }
    }
}

async fn converse(session: &mut Session, socket: &mut Stream) -> io::Result<Ending> {
    let (mut input, mut parser) = (Vec::new(), Parser::default());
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
            if session.seat.is_none()
                && let Some(kind) = admit(session, request)
            {
                return Ok(Ending::Link(kind));
            }
            if session.is_closing {
                break;
            }
            commands::execute(session, request).await;
        }
        parser.consume(waiting);
        input.drain(..parser.release());

        socket.write_all(&std::mem::take(&mut session.reply.bytes)).await?;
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
        }
    }
}

/// Judges a connection by its first request. It becomes a link, gets a seat as a client, or is closed.
fn admit(session: &mut Session, request: Args) -> Option<Kind> {
    let Sentinel { guard, seats, .. } = &*session.sentinel;
    if request[0].eq_ignore_ascii_case(link::COMMAND.as_bytes()) {
        let arguments: Vec<_> = request.from(1).collect();
        let verdict = guard.admit(&arguments, session.peer.ip(), &[Kind::Peer, Kind::Admin]);
        return verdict.map_err(|refusal| session.close_with(refusal.to_string())).ok();
    }
    if guard.denies_client(session.peer.ip()) {
        session.close_with(PROTECTED_MODE_ERROR);
    } else if let Ok(seat) = Arc::clone(seats).try_acquire_owned() {
        session.seat = Some(seat);
    } else {
        session.close_with("ERR max number of clients reached");
    }
    None
}
