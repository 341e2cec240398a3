//! The engine as the node holds it: its parts, and the frame of a batch.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use picket_protocol::resp::{MemoryBudget, Protocol, Reply};

use crate::acl::{Acl, Anonymous};
use crate::admission::{Conditions, Pause};
use crate::blocking::Blocking;
use crate::clients::{ClientKey, Clients, Origin, Peer};
use crate::command::{CommandTable, Family};
use crate::dispatch::Next;
use crate::journal::Body;
use crate::key_index::KeyIndex;
use crate::keyspace::{Db, Expiry, Layout, Millis, Notices, Recording};
use crate::observe::Observers;
use crate::pubsub::PubSub;
use crate::replay::Replayer;
use crate::routes::Routes;
use crate::scripting::Scripts;
use crate::settings::Settings;
use crate::stats::Stats;
use crate::structures::garbage::Garbage;
use crate::tracking::Tracking;

/// What the engine needs from the program around it.
pub trait Host: Any + Send + Sync {
    /// The bytes that count against `maxmemory`. It is asked before each write, so it must be quick.
    fn used_memory(&self) -> usize;

    /// Whether the process would be killed if it took much more memory. It is asked as often.
    fn is_near_cgroup_limit(&self) -> bool {
        false
    }

    /// How much more it can take and be safe from that; negative if it has more. It is an estimate, and as quick.
    fn spare_memory(&self) -> isize {
        isize::MAX
    }

    /// What keeps one large reply, or one command's work, from getting the process killed.
    fn memory_budget(&self) -> Option<Arc<dyn MemoryBudget>> {
        None
    }

    /// Takes what is too big to free under the engine's lock. It counts as used until it is freed.
    fn free_later(&self, _garbage: Garbage) {}

    /// Whether any of that is left.
    fn is_freeing(&self) -> bool {
        false
    }

    /// Frees a piece of it on this thread. False if none was left.
    fn free_piece(&self) -> bool {
        false
    }

    /// A clock that never goes back, in microseconds.
    fn micros(&self) -> u64;

    /// Called again and again by a script that has run too long. The host should have other clients answered, through
    /// [`Engine::answer_while_busy`].
    fn script_is_slow(&self, _engine: &mut Engine) {}

    fn slow_script_has_ended(&self) {}

    /// Whether anyone follows the log. If not, a message need not be in it.
    fn has_replicas(&self) -> bool {
        false
    }

    /// For what scripts have to say.
    fn log(&self, _level: LogLevel, _text: &str) {}

    fn users_have_changed(&self, _access: Anonymous) {}

    /// `None` if the node has no such file, here and below.
    fn read_acl_file(&self) -> Option<io::Result<Vec<u8>>> {
        None
    }

    fn write_acl_file(&self, _text: &[u8]) -> Option<io::Result<()>> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// Refuses writes, and neither expires nor evicts.
    Replica,
}

/// The world as it is for one hold of the engine's lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch {
    pub now: Millis,
    /// By [`Host::micros`].
    pub micros: u64,
    /// Where the batch's record will start. `None` if its changes go to no log.
    pub log_end: Option<u64>,
    /// Up to where the replicas have confirmed the log.
    pub confirmed: u64,
    /// A primary without its lease runs nothing that touches data.
    pub lease_has_lapsed: bool,
}

/// What a batch leaves for the node to do.
pub struct BatchEnd<'a> {
    /// The body of the record to log with the batch's time.
    pub journal: Body<'a>,
    /// How long its writes took, but for the quick ones. A replay will take as long.
    pub write_micros: u64,
    /// Whether any reply depends on data, and so on the log and the lease.
    pub touched_data: bool,
    /// The log offset that must be confirmed before the replies leave, or zero.
    pub claim: u64,
}

