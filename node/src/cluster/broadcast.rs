//! Carries PUBLISH to every other node of a cluster, over links that carry nothing else.
//!
//! A link opens with the id of the node that it is meant for, which that node repeats: another, perhaps of another
//! cluster, may have taken the address. It is then a one-way stream of PUBLISH commands. Little may wait for it, and the
//! rest is dropped and counted, so a node that does not keep up costs the others neither memory nor time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use picket_engine::clients::Messages;
use picket_engine::clients::pubsub::Topic;
use picket_protocol::resp::{Limits, Parser};
use picket_protocol::topology::{Address, NodeId, RunId};
use picket_runtime::link::Kind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::fanout::frame;
use crate::shard::{LocalShard, Wakeup};
use crate::system::net::{self, Stream};
use crate::system::task;
use crate::system::timer::{sleep, timeout};

/// How many bytes may wait for one node. The nodes share them, so it is also about what may wait for all.
const BACKLOG: usize = 32 << 20;
/// A link that takes nothing for this long is given up.
const STALL: Duration = Duration::from_secs(5);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Sender {
    wakeup: Arc<Wakeup>,
    /// Since the engine was last told.
    dropped: AtomicU64,
}

/// Messages on their way to one node. They count as dropped unless they are sent.
struct MessageBatch {
    messages: Arc<Messages>,
    sender: Arc<Sender>,
    is_sent: bool,
}

impl Drop for MessageBatch {
    fn drop(&mut self) {
        if !self.is_sent {
            self.sender.dropped.fetch_add(self.messages.count, Relaxed);
            self.sender.wakeup.0.notify_one();
        }
    }
}

struct Link {
    queue: mpsc::UnboundedSender<(MessageBatch, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

/// Runs on the workers for as long as the node does.
pub async fn run(shard: Arc<LocalShard>) {
    let (sender, mut links) = (Arc::new(Sender::default()), BTreeMap::<RunId, Link>::new());
    let waker = Waker::from(sender.wakeup.clone());
    loop {
        let (messages, ticket) = shard
            .batch(|engine| {
                engine.stats.dropped_messages += sender.dropped.swap(0, Relaxed);
                Arc::new(engine.take_outbox(&waker))
            })
            .await;
        if messages.count > 0 && shard.gate.pass(ticket).await.is_ok() {
            let topology = shard.membership.topology();
            let mut known = std::mem::take(&mut links);
            let members = topology.nodes.values().filter(|other| other.shard.is_some() && !other.retired);
            let peers = members.map(|other| &other.profile).filter(|other| other.cluster_enabled);
            for peer in peers.filter(|peer| peer.id != shard.membership.me.node) {
                let link = known.remove(&peer.run).unwrap_or_else(|| Link::open(&shard, peer.id, peer.address.clone()));
                link.offer(MessageBatch { messages: messages.clone(), sender: sender.clone(), is_sent: false });
                links.insert(peer.run, link);
            }
        }
        drop(messages);
        sender.wakeup.0.notified().await;
    }
}

impl Link {
    fn open(shard: &Arc<LocalShard>, peer: NodeId, address: Address) -> Self {
        let (shard, (queue, mut batches)) = (shard.clone(), mpsc::unbounded_channel());
        task::spawn(async move {
            while let Some(first) = batches.recv().await {
                let Err(error) = send(&shard, peer, &address, first, &mut batches).await else { return };
                tracing::debug!("the pub/sub link to {address} has ended: {error}");
                while batches.try_recv().is_ok() {}
                sleep(REDIAL_PAUSE).await;
            }
        });
        Self { queue, room: Arc::new(Semaphore::new(BACKLOG)) }
    }

    /// A batch that is larger than the whole backlog goes only if nothing else waits.
    fn offer(&self, batch: MessageBatch) {
        const OVERHEAD: usize = 256;
        let size = (batch.messages.commands.capacity() + OVERHEAD).min(BACKLOG);
        if let Ok(room) = self.room.clone().try_acquire_many_owned(size as u32) {
            _ = self.queue.send((batch, room));
        }
    }
}

/// Dials, and sends until the link fails or no more batches can come.
async fn send<Room>(
    shard: &LocalShard,
    peer: NodeId,
    address: &Address,
    first: (MessageBatch, Room),
    batches: &mut mpsc::UnboundedReceiver<(MessageBatch, Room)>,
) -> io::Result<()> {
    let secret = shard.config.get().cluster_secret.clone();
    let mut socket = net::dial(address.endpoint(), Kind::PubSub, secret.as_ref()).await.map_err(io::Error::other)?;
    socket.write_all(&frame::message(&peer)).await?;
    timeout(STALL, frame::read_message::<NodeId>(&mut socket)).await??;
    let mut next = Some(first);
    while let Some((mut batch, room)) = next {
        for piece in batch.messages.commands.chunks(256 * 1024) {
            timeout(STALL, socket.write_all(piece)).await??;
        }
        batch.is_sent = true;
        drop((batch, room));
        next = tokio::select! {
            biased;
            // The other end writes no more, so this is its close.
            _ = socket.read_u8() => return Err(io::ErrorKind::ConnectionReset.into()),
            next = batches.recv() => next,
        };
    }
    Ok(())
}

/// Serves an accepted link. It needs the engine, so it moves to the workers.
pub async fn serve(shard: Arc<LocalShard>, mut socket: Stream) -> io::Result<()> {
    let me = shard.membership.me.node;
    if timeout(STALL, frame::read_message::<NodeId>(&mut socket)).await?? != me {
        return Err(io::Error::other("it was meant for another node"));
    }
    socket.write_all(&frame::message(&me)).await?;
    let socket = socket.move_to(&shard.runtimes.workers)?;
    shard.runtimes.workers.clone().spawn(async move { receive(&shard, socket).await }).await?
}

async fn receive(shard: &LocalShard, mut socket: Stream) -> io::Result<()> {
    const READ: usize = 64 * 1024;
    let mut parser = Parser::default();
    let mut input = Vec::new();
    loop {
        input.reserve(READ);
        if socket.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        let limits = Limits { max_bulk_len: shard.config.get().proto_max_bulk_len, authenticated: true };
        parser.parse(&input, limits, usize::MAX).map_err(io::Error::other)?;
        if parser.waiting() > 0 {
            let messages = parser.requests(&input).iter().filter_map(|command| command.get(1).zip(command.get(2)));
            shard
                .batch(|engine| messages.for_each(|(channel, text)| _ = engine.deliver(Topic::Channel, channel, text)))
                .await;
            parser.consume(parser.waiting());
            input.drain(..parser.release());
            input.shrink_to(4 * READ);
            // The subscribers' connections get their turn before more is added to their pushes.
            task::yield_now().await;
        }
    }
}
