//! Puts a node's parts together. Only the admin commands and the program itself see all of them.

mod host;
mod maintenance;
pub mod shutdown;
mod start;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

pub use host::EngineHost;
use picket_engine::Engine;
use picket_engine::command::Family;
use picket_engine::keyspace::Layout;
use picket_protocol::topology::{Incarnation, RunId};
use shutdown::Shutdown;
pub use start::LoadError;

use crate::cluster::{Cluster, Identity};
use crate::config::Config;
use crate::connection::Connections;
use crate::health::Health;
use crate::log::folder::LogError;
use crate::moves::Moves;
use crate::persistence::import::provenance::Provenance;
use crate::persistence::rewriter::Rewriter;
use crate::persistence::saves::Saves;
use crate::replication::Replication;
use crate::shard::{LocalShard, Membership, Runtimes};
use crate::snapshot::Snapshots;
use crate::system::clock;
use crate::system::freeing::Freeing;
use crate::system::memory::Memory;

/// Each part holds only parts that stand above it here.
pub struct Node {
    pub freeing: Arc<Freeing>,
    pub shard: Arc<LocalShard>,
    pub snapshots: Arc<Snapshots>,
    pub saves: Arc<Saves>,
    pub rewriter: Arc<Rewriter>,
    pub provenance: Arc<Provenance>,
    pub replication: Arc<Replication>,
    pub health: Arc<Health>,
    pub cluster: Arc<Cluster>,
    pub connections: Arc<Connections>,
    pub shutdown: Shutdown,
    /// By [`clock::uptime`].
    pub started_at: Duration,
}

impl Node {
    /// Reads who the node is from its data folder, and loads no data. `commands` come on top of the engine's own.
    pub fn open(config: Config, commands: &'static [Family], runtimes: Runtimes) -> Result<Arc<Self>, LogError> {
        let settings = config.get();
        let mut identity = Identity::load(&settings.dir)?;
        let is_watched = !settings.sentinels.is_empty() || identity.is_enrolled && identity.cluster.is_some();
        if !is_watched {
            identity.sentinels.clear();
            identity.is_enrolled = false;
        }
        let membership = Membership::new(Incarnation { node: identity.id, run: RunId::random() }, is_watched);
        let memory = Memory::start();
        let freeing = Freeing::start(memory.clone());
        let layout = if settings.cluster_enabled { Layout::Slots } else { Layout::Databases(settings.databases) };

        Ok(Arc::new_cyclic(|node| {
            let host = Arc::new(EngineHost { node: node.clone(), memory: memory.clone(), freeing: freeing.clone() });
            let engine = Engine::new(layout, settings.for_engine(), host, commands);
            let shard = Arc::new(LocalShard::new(config, engine, membership, memory, runtimes));
            let snapshots = Arc::new(Snapshots::new(shard.clone()));
            let saves = Arc::new(Saves::new(snapshots.clone()));
            let rewriter = Arc::new(Rewriter::new(snapshots.clone(), saves.clone()));
            let provenance = Arc::new(Provenance::new(shard.clone()));
            let replication = Arc::new(Replication::new(rewriter.clone(), provenance.clone()));
            let moves = Arc::new(Moves::new(snapshots.clone()));
            let health = Arc::new(Health::new(shard.clone(), replication.clone()));
            let cluster = Cluster::new(identity, snapshots.clone(), replication.clone(), moves.clone(), health.clone());
            let cluster = Arc::new(cluster);
            let connections =
                Connections::new(shard.clone(), replication.clone(), moves, health.clone(), cluster.clone());
            Self {
                freeing,
                shard,
                snapshots,
                saves,
                rewriter,
                provenance,
                replication,
                health,
                cluster,
                connections: Arc::new(connections),
                shutdown: Shutdown::default(),
                started_at: clock::uptime(),
            }
        }))
    }
}
