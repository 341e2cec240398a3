//! Carries out, one at a time and in order, what has to wait for the engine or the disk.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use picket_engine::Engine;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Address, MoveId, Settings, Strays};
use picket_rules::member::{Input, Order};
use tokio::sync::mpsc::UnboundedReceiver;

use super::driver::Task;
use super::identity::Identity;
use super::routing::{self, Placement, SentinelClients};
use super::{Cluster, driver};
use crate::moves::Export;
use crate::persistence::set_aside;
use crate::replication::{FollowOrder, Role, Upstream};
use crate::shard::{LocalShard, users};
use crate::system::clock;
use crate::system::task::JoinSet;

/// The other copy of strays may be lost while their drop waits, as behind a long command.
const VERDICT_HOLDS_FOR: Duration = Duration::from_secs(1);

struct Executor {
    cluster: Arc<Cluster>,
    shard: Arc<LocalShard>,
    placement: Option<Placement>,
    shared_settings: Option<Settings>,
    /// Strays that had to be set aside could not be. Orders that were given meanwhile do not know that.
    has_unsaved_strays: bool,
    /// Dropping one of these ends the wait in it.
    drain: JoinSet<()>,
    export: JoinSet<()>,
}

pub async fn run(cluster: &Arc<Cluster>, mut queue: UnboundedReceiver<Task>) {
    let mut executor = Executor {
        cluster: cluster.clone(),
        shard: cluster.shard.clone(),
        placement: None,
        shared_settings: None,
        has_unsaved_strays: false,
        drain: JoinSet::new(),
        export: JoinSet::new(),
    };
    while let Some(task) = queue.recv().await {
        match task {
            Task::Route(placement) => executor.place(placement).await,
            Task::Reroute => executor.route(SentinelClients::Keep).await,
            Task::CloseClients => executor.close_clients().await,
            Task::Order(order) => executor.execute(order).await,
        }
    }
}

impl Executor {
    async fn place(&mut self, placement: Placement) {
        let topology = &placement.topology;
        let shard = placement.shard();
        let mut settings = topology.settings.clone();
        settings.extend(shard.into_iter().flat_map(|shard| shard.settings.clone()));
        // A node that has been let go keeps what it had, or it would lose its shard's password along with its shard.
        if !placement.is_let_go() && self.shared_settings.as_ref() != Some(&settings) {
            self.shard.config.share(&settings);
            let topology = topology.clone();
            self.shard.off_thread(move |shard| users::share(shard, &topology)).await;
            self.shard
                .off_thread(|shard| shard.with_engine(|it| it.set_settings(shard.config.get().for_engine())))
                .await;
            self.shared_settings = Some(settings);
        }
        if shard.is_some() || self.shard.config.get().cluster_enabled {
            self.shard.membership.set_watched(true);
        }
        if let Some(cluster) = topology.cluster.filter(|_| self.shard.membership.is_watched()) {
            let sentinels = topology.sentinels.iter().map(|sentinel| sentinel.address.clone()).collect();
            let is_enrolled = self.shard.config.get().sentinels.is_empty();
            self.cluster.remember(|it| *it = Identity { id: it.id, cluster: Some(cluster), sentinels, is_enrolled });
        }
        let version = topology.version;
        self.placement = Some(placement);
        self.route(SentinelClients::Keep).await;
        driver::feed(&self.cluster, Input::Routed(version));
    }

    async fn route(&self, clients: SentinelClients) {
        if let Some(placement) = self.placement.clone() {
            let cluster = self.cluster.clone();
            self.shard.off_thread(move |_| routing::apply(&cluster, &placement, clients)).await;
        }
    }

    /// Cluster clients are given errors, after which they look elsewhere. Blocked ones would never get any.
    async fn close_clients(&self) {
        self.route(SentinelClients::HangUp).await;
        let close_blocked = |engine: &mut Engine| {
            engine.clients.iter_mut().filter(|client| client.is_blocked()).for_each(|client| client.close());
        };
        self.shard.off_thread(move |shard| shard.with_engine(close_blocked)).await;
    }

