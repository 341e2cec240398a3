//! Keeps memory under `maxmemory`.

use crate::engine::{Engine, Role};

/// The most keys that are evicted for one command. The node's upkeep evicts the rest.
const EVICTIONS_AT_ONCE: usize = 256;

impl Engine {
    /// Evicts as the policy allows. False if memory is over the limit and nothing more can go.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        !self.is_over_memory() || self.evict()
    }

    /// A replica never is: it holds what its primary holds.
    #[inline]
    pub fn is_over_memory(&self) -> bool {
        let limit = self.db.settings.maxmemory;
        limit != 0
            && self.role == Role::Primary
            && self.host.used_memory().saturating_sub(self.db.changes.garbage_bytes) > limit
    }

    fn evict(&mut self) -> bool {
        for _ in 0..EVICTIONS_AT_ONCE {
            if !self.may_write_unasked() || !self.db.evict_one() {
                return false;
            }
            if !self.is_over_memory() {
                break;
            }
        }
        // A watched key may be among them, and the command in waiting may be EXEC.
        self.announce();
        true
    }
}
