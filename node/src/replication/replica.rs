//! A replica's side of its two links: it dials, receives and acknowledges, on the control runtime.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use picket_runtime::link::{Credential, DialError, Kind, Redial, Secret};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::arrivals::Intake;
use super::divergence::SetAsideError;
use super::handshake::{Hello, Welcome};
use super::inbox::Inbox;
use super::{LinkState, Replication, Upstream, applier, redis_primary};
use crate::config::Settings;
use crate::fanout::frame::{self, Ack, Frame, FrameReader, Heartbeat};
use crate::log::History;
use crate::log::marks::{Mark, Marks};
use crate::log::record::Boundary;
use crate::system::clock;
use crate::system::net::{self, Stream};
use crate::system::task::{self, JoinHandle};
use crate::system::timer::{Instant, sleep_until, timeout};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

/// The same after the node's data could not be set aside. Each attempt costs the primary a snapshot, and may fill the disk.
const FIRST_SET_ASIDE_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_SET_ASIDE_RETRY: Duration = Duration::from_secs(30);

/// How long a fenced replica waits for bytes that its old primary's kernel may still hold.
const SILENCE_WHEN_FENCED: Duration = Duration::from_millis(250);

/// A primary that sentinels watch is redialled sooner than `repl-timeout` says, so that a healed network is used.
const SILENCE_WHEN_WATCHED: Duration = Duration::from_secs(2);

const KEEPALIVE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FollowerMode {
    Follow,
    /// Stop acknowledging, and receive all that the primary may have answered for.
    Fence,
    Stop,
}

/// The task that follows a primary.
pub struct Follower {
    mode: watch::Sender<FollowerMode>,
    task: JoinHandle<()>,
}

impl Follower {
    pub fn start(replication: Arc<Replication>, upstream: Upstream) -> Self {
        let (mode, modes) = watch::channel(FollowerMode::Follow);
        Self { mode, task: task::spawn(follow(replication, upstream, modes)) }
    }

    /// Returns once everything that was received is applied and written.
    pub async fn end(self, mode: FollowerMode) {
        self.mode.send_replace(mode);
        self.task.await.expect("the follower does not panic");
    }
}

async fn follow(replication: Arc<Replication>, upstream: Upstream, mut modes: watch::Receiver<FollowerMode>) {
    let mut redial = Redial::new(FIRST_RETRY..=SLOWEST_RETRY);
    while *modes.borrow() == FollowerMode::Follow {
        let opened = tokio::select! {
            biased;
            opened = Session::open(&replication, &upstream) => opened,
            _ = modes.changed() => break,
        };
        let outcome = match opened {
            Ok(session) => session.run(&mut modes).await,
            Err(DialError::Foreign) if upstream.follow_order.is_none() => {
                redis_primary::follow(&replication, upstream.address.clone(), modes.changed()).await
            }
            Err(error) => Err(io::Error::other(error)),
        };
        if replication.set_link(LinkState::Down) == LinkState::Up {
            redial.reset();
        }
        let Err(error) = outcome else { break };
        let pause = if error.get_ref().is_some_and(|cause| cause.is::<SetAsideError>()) {
            redial.take_pause_within(FIRST_SET_ASIDE_RETRY..=SLOWEST_SET_ASIDE_RETRY)
        } else {
            redial.take_pause()
        };
        redial.warn_once(format!("no link to the primary {}: {error}", upstream.address));
        let _ = timeout(pause, modes.wait_for(|&mode| mode != FollowerMode::Follow)).await;
    }
}

async fn reached(marks: &Marks, mark: &Mark, wanted: Option<u64>) {
    marks.wait_for(|| (Some(mark.get()) >= wanted).then_some(())).await;
}

/// What a replica offers in place of a cluster secret: a user's name, which has no blank, then a blank and the password.
fn login(settings: &Settings) -> Option<Secret> {
    let password = settings.masterauth.as_ref().map_or("", Secret::expose);
    Secret::new(&format!("{} {password}", settings.masteruser.as_deref().unwrap_or("default")))
}

