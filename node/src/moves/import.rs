//! The target's side of a slot move.

use std::io::{self, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::net::Stream;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::MoveId;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{CHECKPOINT, into_blocking, log_drop};
use crate::Node;
use crate::log::record::Assembler;
use crate::log::recovery;
use crate::replication::frame::{self, Frame, FrameReader};

/// How long a source that has heard of a move first is kept waiting for this node to hear of it too.
const LONGEST_PARKING: Duration = Duration::from_secs(5);

/// How far the import may run ahead of the replicas. Heartbeats and clients' writes queue behind that much.
const WINDOW: u64 = 1 << 20;

/// An fsync is started whenever this much has come, so that the last one is short.
const SYNC_STEP: u64 = 16 << 20;

/// The move that this node is the target of.
#[derive(Default)]
pub struct Imports {
    expected: watch::Sender<Option<(MoveId, SlotSet)>>,
    /// Held while keys may be written.
    running: tokio::sync::Mutex<()>,
}

/// Lets the source of this move in. The slots' keys are dropped when it comes.
pub fn expect_import(node: &Node, id: MoveId, slots: SlotSet) {
    node.imports.expected.send_replace(Some((id, slots)));
}

/// Closes the link of the expected move. No key arrives after it returns.
pub async fn end_import(node: &Node) {
    node.imports.expected.send_replace(None);
    drop(node.imports.running.lock().await);
}

/// Serves a source's link until it ends.
pub async fn serve(node: Arc<Node>, socket: Stream) -> io::Result<()> {
    let mut frames = FrameReader::new(socket);
    let id: MoveId = timeout(LONGEST_PARKING, frames.message()).await??;
    let slots_of = move |expected: &Option<(MoveId, SlotSet)>| expected.clone().filter(|it| it.0 == id).map(|it| it.1);
    let mut expected = node.imports.expected.subscribe();
    let _ = timeout(LONGEST_PARKING, expected.wait_for(|expected| slots_of(expected).is_some())).await;
    let _running = node.imports.running.lock().await;
    let slots = slots_of(&expected.borrow()).ok_or_else(|| io::Error::other("no such move is expected"))?;

    let mut socket = frames.into_inner();
    socket.write_all(&frame::message(&id)).await?;
    let mut link = into_blocking(socket)?;
    let (is_over, on_over) = watch::channel(false);
    let socket = link.socket().try_clone()?;
    let mut work = std::pin::pin!(node.off_thread(move |node| {
        let outcome = Receiver { node, socket: &mut link, on_over }.run(&slots);
        outcome.inspect_err(|error| drop(writeln!(link, "{error}")))
    }));
    tokio::select! {
        outcome = &mut work => return outcome,
        _ = expected.wait_for(|expected| slots_of(expected).is_none()) => {}
    }
    is_over.send_replace(true);
    let _ = socket.shutdown(Shutdown::Both);
    work.await
}

struct Receiver<'a> {
    node: &'a Node,
    socket: &'a mut Stream<std::net::TcpStream>,
    on_over: watch::Receiver<bool>,
}

impl Receiver<'_> {
    fn run(&mut self, slots: &SlotSet) -> io::Result<()> {
        let node = self.node;
        log_drop(node, slots)?;
        let (mut assembler, mut buffer, mut synced) = (Assembler::default(), vec![0; 256 << 10], node.log.end());
        while let length @ 1.. = io::Read::read(self.socket, &mut buffer)? {
            assembler.push(&buffer[..length]);
            while let Some(run) = assembler.next_run()? {
                recovery::adopt(node, run)?;
                // Nothing follows a checkpoint until it is answered.
                if run.last() == Some(CHECKPOINT) {
                    self.make_durable()?;
                    self.socket.write_all(b"\n")?;
                }
                node.log.flush();
                let end = node.log.end();
                if end >= synced + SYNC_STEP {
                    synced = self.ask_for_sync();
                }
                self.wait_until(|| node.log.marks.acked.get() >= end.saturating_sub(WINDOW))?;
            }
        }
        Ok(())
    }

    /// Starts an fsync here and on the replicas, and returns the offset that it covers.
    fn ask_for_sync(&self) -> u64 {
        let log = &self.node.log;
        let end = log.flush_then(|end| end);
        log.fanout.send_to_all(Frame::SyncWanted(end));
        log.writer.want_sync(end);
        end
    }

    fn make_durable(&mut self) -> io::Result<()> {
        let (log, end) = (&self.node.log, self.ask_for_sync());
        self.wait_until(|| {
            (!log.writer.is_persistent() || log.marks.synced.get() >= end) && log.fanout.counted_have_stored(end)
        })
    }

    /// Fails if the move ends first, or the disk fails.
    fn wait_until(&mut self, is_reached: impl Fn() -> bool) -> io::Result<()> {
        let log = &self.node.log;
        let reached = log.marks.wait_for(|| {
            let is_reached = is_reached();
            match log.disk_fault() {
                Some(fault) => Some(Err(io::Error::other(format!("it cannot write its log: {fault}")))),
                None => is_reached.then_some(Ok(())),
            }
        });
        self.node.control.block_on(async {
            tokio::select! {
                biased;
                _ = self.on_over.wait_for(|&is_over| is_over) => Err(io::Error::other("the move has ended")),
                outcome = reached => outcome,
            }
        })
    }
}
