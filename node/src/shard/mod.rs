//! This node's copy of its shard: the engine, the log of its changes, and the gate at which its replies wait.
//!
//! All work on the data runs as a *batch*, under the engine's one lock. A batch reads the clock once, and what it
//! changed becomes one record of the log.

pub mod client_memory;
pub mod conditions;
pub mod gate;
mod membership;
pub mod memory_limit;
mod slow_script;
pub mod users;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use picket_engine::clients::acl::Anonymous;
use picket_engine::journal::Body;
use picket_engine::{Batch, Engine};
use picket_runtime::link::Guard;
use tokio::sync::Notify;

use self::client_memory::ClientMemory;
use self::conditions::Conditions;
use self::gate::{Gate, Ticket};
pub use self::membership::Membership;
use self::slow_script::SlowScript;
use crate::config::Config;
use crate::fanout::Fanout;
use crate::log::marks::Marks;
use crate::log::store::Store;
use crate::log::{Locked, Log};
use crate::system::memory::Memory;
use crate::system::sync::{Mutex, MutexGuard};
use crate::system::task::Handle;
use crate::system::{clock, thread, timer};

/// How long a worker blocks for the engine before it lets its other connections have the thread.
pub const LOCK_TIMEOUT: Duration = Duration::from_millis(2);
const GIVE_WAY_FOR: Duration = Duration::from_micros(50);

pub struct LocalShard {
    pub config: Config,
    pub log: Arc<Log>,
    pub fanout: Arc<Fanout>,
    pub gate: Gate,
    pub store: Store,
    pub membership: Membership,
    pub conditions: Conditions,
    pub memory: Arc<Memory>,
    pub client_memory: ClientMemory,
    pub slow_script: SlowScript,
    pub runtimes: Runtimes,
    /// As of the last maintenance, for those who may not wait for the engine.
    pub key_count: AtomicU64,
    engine: Mutex<Engine>,
    /// For those who may not wait for the engine.
    anonymous_access: Mutex<Anonymous>,
    /// The queue of the snapshot that is running.
    snapshot_buffer: Mutex<Option<Weak<dyn Buffer>>>,
    /// When the running batch began, in microseconds of uptime. Zero between batches.
    busy_since: AtomicU64,
    /// Whether a worker has had to wait for the engine since background work last gave way.
    is_wanted: AtomicBool,
}

#[derive(Clone)]
pub struct Runtimes {
    /// Runs links and heartbeats. Its tasks never wait for the engine or the disk.
    pub control: Handle,
    /// Runs client connections.
    pub workers: Handle,
}

/// Bytes on their way out of the node, which have a bound of their own.
pub trait Buffer: Send + Sync {
    fn bytes(&self) -> usize;
}

