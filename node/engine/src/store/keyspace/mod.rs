//! The keys, and the one path by which they change.
//!
//! The [`Keyspace`] outlives commands. A command sees it only through a [`Db`], and whatever it changes there is saved
//! for a running snapshot first, and then logged, announced to watchers and remembered as a claim. So no command can
//! forget any of these.

mod access;
mod changes;
pub(crate) mod checksum;
mod claims;
mod context;
mod defragmentation;
mod digest;
mod discard;
mod edit;
mod entry;
mod eviction;
mod expiry;
mod journal;
mod layout;
mod listing;
mod load;
mod lookup;
mod partition;
mod prefetch;
mod room;
mod snapshot;
mod write;

use std::ops::Deref;
use std::sync::Arc;

pub use access::Access;
pub(crate) use changes::{Changes, Notices};
pub(crate) use context::Context;
pub use context::{Expiry, Wait};
pub use defragmentation::Defragmentation;
pub use digest::KeyDigest;
pub use edit::{Edit, Effect};
pub use entry::Entry;
pub use expiry::{PARTS_AT_ONCE, Sweep};
pub(crate) use journal::{JournalWriter, Recording};
pub use layout::Layout;
pub use listing::KeyCount;
use partition::{Partition, SegmentCursor};
pub use picket_commands::Millis;
use picket_protocol::resp::MemoryBudget;
pub(crate) use prefetch::KeyHash;
pub use room::Room;
pub use snapshot::{Sequence, Slice, SnapshotRunning};
pub use write::{Deadline, InSlots};

use crate::journal::Version;
use crate::settings::Settings;
use crate::structures::garbage::Garbage;

pub struct Keyspace {
    /// See [`Layout`].
    partitions: Vec<Partition>,
    layout: Layout,
    pub settings: Settings,
    pub stats: KeyspaceStats,
    pub(crate) rng: fastrand::Rng,
    pub(crate) changes: Changes,
    /// What is too big to free under the lock.
    pub(crate) garbage: Vec<Garbage>,
    pub(crate) budget: Option<Arc<dyn MemoryBudget>>,
    now: Millis,
    access: Access,
    prefetcher: prefetch::Prefetcher,
    sweeper: expiry::Sweeper,
    eviction_pool: eviction::Pool,
    snapshot: Option<snapshot::Snapshot>,
    flushed_at: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyspaceStats {
    pub hits: u64,
    pub misses: u64,
    pub expired_keys: u64,
    pub evicted_keys: u64,
}

impl Keyspace {
    pub(crate) fn new(layout: Layout, settings: Settings, budget: Option<Arc<dyn MemoryBudget>>) -> Self {
        Self {
            partitions: (0..layout.partition_count()).map(|_| Partition::default()).collect(),
            layout,
            access: Access::new(0, &settings),
            settings,
            stats: KeyspaceStats::default(),
            rng: fastrand::Rng::new(),
            changes: Changes::default(),
            garbage: Vec::new(),
            budget,
            now: 0,
            prefetcher: prefetch::Prefetcher::default(),
            sweeper: expiry::Sweeper::default(),
            eviction_pool: eviction::Pool::default(),
            snapshot: None,
            flushed_at: 0,
        }
    }

    /// The time of the running batch. A replay sees the time at which the batch first ran.
    #[inline]
    pub fn now(&self) -> Millis {
        self.now
    }

    pub(crate) fn set_time(&mut self, now: Millis) {
        self.now = now;
        self.access = Access::new(now, &self.settings);
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.layout == Layout::Slots
    }

    /// The version of the journal that is being replayed, if one is.
    #[inline]
    pub fn replayed_version(&self) -> Option<Version> {
        self.changes.replayed_version
    }

    pub fn database_count(&self) -> usize {
        self.layout.database_count()
    }

    /// For a command. It must end in [`Changes::finish_command`].
    #[inline(always)]
    pub(crate) fn db<'a>(&'a mut self, context: &'a mut Context) -> Db<'a> {
        Db { keyspace: self, context }
    }

    /// For work outside any command. It may expire and evict, which log themselves, but it may not write.
    pub fn visit<R>(&mut self, database: usize, expiry: Expiry, work: impl FnOnce(&mut Db) -> R) -> R {
        let mut context = Context::new(database, expiry);
        let result = work(&mut self.db(&mut context));
        assert!(!context.effects.wrote, "data was changed outside any command, so the log would not hold it");
        result
    }

    fn database_of(&self, partition: usize) -> usize {
        self.layout.database_of(partition)
    }
}

/// The keyspace as one command sees it: with its database selected, and with its view of what has expired.
pub struct Db<'a> {
    keyspace: &'a mut Keyspace,
    context: &'a mut Context,
}

/// A command may read anything, but changes it only through the methods of [`Db`].
impl Deref for Db<'_> {
    type Target = Keyspace;

    #[inline(always)]
    fn deref(&self) -> &Keyspace {
        self.keyspace
    }
}

impl Db<'_> {
    #[inline]
    pub fn selected(&self) -> usize {
        self.context.database
    }

    /// Whether the keys of the selected database are spread over slots.
    pub fn is_sharded(&self) -> bool {
        self.is_cluster() && self.selected() == 0
    }

    /// Runs `work` with another database selected.
    pub fn in_database<R>(&mut self, database: usize, work: impl FnOnce(&mut Self) -> R) -> R {
        let selected = std::mem::replace(&mut self.context.database, database);
        let result = work(self);
        self.context.database = selected;
        result
    }

    /// Whether the command runs inside a transaction or a script.
    pub fn is_nested(&self) -> bool {
        self.context.is_nested
    }

    /// Makes the client wait, where it can. The command still writes the reply for where it cannot.
    pub fn block(&mut self, wait: Wait) {
        self.context.wait = Some(Box::new(wait));
    }

    pub fn rng(&mut self) -> &mut fastrand::Rng {
        &mut self.keyspace.rng
    }

    /// The longest string that a command may build. A replay repeats what was allowed then, whatever the setting now.
    #[inline]
    pub fn longest_string(&self) -> usize {
        if self.is_replaying() { usize::MAX } else { self.settings.proto_max_bulk_len }
    }

    #[inline(always)]
    fn reborrow(&mut self) -> Db<'_> {
        Db { keyspace: self.keyspace, context: self.context }
    }
}
