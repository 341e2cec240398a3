//! Takes memory back: from keys that have expired, and from others to stay under `maxmemory`.

use crate::engine::{Engine, Role};
use crate::keyspace::Sweep;

/// The most keys that are evicted, or pieces of garbage freed, for one command. The node's upkeep evicts the rest.
const EVICTIONS_AT_ONCE: usize = 256;
/// While the sweep is behind, each change has this many keys examined. It then gains once one in four is dead.
const SWEPT_FOR_A_CHANGE: usize = 4;
/// So many changes are paid for at a time: enough for a segment, and not so many that others wait long.
const LEAST_SWEEP_DEBT: usize = 256;
const MOST_SWEEP_DEBT: usize = 1024;

impl Engine {
    /// One slice of the search for expired keys, which examines about `budget` of them.
    pub fn expire_some(&mut self, budget: usize) -> Sweep {
        let idle = Sweep { is_complete: true, ..Sweep::default() };
        let sweep = if self.may_write_unasked() { self.db.sweep(budget) } else { idle };
        self.sweep_debt = sweep.is_fruitful().then(|| self.sweep_debt.unwrap_or(0));
        sweep
    }

    /// The node's upkeep gets one turn among all clients, so writers of short-lived keys would outrun it without end.
    #[inline]
    pub(crate) fn sweep_for(&mut self, changes: usize) {
        let Some(debt) = &mut self.sweep_debt else { return };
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
        self.conditions.has_cgroup_limit && self.role == Role::Primary && self.host.is_near_cgroup_limit()
    }

    #[inline]
    pub fn is_over_memory(&self) -> bool {
        self.excess_memory() > 0
    }

    /// How far over `maxmemory` it is. A replica never is: it holds what its primary holds.
    #[inline]
    pub(crate) fn excess_memory(&self) -> usize {
        let limit = self.db.settings.maxmemory;
        if limit == 0 || self.role != Role::Primary {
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
        self.db.snapshot_memory().saturating_add(self.lua_memory())
    }

    pub(crate) fn evict(&mut self) -> bool {
        for _ in 0..EVICTIONS_AT_ONCE {
            if !self.may_write_unasked() || !(self.free_some_garbage() || self.db.evict_one()) {
                self.eviction_is_behind = false;
                return false;
            }
            self.eviction_is_behind = self.is_over_memory();
            if !self.eviction_is_behind {
                break;
            }
        }
        // A watched key may be among them, and the command in waiting may be EXEC.
        self.notify_observers();
        true
    }
}
