//! Follows a running Redis or Valkey by `PSYNC`, as one of its replicas.
//!
//! What arrives goes into this node's own log, so Picket's replicas can follow this node in turn.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use picket_protocol::resp::parse_integer;
use picket_protocol::topology::Address;
use picket_runtime::client::{BlockingClient, ClientError};
use picket_runtime::psync::{Progress, Source};

use super::provenance;
use super::replayer::{ReplayError, Replayer};
use crate::log::{History, keeper};
use crate::replication::{self, LinkState, SetAsideError};
use crate::snapshot::commands::NO_PSYNC;
use crate::{Node, snapshot};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const ACK_PERIOD: Duration = Duration::from_secs(1);

/// Returns once `stop` is ready and all that was received is applied, or when the server has no `PSYNC` after all.
pub async fn follow(node: &Arc<Node>, address: Address, stop: impl Future) -> io::Result<()> {
    let switch = Arc::new(Switch::default());
    let its_switch = switch.clone();
    let work = node.off_thread(move |node| Follower { node, address, switch: &its_switch, place: None }.run());
    let mut work = std::pin::pin!(work);
    tokio::select! {
        outcome = &mut work => return outcome,
        _ = stop => switch.turn_off(),
    }
    work.await
}

/// Ends the follower's thread, whatever it is waiting for.
#[derive(Default)]
struct Switch {
    state: Mutex<(bool, Option<TcpStream>)>,
    turned_off: Condvar,
}

impl Switch {
    fn turn_off(&self) {
        let (is_off, socket) = &mut *self.state.lock();
        *is_off = true;
        socket.take().inspect(|socket| _ = socket.shutdown(Shutdown::Both));
        self.turned_off.notify_one();
    }

    fn watch(&self, socket: &TcpStream) -> io::Result<()> {
        let (is_off, watched) = &mut *self.state.lock();
        *watched = Some(socket.try_clone()?);
        if *is_off { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    /// Lets go of the socket, and says whether the switch was turned off within `patience`.
    fn is_off_within(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        state.1 = None;
        self.turned_off.wait_while_for(&mut state, |(is_off, _)| !*is_off, patience);
        state.0
    }
}

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Link(#[from] ClientError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Command(#[from] ReplayError),
    #[error(transparent)]
    SetAside(#[from] SetAsideError),
}

struct Follower<'a> {
    node: &'a Node,
    address: Address,
    switch: &'a Switch,
    /// Where the data stands in the primary's stream. It outlasts a link, for a partial sync.
    place: Option<(Progress, Replayer<'a>)>,
}

impl Follower<'_> {
    fn run(mut self) -> io::Result<()> {
        let mut last_complaint = String::new();
        loop {
            let Err(setback) = self.converse();
            if self.node.replication.set_link(LinkState::Down) == LinkState::Up {
                last_complaint.clear();
            }
            if self.switch.is_off_within(Duration::ZERO) {
                return Ok(());
            }
            let is_final = match &setback {
                Setback::Link(ClientError::Refused(text))
                    if text == NO_PSYNC || text.starts_with("ERR unknown command") =>
                {
                    return Err(io::Error::other("it does not serve PSYNC"));
                }
                Setback::Link(_) => false,
                Setback::Io(error) => error.kind() == ErrorKind::InvalidData,
                Setback::Command(_) | Setback::SetAside(_) => true,
            };
            if is_final {
                // Trying again would have the primary make one snapshot after another, to the same end.
                tracing::error!("stopped following {}: {setback}; REPLICAOF NO ONE ends this", self.address);
            } else if std::mem::replace(&mut last_complaint, setback.to_string()) != last_complaint {
                tracing::warn!("no link to the primary {}: {setback}", self.address);
            }
            if self.switch.is_off_within(if is_final { Duration::MAX } else { RETRY_PAUSE }) {
                return Ok(());
            }
        }
    }

    fn converse(&mut self) -> Result<std::convert::Infallible, Setback> {
        let settings = self.node.config.get();
        let mut source = Source(BlockingClient::connect(self.address.endpoint(), CONNECT_TIMEOUT)?);
        self.switch.watch(source.0.socket())?;
        source.0.socket().set_read_timeout(Some(settings.repl_timeout))?;
        if let Some(password) = &settings.masterauth {
            source.log_in(settings.masteruser.as_deref(), password.expose())?;
        }
        let start = source.request_stream(self.place.as_ref().map(|(progress, _)| progress))?;
        let kind = if start.with_snapshot { "full" } else { "partial" };
        let replayer = match self.place.take().filter(|_| !start.with_snapshot) {
            Some((_, replayer)) => replayer,
            None => {
                source.keeping_alive(|source| {
                    if !provenance::is_included_in(self.node, &start.progress) {
                        // Even what came from this server may be the last copy, if that has restarted empty.
                        replication::set_aside(self.node, &History::default())?;
                    }
                    full_sync(self.node, source)
                })??
            }
        };
        tracing::info!("following the Redis or Valkey primary {} after a {kind} sync", self.address);
        provenance::advance(self.node, start.progress.clone());
        self.node.replication.set_link(LinkState::Up);

        let (progress, replayer) = self.place.insert((start.progress, replayer));
        replayer.discard_unfinished();
        source.0.socket().set_read_timeout(Some(ACK_PERIOD))?;
        let mut heard_at = Instant::now();
        loop {
            source.acknowledge(progress.offset)?;
            match replayer.read(source.0.input()) {
                Ok(true) => heard_at = Instant::now(),
                Ok(false) => return Err(ClientError::Closed.into()),
                Err(error) if error.kind() == ErrorKind::TimedOut && heard_at.elapsed() < settings.repl_timeout => {
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            let received = progress.offset + replayer.unapplied_len() as u64;
            provenance::advance(self.node, Progress { offset: received, ..progress.clone() });
            progress.offset += replayer.run()?;
            self.node.log.writer.remind();
            self.node.replication.note_traffic(self.node.log.end());
        }
    }
}

/// Replaces the data, and returns once the log on disk holds the new.
fn full_sync<'a>(node: &'a Node, source: &mut Source) -> Result<Replayer<'a>, Setback> {
    node.replication.set_link(LinkState::Syncing);
    let framing = source.begin_snapshot()?;
    let (mut files, _loading, mut db) = (node.store.files(), node.conditions.begin_loading(), 0);
    replication::replace_data(node, &mut files, |_| {
        // A primary that is itself a replica passes on a stream that is in some database already.
        let note_db = |name: &[u8], value: &[u8]| {
            db = parse_integer(value).filter(|_| name == b"repl-stream-db").map_or(db, |named| named.max(0));
        };
        snapshot::load_noting_facts(node, source.0.input(), note_db)?;
        source.end_snapshot(framing).map_err(io::Error::other)
    })?;
    node.store.abandon();
    node.with_engine(|_| node.log.begin_era(Default::default()));
    node.replication.set_whole(true);
    if node.config.get().appendonly {
        keeper::rewrite(node, &mut files).unwrap_or_else(|error| node.log.writer.fail(&error));
    }
    let mut replayer = Replayer::new(node);
    replayer.select(db)?;
    Ok(replayer)
}
