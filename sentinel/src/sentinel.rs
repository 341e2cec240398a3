//! What the tasks of a sentinel share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use picket_protocol::control::{Answer, SentinelFault, SentinelStatus, Status};
use picket_protocol::topology::{self, Address, ClusterId, SentinelId, Shared};
use picket_rules::{Event, Now, State, Watcher};
use picket_runtime::link::{Caller, Guard};
use picket_runtime::server::Traffic;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::timeout;

use crate::Error;
use crate::gateways::Gateways;
use crate::notice::Notice;
use crate::peers::{Network, Peers};
use crate::raft::{self, Raft};
use crate::settings::Settings;
use crate::store::{Image, Progress, Store};

/// A subscriber that falls this many notices behind is disconnected.
const NOTICE_BACKLOG: usize = 8192;

/// A commit takes milliseconds, or else never comes because the leader has been cut off.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

/// Enough to open a link and make one call on it.
pub const ROUND_TRIPS_TO_CALL: u32 = 5;

pub struct Sentinel {
    pub id: SentinelId,
    pub settings: Settings,
    pub guard: Guard,
    pub raft: Raft,
    pub peers: Arc<Peers>,
    pub traffic: Arc<Traffic>,
    pub gateways: Gateways,
    pub notices: broadcast::Sender<Arc<Notice>>,
    /// Signalled when the watcher has something new to think about.
    pub news: Notify,
    /// Signalled by `SHUTDOWN`.
    pub stop: Notify,
    /// Held across the steps of a change of membership.
    pub reforming: tokio::sync::Mutex<()>,
    pub committed: watch::Receiver<Arc<Image>>,
    pub progress: Arc<Progress>,
    pub started: Instant,
    /// See [`crate::reversion`].
    pub has_collected_marks: watch::Sender<bool>,
    has_caught_up: AtomicBool,
    watcher: Mutex<Watcher>,
}

impl Sentinel {
    pub async fn new(settings: Settings, store: Store) -> Result<Arc<Self>, Error> {
        let Store { id, log, machine, progress } = store;
        let guard = settings.guard();
        let committed = machine.subscribe();
        let seeds = settings.peers.iter().cloned().collect();
        let peers = Arc::new(Peers::new(id, seeds, guard.secret.clone(), committed.clone(), Arc::clone(&progress)));
        let raft = Raft::new(id, raft::config(), Network(Arc::clone(&peers)), log, machine).await;
        let raft = raft.map_err(|error| Error::Raft(error.to_string()))?;
        let attached = raft.with_raft_state(|state| state.membership_state.effective().log_id().is_some()).await;
        if attached.map_err(|error| Error::Raft(error.to_string()))? {
            peers.attach();
        }
        let started = Instant::now();
        Ok(Arc::new(Self {
            id,
            traffic: Arc::default(),
            gateways: Gateways::default(),
            settings,
            guard,
            raft,
            peers,
            notices: broadcast::Sender::new(NOTICE_BACKLOG),
            news: Notify::new(),
            stop: Notify::new(),
            reforming: tokio::sync::Mutex::default(),
            committed,
            progress,
            started,
            has_collected_marks: watch::Sender::new(false),
            has_caught_up: AtomicBool::new(false),
            watcher: Mutex::new(Watcher::new(id, ClusterId::random(), now_since(started))),
        }))
    }

