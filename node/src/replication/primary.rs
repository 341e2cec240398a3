//! A primary's side of a replica's two links. It runs on the control runtime.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::topology::Address;
use picket_rules::member;
use tokio::sync::oneshot;

use super::handshake::{FollowOrder, Hello, Welcome};
use super::{Event, LinkState, Replication, Role, State};
use crate::fanout::Fanout;
use crate::fanout::feed::{Feed, Outlet, Replica};
use crate::fanout::frame::{self, Frame, FrameReader, Heartbeat, LONGEST_PAYLOAD};
use crate::persistence::schedule;
use crate::snapshot;
use crate::snapshot::Snapshots;
use crate::system::net::Stream;
use crate::system::spill::Spill;
use crate::system::timer::{Instant, sleep, timeout};
use crate::system::{clock, task};

/// How often a snapshot that waits for its replica looks whether it should hurry.
const HURRY_CHECK_PERIOD: Duration = Duration::from_millis(10);

const HEARTBEATS_PER_LEASE: u32 = 5;

/// How long a replica that has heard of a promotion first is kept waiting for its primary to hear of it too.
const LONGEST_PARKING: Duration = Duration::from_secs(1);

/// Serves a data link until it ends.
pub async fn serve_data(replication: Arc<Replication>, mut socket: Stream) -> io::Result<()> {
    let peer = Address::from(socket.socket().peer_addr()?);
    let Hello { follow_order, host, port, history } =
        timeout(replication.shard.config.get().repl_timeout, frame::read_message(&mut socket)).await??;
    let address = host.and_then(|host| format!("{host}:{port}").parse().ok()).unwrap_or(Address { port, ..peer });
    let replica = Replica::new(follow_order.map(|follow_order| follow_order.replica), address);
    let link =
        Arc::new(Link { id: fastrand::u64(..), follow_order, replica, outlet: Outlet::new(socket), replication });

    let Link { replication, replica, .. } = &*link;
    let mut state = replication.state.subscribe();
    let _ = timeout(LONGEST_PARKING, state.wait_for(|state| link.refusal(state).is_none())).await;
    let refusal = link.refusal(&state.borrow());
    if let Some(reason) = refusal {
        link.outlet.socket.socket().writable().await?;
        return link
            .outlet
            .socket
            .try_write(&[io::IoSlice::new(&frame::message(&Welcome::Refused { reason: reason.into() }))])
            .map(drop);
    }

    replication.shard.log.share();
    let stats = &replication.stats;
    if link.attach(|| {
        let is_near = history.end >= schedule::oldest_worth_replaying(&replication.snapshots);
        (is_near && replication.shard.log.history().continues(&history))
            .then_some((history.end, Welcome::Partial { token: link.id }))
    }) {
        stats.partial_syncs.fetch_add(1, Relaxed);
        tracing::info!("the replica {} continues from offset {}", replica.address, history.end);
    } else {
        stats.full_syncs.fetch_add(1, Relaxed);
        stats.refused_partial_syncs.fetch_add((!history.eras.is_empty()).into(), Relaxed);
        tracing::info!("the replica {} gets a full sync", replica.address);
        let (attached, on_attached) = oneshot::channel();
        let link = link.clone();
        task::spawn_blocking(move || link.send_snapshot(attached));
        on_attached.await.map_err(io::Error::other)?;
    }

    let ending = link.tend().await;
    replication.shard.fanout.detach(link.id);
    tracing::info!("the link to the replica {} has ended", replica.address);
    replica.member.inspect(|&replica| replication.emit(Event::LinkClosed { replica }));
    ending
}

/// Serves a link of acknowledgements until it ends, and then ends its data link.
pub async fn serve_acks(replication: Arc<Replication>, socket: Stream) -> io::Result<()> {
    let mut frames = FrameReader::new(socket);
    let id = timeout(replication.shard.config.get().repl_timeout, frames.message()).await??;
    let ending = read_acks(&replication, id, &mut frames).await;
    replication.shard.fanout.detach(id);
    ending
}

async fn read_acks(replication: &Replication, id: u64, frames: &mut FrameReader<Stream>) -> io::Result<()> {
    // A change of role ends every feed, so whatever is acknowledged below belongs to this epoch.
    let epoch = replication.state.borrow().role.led_epoch();
    let max_wait = replication.shard.config.get().repl_timeout;
    let mut reported = Duration::ZERO;
    loop {
        let Frame::Ack(ack) = timeout(max_wait, frames.next()).await?? else { return Err(frame::unexpected()) };
        if let (Some(replica), Some(epoch)) = (replication.shard.fanout.acknowledge(id, ack)?, epoch)
            && ack.is_live
            && ack.heartbeat.sent > reported
        {
            let Heartbeat { sent: heartbeat_sent, lease: lease_length } = ack.heartbeat;
            replication.emit(Event::Acked(member::Ack {
                replica,
                epoch,
                offset: ack.received,
                applied: ack.applied,
                has_disk_fault: ack.has_disk_fault,
                heartbeat_sent,
                lease_length,
            }));
            reported = heartbeat_sent;
        }
    }
}

