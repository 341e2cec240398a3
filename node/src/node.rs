//! A running node's parts, and the one door to its engine.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use picket_engine::acl::Anonymous;
use picket_engine::journal::Body;
use picket_engine::keyspace::Layout;
use picket_engine::{Batch, Engine, Garbage, Host, LogLevel};
use picket_protocol::resp::MemoryBudget;
use picket_runtime::link::Guard;
use tokio::runtime::Handle;

use crate::cluster::Cluster;
use crate::conditions::{self, Conditions};
use crate::config::Config;
use crate::connection::{ClientMemory, Traffic};
use crate::freeing::Freeing;
use crate::gate::{Gate, Ticket};
use crate::health::Health;
use crate::import::provenance::Provenance;
use crate::log::{Log, keeper::Keeper, store::Store};
use crate::memory::Memory;
use crate::moves::Imports;
use crate::replication::Replication;
use crate::shutdown::Shutdown;
use crate::slow_script::SlowScript;
use crate::snapshot::Snapshots;
use crate::{clock, commands};

/// How long a worker blocks for the engine before it lets its other connections have the thread.
pub const PATIENCE: Duration = Duration::from_millis(2);
const GIVE_WAY_FOR: Duration = Duration::from_micros(50);

pub struct Node {
    pub config: Config,
    pub log: Arc<Log>,
    pub gate: Gate,
    pub store: Store,
    pub keeper: Keeper,
    pub replication: Replication,
    pub provenance: Provenance,
    pub imports: Imports,
    pub cluster: Cluster,
    pub conditions: Conditions,
    pub health: Health,
    pub memory: Arc<Memory>,
    pub freeing: Arc<Freeing>,
    pub client_memory: ClientMemory,
    pub traffic: Traffic,
    pub shutdown: Shutdown,
    pub slow_script: SlowScript,
    pub snapshots: Snapshots,
    /// Runs accepting, links and heartbeats. Its tasks never wait for the engine or the disk.
    pub control: Handle,
    /// Runs client connections.
    pub workers: Handle,
    /// By [`clock::uptime`].
    pub started_at: Duration,
    /// As of the last upkeep, for those who may not wait for the engine.
    pub key_count: AtomicU64,
    engine: Mutex<Engine>,
    /// For those who may not wait for the engine.
    anonymous_access: Mutex<Anonymous>,
    /// When the running batch began, in microseconds of uptime. Zero between batches.
    busy_since: AtomicU64,
    /// Whether a worker has had to wait for the engine since background work last gave way.
    is_wanted: AtomicBool,
}

impl Node {
    pub fn new(config: Config, cluster: Cluster, control: Handle, workers: Handle) -> Arc<Self> {
        let (settings, log) = (config.get(), Log::new());
        let memory = Memory::start();
        let freeing = Freeing::start(memory.clone());
        let layout = if settings.cluster_enabled { Layout::Slots } else { Layout::Databases(settings.databases) };
        Arc::new_cyclic(|node| {
            let host = Arc::new(EngineHost { node: node.clone(), memory: memory.clone(), freeing: freeing.clone() });
            let engine = Engine::new(layout, settings.for_engine(), host, commands::FAMILIES);
            Self {
                client_memory: ClientMemory::new(&engine),
                engine: Mutex::new(engine),
                gate: Gate::new(log.clone()),
                store: Store::new(&settings.dir, log.clone()),
                keeper: Keeper::default(),
                replication: Replication::new(&settings, cluster.is_watched()),
                provenance: Provenance::default(),
                imports: Imports::default(),
                conditions: Conditions::new(&config),
                health: Health::default(),
                traffic: Traffic::default(),
                shutdown: Shutdown::default(),
                slow_script: SlowScript::default(),
                snapshots: Snapshots::new(node.clone()),
                started_at: clock::uptime(),
                key_count: AtomicU64::new(0),
                busy_since: AtomicU64::new(0),
                is_wanted: AtomicBool::new(false),
                anonymous_access: Mutex::default(),
                config,
                cluster,
                log,
                memory,
                freeing,
                control,
                workers,
            }
        })
    }

