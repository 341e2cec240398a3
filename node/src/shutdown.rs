//! Stopping in good order, on SHUTDOWN or a signal.

use std::io;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use picket_engine::command::parse::keyword;
use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::import::provenance;
use crate::log::{keeper, schedule};
use crate::node::Node;
use crate::snapshot::saves;
use crate::{cluster, commands, replication};

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("shutdown", -1, shutdown, "Hands over, saves and exits.")
        .admin()
        .with(Flags::NO_MULTI.union(Flags::WHILE_BUSY))],
};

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
        node.with_engine(|engine| engine.change_conditions(|conditions| conditions.is_stopping = false));
        cluster::stay(node);
        _ = failed.send(());
    }
}

fn prepare(node: &Arc<Node>, options: Options) -> io::Result<()> {
    if !options.now {
        node.control.block_on(cluster::retire(node));
    }
    node.with_engine(|engine| engine.change_conditions(|conditions| conditions.is_stopping = true));
    node.log.flush();
    if !options.now {
        node.control.block_on(replication::let_replicas_catch_up(node));
    }
    let unless_forced = |error| if options.force { Ok(()) } else { Err(error) };
    keeper::finish_switching_on(node).or_else(unless_forced)?;
    saves::at_shutdown(node, options)?;
    if options.save != Some(false) {
        keeper::shorten_next_start(node);
    }
    if let Err(error) = node.store.save_backlog(schedule::oldest_worth_replaying(node)) {
        tracing::warn!("cannot save the backlog, so a replica that is behind may need a full sync: {error}");
    }
    provenance::close(node);
    node.store.close().or_else(unless_forced)
}

/// The handlers are in place when this returns, before the future is first polled.
pub fn on_signals(node: Arc<Node>) -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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

fn shutdown(call: &mut Call) -> Outcome {
    let mut options = Options::default();
    for word in call.args {
        match &*keyword(word) {
            b"SAVE" if options.save != Some(false) => options.save = Some(true),
            b"NOSAVE" if options.save != Some(true) => options.save = Some(false),
            b"NOW" => options.now = true,
            b"FORCE" => options.force = true,
            b"ABORT" if call.args.len() == 1 => return Err(Error::new("ERR No shutdown in progress.")),
            _ => return Err(Error::SYNTAX),
        }
    }
    if let Err(busy) = call.engine.check_not_busy() {
        if options.save != Some(false) {
            return Err(busy);
        }
        // All that was acknowledged is in the log, and nothing of the script is.
        tracing::warn!("exiting in the middle of a script");
        std::process::exit(0);
    }
    let node = commands::node(call);
    call.defer(|mut reply| async move {
        node.shutdown.request(options).await;
        reply.error("ERR Errors trying to SHUTDOWN. Check logs.");
        reply
    });
    Ok(())
}
