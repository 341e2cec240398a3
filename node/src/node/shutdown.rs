//! Stopping in good order, on SHUTDOWN or a signal.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::Node;
use crate::persistence::schedule;
use crate::system::sync::{Mutex, mpsc};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to write a snapshot. `None` leaves that to the `save` rules.
    pub save: Option<bool>,
    /// Without waiting for a handover or for replicas.
    pub now: bool,
    /// Even if the snapshot cannot be written.
    pub force: bool,
}

/// With a way to say that the node goes on after all.
type Request = (Options, oneshot::Sender<()>);

pub struct Shutdown {
    sender: mpsc::Sender<Request>,
    receiver: Mutex<mpsc::Receiver<Request>>,
}

impl Default for Shutdown {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Shutdown {
    /// Returns only if the node could not stop.
    pub async fn request(&self, options: Options) {
        let (sender, failed) = oneshot::channel();
        _ = self.sender.send((options, sender));
        if failed.await.is_err() {
            std::future::pending().await
        }
    }
}

/// Blocks until a shutdown has been asked for and all is safe.
pub fn wait(node: &Arc<Node>) {
    for (options, failed) in node.shutdown.receiver.lock().iter() {
        tracing::info!("shutting down");
        match prepare(node, options) {
            Ok(()) => return,
            Err(error) => tracing::error!("not shutting down, since data would be lost: {error}"),
        }
        node.shard.with_engine(|engine| engine.change_conditions(|conditions| conditions.is_stopping = false));
        node.cluster.stay();
        _ = failed.send(());
    }
}

fn prepare(node: &Arc<Node>, options: Options) -> io::Result<()> {
    let shard = &node.shard;
    if !options.now {
        shard.runtimes.control.block_on(node.cluster.retire());
    }
    shard.with_engine(|engine| engine.change_conditions(|conditions| conditions.is_stopping = true));
    shard.log.flush();
    if !options.now {
        shard.runtimes.control.block_on(node.replication.let_replicas_catch_up());
    }
    let unless_forced = |error| if options.force { Ok(()) } else { Err(error) };
    node.rewriter.finish_switching_on().or_else(unless_forced)?;
    save(node, options)?;
    if options.save != Some(false) {
        node.rewriter.shorten_next_start();
    }
    let oldest = schedule::oldest_worth_replaying(&node.snapshots);
    if let Err(error) = shard.fanout.save_backlog(&shard.log, &shard.store, oldest) {
        tracing::warn!("cannot save the backlog, so a replica that is behind may need a full sync: {error}");
    }
    node.provenance.close();
    shard.store.close().or_else(unless_forced)
}

/// Saves a snapshot if the options or the `save` rules ask for one.
fn save(node: &Node, options: Options) -> io::Result<()> {
    let shard = &node.shard;
    if !options.save.unwrap_or_else(|| !shard.config.get().save.is_empty()) || !shard.has_all_data() {
        return Ok(());
    }
    let outcome = node.saves.save_now();
    // Nothing is lost with the snapshot when the log has it all.
    let is_optional = options.force || options.save.is_none() && shard.log.writer.is_persistent();
    if is_optional { Ok(()) } else { outcome }
}

/// The handlers are in place when this returns, before the future is first polled.
pub fn on_signals(node: Arc<Node>) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            node.shutdown.request(Options::default()).await;
        }
    })
}