    /// Runs one batch, blocking this thread until the engine is free.
    pub fn with_engine<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.engine.lock();
        let (result, _) = self.run_batch(&mut engine, work);
        // A background thread that comes straight back must not starve the clients.
        MutexGuard::unlock_fair(engine);
        result
    }

    /// The same, unless the engine stays busy for `patience`.
    pub fn with_engine_within<R>(&self, patience: Duration, work: impl FnOnce(&mut Engine) -> R) -> Option<R> {
        Some(self.run_batch(&mut *self.engine.try_lock_for(patience)?, work).0)
    }

    /// Runs one batch that adds data and cannot be held like a client's, such as a replay. It first waits while a
    /// snapshot keeps too much deleted data in memory, or eviction is far behind.
    pub fn with_room<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let mut work = Some(work);
        loop {
            let try_work = |engine: &mut Engine| Some(work.take_if(|_| engine.prepare_for_replay())?(engine));
            match self.with_engine(try_work) {
                Some(result) => return result,
                None => std::thread::sleep(GIVE_WAY_FOR),
            }
        }
    }

    /// For background work, between two holds of the engine. Taking turns would let one connection in for each hold,
    /// however many wait, so it stands back for a moment instead.
    pub fn give_way(&self) {
        if self.is_wanted.swap(false, Relaxed) {
            std::thread::sleep(GIVE_WAY_FOR);
        }
    }

    /// Runs work that may wait for the engine or the disk, from a task that may not.
    pub fn off_thread<R, W>(self: &Arc<Self>, work: W) -> impl Future<Output = R> + use<R, W>
    where
        R: Send + 'static,
        W: FnOnce(&Self) -> R + Send + 'static,
    {
        let node = self.clone();
        let task = self.control.spawn_blocking(move || work(&node));
        async { task.await.expect("work on a node does not panic") }
    }

    /// False while it loads, and after a full sync that broke off.
    pub fn has_all_data(&self) -> bool {
        !self.conditions.is_loading() && self.replication.is_whole()
    }

    /// Runs one batch from a worker's task. Replies that it made may be sent once the ticket has passed the gate.
    pub async fn batch<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> (R, Ticket) {
        loop {
            if let Some(mut engine) = self.lock_soon() {
                return self.run_batch(&mut engine, work);
            }
            tokio::time::sleep(PATIENCE).await;
        }
    }

    /// The same, unless the engine stays busy for more than a moment.
    pub fn try_batch<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> Option<(R, Ticket)> {
        Some(self.run_batch(&mut *self.lock_soon()?, work))
    }

    fn lock_soon(&self) -> Option<MutexGuard<'_, Engine>> {
        self.engine.try_lock().or_else(|| {
            self.is_wanted.store(true, Relaxed);
            self.engine.try_lock_for((!self.slow_script.is_running()).then_some(PATIENCE)?)
        })
    }

    fn run_batch<R>(&self, engine: &mut Engine, work: impl FnOnce(&mut Engine) -> R) -> (R, Ticket) {
        let (now, micros) = (clock::unix_ms(), clock::uptime().as_micros() as u64);
        self.busy_since.store(micros, Relaxed);
        self.memory.begin_batch(engine.db.settings.maxmemory);
        let log_end = self.log.is_recording().then(|| self.log.end());
        engine.begin_batch(Batch {
            now,
            micros,
            log_end,
            confirmed: self.gate.confirmed(),
            lease_has_lapsed: !self.gate.has_lease(),
        });
        self.gate.begin_batch();
        conditions::enforce(self, engine);
        let result = work(engine);
        let end = engine.end_batch();
        self.memory.end_batch();
        match end.journal {
            Body::Small([]) => {}
            Body::Small(bytes) => _ = self.log.append(now, bytes),
            Body::Large(pieces) => self.log.append_large(now, pieces),
        }
        if let (Some(start), 1..) = (log_end, end.write_micros) {
            self.log.replay_cost.add(start, Duration::from_micros(end.write_micros));
        }
        let ticket = if end.touched_data { self.gate.ticket(end.claim) } else { Ticket::default() };
        self.busy_since.store(0, Relaxed);
        if engine.db.settings.latency_threshold_ms != 0 {
            engine.stats.busy_micros += clock::uptime().as_micros() as u64 - micros;
        }
        (result, ticket)
    }

    /// The bytes on their way to the disk or to other nodes, and what clients hold past their share. They have bounds
    /// of their own, and evict no keys.
    pub fn uncounted_buffers(&self) -> usize {
        self.log.memory() + self.snapshots.memory() + self.client_memory.uncounted()
    }

    /// For how long the engine has been in one batch.
    pub fn engine_stall(&self) -> Duration {
        match self.busy_since.load(Relaxed) {
            0 => Duration::ZERO,
            since => clock::uptime().saturating_sub(Duration::from_micros(since)),
        }
    }

    /// Who may connect, as the settings stand.
    pub fn guard(&self) -> Guard {
        let (settings, access) = (self.config.get(), *self.anonymous_access.lock());
        Guard {
            secret: settings.cluster_secret.clone(),
            protected_mode: settings.protected_mode,
            has_password: access == Anonymous::ShutOut,
            is_restricted: access != Anonymous::Unlimited,
        }
    }
}

