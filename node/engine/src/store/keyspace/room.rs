//! Refuses a command, before it has changed anything, if memory has no room for its work or its reply.
//!
//! A replay is never refused, since it must repeat what was done.

use std::sync::Arc;

use picket_protocol::resp::{MemoryBudget, Reply};

use super::Db;
use crate::store::{StoreError, StoreResult};

/// For work that borrows from the keyspace, and learns only as it goes how much memory it needs.
pub struct Room(Option<Arc<dyn MemoryBudget>>);

impl Room {
    /// See [`Db::check_room`].
    pub fn check(&self, bytes: usize) -> StoreResult {
        check(self.0.as_ref(), bytes)
    }
}

#[inline]
fn check(budget: Option<&Arc<dyn MemoryBudget>>, bytes: usize) -> StoreResult {
    if budget.is_none_or(|budget| budget.can_afford(bytes)) { Ok(()) } else { Err(StoreError::NoRoomForWork) }
}

impl Db<'_> {
    pub fn room(&self) -> Room {
        Room(self.binding_budget().cloned())
    }

    /// For a command that is about to allocate `bytes`, which may be far more than its request.
    #[inline]
    pub fn check_room(&self, bytes: usize) -> StoreResult {
        check(self.binding_budget(), bytes)
    }

    /// For a write that hands out what it removes or replaces. `more` is what it has yet to add to `reply`.
    #[inline]
    pub fn check_reply(&self, reply: &mut Reply, more: usize) -> StoreResult {
        if self.is_replaying() || reply.fits(more) { Ok(()) } else { Err(StoreError::NoRoomForReply) }
    }

    #[inline]
    fn binding_budget(&self) -> Option<&Arc<dyn MemoryBudget>> {
        self.budget.as_ref().filter(|_| !self.is_replaying())
    }
}
