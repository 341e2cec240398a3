//! The engine: it holds the store and the clients, and runs the commands of the one on the other.
//!
//! Within a `batch`, `dispatch` takes a client's requests in turn. `lookahead` fetches their keys, `admission` decides
//! whether each may run, and its handler gets a `call`. Then `notices` tells other clients what has changed.
//! A gateway's link goes through `bundles` first.

mod admission;
mod authorization;
mod availability;
mod batch;
mod bundles;
mod call;
mod commands;
mod dispatch;
mod handlers;
mod held_slots;
mod host;
mod lookahead;
mod notices;
mod observe;
mod reclaimer;
mod replay;
pub(crate) mod scripting;
mod waiters;

use std::sync::Arc;
use std::task::Waker;

use availability::{Availability, Pause};
pub use availability::{Conditions, LedShard, Role};
pub use batch::{Batch, BatchEnd};
pub use call::{Call, Command, Deferred, Family, Next};
pub use dispatch::Progress;
use handlers::Handler;
pub use handlers::command_table;
use held_slots::ScriptHold;
pub use host::{Host, LogLevel};
use observe::Observers;
use picket_commands::CommandTable;
use picket_commands::routes::{Route, Routes};
use picket_protocol::resp::{Protocol, Reply, encode_command};
use reclaimer::ReclaimerState;
use replay::Replayer;
pub use replay::{FailedCommand, ReplayError};
use scripting::Scripts;

use crate::clients::acl::Acl;
use crate::clients::blocking::Blocking;
use crate::clients::outbox::Outbox;
use crate::clients::pubsub::recent::MESSAGE;
use crate::clients::pubsub::{PubSub, Topic};
use crate::clients::sessions::Sessions;
use crate::clients::tracking::Tracking;
use crate::clients::transaction::Watches;
use crate::clients::{ClientKey, Clients, Messages, Origin, Peer};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::store::keyspace::{Keyspace, Layout, Notices};

pub struct Engine {
    pub keyspace: Keyspace,
    pub commands: Arc<CommandTable>,
    pub scripts: Scripts,
    pub stats: Stats,

    // What is kept for clients.
    pub clients: Clients,
    pub acl: Acl,
    pub watches: Watches,
    pub blocking: Blocking,
    pub pubsub: PubSub,
    pub tracking: Tracking,
    pub sessions: Sessions,
    outbox: Outbox,

    host: Arc<dyn Host>,
    /// By command id.
    handlers: Vec<Handler>,
    availability: Availability,
    script_hold: ScriptHold,
    reclaimer: ReclaimerState,
    observers: Observers,
    replayer: Replayer,
    /// See [`BatchEnd::touched_data`].
    touched_data: bool,
    /// Empty. It takes turns with the keyspace's, to keep the memory of both.
    spare_notices: Notices,
}

impl Engine {
    /// `families` are the host's own commands.
    pub fn new(layout: Layout, settings: Settings, host: Arc<dyn Host>, families: &[Family]) -> Self {
        let (commands, handlers) = handlers::gather(families);
        let commands = Arc::new(commands);
        let mut clients = Clients::default();
        let mut engine = Self {
            keyspace: Keyspace::new(layout, settings, host.memory_budget()),
            scripts: Scripts::default(),
            stats: Stats::new(&commands),
            acl: Acl::new(commands.clone()),
            commands,
            replayer: Replayer::new(clients.add(Origin::Upstream, Peer::default(), None, 0)),
            clients,
            watches: Watches::default(),
            blocking: Blocking::default(),
            pubsub: PubSub::default(),
            tracking: Tracking::default(),
            sessions: Sessions::default(),
            outbox: Outbox::default(),
            host,
            handlers,
            availability: Availability::new(layout),
            script_hold: ScriptHold::default(),
            reclaimer: ReclaimerState::default(),
            observers: Observers::default(),
            touched_data: false,
            spare_notices: Notices::default(),
        };
        engine.pass_on_settings();
        engine.apply_requirepass();
        engine
    }

    pub fn set_settings(&mut self, settings: Settings) {
        let old = std::mem::replace(&mut self.keyspace.settings, settings);
        self.pass_on_settings();
        if old.requirepass != self.keyspace.settings.requirepass {
            self.apply_requirepass();
        }
        if old.maxmemory != self.keyspace.settings.maxmemory {
            self.reclaimer.note_new_limit();
        }
    }

    fn pass_on_settings(&mut self) {
        let settings = &self.keyspace.settings;
        self.acl.grants_channels = settings.acl_pubsub_default;
        self.clients.push_limit = settings.pubsub_output_limit;
        self.tracking.limit_keys(&mut self.clients, settings.tracking_table_max_keys);
        self.keyspace.set_time(self.keyspace.now());
        self.review_audience();
    }

    fn apply_requirepass(&mut self) {
        self.acl.require_password(&self.keyspace.settings.requirepass);
        self.note_user_changes();
    }

    /// Forgets all data, unlogged, to make room for a primary's.
    pub fn clear(&mut self) {
        self.keyspace.clear();
        self.scripts.forget_libraries();
        self.sessions = Sessions::default();
    }

    /// How many changes there have been since the start.
    pub fn change_count(&self) -> u64 {
        self.keyspace.changes.count
    }
}

/// Clients coming and going, and their messages.
impl Engine {
    /// `waker` is woken when the client should call [`execute`](Self::execute) though it has sent nothing new.
    pub fn connect(&mut self, peer: Peer, waker: Waker) -> ClientKey {
        self.stats.connections += 1;
        let key = self.clients.add(Origin::User, peer, Some(waker), self.keyspace.now());
        self.clients[key].login = self.acl.first_login();
        key
    }

