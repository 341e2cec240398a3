//! Keeps memory that is on its way out within bounds, without evicting keys for it.
//!
//! **Garbage** is what was too big to free under the lock. It goes to the host after each command, however long the
//! batch. Deleting adds no memory, so it never waits. But whoever allocates faster than the host frees must free as
//! much of the garbage itself, and at `maxmemory` garbage goes before any key does.
//!
//! **What only a snapshot keeps** cannot be freed sooner, so it does not count against `maxmemory`. Once it has taken
//! the node too far over that, writers wait for it. So they do for an eviction that has fallen that far behind.

use super::Reclaimer;

/// By so much may memory grow while garbage waits.
const GROWTH_WITH_GARBAGE: usize = 4 << 20;
/// Writers wait once the node is over `maxmemory` by this share of it.
const OVERSHOOT_DIVISOR: usize = 32;
const LEAST_OVERSHOOT: usize = 1 << 20;

/// What a write must wait for.
pub enum MemoryWait {
    Eviction,
    Snapshot,
}

impl Reclaimer<'_> {
    /// After anything that may have allocated or discarded much.
    #[inline(always)]
    pub(crate) fn tend_garbage(&mut self) {
        if self.state.garbage_ceiling.is_some() || !self.keyspace.garbage.is_empty() {
            self.keep_under_ceiling();
            self.hand_over_garbage();
        }
    }

    #[inline(never)]
    fn keep_under_ceiling(&mut self) {
        let Some(ceiling) = self.state.garbage_ceiling else { return };
        while self.host.used_memory() > ceiling && self.host.free_piece() {}
        if !self.host.is_freeing() {
            self.state.garbage_ceiling = None;
        }
    }

    #[inline(never)]
    fn hand_over_garbage(&mut self) {
        if !self.keyspace.garbage.is_empty() {
            self.state.garbage_ceiling.get_or_insert_with(|| self.host.used_memory() + GROWTH_WITH_GARBAGE);
            std::mem::take(&mut self.keyspace.garbage).into_iter().for_each(|garbage| self.host.free_later(garbage));
        }
    }

    /// Says whether memory may have fallen by that. It has, too, if the host has just freed the last piece itself.
    pub(crate) fn free_some_garbage(&mut self) -> bool {
        self.hand_over_garbage();
        let had_garbage = self.state.garbage_ceiling.is_some();
        if had_garbage && !self.host.free_piece() {
            self.state.garbage_ceiling = None;
        }
        had_garbage
    }

    /// For a host that is short of memory: evicts what is over `maxmemory`, and hurries a snapshot that keeps much.
    /// Says whether more memory is on its way out.
    pub fn release_memory(&mut self) -> bool {
        self.evict_excess();
        self.hand_over_garbage();
        self.hurry_snapshot_that_keeps_much() || self.state.eviction_is_behind || self.host.is_freeing()
    }

    /// Whether a write that found no room should try again, and not be refused for memory that is on its way out: what a
    /// snapshot keeps for a slow replica, and garbage.
    #[cold]
    pub(crate) fn expects_cgroup_room(&mut self) -> bool {
        if !self.availability.conditions().has_cgroup_limit {
            return false;
        }
        self.hand_over_garbage();
        let is_coming =
            self.is_near_cgroup_limit() && (self.hurry_snapshot_that_keeps_much() || self.host.is_freeing());
        // Another thread may have freed the last of it since the write looked.
        is_coming || self.make_room()
    }

    /// Says whether there is one.
    fn hurry_snapshot_that_keeps_much(&mut self) -> bool {
        let keeps_much = self.keyspace.snapshot_memory() > LEAST_OVERSHOOT;
        if keeps_much {
            self.keyspace.hurry_snapshot();
        }
        keeps_much
    }

    /// For a command that takes memory, once room has been made for it as far as is quick.
    #[inline]
    pub(crate) fn reason_to_wait(&mut self) -> Option<MemoryWait> {
        if self.state.eviction_is_behind && self.is_far_over_memory() {
            Some(MemoryWait::Eviction)
        } else if self.keyspace.is_snapshot_running() && self.wants_memory_from_snapshot() {
            Some(MemoryWait::Snapshot)
        } else {
            None
        }
    }

    /// The same for a replay, which no admission sees. Says whether it may go on in this batch; if not, it should try
    /// again in another.
    pub fn prepare_for_replay(&mut self) -> bool {
        if self.state.eviction_is_behind && self.is_far_over_memory() {
            self.evict();
            return false;
        }
        !self.wants_memory_from_snapshot()
    }

    fn is_far_over_memory(&mut self) -> bool {
        self.review_excess() > self.allowed_overshoot()
    }

    /// Whether new data must wait until a snapshot has let go of old. If so, the snapshot is told.
    pub fn wants_memory_from_snapshot(&mut self) -> bool {
        let limit = self.keyspace.settings.maxmemory;
        let overshoot = self.allowed_overshoot();
        let wants = limit != 0
            && self.keyspace.snapshot_memory() > overshoot
            && self.host.used_memory() > limit.saturating_add(overshoot);
        if wants {
            self.keyspace.hurry_snapshot();
        }
        wants
    }

    /// Returns how far writers have taken the node over `maxmemory`. To be called now and then, so that what has been
    /// evicted of an inherited excess is not theirs to fill again.
    pub fn review_excess(&mut self) -> usize {
        let excess = self.excess_memory();
        self.state.eviction_is_behind &= excess > 0;
        self.state.inherited_excess =
            if self.may_write_unasked() { self.state.inherited_excess.min(excess) } else { usize::MAX };
        excess.saturating_sub(self.state.inherited_excess)
    }

    fn allowed_overshoot(&self) -> usize {
        (self.keyspace.settings.maxmemory / OVERSHOOT_DIVISOR).max(LEAST_OVERSHOOT)
    }
}