struct Session<'a> {
    replication: &'a Arc<Replication>,
    frames: FrameReader<Stream>,
    /// `None` once it has failed, or the replica is fenced. The data link is read to its end all the same.
    acks: Option<Stream>,
    unsent_ack: Vec<u8>,
    intake: Intake<'a>,
    inbox: Arc<Inbox>,
    /// The log of the snapshot that comes first, if one does.
    snapshot: Option<History>,
    silence_limit: Duration,
    received: Boundary,
    /// The offsets at which the primary waits to hear that they are applied, and fsynced.
    apply_wanted: Option<u64>,
    sync_wanted: Option<u64>,
    heartbeat: Heartbeat,
    acked_heartbeat: Heartbeat,
}

impl<'a> Session<'a> {
    async fn open(replication: &'a Arc<Replication>, upstream: &Upstream) -> Result<Self, DialError> {
        let shard = &replication.shard;
        let settings = shard.config.get();
        let login = login(&settings);
        let credential = match (&settings.cluster_secret, &login) {
            (Some(secret), _) => Credential::Secret(secret),
            (None, Some(login)) if upstream.follow_order.is_none() => Credential::Login(login),
            _ => Credential::None,
        };
        let dial = |kind| net::dial_with(upstream.address.endpoint(), kind, credential);
        let history = if shard.conditions.is_whole() { shard.log.history() } else { History::default() };
        let own_end = history.end;
        let port = settings.announced_port();
        let hello =
            Hello { follow_order: upstream.follow_order, host: settings.cluster_announce_ip.clone(), port, history };

        let mut data = dial(Kind::Replication).await?;
        let mut acks = dial(Kind::Acks).await?;
        data.write_all(&frame::message(&hello)).await?;
        let mut frames = FrameReader::new(data);
        let (token, snapshot) =
            match timeout(settings.repl_timeout, frames.message()).await.map_err(io::Error::from)?? {
                Welcome::Partial { token } => (token, None),
                Welcome::Full { token, history } => (token, Some(history)),
                Welcome::Refused { reason } => return Err(DialError::Refused(reason.escape_debug().to_string())),
            };
        acks.write_all(&frame::message(&token)).await?;
        let kind = if snapshot.is_some() { "full" } else { "partial" };
        tracing::info!("following the primary {} after a {kind} sync", upstream.address);
        Ok(Self {
            replication,
            intake: replication.arrivals.open(frames.source())?,
            frames,
            acks: Some(acks),
            unsent_ack: Vec::new(),
            inbox: Arc::default(),
            silence_limit: if upstream.follow_order.is_some() { SILENCE_WHEN_WATCHED } else { settings.repl_timeout },
            received: Boundary::at(snapshot.as_ref().map_or(own_end, |history| history.end)),
            snapshot,
            apply_wanted: None,
            sync_wanted: None,
            heartbeat: Heartbeat::default(),
            acked_heartbeat: Heartbeat::default(),
        })
    }

    /// Succeeds when a change of mode ends it.
    async fn run(mut self, modes: &mut watch::Receiver<FollowerMode>) -> io::Result<()> {
        self.replication.set_link(if self.snapshot.is_some() { LinkState::Syncing } else { LinkState::Up });
        *self.replication.inbox.lock() = Arc::downgrade(&self.inbox);
        let replication = self.replication.clone();
        let inbox = self.inbox.clone();
        let snapshot = self.snapshot.take();
        let mut applier = task::spawn_blocking(move || applier::run(&replication, &inbox, snapshot));
        let received = tokio::select! {
            biased;
            received = self.receive(modes) => received,
            applied = &mut applier => return applied?,
        };
        self.inbox.close();
        drop(self);
        let applied = applier.await?;
        if *modes.borrow() == FollowerMode::Follow { received.and(applied) } else { Ok(()) }
    }

