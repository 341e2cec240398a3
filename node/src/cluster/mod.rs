//! The node under sentinels: it registers, reports, and takes the role and the routes that they commit.
//!
//! The decisions are [`picket_rules::member::Member`]'s. `driver` feeds that machine on the control runtime, and
//! `steward` carries out those of its orders that wait for the engine or the disk.

pub mod commands;
mod driver;
mod identity;
mod links;
mod listings;
mod routing;
mod steward;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use picket_protocol::topology::{Address, Cause, Incarnation, RunId, Topology};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use self::driver::Driver;
pub use self::driver::start;
use self::identity::Identity;
pub use self::links::serve;
pub use self::routing::hold_if_log_is_ahead;
use crate::config::Settings;
use crate::log::folder::LogError;
use crate::moves::Exporter;
use crate::{Node, clock};

/// How long a node that has handed over stays, so that its clients are redirected rather than cut off.
const FAREWELL: Duration = Duration::from_millis(250);

pub struct Cluster {
    pub me: Incarnation,
    identity: Mutex<Identity>,
    /// Held while the identity is written.
    saving: Mutex<()>,
    /// None until the node has loaded its data.
    driver: Mutex<Option<Driver>>,
    /// Tells the driver's timer that its deadline has moved up.
    alarm: Notify,
    /// Fires when the sentinels should get a report unasked.
    news: watch::Sender<()>,
    /// The topology that the engine routes by. It changes under the engine's lock.
    routed: watch::Sender<Arc<Topology>>,
    is_watched: AtomicBool,
    /// The move that this node is the source of, and how many keys it has to send.
    export: Mutex<Option<(Exporter, u64)>>,
}

impl Cluster {
    /// Reads who this node is from its data folder.
    pub fn open(settings: &Settings) -> Result<Self, LogError> {
        let mut identity = Identity::load(&settings.dir)?;
        let is_watched = !settings.sentinels.is_empty() || identity.is_enrolled && identity.cluster.is_some();
        if !is_watched {
            (identity.sentinels, identity.is_enrolled) = (Vec::new(), false);
        }
        Ok(Self {
            me: Incarnation { node: identity.id, run: RunId::random() },
            is_watched: AtomicBool::new(is_watched),
            identity: Mutex::new(identity),
            saving: Mutex::default(),
            driver: Mutex::default(),
            alarm: Notify::new(),
            news: watch::Sender::default(),
            routed: watch::Sender::default(),
            export: Mutex::default(),
        })
    }

    /// Whether the node's role is the sentinels' to give.
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(SeqCst)
    }

    /// Whether the node refuses its role, because its log is ahead of the topology.
    pub fn is_ahead(&self) -> bool {
        self.driver.lock().as_ref().is_some_and(|driver| driver.member.is_ahead())
    }

    /// Whether the node is a replica that should be in its shard's in-sync set, and is not.
    pub fn is_out_of_sync(&self) -> bool {
        let leaves_it_out = |topology: &Topology| {
            let is_exempt = topology.nodes.get(&self.me.node).is_some_and(|node| node.profile.priority == 0);
            !(is_exempt || topology.is_current(self.me) && topology.is_in_sync(self.me.node))
        };
        // A stuck engine, which is one way to fall out of sync, still routes by the topology from before.
        let is_told = self.driver.lock().as_ref().is_some_and(|driver| leaves_it_out(driver.member.topology()));
        self.is_watched() && (is_told || leaves_it_out(&self.topology()))
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.routed.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Topology>> {
        self.routed.subscribe()
    }

    /// Those that the node was started with, and those that it has heard of since.
    fn sentinels(&self, settings: &Settings) -> Vec<Address> {
        let mut known = self.identity.lock().sentinels.clone();
        let configured: Vec<Address> = settings.sentinels.iter().filter_map(|text| text.parse().ok()).collect();
        known.retain(|address| !configured.contains(address));
        [configured, known].concat()
    }

    fn save_identity(&self, settings: &Settings) -> io::Result<()> {
        let _saving = self.saving.lock();
        let identity = self.identity.lock().clone();
        identity.save(&settings.dir)
    }
}

/// Call it before clients are served: a watched node's commands wait until it has a role.
pub fn prepare(node: &Node) {
    if node.cluster.is_watched() {
        routing::await_role(node);
    } else if node.config.get().cluster_enabled {
        tracing::warn!("this cluster node has no --sentinels, so it serves no slot until a member sends CLUSTER MEET");
    }
}

/// Before a shutdown: has a primary hand over, if there is anyone to take over.
pub async fn retire(node: &Arc<Node>) {
    let can_be_relieved =
        || node.cluster.driver.lock().as_ref().is_some_and(|it| it.member.can_be_relieved(clock::uptime()));
    let was_relievable = can_be_relieved();
    driver::resign(node, Some(Cause::Shutdown));
    let handover = async {
        while can_be_relieved() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    if was_relievable && timeout(node.config.get().shutdown_timeout, handover).await.is_ok() {
        sleep(FAREWELL).await;
    }
}

/// Undoes [`retire`] after a shutdown has failed.
pub fn stay(node: &Node) {
    driver::resign(node, None);
}
