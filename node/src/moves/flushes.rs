//! Keeps slots from slipping past a flush of the whole cluster.
//!
//! A client flushes a cluster by flushing each primary, and each empties only the slots that it owns. Slots that go from
//! a primary that is not flushed yet to one that is flushed already would keep their keys. The target cannot empty
//! them itself, since it may be the only one that was meant. So it takes no slots for a while after a flush, by when
//! the source has had its own, which reaches the target through the log. The same goes for deleting function libraries.

use picket_engine::Engine;
use picket_engine::keyspace::Millis;

/// The time that the source is given to be flushed too.
const GRACE: Millis = 3000;
/// The same, when the target is flushed again meanwhile. Further flushes are held for this long, or else they could put
/// the move off for ever. So it is well below the time after which a held command fails.
const GRACE_WHEN_REPEATED: Millis = 1000;

/// The target's wait before the slots may be held.
#[derive(Default)]
pub struct FlushWait {
    /// The last flush before the wait began.
    first: Option<Millis>,
}

impl FlushWait {
    /// Once it is, flushes are held until [`Engine::release_flushes`].
    pub fn is_over(&mut self, engine: &mut Engine) -> bool {
        let now = engine.keyspace.now();
        let latest = engine.keyspace.flushed_at();
        // A clock that was set back must not prolong the wait.
        if now.abs_diff(*self.first.get_or_insert(latest)) < GRACE {
            return false;
        }
        engine.hold_flushes();
        now.abs_diff(latest) >= GRACE_WHEN_REPEATED
    }
}