    /// A client for the commands of a Redis that this node follows, or of its append-only file.
    pub fn connect_upstream(&mut self) -> ClientKey {
        self.clients.add(Origin::Upstream, Peer::default(), None, self.keyspace.now())
    }

    pub fn disconnect(&mut self, client: ClientKey) {
        self.reset_client(client);
        if let Some(link) = &self.clients[client].link {
            self.sessions.detach(link.session, client);
        }
        if self.clients[client].feed.is_some() {
            self.pubsub.recent.remove_feed(self.keyspace.now(), self.clients[client].is_overrun);
        }
        self.availability.held.remove(&client);
        self.stats.overrun_clients += u64::from(self.clients[client].is_overrun);
        self.clients.remove(client);
    }

    /// Takes the client out of everything that it waits for or listens to.
    fn reset_client(&mut self, client: ClientKey) {
        let clients = &mut self.clients;
        self.blocking.stop(clients, client, self.keyspace.now());
        self.watches.discard(clients, client);
        self.pubsub.end_subscriptions(clients, client);
        self.tracking.stop(clients, client, &mut self.keyspace.garbage);
        self.observers.monitors.retain(|monitor| *monitor != client);
    }

    /// For commands to write to. One whose reply does not fit in memory then fails.
    pub fn new_reply(&self, protocol: Protocol) -> Reply {
        let mut reply = Reply::new(protocol);
        reply.budget = self.keyspace.budget.clone();
        reply
    }

    /// Sends a message to this node's subscribers, and says to how many.
    pub fn deliver(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let number = self.keep_for_feeds(topic, channel, message);
        let count = self.pubsub.deliver(&mut self.clients, topic, channel, message, number);
        self.pubsub.announce_last_number(&mut self.clients, self.keyspace.now());
        count
    }

    /// Returns the message's number, if it is kept.
    fn keep_for_feeds(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> Option<u64> {
        let now = self.keyspace.now();
        let reaches_feed = self.pubsub.reaches_feed(&self.clients, topic, channel);
        if !(reaches_feed || self.pubsub.recent.expects_feeds(now)) || !self.may_log_sessions() {
            return None;
        }
        let number = self.pubsub.recent.add(now, topic, channel, message)?;
        if reaches_feed {
            let number = number.to_string();
            let words = [MESSAGE.as_bytes(), number.as_bytes(), topic.words().message.as_bytes(), channel, message];
            self.keyspace.changes.journal.append_with(|out| encode_command(out, words));
        }
        Some(number)
    }

    /// Takes the PUBLISH commands that are for the other nodes of the cluster. `sender` is woken when there are more.
    pub fn take_outbox(&mut self, sender: &Waker) -> Messages {
        if std::mem::take(&mut self.outbox.follows_data) {
            self.reveal_all_changes();
        }
        self.outbox.take(sender)
    }

    /// For a primary that is deposed: pushes that have not left may tell of claims that its successor never got.
    pub fn withhold_pushes(&mut self) {
        for client in self.clients.iter_mut().filter(|client| !client.pushes.is_empty()) {
            client.pushes.clear();
            client.close();
        }
    }
}

/// Changes in what the node may serve. Clients that are held or blocked learn of each at once.
impl Engine {
    pub fn role(&self) -> Role {
        self.availability.role()
    }

    /// Outside a cluster, clients that wait to write are told that they cannot. In one, the routes tell them.
    pub fn set_role(&mut self, role: Role) {
        if role != self.role() {
            self.availability.set_role(role);
            self.close_links();
            self.reconsider_waiters();
            self.wake_held();
        }
    }

    pub fn set_led_shard(&mut self, shard: Option<LedShard>) {
        if self.availability.led_shard.is_none() && shard.is_some() {
            self.pubsub.recent.expect_feeds(self.keyspace.now());
        }
        self.availability.led_shard = shard;
    }

    pub fn conditions(&self) -> &Conditions {
        self.availability.conditions()
    }

    pub fn change_conditions(&mut self, change: impl FnOnce(&mut Conditions)) {
        self.availability.change_conditions(change);
        self.wake_held();
    }

    /// Clients that wait on a slot which has left are redirected, and its keys are hidden.
    pub fn set_routes(&mut self, mut routes: Routes) {
        routes.holds_flushes = self.availability.routes.as_ref().is_some_and(|old| old.holds_flushes);
        self.keyspace.show_only(|slot| matches!(routes.get(slot), Route::Serve | Route::Replica(_)));
        let has_left = |slot| matches!(routes.get(slot), Route::Moved(_) | Route::Unassigned);
        self.pubsub.end_shard_subscriptions(&mut self.clients, has_left);
        self.availability.routes = Some(routes);
        self.reconsider_waiters();
        self.wake_held();
    }

    /// For a node that is about to be given slots: holds the writes that name no key, such as FLUSHALL and FUNCTION
    /// DELETE, whatever the routes say.
    pub fn hold_flushes(&mut self) {
        if let Some(routes) = &mut self.availability.routes {
            routes.holds_flushes = true;
        }
    }

    pub fn release_flushes(&mut self) {
        if let Some(routes) = &mut self.availability.routes {
            routes.holds_flushes = false;
        }
        self.wake_held();
    }

    /// Has every held client try again.
    pub fn wake_held(&mut self) {
        for client in std::mem::take(&mut self.availability.held) {
            self.clients[client].wake();
        }
    }

    fn set_pause(&mut self, pause: Option<Pause>) {
        self.availability.set_pause(pause);
        self.blocking.note_change_to_all();
        self.wake_held();
    }

    /// Whether the engine may expire and evict.
    #[inline]
    fn may_write_unasked(&self) -> bool {
        self.availability.may_write_unasked(&self.keyspace)
    }
}
