//! What a cluster node does with the commands of each slot.

use std::sync::Arc;

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet, database_slot, key_slot};

use crate::{Flags, Misroute};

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

/// What becomes of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Serve,
    /// Ask again when the routes have changed.
    Hold,
    Refuse(Misroute),
}

/// Where a client takes its reads from. `READONLY` and `READWRITE` choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadFrom {
    #[default]
    Primary,
    AnyCopy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    routes: Vec<Route>,
    by_slot: Vec<u16>,
    holds_any: bool,
    /// Writes that name no key wait, whatever the slots' routes are.
    pub holds_flushes: bool,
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
        let may_hold = self.holds_any || route == Route::Hold;
        self.routes.push(route);
        self.holds_any = may_hold && (0..SLOT_COUNT as Slot).any(|slot| *self.get(slot) == Route::Hold);
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &Route {
        &self.routes[usize::from(self.by_slot[usize::from(slot)])]
    }

    /// For a command or a transaction with these flags, whose keys are in these slots.
    #[inline(always)]
    pub fn verdict(&self, flags: Flags, mut slots: impl Iterator<Item = Slot>, read_from: ReadFrom) -> Verdict {
        let Some(slot) = slots.next() else {
            return if self.holds_keyless(flags) { Verdict::Hold } else { Verdict::Serve };
        };
        if flags.contains(Flags::ANY_SLOT) && self.holds_keyless(flags) {
            return Verdict::Hold;
        }
        if slots.any(|other| other != slot) {
            return Verdict::Refuse(Misroute::CrossSlot);
        }
        let is_channel = flags.contains(Flags::CHANNEL_KEYS);
        let replica_will_do =
            || !flags.intersects(Flags::WRITE | Flags::PUBLISHES) && (is_channel || read_from == ReadFrom::AnyCopy);
        match self.get(slot) {
            Route::Unassigned => Verdict::Refuse(Misroute::Unassigned),
            _ if self.is_down && !is_channel => Verdict::Refuse(Misroute::ClusterDown),
            Route::Serve => Verdict::Serve,
            Route::Hold => Verdict::Hold,
            Route::Replica(_) if replica_will_do() => Verdict::Serve,
            Route::Replica(owner) | Route::Moved(owner) => {
                Verdict::Refuse(Misroute::Moved { slot, owner: owner.clone() })
            }
        }
    }

    /// The same in a database other than 0. All of that is in one slot, but shard channels belong to no database.
    #[inline(never)]
    pub fn verdict_in_whole_database<'k>(
        &self,
        database: usize,
        flags: Flags,
        mut keys: impl Iterator<Item = &'k [u8]>,
        read_from: ReadFrom,
    ) -> Verdict {
        let touches_data = flags.intersects(Flags::TOUCHES_DATA);
        if flags.contains(Flags::CHANNEL_KEYS) && !touches_data {
            return self.verdict(flags, keys.map(key_slot), read_from);
        }
        let has_keys = keys.next().is_some();
        // Such a write may be FLUSHALL, or change the function libraries.
        let flags = if flags.contains(Flags::WRITE) && !has_keys { flags | Flags::ANY_SLOT } else { flags };
        self.verdict(flags, (has_keys || touches_data).then(|| database_slot(database)).into_iter(), read_from)
    }

    /// Whether work that names no key must wait. It may touch any slot.
    #[inline]
    pub fn holds_keyless(&self, flags: Flags) -> bool {
        self.holds_any && flags.intersects(Flags::TOUCHES_DATA) || self.holds_flushes && flags.contains(Flags::WRITE)
    }
}
