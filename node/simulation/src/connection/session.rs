//! Serves a client over a socket, as the node's own connection loop does. Only gateways connect that way.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use picket_engine::clients::{ClientKey, Peer};
use picket_engine::{Engine, Next};
use picket_protocol::resp::{Limits, Parser, Protocol, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

use crate::kernel::{one_in, random};
use crate::shard::LocalShard;
use crate::system::net::Stream;
use crate::system::timer::sleep;

const HOLD_RETRY: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub async fn serve(shard: &LocalShard, mut socket: Stream) {
    let wakeup = Arc::new(Wakeup::default());
    let waker = Waker::from(wakeup.clone());
    let connect = |engine: &mut Engine| (engine.connect(Peer::default(), waker), engine.new_reply(Protocol::Resp2));
    let ((client, reply), _) = shard.batch(connect).await;
    converse(shard, client, reply, &wakeup, &mut socket).await;
    shard.batch(|engine| engine.disconnect(client)).await;
}

/// Returns when the connection is to be closed.
async fn converse(
    shard: &LocalShard,
    client: ClientKey,
    mut reply: Reply,
    wakeup: &Wakeup,
    socket: &mut Stream,
) -> Option<Infallible> {
    let mut input = Vec::with_capacity(4096);
    let mut parser = Parser::default();
    loop {
        // A batch may end anywhere in a bundle, which leaves only the first part of that in its record.
        let most = if one_in(4) { random(|rng| rng.usize(1..5)) } else { usize::MAX };
        parser.parse(&input, Limits::NONE, most).expect("a gateway sends RESP");
        let (progress, ticket) =
            shard.batch(|engine| engine.execute(client, parser.requests(&input), &mut reply)).await;
        parser.consume(progress.consumed);
        input.drain(..parser.release());
        shard.gate.pass(ticket).await.ok()?;
        socket.write_all(&reply.take().into_vec()).await.ok()?;
        let is_held = match progress.next {
            Next::Continue if progress.consumed > 0 && !input.is_empty() => continue,
            Next::Continue => false,
            Next::Held => true,
            Next::Close => return None,
            Next::Blocked(_) | Next::Await(_) | Next::HandOver(_) => unreachable!("no simulated command waits"),
        };
        tokio::select! {
            biased;
            () = wakeup.0.notified() => {}
            () = sleep(HOLD_RETRY), if is_held => {}
            read = socket.read_buf(&mut input) => {
                let Ok(1..) = read else { return None };
            }
        }
    }
}