/// The node as its engine sees it.
pub struct EngineHost {
    node: Weak<Node>,
    memory: Arc<Memory>,
    freeing: Arc<Freeing>,
}

impl EngineHost {
    pub fn node(&self) -> Arc<Node> {
        self.node.upgrade().expect("a node outlives its engine's calls")
    }
}

impl Host for EngineHost {
    fn used_memory(&self) -> usize {
        self.memory.counted(|| self.node().uncounted_buffers())
    }

    fn is_near_cgroup_limit(&self) -> bool {
        self.memory.is_full(|| self.node().uncounted_buffers())
    }

    fn reply_budget(&self) -> Option<Arc<dyn MemoryBudget>> {
        Some(self.memory.clone())
    }

    fn free_later(&self, garbage: Garbage) {
        self.freeing.add(garbage);
    }

    fn is_freeing(&self) -> bool {
        self.freeing.pending() > 0
    }

    fn free_piece(&self) -> bool {
        self.freeing.free_piece()
    }

    fn micros(&self) -> u64 {
        clock::uptime().as_micros() as u64
    }

    fn script_is_slow(&self, engine: &mut Engine) {
        let node = self.node();
        node.slow_script.attend(engine, &node.workers);
    }

    fn slow_script_has_ended(&self) {
        self.node().slow_script.end();
    }

    fn has_replicas(&self) -> bool {
        self.node().log.is_shared()
    }

    fn log(&self, level: LogLevel, text: &str) {
        match level {
            LogLevel::Debug => tracing::trace!("script: {text}"),
            LogLevel::Verbose => tracing::debug!("script: {text}"),
            LogLevel::Notice => tracing::info!("script: {text}"),
            LogLevel::Warning => tracing::warn!("script: {text}"),
        }
    }

    fn users_have_changed(&self, access: Anonymous) {
        // The engine has users before it has a node. They are told again when the node loads its own.
        if let Some(node) = self.node.upgrade() {
            *node.anonymous_access.lock() = access;
        }
    }

    fn read_acl_file(&self) -> Option<io::Result<Vec<u8>>> {
        self.node().config.get().aclfile.as_ref().map(std::fs::read)
    }

    fn write_acl_file(&self, text: &[u8]) -> Option<io::Result<()>> {
        let config = &self.node().config;
        config.get().aclfile.as_ref().map(|path| config.acl_file.replace(path, text))
    }
}
