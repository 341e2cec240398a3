//! The node under sentinels: it registers, reports, and takes the role and the routes that they commit.
//!
//! The decisions are [`picket_rules::member::Member`]'s. `driver` feeds that machine on the control runtime, and
//! `executor` carries out those of its orders that wait for the engine or the disk.

pub mod broadcast;
mod driver;
mod executor;
mod identity;
mod links;
mod routing;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::control::Fault;
use picket_protocol::topology::{Address, Cause, Topology};
use tokio::sync::{Notify, watch};

use self::driver::Driver;
pub use self::identity::Identity;
pub use self::links::{ask, serve};
pub use self::routing::endpoint;
use crate::config::Settings;
use crate::health::Health;
use crate::moves::{Exporter, Moves};
use crate::replication::Replication;
use crate::shard::LocalShard;
use crate::snapshot::Snapshots;
use crate::system::sync::Mutex;
use crate::system::timer::{sleep, timeout};
use crate::system::{clock, task};

/// How long a node that has handed over stays, so that its clients are redirected rather than cut off.
const FAREWELL: Duration = Duration::from_millis(250);

pub struct Cluster {
    shard: Arc<LocalShard>,
    snapshots: Arc<Snapshots>,
    replication: Arc<Replication>,
    moves: Arc<Moves>,
    health: Arc<Health>,
    identity: Mutex<Identity>,
    /// Held while the identity is written.
    saving: Mutex<()>,
    /// None until the node has loaded its data.
    driver: Mutex<Option<Driver>>,
    /// Tells the driver's timer that its deadline has moved up.
    alarm: Notify,
    /// Fires when the sentinels should get a report unasked.
    news: watch::Sender<()>,
    /// The move that this node is the source of, and how many keys it has to send.
    export: Mutex<Option<(Exporter, u64)>>,
}

impl Cluster {
    pub fn new(
        identity: Identity,
        snapshots: Arc<Snapshots>,
        replication: Arc<Replication>,
        moves: Arc<Moves>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            shard: snapshots.shard.clone(),
            snapshots,
            replication,
            moves,
            health,
            identity: Mutex::new(identity),
            saving: Mutex::default(),
            driver: Mutex::default(),
            alarm: Notify::new(),
            news: watch::Sender::default(),
            export: Mutex::default(),
        }
    }

    /// All that keeps the node from doing its work.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = self.health.faults();
        faults.extend(self.is_ahead().then_some(Fault::OutdatedTopology));
        faults
    }

    /// Whether the node refuses its role, because its log is ahead of the topology.
    fn is_ahead(&self) -> bool {
        self.driver.lock().as_ref().is_some_and(|driver| driver.member.is_ahead())
    }

    /// Whether the node is a replica that should be in its shard's in-sync set, and is not.
    pub fn is_out_of_sync(&self) -> bool {
        let membership = &self.shard.membership;
        let leaves_it_out = |topology: &Topology| {
            let is_exempt = topology.nodes.get(&membership.me.node).is_some_and(|node| node.profile.priority == 0);
            !(is_exempt || topology.is_current(membership.me) && topology.is_in_sync(membership.me.node))
        };
        // A stuck engine, which is one way to fall out of sync, still routes by the topology from before.
        let is_told = self.driver.lock().as_ref().is_some_and(|driver| leaves_it_out(driver.member.topology()));
        membership.is_watched() && (is_told || leaves_it_out(&membership.topology()))
    }

    /// Those that the node was started with, and those that it has heard of since.
    pub fn sentinels(&self, settings: &Settings) -> Vec<Address> {
        let mut known = self.identity.lock().sentinels.clone();
        let configured: Vec<Address> = settings.sentinels.iter().filter_map(|text| text.parse().ok()).collect();
        known.retain(|address| !configured.contains(address));
        [configured, known].concat()
    }

    /// Stores the identity as it is when the disk gets to it.
    fn save_identity(self: &Arc<Self>) -> impl Future<Output = io::Result<()>> + use<> {
        let cluster = self.clone();
        self.shard.off_thread(move |shard| {
            let _saving = cluster.saving.lock();
            let identity = cluster.identity.lock().clone();
            identity.save(&shard.config.get().dir)
        })
    }

    /// Changes the node's identity, and its file in the background.
    fn remember(self: &Arc<Self>, change: impl FnOnce(&mut Identity)) {
        let mut identity = self.identity.lock();
        let before = identity.clone();
        change(&mut identity);
        if *identity != before {
            let saving = self.save_identity();
            task::spawn(async {
                if let Err(error) = saving.await {
                    tracing::warn!("cannot store the node's identity: {error}");
                }
            });
        }
    }

    /// Call it once the data is loaded.
    pub fn start(self: &Arc<Self>) {
        let tasks = driver::start(self);
        let cluster = self.clone();
        self.shard.runtimes.control.spawn(async move {
            // A standalone node pays for none of this.
            while !cluster.shard.membership.is_watched() && !cluster.identity.lock().is_enrolled {
                cluster.alarm.notified().await;
            }
            let events = cluster.replication.subscribe();
            let count_keys = |shard: &LocalShard| {
                shard.with_engine(|engine| shard.key_count.store(engine.keyspace.stored_keys() as u64, Relaxed));
            };
            cluster.shard.off_thread(count_keys).await;
            tokio::join!(
                driver::run(&cluster, events),
                executor::run(&cluster, tasks),
                links::keep_registered(&cluster)
            );
        });
    }

    /// Call it before clients are served: a watched node's commands wait until it has a role.
    pub fn prepare(&self) {
        if self.shard.membership.is_watched() {
            routing::await_role(self);
        } else if self.shard.config.get().cluster_enabled {
            tracing::warn!(
                "this cluster node has no --sentinels, so it serves no slot until a member sends CLUSTER MEET"
            );
        }
    }

    /// Before a shutdown: has a primary hand over, if there is anyone to take over.
    pub async fn retire(self: &Arc<Self>) {
        let can_be_relieved =
            || self.driver.lock().as_ref().is_some_and(|it| it.member.can_be_relieved(clock::uptime()));
        let was_relievable = can_be_relieved();
        driver::resign(self, Some(Cause::Shutdown));
        let handover = async {
            while can_be_relieved() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        if was_relievable && timeout(self.shard.config.get().shutdown_timeout, handover).await.is_ok() {
            sleep(FAREWELL).await;
        }
    }

    /// Undoes [`retire`] after a shutdown has failed.
    pub fn stay(&self) {
        driver::resign(self, None);
    }
}
