//! Keeps a replica's log equal to its primary's, and carries out changes of role.
//!
//! These are mechanisms only. Who leads, who counts and how long a lease lasts is decided by the sentinels' rules, or
//! by `REPLICAOF`.

mod applier;
mod arrivals;
mod divergence;
mod handshake;
mod inbox;
mod primary;
mod redis_primary;
mod replica;
mod roles;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrivals::Arrivals;
use divergence::Attempts;
pub use handshake::FollowOrder;
use inbox::Inbox;
use picket_protocol::topology::{Address, Epoch, Incarnation};
use picket_rules::member::Ack;
pub use primary::{serve_acks, serve_data};
pub use redis_primary::NO_PSYNC;
use replica::Follower;
use tokio::sync::{mpsc, watch};

use crate::config::Settings;
use crate::persistence::import::provenance::Provenance;
use crate::persistence::rewriter::Rewriter;
use crate::shard::LocalShard;
use crate::snapshot::Snapshots;
use crate::system::clock;
use crate::system::sync::Mutex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// In this epoch, or with `None` on its own authority.
    Primary(Option<Epoch>),
    Replica(Upstream),
    /// It takes no writes from anyone.
    Fenced,
}

impl Role {
    fn led_epoch(&self) -> Option<Epoch> {
        if let Self::Primary(epoch) = self { *epoch } else { None }
    }
}

/// A primary to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub address: Address,
    /// `None` after a plain `REPLICAOF`.
    pub follow_order: Option<FollowOrder>,
}

/// How a replica stands with its primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Down,
    Syncing,
    Up,
}

/// What the sentinels' rules need to hear of.
#[derive(Clone, Debug)]
pub enum Event {
    /// A replica that is past its full sync has received another heartbeat.
    Acked(Ack),
    LinkClosed {
        replica: Incarnation,
    },
    /// This node had data that its shard never got, and has put it in `file`: so many commands or, with 0, a snapshot.
    Diverged {
        commands: u64,
        file: PathBuf,
    },
}

struct State {
    role: Role,
    link: LinkState,
    /// Whose replica the node tells clients it is. It stays as it was during a change of role.
    shown_primary: Option<Address>,
}

#[derive(Default)]
pub struct Stats {
    pub full_syncs: AtomicU64,
    pub partial_syncs: AtomicU64,
    pub refused_partial_syncs: AtomicU64,
    /// When the primary was last heard, in milliseconds of uptime, and how much of its log had come by then.
    pub heard_at_ms: AtomicU64,
    pub received: AtomicU64,
}

pub struct Replication {
    shard: Arc<LocalShard>,
    snapshots: Arc<Snapshots>,
    rewriter: Arc<Rewriter>,
    provenance: Arc<Provenance>,
    state: watch::Sender<State>,
    /// Held for the length of a change of role.
    follower: tokio::sync::Mutex<Option<Follower>>,
    events: Mutex<Option<mpsc::UnboundedSender<Event>>>,
    promised_until: Mutex<Option<Duration>>,
    attempts: Mutex<Attempts>,
    /// That of the link to the primary, while there is one.
    inbox: Mutex<Weak<Inbox>>,
    pub arrivals: Arrivals,
    pub stats: Stats,
}

impl Replication {
    /// Fenced, until [`start`](Self::start).
    pub fn new(rewriter: Arc<Rewriter>, provenance: Arc<Provenance>) -> Self {
        let shard = rewriter.shard.clone();
        let shown_primary =
            configured_primary(&shard.config.get()).or_else(|| shard.membership.is_watched().then(nobody));
        Self {
            shard,
            snapshots: rewriter.snapshots.clone(),
            rewriter,
            provenance,
            state: watch::Sender::new(State { role: Role::Fenced, link: LinkState::Down, shown_primary }),
            follower: tokio::sync::Mutex::default(),
            events: Mutex::default(),
            promised_until: Mutex::default(),
            attempts: Mutex::default(),
            inbox: Mutex::default(),
            arrivals: Arrivals::default(),
            stats: Stats::default(),
        }
    }

    /// The events from now on. An earlier subscriber gets no more.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Event> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.events.lock() = Some(sender);
        receiver
    }

    pub fn role(&self) -> Role {
        self.state.borrow().role.clone()
    }

    /// `None` for a primary. A fenced node shows as a replica, so that no client takes it for a primary.
    pub fn shown_primary(&self) -> Option<Address> {
        self.state.borrow().shown_primary.clone()
    }

    pub fn link(&self) -> LinkState {
        self.state.borrow().link
    }

    pub fn is_link_up(&self) -> bool {
        self.link() == LinkState::Up
    }

    /// Whether the link to the primary is left unread, because too much waits to be applied.
    pub fn is_backlogged(&self) -> bool {
        self.inbox.lock().upgrade().is_some_and(|inbox| inbox.is_full())
    }

    /// When the last lease that this node's acknowledgements have granted to any primary has certainly ended.
    pub fn promised_until(&self) -> Option<Duration> {
        *self.promised_until.lock()
    }

    /// Returns what it was.
    fn set_link(&self, mut link: LinkState) -> LinkState {
        self.state.send_modify(|state| {
            self.shard.conditions.set_link_up(link == LinkState::Up);
            std::mem::swap(&mut state.link, &mut link);
        });
        link
    }

    fn promise(&self, until: Duration) {
        let mut promised = self.promised_until.lock();
        *promised = Some(until).max(*promised);
    }

    fn note_traffic(&self, received: u64) {
        self.stats.heard_at_ms.store(clock::uptime().as_millis() as u64, Relaxed);
        self.stats.received.store(received, Relaxed);
    }

    fn emit(&self, event: Event) {
        if let Some(subscriber) = &*self.events.lock() {
            let _ = subscriber.send(event);
        }
    }
}

fn configured_primary(settings: &Settings) -> Option<Address> {
    settings.replicaof.clone().map(|(host, port)| Address::new(host, port))
}

/// The primary of a node that has none.
fn nobody() -> Address {
    Address::new("?", 0)
}
