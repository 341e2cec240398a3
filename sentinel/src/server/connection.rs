//! One client: runs its requests, and sends it the notices that it has subscribed to.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use picket_protocol::resp::{Limits, Reply};
use picket_runtime::server::{Accepted, Connection, Disconnect};

use super::commands;
use super::session::Session;
use crate::Sentinel;

/// No command of a sentinel comes near this.
const LARGEST_REQUEST: usize = 1 << 20;
const BATCH: usize = 64;
/// Buffers of up to this size are not worth trimming.
const NEGLIGIBLE: usize = 16 * 1024;

pub async fn serve(
    sentinel: Arc<Sentinel>,
    Accepted { socket, first_bytes, permit: _permit }: Accepted,
) -> io::Result<()> {
    let traffic = Arc::clone(&sentinel.traffic);
    let mut session = Session::new(sentinel, socket.socket().local_addr()?, socket.socket().peer_addr()?);
    let mut connection = Connection::new(socket, first_bytes, Reply::default(), traffic);
    match converse(&mut session, &mut connection).await {
        Err(Disconnect::Close) => connection.close(|| false).await,
        Err(Disconnect::Abort) => Ok(()),
    }
}

async fn converse(session: &mut Session, connection: &mut Connection) -> Result<Infallible, Disconnect> {
    loop {
        connection
            .parse(BATCH, || Limits { max_bulk_len: LARGEST_REQUEST, authenticated: session.is_authenticated })?;
        let count = connection.parser.waiting();
        if count == 0 && connection.input.bytes().len() > LARGEST_REQUEST {
            return Err(connection.fail("ERR Protocol error: the request is too big for a sentinel"));
        }
        for request in connection.requests().iter() {
            if !session.is_closing {
                commands::execute(session, request).await;
            }
        }
        connection.consume(count);

        connection.output.reply.take_from(&mut session.reply.take());
        if session.is_closing {
            return Err(Disconnect::Close);
        }
        // Nothing more is read or run for a client that does not read, so it costs one batch of replies at most.
        connection.flush().await?;
        if count > 0 {
            // The one thread also pings and elects.
            tokio::task::yield_now().await;
            continue;
        }
        if connection.has_hung_up() {
            return Err(Disconnect::Close);
        }
        connection.input.drop_released();
        connection.make_room();
        tokio::select! {
            event = connection.next_event(|connection| connection.memory() > NEGLIGIBLE) => { event?; }
            delivered = session.subscriptions.deliver(&mut session.reply) => session.is_closing = delivered.is_err(),
        }
    }
}
