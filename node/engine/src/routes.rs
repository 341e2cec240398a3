//! What a cluster node does with the commands of each slot.

use std::sync::Arc;

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet, key_slot};

use crate::admission::Refusal;
use crate::clients::ClientKey;
use crate::command::{Error, Flags};
use crate::engine::Engine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Serve,
    /// Its commands wait, because it is changing hands. Nothing in it expires or is evicted.
    Hold,
    /// This node copies it from the primary at `host:port`. Clients that sent READONLY may read here.
    Replica(Arc<str>),
    /// It is served at `host:port`.
    Moved(Arc<str>),
    Unassigned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    routes: Vec<Route>,
    by_slot: Vec<u16>,
    holds_any: bool,
    /// See [`Engine::hold_flushes`].
    holds_flushes: bool,
    /// Every keyed command is refused, because a slot has no owner and full coverage is required.
    pub is_down: bool,
}

/// No slot has an owner.
impl Default for Routes {
    fn default() -> Self {
        Self {
            routes: vec![Route::Unassigned],
            by_slot: vec![0; SLOT_COUNT],
            holds_any: false,
            holds_flushes: false,
            is_down: false,
        }
    }
}

impl Routes {
    /// Overrides what was set for these slots before.
    pub fn set(&mut self, slots: &SlotSet, route: Route) {
        let index = u16::try_from(self.routes.len()).expect("there are fewer routes than that");
        for range in slots.ranges() {
            self.by_slot[usize::from(*range.start())..=usize::from(*range.end())].fill(index);
        }
        self.routes.push(route);
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &Route {
        &self.routes[usize::from(self.by_slot[usize::from(slot)])]
    }

    /// Work that names no key may touch any slot.
    fn admit_keyless(&self, flags: Flags) -> Result<(), Refusal> {
        let must_wait = self.holds_any && flags.intersects(Flags::TOUCHES_DATA)
            || self.holds_flushes && flags.contains(Flags::WRITE);
        if must_wait { Err(Refusal::Unavailable) } else { Ok(()) }
    }
}

impl Engine {
    /// Clients that wait on a slot which has left are redirected, and its keys are hidden.
    pub fn set_routes(&mut self, mut routes: Routes) {
        routes.holds_any = (0..SLOT_COUNT as Slot).any(|slot| *routes.get(slot) == Route::Hold);
        routes.holds_flushes = self.routes.as_ref().is_some_and(|old| old.holds_flushes);
        self.db.show_only(|slot| matches!(routes.get(slot), Route::Serve | Route::Replica(_)));
        self.end_shard_subscriptions(|slot| matches!(routes.get(slot), Route::Moved(_) | Route::Unassigned));
        self.routes = Some(routes);
        self.reconsider_waiters();
        self.wake_held();
    }

    /// Whether another shard has the key's slot.
    pub(crate) fn is_served_elsewhere(&self, key: &[u8]) -> bool {
        self.routes.as_ref().is_some_and(|routes| matches!(routes.get(key_slot(key)), Route::Moved(_)))
    }

    /// For a node that is about to be given slots: holds the writes that name no key, such as FLUSHALL and FUNCTION
    /// DELETE, whatever the routes say.
    pub fn hold_flushes(&mut self) {
        if let Some(routes) = &mut self.routes {
            routes.holds_flushes = true;
        }
    }

    pub fn release_flushes(&mut self) {
        if let Some(routes) = &mut self.routes {
            routes.holds_flushes = false;
        }
        self.wake_held();
    }

    #[inline(always)]
    pub(crate) fn route<'k>(
        &self,
        client: ClientKey,
        flags: Flags,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<(), Refusal> {
        let Some(routes) = &self.routes else { return Ok(()) };
        let mut slots = keys.map(|key| self.db.known_place(key).slot);
        let Some(slot) = slots.next() else { return routes.admit_keyless(flags) };
        if flags.contains(Flags::ANY_SLOT) {
            routes.admit_keyless(flags)?;
        }
        if slots.any(|other| other != slot) {
            return Err(Error::new("CROSSSLOT Keys in request don't hash to the same slot").into());
        }
        let is_channel = flags.contains(Flags::CHANNEL_KEYS);
        let replica_will_do = || {
            !flags.intersects(Flags::WRITE | Flags::PUBLISHES) && (is_channel || self.clients[client].reads_replicas)
        };
        match routes.get(slot) {
            Route::Unassigned => Err(Error::new("CLUSTERDOWN Hash slot not served").into()),
            _ if routes.is_down && !is_channel => Err(Error::new("CLUSTERDOWN The cluster is down").into()),
            Route::Serve => Ok(()),
            Route::Hold => Err(Refusal::Unavailable),
            Route::Replica(_) if replica_will_do() => Ok(()),
            Route::Replica(owner) | Route::Moved(owner) => Err(moved(slot, owner).into()),
        }
    }
}

#[cold]
fn moved(slot: Slot, owner: &str) -> Error {
    format!("MOVED {slot} {owner}").into()
}