    async fn receive(&mut self, modes: &mut watch::Receiver<FollowerMode>) -> io::Result<()> {
        let marks = &self.replication.shard.log.marks;
        let mut heard_at = Instant::now();
        let mut is_fenced = false;
        loop {
            self.unpack()?;
            self.intake.note_received(self.received.offset());
            self.acknowledge();
            self.inbox.notify();
            // Every reply that the primary released precedes a heartbeat that it sent after its lease had ended.
            if is_fenced && self.heartbeat.sent > self.acked_heartbeat.sent + self.acked_heartbeat.lease {
                return Ok(());
            }
            let Self { inbox, intake, frames, apply_wanted, sync_wanted, .. } = self;
            tokio::select! {
                            biased;
                            _ = modes.changed(), if !is_fenced => {
                                if *modes.borrow() != FollowerMode::Fence || self.replication.link() != LinkState::Up {
                                    return Ok(());
                                }
                                self.acks = None;
            self.silence_limit = SILENCE_WHEN_FENCED;
            is_fenced = true;
                            }
                            () = reached(marks, &marks.flushed, *apply_wanted), if apply_wanted.is_some() => self.apply_wanted = None,
                            () = reached(marks, &marks.synced, *sync_wanted), if sync_wanted.is_some() => self.sync_wanted = None,
                            read = async { inbox.room().await; intake.read(frames.fill()).await } => {
                                read?;
                                heard_at = Instant::now();
                                self.replication.note_traffic(self.received.offset());
                            }
                            () = sleep_until((heard_at + self.silence_limit).min(Instant::now() + KEEPALIVE)) => {
                                if self.has_unread_bytes() {
                                    heard_at = Instant::now();
                                } else if heard_at.elapsed() >= self.silence_limit {
                                    return Err(io::Error::new(io::ErrorKind::TimedOut, "it has gone silent"));
                                }
                            }
                        }
        }
    }

    fn unpack(&mut self) -> io::Result<()> {
        while let Some(frame) = self.frames.buffered()? {
            match frame {
                Frame::Log(bytes) => {
                    self.received.advance(bytes);
                    self.inbox.put(|chunk| chunk.log.extend_from_slice(bytes));
                }
                Frame::Snapshot([]) => self.inbox.put(|chunk| chunk.ends_snapshot = true),
                Frame::Snapshot(bytes) => self.inbox.put(|chunk| chunk.snapshot.extend_from_slice(bytes)),
                Frame::Heartbeat(heartbeat) => self.heartbeat = heartbeat,
                Frame::ApplyWanted(offset) => self.apply_wanted = self.apply_wanted.max(Some(offset)),
                Frame::SyncWanted(offset) => {
                    self.sync_wanted = self.sync_wanted.max(Some(offset));
                    self.replication.shard.log.writer.want_sync(offset);
                }
                Frame::Message(_) | Frame::Ack(_) => return Err(frame::unexpected()),
            }
        }
        Ok(())
    }

    /// Never waits: while the link is clogged, acknowledgements are skipped.
    fn acknowledge(&mut self) {
        let Some(socket) = &self.acks else { return };
        let replication = self.replication;
        let log = &replication.shard.log;
        if self.unsent_ack.is_empty() {
            if self.acked_heartbeat != self.heartbeat {
                self.acked_heartbeat = self.heartbeat;
                replication.promise(picket_rules::lease::outlived(clock::uptime(), self.heartbeat.lease));
            }
            let is_live = replication.link() == LinkState::Up;
            let synced = log.writer.is_persistent().then(|| log.marks.synced.get());
            let received = self.received.offset();
            let applied = log.marks.flushed.get();
            let has_disk_fault = log.writer.is_faulty() || self.replication.shard.conditions.is_disk_hung();
            let ack = Ack { received, applied, synced, heartbeat: self.heartbeat, is_live, has_disk_fault };
            Frame::Ack(ack).encode(&mut self.unsent_ack);
        }
        match socket.try_write(&[io::IoSlice::new(&self.unsent_ack)]) {
            Ok(count) => drop(self.unsent_ack.drain(..count)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.acks = None,
        }
    }

    /// Asks the kernel, because a timer can fire first when it was this process that stood still.
    fn has_unread_bytes(&self) -> bool {
        net::is_readable(self.frames.source())
    }
}
