//! Carries out, one at a time and in order, what has to wait for the engine or the disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use picket_engine::Engine;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Address, MoveId, Settings, Strays};
use picket_rules::member::{Input, Order};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::driver;
use super::identity::Identity;
use super::routing::{self, Placement};
use crate::moves::{self, Export};
use crate::replication::{self, Mandate, Role, Upstream};
use crate::{Node, set_aside};

pub enum Task {
    Route(Placement),
    /// Route anew, because the settings have changed.
    Reroute,
    CloseClients,
    Order(Order),
}

struct Steward {
    node: Arc<Node>,
    placement: Option<Placement>,
    shared_settings: Option<Settings>,
    /// Dropping one of these ends the wait in it.
    drain: JoinSet<()>,
    export: JoinSet<()>,
}

pub async fn run(node: &Arc<Node>, mut queue: UnboundedReceiver<Task>) {
    let (placement, shared_settings, drain, export) = Default::default();
    let mut steward = Steward { node: node.clone(), placement, shared_settings, drain, export };
    while let Some(task) = queue.recv().await {
        match task {
            Task::Route(placement) => steward.place(placement).await,
            Task::Reroute => steward.route(false).await,
            Task::CloseClients => steward.close_clients().await,
            Task::Order(order) => steward.obey(order).await,
        }
    }
}

impl Steward {
    async fn place(&mut self, placement: Placement) {
        let (topology, shard) = (&placement.topology, placement.shard());
        let mut settings = topology.settings.clone();
        settings.extend(shard.into_iter().flat_map(|shard| shard.settings.clone()));
        // A node that has been let go keeps what it had, or it would lose its shard's password along with its shard.
        if !placement.is_let_go() && self.shared_settings.as_ref() != Some(&settings) {
            self.node.config.share(&settings);
            let topology = topology.clone();
            self.node.off_thread(move |node| crate::users::share(node, &topology)).await;
            self.node.off_thread(|node| node.with_engine(|it| it.set_settings(node.config.get().for_engine()))).await;
            self.shared_settings = Some(settings);
        }
        if shard.is_some() || self.node.config.get().cluster_enabled {
            self.node.cluster.is_watched.store(true, SeqCst);
        }
        if let Some(cluster) = topology.cluster.filter(|_| self.node.cluster.is_watched()) {
            let sentinels = topology.sentinels.iter().map(|sentinel| sentinel.address.clone()).collect();
            let is_enrolled = self.node.config.get().sentinels.is_empty();
            remember(&self.node, |it| *it = Identity { id: it.id, cluster: Some(cluster), sentinels, is_enrolled });
        }
        let version = topology.version;
        self.placement = Some(placement);
        self.route(false).await;
        driver::feed(&self.node, Input::Routed(version));
    }

    async fn route(&self, closes_clients: bool) {
        if let Some(placement) = self.placement.clone() {
            self.node.off_thread(move |node| routing::apply(node, &placement, closes_clients)).await;
        }
    }

    /// Cluster clients are given errors, after which they look elsewhere. Blocked ones would never get any.
    async fn close_clients(&self) {
        self.route(true).await;
        let close_blocked = |engine: &mut Engine| {
            engine.clients.iter_mut().filter(|client| client.is_blocked()).for_each(|client| client.close());
        };
        self.node.off_thread(move |node| node.with_engine(close_blocked)).await;
    }