    /// The latest committed state that this sentinel has applied.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.committed.borrow())
    }

    pub fn leader(&self) -> Option<SentinelId> {
        let leader = raft::working_leader(&self.raft, &self.image(), self.peers.longest_round_trip())?;
        (leader != self.id || self.reaches_majority()).then_some(leader)
    }

    pub fn reaches_majority(&self) -> bool {
        let membership = raft::membership(&self.raft);
        2 * membership.voter_ids().filter(|&id| !self.peers.is_down(id)).count() > membership.voter_ids().count()
    }

    /// Whether, at some time since it started, this sentinel has applied all that a leader had.
    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(Relaxed)
    }

    pub fn note_whether_caught_up(&self) {
        if !self.has_caught_up()
            && let Some(leader) = self.leader().and_then(|leader| self.peers.card_of(leader))
            && leader.applied <= self.peers.own_card().applied
            && self.peers.forgotten().is_none()
        {
            self.has_caught_up.store(true, Relaxed);
        }
    }

    /// Whether there is reason to think that decisions were made of which this sentinel does not know.
    pub fn may_be_outdated(&self) -> bool {
        let is_left_behind = || self.peers.own_fault().is_some() && self.peers.is_anyone_ahead();
        !self.has_caught_up() || self.peers.forgotten().is_some() || is_left_behind()
    }

    /// The answer that the topology as it stands has the change.
    pub fn done(&self) -> Answer {
        Answer::Done { version: self.image().state.topology.version }
    }

    pub fn is_leader(&self) -> bool {
        self.leader() == Some(self.id)
    }

    /// The committed members of the Raft group.
    pub fn members(&self) -> Vec<topology::Sentinel> {
        let membership = &self.image().membership;
        let member = |(&id, address): (_, &topology::Address)| {
            let voter = membership.voter_ids().any(|voter| voter == id);
            topology::Sentinel { id, address: address.clone(), voter }
        };
        membership.nodes().map(member).collect()
    }

    /// Waits, within reason, until the topology lists the members as they now are.
    pub async fn wait_until_members_are_published(&self) {
        let members = self.members();
        let mut committed = self.committed.clone();
        timeout(COMMIT_TIMEOUT, committed.wait_for(|image| image.state.topology.sentinels == members)).await.ok();
    }

    /// Asks another voter to take over the lead, if this sentinel has it. Returns whether one was asked.
    pub async fn pass_on_leadership(&self) -> bool {
        let is_fit =
            |member: &topology::Sentinel| member.voter && member.id != self.id && self.health_of(member).is_usable();
        let Some(heir) = self.members().into_iter().find(is_fit).filter(|_| self.is_leader()) else { return false };
        let mut committed = self.committed.clone();
        let asked = self.raft.trigger().transfer_leader(heir.id).await.is_ok();
        let limit = TRANSFER_TIMEOUT + ROUND_TRIPS_TO_CALL * self.peers.round_trip(heir.id);
        timeout(limit, committed.wait_for(|image| !image.was_led_by(self.id))).await.ok();
        asked
    }

    /// Lends the watcher, with the time and the state that its methods take.
    pub fn consult<T>(&self, question: impl FnOnce(&mut Watcher, Now, &State) -> T) -> T {
        question(&mut self.watcher.lock(), now_since(self.started), &self.image().state)
    }

    pub fn observe(&self, event: Event) {
        self.consult(|watcher, now, state| watcher.handle(now, state, event));
        self.news.notify_one();
    }

    /// The guard for links and orders. A sentinel can add users to its nodes, so it is as restricted as they are.
    pub fn guard_against(&self, caller: Caller) -> Guard {
        let guards_nodes = || {
            let Status { topology, nodes, .. } = self.status();
            let mut reports = nodes.values().flat_map(|node| &node.report);
            topology.shared(Shared::User).next().is_some()
                || topology.setting(None, "requirepass").is_some()
                || reports.any(|report| report.vitals.is_restricted)
        };
        let is_restricted = self.guard.is_restricted || caller == Caller::Neighbour && guards_nodes();
        Guard { is_restricted, ..self.guard.clone() }
    }

    /// Whether a link that was dialled at `name`, and passed on from there, was meant for this sentinel.
    pub fn answers_to(&self, name: &Address) -> bool {
        let membership = raft::membership(&self.raft);
        let seeds = self.peers.seeds();
        let is_own_seed = match membership.get_node(&self.id) {
            Some(recorded) if seeds.contains(recorded) => name == recorded,
            // It has moved, to whichever of `--peers` is nobody else's.
            Some(_) => seeds.contains(name) && membership.nodes().all(|(_, address)| address != name),
            // Which of them is its own shows only when it has reached itself there.
            None => seeds.contains(name),
        };
        is_own_seed || self.settings.aliases.contains(name)
    }

    pub fn health_of(&self, member: &topology::Sentinel) -> SentinelStatus {
        let fault = match self.peers.card_of(member.id) {
            // Without a leader nobody commits, and that is not held against each of them.
            Some(card) => card.fault.filter(|&fault| fault != SentinelFault::Stalled || self.leader().is_some()),
            None => self.peers.card_at(&member.address).and_then(|card| card.unattached).map(|_| SentinelFault::Blank),
        };
        SentinelStatus {
            down: self.peers.is_down(member.id),
            silent_ms: self.peers.silence(member.id).as_millis() as u64,
            round_trip_ms: self.peers.round_trip(member.id).as_millis() as u64,
            fault,
        }
    }

    pub fn status(&self) -> Status {
        let sentinels = self.members().iter().map(|member| (member.id, self.health_of(member))).collect();
        let gateways = self.gateways.recent(Instant::now());
        Status { sentinels, gateways, ..self.consult(|watcher, _, state| watcher.status(state)) }
    }
}

fn now_since(started: Instant) -> Now {
    let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { uptime: started.elapsed(), unix_ms: unix_time.as_millis() as u64 }
}