pub struct Engine {
    pub db: Db,
    pub clients: Clients,
    pub commands: Arc<CommandTable>,
    pub stats: Stats,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) role: Role,
    pub(crate) conditions: Conditions,
    pub(crate) pause: Option<Pause>,
    pub(crate) routes: Option<Routes>,
    pub(crate) lease_has_lapsed: bool,
    /// The clients to wake when a reason for holding them may have ended.
    pub(crate) held: ahash::AHashSet<ClientKey>,
    pub(crate) watchers: KeyIndex,
    pub(crate) blocking: Blocking,
    pub(crate) observers: Observers,
    pub(crate) replayer: Replayer,
    pub(crate) acl: Acl,
    pub(crate) pubsub: PubSub,
    pub(crate) tracking: Tracking,
    pub(crate) scripts: Scripts,
    /// Whether memory was over its limit, with nothing to evict, when the running command was admitted.
    pub(crate) is_full: bool,
    /// While the host has garbage, used memory stays below this.
    pub(crate) garbage_ceiling: Option<usize>,
    /// Whether a command's evictions have left the node over `maxmemory`.
    pub(crate) eviction_is_behind: bool,
    /// How far over `maxmemory` the node is through no fault of its writers, as after the limit was lowered.
    pub(crate) inherited_excess: usize,
    /// How many keys clients have changed and not yet swept for. `None` while the sweep keeps up by itself.
    pub(crate) sweep_debt: Option<usize>,
    /// How many commands are running, one inside the other.
    pub(crate) depth: u8,
    /// What the running command wants of its connection.
    pub(crate) next: Option<Next>,
    pub(crate) touched_data: bool,
    /// Empty. It takes turns with the keyspace's, to keep the memory of both.
    spare_notices: Notices,
}

impl Engine {
    /// `families` are the host's own commands.
    pub fn new(layout: Layout, settings: Settings, host: Arc<dyn Host>, families: &[Family]) -> Self {
        let commands = CommandTable::with(families);
        let mut clients = Clients::default();
        let mut engine = Self {
            db: Db::new(layout, settings),
            replayer: Replayer::new(clients.add(Origin::Upstream, Peer::default(), None, 0)),
            clients,
            stats: Stats::new(&commands),
            acl: Acl::new(&commands),
            commands: Arc::new(commands),
            host,
            role: Role::Primary,
            conditions: Conditions::default(),
            pause: None,
            routes: (layout == Layout::Slots).then(Routes::default),
            lease_has_lapsed: false,
            held: Default::default(),
            watchers: KeyIndex::default(),
            blocking: Blocking::default(),
            observers: Observers::default(),
            pubsub: PubSub::default(),
            tracking: Tracking::default(),
            scripts: Scripts::default(),
            is_full: false,
            garbage_ceiling: None,
            eviction_is_behind: false,
            inherited_excess: usize::MAX,
            sweep_debt: None,
            depth: 0,
            next: None,
            touched_data: false,
            spare_notices: Notices::default(),
        };
        engine.db.budget = engine.host.memory_budget();
        engine.apply_requirepass();
        engine
    }

    /// Everything else is called between this and [`end_batch`](Self::end_batch).
    #[inline]
    pub fn begin_batch(&mut self, batch: Batch) {
        self.db.set_time(batch.now);
        self.note_clock(batch.micros);
        let changes = &mut self.db.changes;
        changes.journal.begin(if batch.log_end.is_some() { Recording::Commands } else { Recording::Nothing });
        match batch.log_end {
            Some(log_end) => changes.claims.begin_batch(log_end, batch.confirmed),
            None => changes.claims.begin_unlogged_batch(),
        }
        self.lease_has_lapsed = batch.lease_has_lapsed;
        self.touched_data = false;
        if self.pause.is_some_and(|pause| pause.until <= batch.now) {
            self.set_pause(None);
        }
        self.act_for(Origin::User);
    }