    async fn obey(&mut self, order: Order) {
        let node = &self.node.clone();
        match order {
            Order::Fence(epoch) => {
                let was_primary = matches!(node.replication.role(), Role::Primary(_));
                let fenced = replication::fence(node, epoch).await;
                tracing::info!("fenced in epoch {epoch}, at {}", fenced.position);
                driver::feed(node, Input::Fenced(fenced));
                self.route(was_primary).await;
            }
            Order::Follow { epoch, primary } => {
                tracing::info!("following {primary} in epoch {epoch}");
                let was_replica = matches!(node.replication.role(), Role::Replica(_));
                let is_new = self.placement.as_ref().is_some_and(Placement::is_newcomer);
                let cluster = node.cluster.topology().cluster.expect("a role comes after the topology that gives it");
                let mandate = Some(Mandate { cluster, epoch, replica: node.cluster.me });
                replication::follow(node, Upstream { address: primary, mandate }).await;
                self.route(!was_replica && !is_new).await;
            }
            Order::Lead(epoch) => {
                let position = replication::lead(node, epoch).await;
                tracing::info!("leading from {position}");
                driver::feed(node, Input::Leading { epoch, promised_until: node.replication.promised_until() });
            }
            Order::Record(assignment) => replication::record(node, assignment).await,
            Order::Release(primary) => self.release(primary).await,
            Order::Drain { handover, successor } => {
                let node = node.clone();
                self.drain = JoinSet::new();
                self.drain.spawn(async move {
                    if replication::drain(&node, successor).await.is_some() {
                        driver::feed(&node, Input::Drained { handover });
                    }
                });
            }
            Order::Resume => self.drain.shutdown().await,
            Order::Export { id, slots, target } => self.export(id, slots, target).await,
            Order::FinishExport(id) => {
                let (node, Some((exporter, _))) = (node.clone(), node.cluster.export.lock().clone()) else { return };
                self.export
                    .spawn(async move { driver::feed(&node, Input::ExportFinished(id, exporter.finish().await)) });
            }
            Order::StopExport => {
                *node.cluster.export.lock() = None;
                self.export.shutdown().await;
            }
            Order::ExpectImport { id, slots } => moves::expect_import(node, id, slots),
            Order::EndImport => moves::end_import(node).await,
            Order::DropSlots(slots, known) => match drop_strays(node, slots, known).await {
                Ok(()) => driver::feed(node, Input::SlotsDropped),
                Err(error) => tracing::error!("keeping keys of slots that this shard does not own: {error}"),
            },
            Order::Route(_) | Order::Count { .. } | Order::Lease(_) | Order::Report => unreachable!("the driver's own"),
        }
    }

    async fn export(&mut self, id: MoveId, slots: SlotSet, target: Address) {
        let (node, counted) = (self.node.clone(), slots.clone());
        tracing::info!("moving slots {slots} to {target}");
        let count =
            move |node: &Node| node.with_engine(|it| counted.iter().map(|slot| it.db.count_in_slot(slot)).sum());
        let total_keys: usize = node.off_thread(count).await;
        let exporter = moves::export(&node, Export { id, slots, target });
        *node.cluster.export.lock() = Some((exporter.clone(), total_keys as u64));
        self.export.spawn(async move { driver::feed(&node, Input::ExportCaughtUp(id, exporter.caught_up().await)) });
    }

    async fn release(&mut self, primary: Option<Address>) {
        tracing::info!("the sentinels have given up this node's group; it carries on by itself");
        replication::release(&self.node, primary).await;
        self.node.cluster.is_watched.store(false, SeqCst);
        remember(&self.node, |identity| *identity = Identity::new(identity.id));
        self.route(false).await;
    }
}

async fn drop_strays(node: &Arc<Node>, slots: SlotSet, known: Strays) -> io::Result<()> {
    let occupied = node.off_thread(|node| node.with_engine(|engine| engine.db.occupied_slots())).await;
    let strays = occupied.intersection(&slots);
    if strays.is_empty() {
        return Ok(());
    }
    if known == Strays::Unexplained {
        let strays = strays.clone();
        let file = node.off_thread(move |node| set_aside::save(node, Some(&strays))).await?;
        driver::feed(node, Input::Orphaned { commands: 0, file: file.display().to_string() });
    }
    moves::drop_slots(node, strays).await;
    Ok(())
}

/// Changes the node's identity, and its file in the background.
pub fn remember(node: &Arc<Node>, change: impl FnOnce(&mut Identity)) {
    let mut identity = node.cluster.identity.lock();
    let before = identity.clone();
    change(&mut identity);
    if *identity != before {
        let node = node.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = node.cluster.save_identity(&node.config.get()) {
                tracing::warn!("cannot store the node's identity: {error}");
            }
        });
    }
}