    async fn execute(&mut self, order: Order) {
        let cluster = &self.cluster.clone();
        match order {
            Order::Fence(epoch) => {
                let was_primary = matches!(cluster.replication.role(), Role::Primary(_));
                let fenced = cluster.replication.fence(epoch).await;
                tracing::info!("fenced in epoch {epoch}, at {}", fenced.position);
                driver::feed(cluster, Input::Fenced(fenced));
                self.route(if was_primary { SentinelClients::HangUp } else { SentinelClients::Keep }).await;
            }
            Order::Follow { epoch, primary } => {
                tracing::info!("following {primary} in epoch {epoch}");
                let was_replica = matches!(cluster.replication.role(), Role::Replica(_));
                let is_new = self.placement.as_ref().is_some_and(Placement::is_newcomer);
                let membership = &self.shard.membership;
                let cluster_id = membership.topology().cluster.expect("a role comes after the topology that gives it");
                let follow_order = Some(FollowOrder { cluster: cluster_id, epoch, replica: membership.me });
                cluster.replication.follow(Upstream { address: primary, follow_order }).await;
                self.route(if was_replica || is_new { SentinelClients::Keep } else { SentinelClients::HangUp }).await;
            }
            Order::Lead(epoch) => {
                let position = cluster.replication.lead(epoch).await;
                tracing::info!("leading from {position}");
                warn_if_behind_slots(&self.shard);
                driver::feed(cluster, Input::Leading { epoch, promised_until: cluster.replication.promised_until() });
            }
            Order::Record(assignment) => cluster.replication.record(assignment).await,
            Order::Release(primary) => self.release(primary).await,
            Order::Drain { handover, successor } => {
                let cluster = cluster.clone();
                self.drain = JoinSet::new();
                self.drain.spawn(async move {
                    if cluster.replication.drain(successor).await.is_some() {
                        driver::feed(&cluster, Input::Drained { handover });
                    }
                });
            }
            Order::Resume => self.drain.shutdown().await,
            Order::Export { id, slots, target } => self.export(id, slots, target).await,
            Order::FinishExport(id) => {
                let (cluster, Some((exporter, _))) = (cluster.clone(), cluster.export.lock().clone()) else { return };
                self.export
                    .spawn(async move { driver::feed(&cluster, Input::ExportFinished(id, exporter.finish().await)) });
            }
            Order::StopExport => {
                *cluster.export.lock() = None;
                self.export.shutdown().await;
            }
            Order::ExpectImport { id, slots } => cluster.moves.expect_import(id, slots),
            Order::EndImport => cluster.moves.end_import().await,
            Order::DropSlots { slots, strays, at } => self.drop_slots(slots, strays, at).await,
            Order::Route(_) | Order::Count { .. } | Order::Lease(_) | Order::Report => unreachable!("the driver's own"),
        }
    }

    async fn export(&mut self, id: MoveId, slots: SlotSet, target: Address) {
        let cluster = self.cluster.clone();
        let counted = slots.clone();
        tracing::info!("moving slots {slots} to {target}");
        let count = move |shard: &LocalShard| shard.with_engine(|engine| engine.keyspace.count_in_slots(&counted));
        let total_keys: usize = cluster.shard.off_thread(count).await;
        let exporter = cluster.moves.export(Export { id, slots, target });
        *cluster.export.lock() = Some((exporter.clone(), total_keys as u64));
        self.export.spawn(async move { driver::feed(&cluster, Input::ExportCaughtUp(id, exporter.caught_up().await)) });
    }

    async fn drop_slots(&mut self, slots: SlotSet, known: Strays, at: Duration) {
        let known = if self.has_unsaved_strays { Strays::Unexplained } else { known };
        let outcome = drop_strays(&self.cluster, slots, known, at).await;
        self.has_unsaved_strays = outcome.is_err();
        match outcome {
            Ok(()) => driver::feed(&self.cluster, Input::SlotsDropped),
            Err(error) => {
                tracing::error!("keeping keys of slots that this shard does not own: {error}");
                driver::feed(&self.cluster, Input::SlotsKept);
            }
        }
    }

    async fn release(&mut self, primary: Option<Address>) {
        tracing::info!("the sentinels have given up this node's group; it carries on by itself");
        self.cluster.replication.release(primary).await;
        self.shard.membership.set_watched(false);
        self.cluster.remember(|identity| *identity = Identity::new(identity.id));
        self.route(SentinelClients::Keep).await;
    }
}

/// A failover just after a move looks the same as a data folder from before it, so this is no fault.
fn warn_if_behind_slots(local: &LocalShard) {
    let topology = local.membership.topology();
    let Some((logged, shard)) = local.log.assignment().zip(topology.shard_of(local.membership.me.node)) else { return };
    if logged.is_of(&topology, shard) && logged.slots_revision < shard.slots_revision {
        tracing::warn!(
            "the log ends before the last slot move of {shard}; if keys that moved in are missing, look for them in \
             the files that `cluster-cli check` lists"
        );
    }
}

async fn drop_strays(cluster: &Arc<Cluster>, slots: SlotSet, known: Strays, at: Duration) -> io::Result<()> {
    let occupied = cluster.shard.off_thread(|shard| shard.with_engine(|engine| engine.keyspace.occupied_slots())).await;
    let strays = occupied.intersection(&slots);
    if strays.is_empty() {
        return Ok(());
    }
    if known == Strays::Unexplained || clock::uptime() > at + VERDICT_HOLDS_FOR {
        let strays = strays.clone();
        let snapshots = cluster.snapshots.clone();
        let file = cluster.shard.off_thread(move |_| set_aside::save(&snapshots, Some(&strays))).await?;
        driver::feed(cluster, Input::Orphaned { commands: 0, file: file.display().to_string() });
    }
    cluster.moves.drop_slots(strays).await;
    Ok(())
}