struct Link {
    replication: Arc<Replication>,
    id: u64,
    follow_order: Option<FollowOrder>,
    replica: Replica,
    outlet: Arc<Outlet>,
}

impl Link {
    fn refusal(&self, state: &State) -> Option<&'static str> {
        match (self.follow_order, &state.role) {
            (Some(follow_order), _)
                if self.replication.shard.membership.topology().cluster != Some(follow_order.cluster) =>
            {
                Some("it is not a member of that cluster")
            }
            (Some(follow_order), role) if role.led_epoch() != Some(follow_order.epoch) => {
                Some("it does not lead in that epoch")
            }
            (_, Role::Primary(_)) => None,
            _ if state.link == LinkState::Up => None,
            _ => Some("it is neither a primary nor in sync with one"),
        }
    }

    /// Starts the feed at the offset that `plan` names, with no change of role in between. Returns whether it could.
    fn attach(&self, plan: impl FnOnce() -> Option<(u64, Welcome)>) -> bool {
        let state = self.replication.state.borrow();
        let Some((from, welcome)) = plan().filter(|_| self.refusal(&state).is_none()) else { return false };
        let mut feed = Feed::new(
            self.id,
            Replica { acked_at: clock::uptime(), ..self.replica.clone() },
            self.outlet.clone(),
            from,
        );
        feed.queue(frame::message(&welcome));
        self.replication.shard.fanout.attach(feed)
    }

    /// Sends heartbeats, and whatever the socket did not take at once, until the feed ends.
    async fn tend(&self) -> io::Result<()> {
        let fanout = &self.replication.shard.fanout;
        let mut next_beat = std::pin::pin!(sleep(Duration::ZERO));
        let mut is_behind = false;
        loop {
            tokio::select! {
                biased;
                () = &mut next_beat => {
                    let settings = self.replication.shard.config.get();
                    let lease = settings.replica_max_lag_ms;
                    next_beat.as_mut().reset(Instant::now() + lease / HEARTBEATS_PER_LEASE);
                    fanout.drop_stalled(settings.repl_timeout);
                    fanout.send(self.id, Some(Frame::Heartbeat(Heartbeat { sent: clock::uptime(), lease })))?;
                }
                () = self.outlet.attention.notified() => {
                    fanout.ensure_attached(self.id)?;
                    is_behind = true;
                }
                ready = self.outlet.socket.socket().writable(), if is_behind => {
                    ready?;
                    is_behind = false;
                    fanout.send(self.id, None)?;
                    task::yield_now().await;
                }
            }
        }
    }

    fn send_snapshot(&self, attached: oneshot::Sender<()>) {
        let Self { replication, id, replica, .. } = self;
        let at_cut = || {
            let history = replication.shard.log.history();
            if self.attach(|| Some((history.end, Welcome::Full { token: *id, history }))) {
                let _ = attached.send(());
            }
        };
        let spill = Spill::new(&replication.shard.config.get().dir, replication.shard.store.space_to_spare());
        let mut sink =
            SnapshotSink { fanout: &replication.shard.fanout, snapshots: &replication.snapshots, id: *id, spill };
        if let Err(error) = snapshot::write(&replication.snapshots, at_cut, &mut sink).and_then(|_| sink.finish()) {
            tracing::warn!("the full sync of the replica {} failed: {error}", replica.address);
            replication.shard.fanout.detach(*id);
        }
    }
}

/// Takes a snapshot at the replica's pace, which spares the disk a copy of it.
///
/// While the snapshot [should hurry](Snapshots::should_hurry), what the replica has no room for is spilled instead.
struct SnapshotSink<'a> {
    fanout: &'a Fanout,
    snapshots: &'a Snapshots,
    id: u64,
    spill: Spill,
}

impl SnapshotSink<'_> {
    /// Sends spilled bytes while the feed has room, for which it waits once. Returns whether it has room for more.
    fn forward(&mut self, mut max_wait: Duration) -> io::Result<bool> {
        let mut piece = Vec::new();
        while self.fanout.has_room(self.id, std::mem::take(&mut max_wait))? {
            if self.spill.is_empty() {
                return Ok(true);
            }
            piece.resize(LONGEST_PAYLOAD, 0);
            let length = self.spill.read(&mut piece)?;
            self.fanout.send(self.id, Some(Frame::Snapshot(&piece[..length])))?;
        }
        Ok(false)
    }

    fn finish(&mut self) -> io::Result<()> {
        while !self.forward(Duration::from_secs(1))? {}
        self.fanout.send(self.id, Some(Frame::Snapshot(&[])))
    }
}

impl Write for SnapshotSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(LONGEST_PAYLOAD)];
        if piece.is_empty() {
            return Ok(0);
        }
        let mut max_wait = Duration::ZERO;
        while !self.forward(max_wait)? {
            // If the disk has no room either, the snapshot goes at the replica's pace after all.
            if self.snapshots.should_hurry() && self.spill.push(piece).is_ok() {
                return self.spill.wait_for_disk().map(|()| piece.len());
            }
            max_wait = HURRY_CHECK_PERIOD;
        }
        self.fanout.send(self.id, Some(Frame::Snapshot(piece))).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