    #[inline]
    pub fn end_batch(&mut self) -> BatchEnd<'_> {
        self.propagate_changes();
        self.broadcast_invalidations();
        self.tend_garbage();
        let changes = &mut self.db.changes;
        // A command's changes are journaled as it ends, and the engine's own as they are made.
        assert!(!changes.command.wrote, "data was changed outside any command, so the log would not hold it");
        BatchEnd {
            journal: changes.journal.take_body(),
            write_micros: std::mem::take(&mut self.observers.write_micros),
            touched_data: self.touched_data,
            claim: changes.claims.needed(),
        }
    }

    /// Lets this batch's journal keep shares of the buffer that its requests lie in, in place of copies.
    pub fn share_with_journal(&mut self, input: Bytes) {
        self.db.changes.journal.source = input;
    }

    /// `waker` is woken when the client should call [`execute`](Self::execute) though it has sent nothing new.
    pub fn connect(&mut self, peer: Peer, waker: Waker) -> ClientKey {
        self.stats.connections += 1;
        let key = self.clients.add(Origin::User, peer, Some(waker), self.db.now());
        self.log_out(key);
        key
    }

    /// For commands to write to. One whose reply does not fit in memory then fails.
    pub fn new_reply(&self, protocol: Protocol) -> Reply {
        let mut reply = Reply::new(protocol);
        reply.budget = self.db.budget.clone();
        reply
    }

    /// A client for the commands of a Redis that this node follows, or of its append-only file.
    pub fn connect_upstream(&mut self) -> ClientKey {
        self.clients.add(Origin::Upstream, Peer::default(), None, self.db.now())
    }

    pub fn disconnect(&mut self, client: ClientKey) {
        self.reset_client(client);
        self.held.remove(&client);
        self.stats.overrun_clients += u64::from(self.clients[client].is_overrun);
        self.clients.remove(client);
    }

    /// Takes the client out of everything that it waits for or listens to.
    pub(crate) fn reset_client(&mut self, client: ClientKey) {
        self.stop_waiting(client);
        self.observers.monitors.retain(|monitor| *monitor != client);
        self.discard_transaction(client);
        self.end_subscriptions(client);
        self.stop_tracking(client);
    }

    /// For a primary that is deposed: pushes that have not left may tell of claims that its successor never got.
    pub fn withhold_pushes(&mut self) {
        for client in self.clients.iter_mut().filter(|client| !client.pushes.bytes.is_empty()) {
            client.pushes.bytes.clear();
            client.close();
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// Outside a cluster, clients that wait to write are told that they cannot. In one, the routes tell them.
    pub fn set_role(&mut self, role: Role) {
        if std::mem::replace(&mut self.role, role) != role {
            self.act_for(Origin::User);
            self.reconsider_waiters();
            self.wake_held();
        }
    }

    pub fn set_settings(&mut self, settings: Settings) {
        let old = std::mem::replace(&mut self.db.settings, settings);
        if old.requirepass != self.db.settings.requirepass {
            self.apply_requirepass();
        }
        if old.maxmemory != self.db.settings.maxmemory {
            self.inherited_excess = usize::MAX;
        }
        self.limit_tracked_keys();
        self.db.set_time(self.db.now());
        self.note_observers();
    }

    /// Forgets all data, unlogged, to make room for a primary's.
    pub fn clear(&mut self) {
        self.db.clear_all();
        self.forget_libraries();
    }

    /// How many changes there have been since the start.
    pub fn change_count(&self) -> u64 {
        self.db.changes.count
    }

    /// Sets how expired keys look to the commands that follow. That never changes under a command that was admitted.
    #[inline]
    pub(crate) fn act_for(&mut self, origin: Origin) {
        if self.depth > 0 {
            return;
        }
        self.db.changes.expiry = match origin {
            Origin::Upstream => Expiry::Ignore,
            Origin::User if self.may_write_unasked() => Expiry::Delete,
            Origin::User => Expiry::Hide,
        };
    }

    /// To be called when the number of clients that watch, track or wait for keys may have changed.
    pub(crate) fn note_observers(&mut self) {
        self.db.changes.keys_are_observed =
            !self.watchers.is_empty() || !self.blocking.waiters.is_empty() || self.tracking.is_in_use();
        self.db.changes.enabled_events = self.enabled_events();
    }

    /// Brings about all that follows from the changes so far.
    #[inline(always)]
    pub(crate) fn propagate_changes(&mut self) {
        self.notify_observers();
        if self.blocking.has_ready_keys() && self.db.replayed_version().is_none() {
            self.serve_waiters();
        }
    }

    /// Tells everyone who observes keys what has happened to them.
    #[inline(always)]
    pub(crate) fn notify_observers(&mut self) {
        while !self.db.changes.notices.is_empty() {
            self.deliver_notices();
        }
    }

    #[inline(never)]
    fn deliver_notices(&mut self) {
        let mut notices = std::mem::replace(&mut self.db.changes.notices, std::mem::take(&mut self.spare_notices));
        for (notice, key) in notices.iter() {
            if notice.is_change {
                self.spoil_watches(notice.db, key);
                self.blocking.note_change(notice.db, key);
                self.invalidate(key, notice.event);
            }
            // A slot move repeats here what the slot's own shard has published already.
            if self.db.changes.enabled_events.has(notice.event.class) && !self.is_served_elsewhere(key) {
                self.publish_event(notice.db, key, notice.event);
            }
        }
        if notices.wholesale {
            self.check_watches(notices.swapped);
            self.blocking.note_change_to_all();
            self.invalidate_everything();
        }
        notices.clear();
        self.spare_notices = notices;
    }
}
