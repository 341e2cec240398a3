//! Tells the clients that watch, await, track or subscribe to keys what has happened to them.

use picket_commands::connection::Interest;
use picket_commands::routes::Route;
use picket_commands::{Flags, Resolved};
use picket_protocol::resp::Args;
use picket_protocol::slot::slot_of;

use super::Engine;
use super::call::Nesting;
use crate::clients::{ClientKey, ClientRef};
use crate::store::keyspace::Expiry;

impl Engine {
    /// Tells the keyspace which notices anyone wants. It must follow whatever can make them want more. When they want
    /// less, the next batch is soon enough.
    #[inline]
    pub(super) fn review_audience(&mut self) {
        let keyspace = &mut self.keyspace;
        keyspace.changes.keys_are_observed =
            self.watches.is_in_use() || self.blocking.is_in_use() || self.tracking.is_in_use();
        keyspace.changes.enabled_events = self.pubsub.enabled_events(keyspace.settings.notify_keyspace_events);
    }

    /// Brings about all that follows from the changes so far.
    #[inline(always)]
    pub(super) fn propagate_changes(&mut self) {
        self.deliver_notices(None);
        if self.blocking.has_ready_keys() && self.keyspace.replayed_version().is_none() {
            self.serve_waiters();
        }
    }

    /// `author` is the client whose command has made the changes, if any has.
    #[inline(always)]
    pub(super) fn deliver_notices(&mut self, author: Option<ClientKey>) {
        while !self.keyspace.changes.notices.is_empty() {
            self.deliver_pending(author);
        }
    }

    #[inline(never)]
    fn deliver_pending(&mut self, author: Option<ClientKey>) {
        let spare = std::mem::take(&mut self.spare_notices);
        let mut notices = std::mem::replace(&mut self.keyspace.changes.notices, spare);
        let enabled = self.keyspace.changes.enabled_events;
        for (notice, key) in notices.iter() {
            if notice.is_change {
                self.watches.note_change(&mut self.clients, notice.db, key);
                self.blocking.note_change(notice.db, key);
                self.tracking.invalidate(&mut self.clients, key, notice.event, author);
            }
            // A slot move repeats here what the slot's own shard has published already.
            if enabled.has(notice.event.class) && !self.is_served_elsewhere(notice.db, key) {
                self.pubsub.publish_event(&mut self.clients, enabled, notice.db, key, notice.event);
            }
        }
        if notices.wholesale {
            for client in self.clients.iter_mut() {
                client.watched.check(&mut self.keyspace, Expiry::Hide, notices.swapped);
            }
            self.blocking.note_change_to_all();
            self.tracking.invalidate_everything(&mut self.clients, &mut self.keyspace.garbage);
        }
        notices.clear();
        self.spare_notices = notices;
    }

    /// After each command of a client that tracks: remembers the keys that it may now have cached.
    #[cold]
    pub(super) fn track_reads(&mut self, key: ClientKey, nesting: Nesting, resolved: Resolved, request: Args) {
        let client = &mut self.clients[key];
        let Some(tracker) = &mut client.tracker else { return };
        let command = resolved.command;
        // A gateway does not pass CLIENT CACHING on, since the next command may go to another shard.
        let caches = tracker.caches_reads() || client.link.is_some() && tracker.interest != Interest::Broadcast;
        // The exception that CLIENT CACHING makes covers a whole script or transaction.
        tracker.makes_exception &=
            nesting != Nesting::TopLevel || client.transaction.is_some() || command.name == "caching";
        if caches && command.flags.contains(Flags::READONLY) && !command.flags.contains(Flags::RUNS_COMMANDS) {
            let reader = ClientRef { key, id: client.id };
            let keys_before = self.tracking.counts().keys;
            command.keys.of(request).for_each(|read| self.tracking.remember(read, reader));
            self.tracking.limit_keys(&mut self.clients, self.keyspace.settings.tracking_table_max_keys);
            // Reads are never refused, so near the cgroup's limit each must leave the table smaller than it found it.
            if self.conditions().has_cgroup_limit && self.host.is_near_cgroup_limit() {
                self.tracking.limit_keys(&mut self.clients, keys_before.saturating_sub(1).max(1));
            }
        }
    }

    fn is_served_elsewhere(&self, db: usize, key: &[u8]) -> bool {
        self.availability.routes.as_ref().is_some_and(|routes| matches!(routes.get(slot_of(db, key)), Route::Moved(_)))
    }
}