/// How the engine wakes a task that it has something for.
#[derive(Default)]
pub struct Wakeup(pub Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl LocalShard {
    pub fn new(
        config: Config,
        engine: Engine,
        membership: Membership,
        memory: Arc<Memory>,
        runtimes: Runtimes,
    ) -> Self {
        let marks = Arc::<Marks>::default();
        let fanout = Arc::new(Fanout::new(marks.clone()));
        let log = Log::new(marks, fanout.clone());
        Self {
            gate: Gate::new(log.clone()),
            store: Store::new(&config.get().dir, log.clone()),
            conditions: Conditions::new(&config),
            client_memory: ClientMemory::new(&engine),
            slow_script: SlowScript::default(),
            key_count: AtomicU64::new(0),
            engine: Mutex::new(engine),
            anonymous_access: Mutex::default(),
            snapshot_buffer: Mutex::default(),
            busy_since: AtomicU64::new(0),
            is_wanted: AtomicBool::new(false),
            config,
            log,
            fanout,
            membership,
            memory,
            runtimes,
        }
    }

    /// Runs one batch, blocking this thread until the engine is free.
    pub fn with_engine<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        self.with_lock(|engine, _| work(engine))
    }

    /// The same, for work that appends to the log or changes the gate itself.
    pub fn with_lock<R>(&self, work: impl FnOnce(&mut Engine, Locked) -> R) -> R {
        let mut engine = self.engine.lock();
        let (result, _) = self.run_batch(&mut engine, work);
        // A background thread that comes straight back must not starve the clients.
        MutexGuard::unlock_fair(engine);
        result
    }

    /// The same, unless the engine stays busy for `max_wait`.
    pub fn with_engine_within<R>(&self, max_wait: Duration, work: impl FnOnce(&mut Engine) -> R) -> Option<R> {
        Some(self.run_batch(&mut self.engine.try_lock_for(max_wait)?, |engine, _| work(engine)).0)
    }

    /// Runs one batch that adds data and cannot be held like a client's, such as a replay. It first waits while a
    /// snapshot keeps too much deleted data in memory, or eviction is far behind.
    pub fn with_room<R>(&self, work: impl FnOnce(&mut Engine, Locked) -> R) -> R {
        let mut work = Some(work);
        loop {
            let try_work = |engine: &mut Engine, locked: Locked| {
                Some(work.take_if(|_| engine.reclaimer().prepare_for_replay())?(engine, locked))
            };
            match self.with_lock(try_work) {
                Some(result) => return result,
                None => thread::sleep(GIVE_WAY_FOR),
            }
        }
    }

    /// For background work, between two holds of the engine. Taking turns would let one connection in for each hold,
    /// however many wait, so it stands back for a moment instead.
    pub fn give_way(&self) {
        if self.is_wanted.swap(false, Relaxed) {
            thread::sleep(GIVE_WAY_FOR);
        }
    }

    /// Runs work that may wait for the engine or the disk, from a task that may not.
    pub fn off_thread<R, W>(self: &Arc<Self>, work: W) -> impl Future<Output = R> + use<R, W>
    where
        R: Send + 'static,
        W: FnOnce(&Self) -> R + Send + 'static,
    {
        let shard = self.clone();
        let task = self.runtimes.control.spawn_blocking(move || work(&shard));
        async { task.await.expect("work on a shard does not panic") }
    }

    /// False while it loads, and after a full sync that broke off.
    pub fn has_all_data(&self) -> bool {
        !self.conditions.is_loading() && self.conditions.is_whole()
    }

    /// Runs one batch from a worker's task. Replies that it made may be sent once the ticket has passed the gate.
    pub async fn batch<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> (R, Ticket) {
        loop {
            if let Some(mut engine) = self.lock_soon() {
                return self.run_batch(&mut engine, |engine, _| work(engine));
            }
            timer::sleep(LOCK_TIMEOUT).await;
        }
    }

    /// The same, unless the engine stays busy for more than a moment.
    pub fn try_batch<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> Option<(R, Ticket)> {
        Some(self.run_batch(&mut self.lock_soon()?, |engine, _| work(engine)))
    }

    fn lock_soon(&self) -> Option<MutexGuard<'_, Engine>> {
        self.engine.try_lock().or_else(|| {
            self.is_wanted.store(true, Relaxed);
            self.engine.try_lock_for((!self.slow_script.is_running()).then_some(LOCK_TIMEOUT)?)
        })
    }

    fn run_batch<R>(&self, guard: &mut MutexGuard<Engine>, work: impl FnOnce(&mut Engine, Locked) -> R) -> (R, Ticket) {
        let (engine, locked) = Locked::split(guard);
        let now = clock::unix_ms();
        let micros = clock::uptime().as_micros() as u64;
        self.busy_since.store(micros, Relaxed);
        self.memory.begin_batch(engine.keyspace.settings.maxmemory);
        let log_end = self.log.is_recording().then(|| self.log.end());
        engine.begin_batch(Batch {
            now,
            micros,
            log_end,
            confirmed: self.gate.confirmed(),
            lease_has_lapsed: !self.gate.has_lease(),
        });
        self.gate.begin_batch(locked);
        conditions::enforce(self, engine);
        let result = work(engine, locked);
        let end = engine.end_batch();
        self.memory.end_batch();
        match end.journal {
            Body::Small([]) => {}
            Body::Small(bytes) => _ = self.log.append(locked, now, bytes),
            Body::Large(pieces) => self.log.append_large(locked, now, pieces),
        }
        if let (Some(start), 1..) = (log_end, end.write_micros) {
            self.log.replay_cost.add(start, Duration::from_micros(end.write_micros));
        }
        let ticket = if end.touched_data { self.gate.ticket(locked, end.claim) } else { Ticket::default() };
        self.busy_since.store(0, Relaxed);
        if engine.keyspace.settings.latency_threshold_ms != 0 {
            engine.stats.busy_micros += clock::uptime().as_micros() as u64 - micros;
        }
        (result, ticket)
    }

    /// The bytes on their way to the disk or to other nodes, and what clients hold past their share. They have bounds
    /// of their own, and evict no keys.
    pub fn uncounted_buffers(&self) -> usize {
        let snapshot = self.snapshot_buffer.lock().as_ref().and_then(Weak::upgrade);
        self.log.memory() + snapshot.map_or(0, |buffer| buffer.bytes()) + self.client_memory.uncounted()
    }

    pub fn set_snapshot_buffer(&self, buffer: Weak<impl Buffer + 'static>) {
        *self.snapshot_buffer.lock() = Some(buffer);
    }

    /// For how long the engine has been in one batch.
    pub fn engine_stall(&self) -> Duration {
        match self.busy_since.load(Relaxed) {
            0 => Duration::ZERO,
            since => clock::uptime().saturating_sub(Duration::from_micros(since)),
        }
    }

    /// A replica may hear of a slot move through the log before the topology tells it. The keys are then about to go,
    /// and until it knows where to, its readers wait rather than find them missing.
    pub fn hold_if_log_is_ahead(&self, engine: &mut Engine) {
        let topology = self.membership.topology();
        let is_ahead = self.log.assignment().is_some_and(|logged| logged.is_ahead_of(&topology));
        if is_ahead && self.membership.is_watched() && engine.keyspace.is_cluster() {
            engine.change_conditions(|conditions| conditions.awaits_role = true);
        }
    }

    pub fn set_anonymous_access(&self, access: Anonymous) {
        *self.anonymous_access.lock() = access;
    }

    /// Who may connect, as the settings stand.
    pub fn guard(&self) -> Guard {
        let settings = self.config.get();
        let access = *self.anonymous_access.lock();
        Guard {
            secret: settings.cluster_secret.clone(),
            protected_mode: settings.protected_mode,
            has_password: access == Anonymous::ShutOut,
            is_restricted: access != Anonymous::Unlimited,
        }
    }
}
