//! Follows a running Redis or Valkey by `PSYNC`, as one of its replicas.
//!
//! What arrives goes into this node's own log, so Picket's replicas can follow this node in turn.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::resp::parse_integer;
use picket_protocol::topology::Address;
use picket_runtime::client::{BlockingClient, ClientError};
use picket_runtime::psync::{Progress, Source};

use super::divergence::SetAsideError;
use super::{LinkState, Replication, applier, divergence};
use crate::log::History;
use crate::persistence::import::replayer::{ReplayError, Replayer};
use crate::shard::LocalShard;
use crate::snapshot;
use crate::system::clock::Instant;
use crate::system::sync::{Condvar, Mutex};

/// What a node answers to `PSYNC`.
///
/// After an error with any other code, Redis would fall back on `SYNC`, and load one snapshot after another.
pub const NO_PSYNC: &str = "NOMASTERLINK Only Picket can be a replica of Picket; take a snapshot with redis-cli --rdb";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const ACK_PERIOD: Duration = Duration::from_secs(1);

/// Returns once `stop` is ready and all that was received is applied, or when the server has no `PSYNC` after all.
pub async fn follow(replication: &Arc<Replication>, address: Address, stop: impl Future) -> io::Result<()> {
    let switch = Arc::new(Switch::default());
    let its_switch = switch.clone();
    let own = replication.clone();
    let follow = move |_: &LocalShard| Follower { replication: &own, address, switch: &its_switch, place: None }.run();
    let work = replication.shard.off_thread(follow);
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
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

    /// Lets go of the socket, and says whether the switch was turned off within `max_wait`.
    fn is_off_within(&self, max_wait: Duration) -> bool {
        let mut state = self.state.lock();
        state.1 = None;
        self.turned_off.wait_while_for(&mut state, |(is_off, _)| !*is_off, max_wait);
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
    replication: &'a Replication,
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
            if self.replication.set_link(LinkState::Down) == LinkState::Up {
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
        let settings = self.replication.shard.config.get();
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
            None => source.keeping_alive(|source| full_sync(self.replication, source, &start.progress))??,
        };
        tracing::info!("following the Redis or Valkey primary {} after a {kind} sync", self.address);
        self.replication.provenance.advance(start.progress.clone());
        self.replication.set_link(LinkState::Up);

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
            self.replication.provenance.advance(Progress { offset: received, ..progress.clone() });
            progress.offset += replayer.run()?;
            self.replication.shard.log.writer.notify_if_sync_due();
            self.replication.note_traffic(self.replication.shard.log.end());
        }
    }
}

/// Replaces the data, and returns once the log on disk holds the new.
fn full_sync<'a>(replication: &'a Replication, source: &mut Source, from: &Progress) -> Result<Replayer<'a>, Setback> {
    let shard = &replication.shard;
    replication.set_link(LinkState::Syncing);
    let framing = source.begin_snapshot()?;
    let mut files = shard.store.files();
    if !replication.provenance.is_included_in(from) {
        // Even what came from this server may be the last copy, if that has restarted empty.
        divergence::set_aside(replication, &mut files, &History::default())?;
    }
    let _loading = shard.conditions.begin_loading();
    let mut db = 0;
    applier::replace_data(replication, &mut files, |_| {
        // A primary that is itself a replica passes on a stream that is in some database already.
        let note_db = |name: &[u8], value: &[u8]| {
            db = parse_integer(value).filter(|_| name == b"repl-stream-db").map_or(db, |named| named.max(0));
        };
        snapshot::load_noting_facts(shard, source.0.input(), note_db)?;
        source.end_snapshot(framing).map_err(io::Error::other)
    })?;
    shard.store.abandon();
    shard.with_lock(|_, locked| shard.log.begin_era(locked, Default::default()));
    shard.conditions.set_whole(true);
    if shard.config.get().appendonly {
        replication.rewriter.rewrite(&mut files).unwrap_or_else(|error| shard.log.writer.fail(&error));
    }
    let mut replayer = Replayer::new(shard);
    replayer.select(db)?;
    Ok(replayer)
}
