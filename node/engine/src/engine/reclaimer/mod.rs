//! Takes memory back: from keys that have expired, and from others to stay under `maxmemory`.

mod freeing;

pub(super) use freeing::MemoryWait;

use super::availability::{Availability, Role};
use super::scripting::Scripts;
use super::{Engine, Host};
use crate::store::keyspace::{Keyspace, Sweep};

/// The most keys that are evicted, or pieces of garbage freed, for one command. The node's maintenance evicts the rest.
const EVICTIONS_AT_ONCE: usize = 256;
/// While the sweep is behind, each change has this many keys examined. It then gains once one in four is dead.
const SWEPT_FOR_A_CHANGE: usize = 4;
/// So many changes are paid for at a time: enough for a segment, and not so many that others wait long.
const LEAST_SWEEP_DEBT: usize = 256;
const MOST_SWEEP_DEBT: usize = 1024;

/// What a [`Reclaimer`] keeps from one use to the next.
pub(super) struct ReclaimerState {
    /// While the host has garbage, used memory stays below this.
    garbage_ceiling: Option<usize>,
    /// Whether a command's evictions have left the node over `maxmemory`.
    eviction_is_behind: bool,
    /// How far over `maxmemory` the node is through no fault of its writers, as after the limit was lowered.
    inherited_excess: usize,
    /// How many keys clients have changed and not yet swept for. `None` while the sweep keeps up by itself.
    sweep_debt: Option<usize>,
}

impl Default for ReclaimerState {
    fn default() -> Self {
        Self { garbage_ceiling: None, eviction_is_behind: false, inherited_excess: usize::MAX, sweep_debt: None }
    }
}

impl ReclaimerState {
    pub fn note_new_limit(&mut self) {
        self.inherited_excess = usize::MAX;
    }
}

/// The parts of the engine that taking memory back needs.
pub struct Reclaimer<'a> {
    state: &'a mut ReclaimerState,
    keyspace: &'a mut Keyspace,
    availability: &'a Availability,
    scripts: &'a Scripts,
    host: &'a dyn Host,
}

impl Engine {
    #[inline(always)]
    pub fn reclaimer(&mut self) -> Reclaimer<'_> {
        let Self { reclaimer, keyspace, availability, scripts, host, .. } = self;
        Reclaimer { state: reclaimer, keyspace, availability, scripts, host: &**host }
    }
}

impl Reclaimer<'_> {
    /// One slice of the search for expired keys, which examines about `budget` of them.
    pub fn expire_some(&mut self, budget: usize) -> Sweep {
        let idle = Sweep { is_complete: true, ..Sweep::default() };
        let sweep = if self.may_write_unasked() { self.keyspace.sweep(budget) } else { idle };
        self.state.sweep_debt = sweep.is_fruitful().then(|| self.state.sweep_debt.unwrap_or(0));
        sweep
    }

    /// The node's maintenance gets one turn among all clients, so writers of short-lived keys would outrun it without end.
    #[inline]
    pub(crate) fn sweep_for(&mut self, changes: usize) {
        let Some(debt) = &mut self.state.sweep_debt else { return };
        *debt += changes;
        if *debt >= LEAST_SWEEP_DEBT {
            let budget = SWEPT_FOR_A_CHANGE * std::mem::take(debt).min(MOST_SWEEP_DEBT);
            self.expire_some(budget);
        }
    }

    /// Evicts as the policy allows. False if memory is over the limit and nothing more can go, or near the cgroup's.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        self.evict_excess() && !self.is_near_cgroup_limit()
    }

    /// The same for `maxmemory` alone.
    #[inline]
    pub fn evict_excess(&mut self) -> bool {
        !self.is_over_memory() || self.evict()
    }

    /// Nothing is evicted for this, since the keys may be no cache, and evicting small ones frees no page.
    #[inline]
    pub fn is_near_cgroup_limit(&self) -> bool {
        self.availability.conditions().has_cgroup_limit
            && self.availability.role() == Role::Primary
            && self.host.is_near_cgroup_limit()
    }

    #[inline]
    pub fn is_over_memory(&self) -> bool {
        self.excess_memory() > 0
    }

    /// How far over `maxmemory` it is. A replica never is: it holds what its primary holds.
    #[inline]
    fn excess_memory(&self) -> usize {
        let limit = self.keyspace.settings.maxmemory;
        if limit == 0 || self.availability.role() != Role::Primary {
            return 0;
        }
        match self.host.used_memory().saturating_sub(limit) {
            0 => 0,
            excess => excess.saturating_sub(self.uncounted_memory()),
        }
    }

    /// The part of the host's used memory that does not count against `maxmemory`. It may be overstated.
    #[inline]
    pub fn uncounted_memory(&self) -> usize {
        self.keyspace.snapshot_memory().saturating_add(self.scripts.lua_memory())
    }

    fn evict(&mut self) -> bool {
        for _ in 0..EVICTIONS_AT_ONCE {
            if !self.may_write_unasked() || !(self.free_some_garbage() || self.keyspace.evict_one()) {
                self.state.eviction_is_behind = false;
                return false;
            }
            self.state.eviction_is_behind = self.is_over_memory();
            if !self.state.eviction_is_behind {
                break;
            }
        }
        true
    }

    #[inline]
    fn may_write_unasked(&self) -> bool {
        self.availability.may_write_unasked(self.keyspace)
    }
}
